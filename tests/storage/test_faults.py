"""What goes wrong with disks and iterators is a clear error, and leaves no file or thread."""

import contextlib
import errno
import gc
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from batches import Batches, any_limit
from support import fit, make_table

import tallyboost as tb
from tallyboost.storage import cache
from tallyboost.storage.budget import parse_size

DATA, LABEL = make_table(3000, 12)
KINDS = [tb.DMatrix, tb.QuantileDMatrix]


def on_disk(folder, kind=tb.QuantileDMatrix, batches=Batches):
    with any_limit():
        return kind(batches(DATA, [1000, 2000], folder, label=LABEL), memory_limit=100_000)


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    for thread in threading.enumerate():
        if thread.name.startswith("tallyboost-cache"):
            thread.join(5)
            assert not thread.is_alive()


@pytest.mark.parametrize("kind", KINDS)
def test_cache_files_are_private_and_go_with_the_matrix(kind, tmp_path):
    gc.disable()
    try:
        matrix = on_disk(tmp_path, kind)
        tb.train({}, matrix, 1)
        files = list(tmp_path.iterdir())
        assert {file.suffix for file in files} == {".tallyboost-cache"}
        assert all(file.name.startswith("cache.") for file in files)
        assert {file.stat().st_mode & 0o777 for file in files} == {0o600}
        del matrix
        assert not list(tmp_path.iterdir())
    finally:
        gc.enable()
    with on_disk(tmp_path, kind) as matrix:
        assert list(tmp_path.iterdir())
    assert not list(tmp_path.iterdir())
    with pytest.raises(tb.XGBoostError, match="has been closed"):
        tb.train({}, matrix, 1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_full_disk_is_named(kind, tmp_path):
    resource = pytest.importorskip("resource")
    on_disk(tmp_path, kind)  # kernels are cached on the same disk
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, before[1]))
    try:
        with pytest.raises(
            tb.XGBoostError, match=f"Cannot write the cache in {tmp_path}: File too"
        ):
            on_disk(tmp_path, kind)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not list(tmp_path.iterdir())
    with pytest.raises(tb.XGBoostError, match="No such file or directory"):
        on_disk(tmp_path / "absent", kind)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("damage", ["bytes instead of", "has been altered"])
