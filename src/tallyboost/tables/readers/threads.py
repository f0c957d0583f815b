"""Work on a table's columns side by side, which Arrow's functions allow."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa

ROWS_PER_THREAD = 8192  # shorter columns spend their time in Python, where threads take turns


def in_threads(work: Callable[[Any], Any], columns: Sequence[Any], n_rows: int) -> list[Any]:
    n_threads = min(pa.cpu_count(), len(columns), n_rows // ROWS_PER_THREAD)
    if n_threads < 2:
        return list(map(work, columns))
    with ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(work, columns))
