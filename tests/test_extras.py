"""What a user without an optional package is told."""

import pickle
import subprocess
import sys
from importlib import metadata

import pytest

from tallyboost import XGBoostError, extras


def test_the_error_has_the_package_the_extra_and_a_pip_command(monkeypatch):
    requires = ["numpy>=2", "absent>=1; extra == 'files'", 'more[all]; extra == "files"']
    installed = type("Installed", (), {"requires": [*requires, "other; extra == 'dask'"]})
    monkeypatch.setattr(metadata, "distributions", lambda name: [installed])
    with pytest.raises(ImportError) as caught:
        extras.require("absent.part", "Reading a.csv", "files")
    assert isinstance(caught.value, XGBoostError)
    assert str(pickle.loads(pickle.dumps(caught.value))) == (
        'Reading a.csv needs absent, from the `files` extra (pip install "absent>=1" "more[all]")'
    )


def test_run_from_source_the_command_installs_that_folder(monkeypatch):
    monkeypatch.setattr(metadata, "distributions", lambda name: [])
    message = str(extras.missing("cupy", "A GPU", *extras.CUDA))
    assert 'pip install ".[cuda13]"' in message and 'pip install ".[cuda12]"' in message


def test_a_broken_package_is_not_called_missing(tmp_path, monkeypatch):
    (tmp_path / "broken.py").write_text("raise ImportError('libgone.so')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match=r"^libgone"):
        extras.require("broken", "This", "files")


def test_import_star_and_help_need_no_extra():
    script = (
        "import sys, pydoc; sys.modules.update(dict.fromkeys(sys.argv[1:]));"
        "from tallyboost import *; import tallyboost; pydoc.doc(tallyboost)"
    )
    absent = ["sklearn", "dask", "distributed", "pandas", "pyarrow", "matplotlib", "graphviz"]
    shown = subprocess.check_output([sys.executable, "-c", script, *absent], text=True)
    assert "class Booster" in shown and "XGBRegressor" not in shown