def test_a_damaged_cache_is_refused_even_after_it_was_read(kind, damage, tmp_path, device):
    matrix = on_disk(tmp_path, kind)
    booster = tb.train({}, matrix, 1)
    for path in tmp_path.iterdir():
        with open(path, "r+b") as file:
            file.seek(path.stat().st_size // 2)
            file.write(bytes(range(200))) if "altered" in damage else file.truncate()
        os.utime(path, ns=(0, 0))  # a clock's tick can outlast this test
    for use in (lambda: tb.train({"device": device}, matrix, 1), lambda: booster.predict(matrix)):
        with pytest.raises(tb.XGBoostError, match=f"The cache .*{damage}"):
            use()


def test_an_error_in_a_reading_thread_reaches_the_caller(tmp_path, monkeypatch):
    matrix, real, calls = on_disk(tmp_path), cache.mmap.mmap, iter(range(30))

    def failing(*arguments, **options):
        assert threading.current_thread() is not threading.main_thread()
        if next(calls, None) is None:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return real(*arguments, **options)

    booster = tb.Booster({}, [matrix])
    with monkeypatch.context() as patch:
        patch.setattr(cache.mmap, "mmap", failing)
        with pytest.raises(tb.XGBoostError, match="cannot be read: Input/output error"):
            booster.update(matrix, 0)
    booster.update(matrix, 0)
    assert booster.save_raw() == fit(DATA, LABEL, rounds=1).save_raw()


@pytest.mark.parametrize(("kind", "in_pass"), [(KINDS[0], 1), (KINDS[1], 1), (KINDS[1], 2)])
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_in_the_iterator_is_raised_as_it_is(kind, in_pass, error, tmp_path):
    class Failing(Batches):
        def batch(self, rows):
            if (self.passes, self.turn) == (in_pass, 2):
                raise error("mine")
            return super().batch(rows)

    with pytest.raises(error, match="mine") as held:
        on_disk(tmp_path, kind, Failing)
    assert held.tb is not None and not list(tmp_path.iterdir())


CHANGES = {
    "value": lambda own: setattr(own, "data", np.where(np.arange(3000)[:, None] == 2500, 9, DATA)),
    "label": lambda own: own.by_row.update(label=LABEL[::-1]),
    "fewer": lambda own: own.edges.pop(),
    "more": lambda own: own.edges.append(3000),
    "sizes": lambda own: own.edges.__setitem__(1, 999),
}


@pytest.mark.parametrize("change", CHANGES)
def test_other_data_in_the_second_pass_is_refused(change, tmp_path):
    class Changing(Batches):
        def reset(self):
            if (self.passes, self.turn) == (1, 3):
                CHANGES[change](self)
            super().reset()

    with pytest.raises(tb.XGBoostError, match="changed between two passes"):
        on_disk(tmp_path, batches=Changing)
    assert not list(tmp_path.iterdir())


class Listed(tb.DataIter):
    def __init__(self, *batches):
        super().__init__()
        self.batches = batches

    def reset(self):
        self.rest = list(self.batches)

    def next(self, input_data):
        if self.rest and self.rest[0]:
            input_data(**self.rest[0])
        return bool(self.rest) and self.rest.pop(0) is not None


GOOD = {"data": DATA[:9], "label": LABEL[:9]}


@pytest.mark.parametrize(
    ("batches", "complaint"),
    [
        ([], "no batches"),
        ([GOOD, {}], "called input_data 0 times"),
        ([GOOD, GOOD | {"data": DATA[:9, :5]}], "Batch 2 differs .* columns: 5 instead of 12"),
        ([GOOD, GOOD | {"data": pd.DataFrame(DATA[:9])}], "format: 'frame' instead of 'dense'"),
        ([GOOD, {"data": DATA[:9]}], "Every batch or none must have label"),
        ([GOOD, GOOD | {"label": np.full(9, np.nan)}], "In batch 2: label must be finite"),
        ([GOOD | {"lable": 1}], "'lable' is not one of"),
    ],
)
def test_bad_batches_are_refused_by_number(batches, complaint):
    with pytest.raises(tb.XGBoostError, match=complaint):
        tb.QuantileDMatrix(Listed(*batches))


def test_limits_are_bytes_or_text():
    sizes = ["2GB", "2 gb", "2G", "2000MB", 2e9, 2_000_000_000]
    assert set(map(parse_size, sizes)) == {2 * 10**9} and parse_size("1.5GiB") == 3 << 29
    for size in ("lots", "-2GB", 2, "1MB", float("nan")):
        with pytest.raises(tb.XGBoostError, match="memory_limit is"):
            tb.DMatrix(DATA, memory_limit=size)


@pytest.mark.parametrize("kind", KINDS)
def test_two_threads_can_train_on_one_matrix(kind, tmp_path, device):
    matrix, settings = on_disk(tmp_path, kind), [{"max_depth": 3}, {"subsample": 0.2}]
    with ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda own: tb.train(own | {"device": device}, matrix, 2), settings)
    for booster, params in zip(found, settings, strict=True):
        assert booster.save_raw() == fit(DATA, LABEL, params, 2).save_raw()


def test_an_iterator_serves_one_matrix_at_a_time():
    class Shared(Batches):
        def batch(self, rows):
            if (self.passes, self.turn) == (1, 1):
                tb.DMatrix(self)
                self.turn = 1
            return super().batch(rows)

    with pytest.raises(tb.XGBoostError, match="in use elsewhere"):
        tb.DMatrix(Shared(DATA, [1000]))


KILLED = """
import os, signal, sys
from pathlib import Path
from storage.test_faults import PARAMS, on_disk, tb

class Kill(tb.callback.TrainingCallback):
    def after_iteration(self, model, epoch, log):
        if epoch == 3:
            os.kill(os.getpid(), int(sys.argv[2]))

folder = Path(sys.argv[1])
saving = tb.callback.TrainingCheckPoint(folder / "models", interval=2)
tb.train(PARAMS, on_disk(folder), 6, callbacks=[saving, Kill()])
"""
PARAMS = {"subsample": 0.2, "sampling_method": "gradient_based", "max_depth": 3}


@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_a_killed_run_resumes_to_the_same_bytes_and_its_leftovers_go(name, tmp_path):
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    command = [sys.executable, "-c", KILLED, tmp_path, str(int(getattr(signal, name)))]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    assert subprocess.run(command, env=environment, capture_output=True).returncode < 0
    leftovers = list(tmp_path.glob("cache.*"))
    assert len(leftovers) == (name == "SIGKILL")
    with contextlib.closing(on_disk(tmp_path)) as matrix, on_disk(tmp_path):
        assert not any(path.exists() for path in leftovers)
        assert len(list(tmp_path.glob("cache.*"))) == 2
        resumed = tb.train({}, matrix, 3, xgb_model=tmp_path / "models/model_2.ubj")
    assert resumed.save_raw() == fit(DATA, LABEL, PARAMS, 6).save_raw()
