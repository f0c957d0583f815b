"""Functions for values that are saved, rounded alike everywhere as the platform's need not be."""

import functools
from decimal import Context, Decimal

import numpy as np

from tallyboost.tables.info import Floats

_DIGITS = Context(prec=34)


@functools.lru_cache  # every prediction asks for its intercept
def log(value: float) -> float:
    return float(_DIGITS.ln(Decimal.from_float(value)))


def logs(values: Floats) -> Floats:
    return np.array([log(value) for value in values.tolist()], np.float32)


def log1p(value: float) -> float:
    return float(_DIGITS.ln(_DIGITS.add(1, Decimal.from_float(value))))


def expm1(value: float) -> float:
    return float(_DIGITS.subtract(_DIGITS.exp(Decimal.from_float(value)), 1))
