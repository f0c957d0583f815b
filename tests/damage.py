"""Damages files, and reads them in a child process with little memory and time."""

import copy
import multiprocessing
import os
import signal
import warnings

import numpy as np
import psutil
import pytest

import tallyboost as tb

EFFORT = int(os.environ.get("TALLYBOOST_FUZZ", "1"))  # multiplies the number of damaged files
WHOLE = [-(2**63), -(2**31), -2, -1, 0, 1, 2, 3, 7, 2**20, 2**24 - 1, 2**28 + 1, 2**31 - 1, 2**64]
REAL = [0.5, -1e-45, 3e38, -3e38, 1e308, np.inf, -np.inf, np.nan]
ODD = [None, True, "", "x", "\ud800", [], {}, [[]], [[1], [2]], [None], {"a": "1"}]


def capped(work):
    """Fails if `work` raises, crashes, takes two minutes or asks for a gigabyte."""
    resource = pytest.importorskip("resource")

    def run():
        limit = psutil.Process().memory_info().vms + 2**30
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        signal.alarm(120 * EFFORT)
        warnings.simplefilter("ignore")  # such as NumPy's about a leaf that is not finite
        with tb.config_context(nthread=2):
            work()

    child = multiprocessing.get_context("fork").Process(target=run)
    with warnings.catch_warnings(action="default", category=DeprecationWarning, record=True):
        child.start()
    child.join()
    assert child.exitcode == 0


def attempt(action, *arguments, **options):
    """The result, or None after a refusal."""
    try:
        return action(*arguments, **options)
    except tb.XGBoostError:
        return None


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def with_bad_bytes(content, rng):
    content, place = bytearray(content), rng.integers(len(content))
    other, size = rng.integers(len(content)), rng.integers(1, 9)
    changes = [
        (1, bytes([content[place] ^ 1 << size - 1])),
        (1, bytes([pick(rng, b'0123456789-[]{}#$"LdS\x00\x7f\xff')])),
        (size, content[other : other + size]),
        (size, rng.bytes(size)),
        (size, b""),
        (len(content), b""),
    ]
    length, new = pick(rng, changes)
    content[place : place + length] = new
    return bytes(content)


def _places(part):
    """Each (container, key), but only the ends and the middle of a list."""
    for key in part if isinstance(part, dict) else {0, len(part) // 2, len(part) - 1}:
        if part:
            yield part, key
            if isinstance(part[key], dict | list):
                yield from _places(part[key])


def with_bad_value(document, rng):
    """A copy in which one value is gone or replaced, mostly by another of its type."""
    document = copy.deepcopy(document)
    part, key = pick(rng, list(_places(document)))
    old, way = part[key], rng.random()
    if way < 0.1:
        del part[key]
    elif way < 0.25:
        part[key] = pick(rng, ODD + WHOLE + REAL)
    elif isinstance(old, list):
        part[key] = pick(rng, [old[1:], old * 2, old[::-1], old[:1] * len(old), [old], []])
    elif isinstance(old, str):
        part[key] = str(pick(rng, WHOLE + REAL))
    else:
        part[key] = pick(rng, REAL if isinstance(old, float) else WHOLE)
    return document
