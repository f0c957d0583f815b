"""The binary models that XGBoost saved by default until 2.1, turned into today's document.

A file is little-endian C structures, padded with reserved fields, one after another: the learner,
two names, the booster and the attributes. It has no feature names and no categorical splits.
"""

import json
import re
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tallyboost.errors import XGBoostError
from tallyboost.model.ubjson import Cursor

SIGNATURE = re.compile(rb"(binf)?.{136}[\x01-\x20]\0{7}[a-z]+:", re.DOTALL)  # to the objective


def _structure(size: int, kind: str, names: str) -> np.dtype[Any]:
    fields = names.split()
    formats = [f"<{letter}4" for letter in kind.ljust(len(fields), kind[-1])]
    return np.dtype({"names": fields, "formats": formats, "itemsize": size})


_LEARNER = _structure(
    136, "fi", "base_score num_feature num_class has_attributes has_metrics major minor num_target"
)
_FOREST = _structure(160, "u", "num_trees num_parallel_tree")
_TREE = _structure(148, "u", "num_roots num_nodes")
_NODE = _structure(20, "iiiif", "parents left_children right_children feature split_conditions")
_STATISTICS = _structure(16, "f", "loss_changes sum_hessian base_weights")
_LINEAR_SIZE = 136


class _Reader(Cursor):
    def array(self, dtype: DTypeLike, count: Any = None) -> Any:
        """Without a count, the file gives one first."""
        count = self.array("<u8", 1)[0] if count is None else count
        return np.frombuffer(self.take(int(count) * np.dtype(dtype).itemsize), dtype)

    def text(self) -> str:
        return self.array("u1").tobytes().decode()

    def tree(self) -> dict[str, Any]:
        size = self.array(_TREE, 1)[0]["num_nodes"]
        parts = self.array(_NODE, size), self.array(_STATISTICS, size)
        tree = {name: part[name] for part in parts for name in part.dtype.names}
        packed = tree.pop("feature")  # its sign bit sends missing values left
        return tree | {
            "split_indices": packed & 0x7FFFFFFF,
            "default_left": packed < 0,
            "tree_param": {"num_nodes": size},
        }

    def booster(self, name: str) -> dict[str, Any]:
        if name == "gblinear":
            self.take(_LINEAR_SIZE)
            return {"weights": self.array("<f4")}
        n_trees, n_parallel = self.array(_FOREST, 1)[0].item()
        return {
            "gbtree_model_param": {"num_trees": n_trees, "num_parallel_tree": n_parallel or 1},
            "trees": [self.tree() for _ in range(n_trees)],
            "tree_info": self.array("<i4", n_trees).tolist(),
            "weight_drop": self.array("<f4") if name == "dart" and n_trees else (),
        }


def decode(content: bytes) -> dict[str, Any]:
    reader = _Reader(content.removeprefix(b"binf"))
    learner = reader.array(_LEARNER, 1)[0]
    if learner["major"] < 1:  # its base_score means something else
        raise XGBoostError(
            "it is from before XGBoost 1.0; load it in XGBoost 1.7 and save it as a .json file"
        )
    objective, booster = reader.text(), reader.text()
    model = reader.booster(booster)
    count = reader.array("<u8", 1)[0] if learner["has_attributes"] else 0
    attributes = {reader.text(): reader.text() for _ in range(count)}
    options = json.loads(attributes.pop("objective", "{}"))
    own = "metrics", "count_poisson_max_delta_step"
    shape = {name: str(learner[name]) for name in ("num_feature", "num_class")} | {
        "base_score": repr(float(learner["base_score"])),
        "num_target": str(learner["num_target"] or 1),
    }
    return {
        "learner": {
            "attributes": {key: text for key, text in attributes.items() if key not in own},
            "gradient_booster": {"name": booster, "model": model},
            "learner_model_param": shape,
            "objective": options | {"name": objective},
        }
    }
