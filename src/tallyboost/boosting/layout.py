"""Sizes the grower's tables and histogram pool, alike on every rank."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import Backend
from tallyboost.boosting.ordering import Limits
from tallyboost.boosting.schedules import MAX_FIXED_DEPTH
from tallyboost.collective import Communicator
from tallyboost.formulas.bundles import MAX_JOBS, Bins
from tallyboost.params import Params

UNLIMITED = 2**31 - 1
CELL_BYTES = 16
FIRST_CAPACITY = 4096
FIRST_SPLITS = 1 << 16  # the most that the tables of all queued trees start with room for
FULL_ROWS = 16  # for each leaf of a full tree; with fewer, most of a deep tree is never grown


class Layout(NamedTuple):
    limits: Limits
    schedule: Literal["fixed", "queued", "planned"]  # see `schedules`
    n_trees: int
    width: int  # values in a leaf; each has its own copy of the tables and of a slot
    batch: int  # trees that grow together
    capacity: int  # nodes a tree; even, so the last is never used. Doubled if a tree runs out
    n_slots: int
    set_words: int  # that hold any partitioned feature's codes as bits
    n_sort_keys: int  # for one node

    @property
    def speculates(self) -> bool:
        return self.limits.max_splits < UNLIMITED

    @property
    def node_type(self) -> str:
        """Rows never move to a fixed tree's last level, so a byte numbers them to depth 8."""
        if self.schedule == "fixed" and self.limits.max_depth <= 8:
            return "uint8"
        return "int16" if self.capacity <= 1 << 15 else "int32"

    def with_fewer_at_once(self) -> "Layout":
        """For a queued schedule that ran out of slots."""
        if self.batch > 1:
            return self._replace(batch=self.batch // 2)
        return self._replace(schedule="planned")

    def batches(self) -> Iterator[range]:
        for first in range(0, self.n_trees, self.batch):
            yield range(first, min(first + self.batch, self.n_trees))


def categorical_features(params: Params, bins: Bins) -> tuple[NDArray[Any], NDArray[Any]]:
    """Their indexes, and the categories of each if it is partitioned, or else zero."""
    features = np.flatnonzero(bins.is_categorical)
    counts = np.diff(bins.offsets)[features] - 1
    return features, counts * (counts >= params.max_cat_to_onehot)


def leaf_width(params: Params, n_targets: int) -> int:
    return n_targets if params.multi_strategy == "multi_output_tree" else 1


def choose_layout(
    params: Params, n_targets: int, bins: Bins, total_rows: int, backend: Backend,
    communicator: Communicator, most_bytes: float, is_resident: bool,
) -> Layout:  # fmt: skip
    width = leaf_width(params, n_targets)
    n_trees, depth = n_targets // width, params.max_depth or UNLIMITED
    full = 1 << min(depth, 31)
    max_splits = params.max_leaves - 1 if 0 < params.max_leaves < full else UNLIMITED
    limits = Limits(depth, max_splits, params.grow_policy == "lossguide")

    own = [
        min(
            int(min(size, most_bytes)) // (CELL_BYTES * len(bins.cuts) * width),
            params.max_cached_hist_node,
        )
        for size in backend.pool_bytes()
    ]
    ideal, most = (max(min(slots), 2) for slots in zip(*communicator.allgather(own), strict=True))
    is_free = max_splits == UNLIMITED
    can_queue = is_free and is_resident and width == 1 and communicator.world_size == 1
    is_thin = can_queue and depth > 8 and total_rows < FULL_ROWS * full
    per_tree = max(min(full // 2, 2 * max_splits, total_rows), 2)
    capacity = min(8 * per_tree, FIRST_CAPACITY)
    listable = UNLIMITED // total_rows  # positions in a pass's list of rows are int32
    schedule: Any = "planned"
    if depth <= MAX_FIXED_DEPTH and is_free and full // 2 <= most and not is_thin:
        schedule, per_tree, capacity = "fixed", full // 2, 2 * full
    batch = min(ideal // per_tree, MAX_JOBS // max(per_tree // 2, 1))
    if schedule == "planned" and can_queue:
        likely = max(FIRST_CAPACITY, min(total_rows // 8, FIRST_SPLITS // n_trees) * 2)
        schedule, capacity = "queued", min(2 * full, 2 * total_rows, likely, 1 << 15)
        batch = min(ideal // min(per_tree, total_rows // FULL_ROWS + 2), most // 2, MAX_JOBS)
    batch = max(min(n_trees, batch, listable), 1)
    _, keys = categorical_features(params, bins)
    set_words = int(keys.max()) // 32 + 1 if keys.any() else 0
    n_slots = min(batch * per_tree, most)
    return Layout(
        limits, schedule, n_trees, width, batch, capacity, n_slots, set_words, int(keys.sum())
    )
