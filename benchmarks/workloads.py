"""Seeded tables in the shapes of the usual boosting benchmarks, and the cases run on them."""

from typing import NamedTuple

import numpy as np

INTERACTIONS = 24
CATEGORIES = (3, 5, 12, 30, 50, 100, 300, 1000)
STORED = 20  # draws of a column for each row of a sparse table


class Case(NamedTuple):
    rows: int
    columns: int
    rounds: int
    target: float  # the least ratio of the fastest peer's time to ours
    depth: int = 6
    leaves: int = 0  # grows leaf-wise if set
    classes: int = 2
    whole_fit: bool = True  # from the host, binning included; else rounds alone
    form: str = "array"  # or a key of SHAPES

    @property
    def name(self):
        rows = f"{self.rows // 10**6}M" if self.rows >= 10**6 else f"{self.rows // 1000}k"
        growth = f"{self.leaves} leaves" if self.leaves else f"depth {self.depth}"
        classes = f", {self.classes} classes" if self.classes > 2 else ""
        form = "" if self.form == "array" else f", {self.form}"
        return f"{rows} x {self.columns}, {growth}{classes}{form}"


SHAPES = {"pandas": 28, "Polars": 28, "CSR": 1000}
CASES = {
    "cpu": [
        Case(1_000_000, 28, 100, 2),
        Case(1_000_000, 28, 100, 2, depth=8),
        Case(100_000, 500, 100, 2),
        Case(10_000, 20, 100, 2),
        *(
            Case(rows, columns, 100, 2, form=form)
            for form, columns in SHAPES.items()
            for rows in (1_000_000, 10_000)
        ),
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
        *(Case(1_000_000, columns, 100, 2, form=form) for form, columns in SHAPES.items()),
    ],
}


def make_scores(case, missing_share=0, xp=np, seed=0):
    """Normal, skewed and discrete columns, and a noisy score of them for each class.

    `xp` is NumPy or CuPy.
    """
    cells, terms = xp.random.default_rng(seed), np.random.default_rng(case.columns)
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
    return data, scores


def make_table(case, missing_share, xp=np):
    """The class is that of the top score."""
    data, scores = make_scores(case, missing_share, xp)
    return data, scores.argmax(axis=0).astype(np.float32)


def make_frame(case, missing_share):
    """`make_table`, with eight columns cut into shuffled categories of text."""
    import pandas

    data, label = make_table(case, missing_share)
    frame, rng = pandas.DataFrame(data).add_prefix("x"), np.random.default_rng(0)
    for name, count in zip(frame.columns[2::3], CATEGORIES, strict=False):
        ranks = frame[name].rank(pct=True).to_numpy()
        codes = np.nan_to_num(np.ceil(ranks * count)).astype(int)
        order = np.append(-1, rng.permutation(count))
        frame[name] = pandas.Categorical.from_codes(order[codes], [f"c{k}" for k in range(count)])
    if case.form == "pandas":
        return frame, label
    import polars

    kinds = {
        name: polars.Enum(frame[name].cat.categories.tolist())
        for name in frame.select_dtypes("category")
    }
    return polars.from_pandas(frame).cast(kinds), label


def make_sparse(case, stored=STORED, skew=2):
    """Positive values, in columns that are the more common the lower their number."""
    from scipy import sparse

    rng, size = np.random.default_rng(0), case.rows * stored
    columns = rng.random(size, np.float32)
    columns **= skew
    columns *= case.columns - 1
    arrays = rng.standard_exponential(size, np.float32), columns.astype(np.int32)
    matrix = sparse.csr_matrix((*arrays, np.arange(0, size + 1, stored)), (case.rows, case.columns))
    matrix.sum_duplicates()
    score = matrix @ rng.standard_normal(case.columns, np.float32) + rng.normal(size=case.rows)
    return matrix, (score > np.median(score)).astype(np.float32)
