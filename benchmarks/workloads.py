"""Seeded tables in the shapes of the usual boosting benchmarks, and the cases run on them."""

from typing import NamedTuple

import numpy as np

INTERACTIONS = 24


class Case(NamedTuple):
    rows: int
    columns: int
    rounds: int
    target: float  # the least ratio of the fastest peer's time to ours
    depth: int = 6
    leaves: int = 0  # grows leaf-wise if set
    classes: int = 2
    whole_fit: bool = True  # from a NumPy array, binning included; else rounds alone

    @property
    def name(self):
        rows = f"{self.rows // 10**6}M" if self.rows >= 10**6 else f"{self.rows // 1000}k"
        growth = f"{self.leaves} leaves" if self.leaves else f"depth {self.depth}"
        classes = f", {self.classes} classes" if self.classes > 2 else ""
        return f"{rows} x {self.columns}, {growth}{classes}"


CASES = {
    "cpu": [
        Case(1_000_000, 28, 100, 2),
        Case(1_000_000, 28, 100, 2, depth=8),
        Case(100_000, 500, 100, 2),
        Case(10_000, 20, 100, 2),
    ],
    "cuda": [
        Case(100_000, 50, 500, 4, whole_fit=False),
        Case(10_000_000, 28, 200, 4, whole_fit=False),
        Case(10_000_000, 28, 200, 4, depth=8, whole_fit=False),
        Case(580_000, 54, 200, 4, classes=7, whole_fit=False),
        Case(100_000_000, 13, 100, 3, depth=8, whole_fit=False),
        Case(2_000_000, 200, 100, 3, depth=8, whole_fit=False),
        Case(400_000, 2000, 100, 2.5, depth=8, whole_fit=False),
        Case(10_000_000, 28, 100, 8, depth=0, leaves=255, whole_fit=False),
        Case(10_000_000, 28, 200, 5),
    ],
}


def make_table(case, missing_share, xp=np):
    """Normal, skewed and discrete columns; the class is the top of several noisy scores.

    `xp` is NumPy or CuPy.
    """
    cells, terms = xp.random.default_rng(0), np.random.default_rng(case.columns)
    data = cells.standard_normal((case.rows, case.columns), dtype=np.float32)
    scores = 2 * cells.standard_normal((case.classes, case.rows), dtype=np.float32)
    for score in scores:
        for _ in range(INTERACTIONS):
            smooth, gate = terms.integers(min(case.columns, 200), size=2).tolist()
            size, level = terms.normal(size=2).tolist()
            score += size * xp.tanh(data[:, smooth]) * (data[:, gate] > 0.7 * level)
    data[:, ::4] = xp.exp(data[:, ::4])
    data[:, 1::7] = xp.rint(data[:, 1::7])
    if missing_share:
        data = xp.where(cells.random(data.shape, dtype=np.float32) < missing_share, np.nan, data)
    return data, scores.argmax(axis=0).astype(np.float32)
