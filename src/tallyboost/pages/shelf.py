"""Where a table's pages are kept: all on a GPU, all in the host's memory, or all on disk.

Part of a table on disk is in the host's memory anyway, in the system's cache of the file.
"""

import contextlib
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from tallyboost.backends.base import Backend
from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.formulas.bundles import Page
from tallyboost.formulas.primitives import Array
from tallyboost.pages.forms import SHARED, Form
from tallyboost.storage.budget import Budget
from tallyboost.storage.cache import Cache

DISK = "disk"
OWN = [name for name in Page._fields if name not in SHARED]
FOR_ROUTING = "columns", "wide", "starts", "cells"  # from which a GPU can make the rest


class Shelf:
    """Takes `pages` from `backend` one by one, and puts them where their `n_bytes` fit."""

    def __init__(
        self, pages: Iterable[Page], form: Form, n_bytes: int, backend: Backend, budget: Budget,
        reserve: int = 0,
    ) -> None:  # fmt: skip
        self.form, self.budget, self.n_bytes = form, budget, n_bytes
        self.sizes: list[tuple[int, int]] = []  # each page's rows and sparse values
        self._pages: list[Page] = []
        self._cache: Cache | None = None
        self._lock, self._pinned = threading.Lock(), set[int]()
        stays = budget.keeps(n_bytes, backend, -reserve)
        fits_host = backend.device != "cpu" and not stays and budget.keeps(n_bytes, CpuBackend(1))
        self.place = backend.device if stays else "cpu" if fits_host else DISK
        with contextlib.ExitStack() as writing:
            if self.place == DISK:
                self._cache = writing.enter_context(Cache(budget, backend.n_threads))
            for page in pages:
                self.sizes.append((len(page.wide), len(page.cells)))
                if self.place != backend.device:
                    page = page._replace(
                        **{name: backend.to_host(getattr(page, name)) for name in OWN},
                        **form.shared_on(lambda array: array),
                    )
                if self._cache is None:
                    self._pages.append(page)
                else:
                    self._cache.add([getattr(page, name) for name in OWN])
                del page

    def pages(self, soon: Collection[str], indexes: Sequence[int] | None = None) -> Iterator[Page]:
        """From disk, the fields named in `soon` are read ahead, and the others as they are used."""
        indexes = range(len(self.sizes)) if indexes is None else indexes
        if self._cache is None:
            return (self._pages[index] for index in indexes)
        shared = self.form.shared_on(lambda array: array)
        records = self._cache.stream(indexes, [OWN.index(name) for name in soon])
        return (Page(**dict(zip(OWN, record, strict=True)), **shared) for record in records)

    def pin(self, indexes: Iterable[int], pinned: Callable[[Array], Array]) -> None:
        """Moves what a GPU copies from pages on the host into memory that it can read directly."""
        with self._lock:
            for index in set(indexes) - self._pinned if self.place == "cpu" else ():
                page = self._pages[index]
                self._pages[index] = page._replace(
                    **{n: pinned(getattr(page, n)) for n in FOR_ROUTING}
                )
                self._pinned.add(index)

    def is_pinned(self, index: int) -> bool:
        return index in self._pinned
