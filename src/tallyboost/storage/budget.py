"""A matrix's memory limit, and how it is shared out.

Of the memory that may be used, resident pages take up to a half and histograms a quarter. Pages
that are not resident take a sixteenth each, and so does a batch of raw values.
"""

import functools
import math
import os
import re
import weakref
from typing import Any

from tallyboost.backends.base import Backend
from tallyboost.backends.cpu.memory import free_host_bytes
from tallyboost.errors import XGBoostError

LEAST_LIMIT = 16_000_000
LARGEST_PAGE, LARGEST_BATCH = 256 << 20, 64 << 20
SMALL = 16 << 20  # without a limit, this much is taken without asking what is free
ROW_BYTES = 32  # of training state, for each target


def parse_size(size: Any) -> int:
    """Bytes, from a number or from text such as "2GB" or "1.5 GiB"."""
    match = re.fullmatch(r"(?i)\s*(\d+\.?\d*(?:e\+?\d\d?)?)\s*(?:([kmgt])(i?))?b?\s*", str(size))
    if match is None:
        raise XGBoostError(f"memory_limit is {size!r}; give bytes, or text such as '2GB'.")
    power = " kmgt".index((match[2] or " ").lower())
    count = int(float(match[1]) * (1024 if match[3] else 1000) ** power)
    if count < LEAST_LIMIT:
        raise XGBoostError(f"memory_limit is {size!r}, but must be at least 16MB.")
    return count


class Budget:
    """`limit` holds on the host and on a GPU alike. Without one, what is free counts.

    `prefix` starts the cache files' names. Without `on_host`, pages go to disk even if they would
    fit. `host_ratio` is the share of them to keep off a GPU even if they would fit.
    """

    def __init__(
        self,
        limit: int | None = None,
        prefix: str | os.PathLike[str] | None = None,
        on_host: bool = True,
        host_ratio: float | None = None,
        least_page: int | None = None,
    ) -> None:
        self.limit, self.prefix, self.on_host = limit, prefix, on_host
        self.host_ratio, self._least_page = host_ratio or 0, least_page or 0
        self.caches: weakref.WeakSet[Any] = weakref.WeakSet()

    @functools.cached_property
    def host_bytes(self) -> int:
        return self.limit or max(free_host_bytes(), LEAST_LIMIT)

    @property
    def batch_bytes(self) -> int:
        return min(self.host_bytes // 16, LARGEST_BATCH)

    @property
    def pool_bytes(self) -> float:
        return self.limit // 4 if self.limit else math.inf

    def holds(self, n_bytes: int) -> bool:
        """Whether raw values of this size are best simply read whole."""
        if self.limit is not None:
            return n_bytes <= self.batch_bytes
        return n_bytes <= SMALL or n_bytes <= self.host_bytes // 4

    def usable(self, backend: Backend, extra: int = 0) -> int:
        """`extra` is what the device will gain or, if negative, lose before the pages come.

        Pages, which get half of this, may take three quarters of what is free.
        """
        return min(self.limit or 2**62, max((backend.free_bytes() + extra) * 3 // 2, 1 << 20))

    def keeps(self, n_bytes: int, backend: Backend, extra: int = 0) -> bool:
        """Whether pages of this size can all stay in the backend's memory."""
        if self.host_ratio > 0 if backend.device != "cpu" else not self.on_host:
            return False
        is_small = self.limit is None and n_bytes <= SMALL
        return is_small or n_bytes <= self.usable(backend, extra) // 2

    def page_bytes(self, backend: Backend, extra: int = 0) -> int:
        usable = min(self.usable(backend, extra), self.host_bytes)
        return min(usable // 16, max(LARGEST_PAGE, self._least_page))

    def close(self) -> None:
        """Removes the cache files."""
        for cache in list(self.caches):
            cache.close()
