"""A naive trainer for squared error in float64: every split is tried by masking rows."""

import numpy as np


def grow(data, gradient, hessian, rows, depth, l2):
    """Each row's leaf weight, zero outside `rows`."""

    def score(mask):
        return gradient[mask].sum() ** 2 / (hessian[mask].sum() + l2)

    best, best_left = score(rows), None
    for column in data.T if depth else ():
        for cut in [*np.unique(column[~np.isnan(column)])[1:], np.inf]:
            for left in (rows & (column < cut), rows & ~(column >= cut)):
                right = rows & ~left
                heavy = min(hessian[left].sum(), hessian[right].sum()) >= 1
                if heavy and score(left) + score(right) > best * (1 + 1e-9):
                    best, best_left = score(left) + score(right), left
    if best_left is None:
        return rows * -gradient[rows].sum() / (hessian[rows].sum() + l2)
    sides = best_left, rows & ~best_left
    return sum(grow(data, gradient, hessian, side, depth - 1, l2) for side in sides)


def fitted_values(data, label, weight, rounds, depth, rate=0.3, l2=1.0):
    margin = np.full(len(label), np.average(label, weights=weight))
    for _ in range(rounds):
        gradient = (margin - label) * weight
        margin += rate * grow(data, gradient, weight, np.ones(len(label), bool), depth, l2)
    return margin
