"""Damaged matrices, in memory, saved or cached, are refused before a kernel sees them."""

import io
import json
import os
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from batches import Batches, any_limit
from damage import EFFORT, WHOLE, attempt, capped, pick, with_bad_bytes, with_bad_value
from support import make_table

import tallyboost as tb

DATA, LABEL = make_table(40, 3)
TABLES = {
    "dense": DATA,
    "sparse": scipy.sparse.csr_array(np.nan_to_num(DATA)),
    "frame": pd.DataFrame(
        {"x": DATA[:, 0], "text": ["a", "b"] * 20, "whole": pd.Categorical([5, 7, 9, 9] * 10)}
    ),
}
HEADER = "tallyboost-matrix.npy"


def use(matrix):
    if booster := attempt(tb.train, {"max_depth": 2}, matrix, 1):
        attempt(booster.predict, matrix)
        tb.Booster(model_file=booster.save_raw())
    matrix.get_data()


def members_of(table, path):
    tb.DMatrix(table, LABEL, qid=np.arange(40) % 4, weight=np.ones(4)).save_binary(path)
    use(tb.DMatrix(path))
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def as_member(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


def with_bad_member(members, rng):
    name = pick(rng, list(members))
    array = np.load(io.BytesIO(members[name]))
    if rng.random() < 0.3:
        return members | {name: with_bad_bytes(members[name], rng)}
    if name == HEADER:
        text = json.dumps(with_bad_value(json.loads(array.tobytes()), rng))
        return members | {name: as_member(np.frombuffer(text.encode(), np.uint8))}
    stray, kind = (
        array.copy(),
        pick(rng, ["?", "u1", ">i4", "u8", "f2", ">f8", "c8", "U2", "M8[s]"]),
    )
    with np.errstate(all="ignore"):
        stray.flat[rng.integers(array.size)] = np.int64(pick(rng, WHOLE[:-1])).astype(array.dtype)
        changes = [stray, stray, array.astype(kind), array[1:], array[::-1], array[None], array[0]]
    return members | {name: as_member(pick(rng, changes))}


@pytest.mark.parametrize("kind", TABLES)
def test_a_damaged_saved_matrix_is_refused_or_trains(kind, tmp_path):
    path, rng = tmp_path / "matrix", np.random.default_rng(0)
    members, whole = members_of(TABLES[kind], path), path.read_bytes()

    def work():
        outcomes = set()
        for turn in range(100 * EFFORT):
            if turn % 3:
                write(path, with_bad_member(members, rng))
            else:  # a file that starts otherwise is read as text
                path.write_bytes(whole[:64] + with_bad_bytes(whole[64:], rng))
            outcomes.add((matrix := attempt(tb.DMatrix, path)) is None)
            if matrix is not None and matrix.num_col() < 1000:
                use(matrix)
        assert outcomes == {True, False}

    capped(work)


def test_a_saved_matrix_cannot_swell_or_run_code(tmp_path):
    class Runs:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    members = members_of(DATA, path := tmp_path / "matrix")
    huge = members["dense.npy"].replace(b"(40, 3), }" + b" " * 10, b"(400000000000, 3), }")
    for complaint, content, compression in [
        ("does not have its shape", huge, zipfile.ZIP_STORED),
        ("compressed", as_member(np.zeros((10**5, 3))), zipfile.ZIP_DEFLATED),
        ("holds object", as_member(np.array([Runs()])), zipfile.ZIP_STORED),
        ("the limits are", as_member(np.zeros((0, 2**40))), zipfile.ZIP_STORED),
    ]:
        write(path, members | {"dense.npy": content}, compression)
        with pytest.raises(tb.XGBoostError, match=complaint):
            tb.DMatrix(path)
    assert list(tmp_path.iterdir()) == [path]


def unsound_matrices():
    def made(form, **parts):
        matrix = scipy.sparse.eye_array(4, format="csr").asformat(form)
        for name, own in parts.items():
            setattr(matrix, name, np.array(own, np.int32))
        return matrix

    for form in ("csr", "csc", "bsr"):
        for stray in (-1, 4, 2**31 - 1):
            yield made(form, indices=[0, 1, 2, stray])
        yield made(form, indices=[0, 1])
        for edges in (
            [0, 10**9, 0, 0, 0],
            [0, 2 * 10**9, -2 * 10**9, 3, 4],  # whose differences wrap around
            [0, 10**9, 2, 3, -1],
            [0, 1, 2, 3, 5],
            [1, 1, 2, 3, 4],
            [0, 1, 4],
        ):
            yield made(form, indptr=edges)
    for stray in (-1, 4):
        yield made("coo", row=[0, 1, 2, stray])
        yield made("coo", col=[0, 1, 2, stray])
        (lists := made("lil")).rows[3] = [stray]
        yield lists
    yield scipy.sparse.coo_array((2**40, 4))
    yield scipy.sparse.csr_array((4, 2**28 + 1))


def test_an_unsound_sparse_matrix_is_refused_everywhere():
    booster = tb.train({}, tb.DMatrix(scipy.sparse.eye_array(4), np.arange(4)), 1)

    def work():
        for matrix in unsound_matrices():
            for read in (tb.DMatrix, tb.QuantileDMatrix, booster.inplace_predict):
                with pytest.raises(tb.XGBoostError, match=r"not a sound|the limits are"):
                    read(matrix)

    capped(work)


def test_big_endian_categories_are_saved_by_value():
    frames = [{"x": np.array([5, 700] * 20, kind)} for kind in (">i4", "<i4")]
    models = [tb.train({}, tb.DMatrix(own, LABEL, feature_types=["c"]), 1) for own in frames]
    assert models[0].save_raw() == models[1].save_raw()


def test_more_label_columns_than_a_model_can_have_are_refused():
    with pytest.raises(tb.XGBoostError, match="the limit is 1048576"):
        tb.DMatrix(DATA[:1], np.zeros((1, 2**20 + 1), np.float32))


@pytest.mark.parametrize("kind", [tb.DMatrix, tb.QuantileDMatrix])
@pytest.mark.parametrize("table", ["dense", "sparse"])
def test_a_damaged_cache_is_refused_or_gives_the_same_model(kind, table, tmp_path):
    with any_limit():
        source = Batches(TABLES[table], [20], tmp_path, on_host=False, label=LABEL)
        matrix = kind(source, memory_limit=100_000)
    expected, rng = tb.train({}, matrix, 1).save_raw(), np.random.default_rng(0)
    files, outcomes = {path: path.read_bytes() for path in tmp_path.iterdir()}, set()
    for turn in range(20 * EFFORT):
        path = pick(rng, sorted(files, key=files.get))
        path.write_bytes(with_bad_bytes(files[path], rng))
        os.utime(path, ns=(turn, turn))  # a clock's tick can outlast a turn
        booster = attempt(tb.train, {}, matrix, 1)
        assert booster is None or booster.save_raw() == expected
        outcomes.add(booster is None)
        path.write_bytes(files[path])
    assert True in outcomes
