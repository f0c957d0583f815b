"""The kernel cache, mostly with a stand-in for the compiler."""

import importlib
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import fit, make_table

import tallyboost as tb
from tallyboost.backends import cache, kernels
from tallyboost.backends.cpu import loader
from tallyboost.cli import main

CODE = "name", b"a\nb"
FETCH = (
    "from tallyboost.backends.kernels import *; cached_code(name_of, int, '', lambda: ('', b''))"
)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TALLYBOOST_CACHE_DIR", str(tmp_path / "cache"))
    cache.start_compiling.cache_clear()
    return tmp_path / "cache"


def compiles(target="chip"):
    builds = []
    assert kernels.cached_code(fit, int, target, lambda: builds.append(1) or CODE) == CODE
    return bool(builds)


def test_compiling_is_announced_once_unless_silenced(folder, caplog):
    assert compiles() and compiles("another") and not compiles()
    assert len(caplog.messages) == 1 and f"will find them in {folder}." in caplog.text
    cache.start_compiling.cache_clear()
    with tb.config_context(verbosity=0):
        assert compiles("a third") and len(caplog.messages) == 1


@pytest.mark.parametrize("kept", [0, 30, -1])
def test_a_truncated_entry_is_replaced(folder, kept):
    assert compiles()
    (entry,) = folder.glob("*/*")
    entry.write_bytes(entry.read_bytes()[:kept])
    assert compiles() and not compiles()


def test_a_quiet_command_does_not_announce_it(folder, caplog, monkeypatch):
    monkeypatch.setattr("tallyboost.cli.predicting.predict", lambda *_, **__: compiles())
    main(["predict", "model.json", "data.csv", "--out", "out.csv", "--quiet"])
    assert not compiles() and not caplog.messages
    cache.start_compiling.cache_clear()
    assert compiles("another") and caplog.messages


def test_without_a_writable_folder_each_run_compiles_and_says_so(folder, caplog, capsys):
    folder.touch()  # a file, inside which not even root can write
    assert compiles() and compiles() and "So will every run" in caplog.text
    with pytest.raises(SystemExit):
        main(["warmup"])
    assert f"Cannot keep kernels in {folder}" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="homes are found differently")
def test_without_a_home_nothing_is_written_to_the_working_folder(tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "TALLYBOOST_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    assert compiles() and compiles() and not os.listdir()


def test_a_warmed_cache_serves_users_who_can_only_read_it(folder, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    mask = os.umask(0o022)
    try:
        assert compiles()
    finally:
        os.umask(mask)
    assert [path.stat().st_mode & 0o777 for path in sorted(folder.rglob("*"))] == [0o755, 0o644]
    for name in ("utime", "mkdir", "replace"):
        monkeypatch.setattr(os, name, refuse)
    assert not compiles() and compiles("another") and compiles("another")


def test_after_an_upgrade_of_any_module_nothing_old_is_used(folder, tmp_path):
    package = tmp_path / "site" / "tallyboost"
    shutil.copytree(Path(tb.__file__).parent, package)

    def run():
        variables = os.environ | {"PYTHONPATH": str(package.parent)}
        command = [sys.executable, "-c", FETCH]
        return subprocess.check_output(command, env=variables, stderr=subprocess.STDOUT, text=True)

    assert "compiling" in run() and run() == ""
    with open(package / "backends/cpu/compiler.py", "a") as module:
        module.write("# newer")
    assert "compiling" in run()


def test_a_process_that_outlives_its_edition_stores_nothing(folder, monkeypatch):
    monkeypatch.setattr(kernels, "_hash_files", lambda: "newer")
    assert compiles() and not list(folder.glob("*/*"))


def test_editions_unused_for_a_month_are_dropped_and_nothing_else(folder):
    entry, long_ago = "e" * cache.ENTRY_DIGITS, time.time() - cache.KEPT_SECONDS - 60
    old, recent, read, foreign = (folder / (digit * cache.EDITION_DIGITS) for digit in "0123")
    for path in (old / entry, recent / entry, read / entry, foreign / "own", folder / "x" / entry):
        path.parent.mkdir(parents=True)
        cache.write(path, b"code")
        if path.parent != recent:
            os.utime(path.parent, (long_ago, long_ago))
    assert cache.read(read / entry) == b"code" and compiles()
    assert {*folder.iterdir()} == {recent, read, foreign, folder / "x", kernels.edition_folder()}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_eight_processes_fill_an_empty_cache_at_once(folder):
    context, code = multiprocessing.get_context("fork"), ("name", b"code" * 100_000)
    together = context.Barrier(8, timeout=60)

    def build():
        together.wait()
        return code

    def work():
        assert kernels.cached_code(fit, int, "chip", build) == code
        assert kernels.cached_code(fit, int, "chip", None) == code

    processes = [context.Process(target=work) for _ in range(8)]
    for process in processes:
        process.start()
    assert [process.join() or process.exitcode for process in processes] == [0] * 8
    assert len(list(folder.glob("*/*"))) == 1


def test_the_key_follows_the_processor_that_is_compiled_for(monkeypatch):
    def target(host, **variables):
        monkeypatch.setattr(loader.llvm, "get_host_cpu_name", lambda: host)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return loader._target.__wrapped__()

    monkeypatch.delenv("NUMBA_CPU_NAME", raising=False)
    assert target("one") != target("other") == target("other", NUMBA_NUM_THREADS="1")
    assert target("one", NUMBA_CPU_NAME="x86-64-v3", NUMBA_CPU_FEATURES="") == target("other")


def test_after_a_warmup_ordinary_work_needs_no_other_kernel(device, monkeypatch):
    needed = set()

    def watch(module):
        load = module._load
        monkeypatch.setattr(module, "_load", lambda *key: needed.add(key) or load(*key))

    watch(loader)
    if device != "cpu":
        watch(importlib.import_module("tallyboost.backends.cuda.backend"))
    main(["warmup", "--device", device])
    warmed = needed.copy()
    for rows, columns, task in [(50, 1, "regression"), (30_000, 40, "binary"), (900, 9, "classes")]:
        data, label = make_table(rows, columns, task)
        kind = tb.XGBRegressor if task == "regression" else tb.XGBClassifier
        model = kind(n_estimators=3, subsample=0.8, device=device)
        model.fit(data, label, eval_set=[(data, label)], verbose=False).predict(data)
        tb.interpret.shap_values(model, data[:200])
    assert warmed and needed == warmed
