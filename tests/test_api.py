"""Our public names and signatures against the installed XGBoost's.

Whatever differs must be listed here, and named in docs/compatibility.md or docs/dask.md.
"""

import importlib
import inspect
import pkgutil
from pathlib import Path

import pytest
import xgboost

MODULES = ["", ".core", ".training", ".callback", ".sklearn", ".plotting", ".config", ".collective"]
MODULES += [".dask"]
ABSENT_MODULES = {"spark", "tracker", "compat", "data", "libpath", "testing"}
ABSENT = {"DataIter.get_callbacks", "DataIter.proxy", "DataIter.reraise"}
ABSENT |= {"RabitTracker", "CommunicatorContext", "init", "finalize", "signal_error"}
ABSENT |= {
    "XGBClassifierMixIn",
    "XGBRegressorMixIn",
    "XGBRankerMixIn",
    "QuantileDMatrix.ref",
    "ExtMemQuantileDMatrix.ref",
}
ABSENT |= {"Config.get_comm_config", "Config.update_worker_args"}
ABSENT |= {"mknfold", "mkgroupfold", "groups_to_rows", "ltr_metric_decorator"}
ABSENT |= {"get_model_categories", "pick_ref_categories", "SingleBatchInternalIter"}
ABSENT |= {"c_array", "ctypes2buffer", "ctypes2numpy", "require_keyword_args"}
ABSENT |= {"config_doc", "xgboost_model_doc", "IterRange", "PredtT", "TDoc"}
DOCS = Path(__file__).parents[1] / "docs"
MANUAL = (DOCS / "compatibility.md").read_text() + (DOCS / "dask.md").read_text()


def public(module):
    """What it exports, or else defines."""
    if hasattr(module, "__all__"):
        return module.__all__
    names = [name for name in vars(module) if not name.startswith("_")]
    return [n for n in names if getattr(getattr(module, n), "__module__", "") == module.__name__]


def pairs(path):
    """Each public thing of XGBoost's module, with its name and our counterpart or None."""
    theirs, ours = (importlib.import_module(name + path) for name in ("xgboost", "tallyboost"))
    for name in public(theirs):
        other, own = getattr(theirs, name), getattr(ours, name, None)
        yield name, other, own
        if inspect.isclass(other) and own is not None:
            for member in dir(other):
                if not member.startswith("_"):
                    yield f"{name}.{member}", getattr(other, member), getattr(own, member, None)


def shown(default):
    return getattr(default, "__name__", repr(default))


def takes_the_same_calls(other, own):
    """The same names, order and defaults. We may add options.

    Where XGBoost only warns about a keyword given by position, we must take it too.
    """
    theirs, ours = (inspect.signature(function).parameters for function in (other, own))
    lenient = hasattr(other.__init__ if inspect.isclass(other) else other, "__wrapped__")
    for place, (name, wanted) in enumerate(theirs.items()):
        if wanted.kind in (wanted.VAR_KEYWORD, wanted.VAR_POSITIONAL):
            if not any(given.kind == wanted.kind for given in ours.values()):
                return False
        elif name not in ours or shown(ours[name].default) != shown(wanted.default):
            return False
        elif wanted.kind != wanted.KEYWORD_ONLY or lenient:
            by_position = ours[name].kind != wanted.KEYWORD_ONLY
            if not by_position or list(ours).index(name) != place:
                return False
    added = [given for name, given in ours.items() if name not in theirs]
    return all(
        p.default is not p.empty or p.kind in (p.VAR_KEYWORD, p.VAR_POSITIONAL) for p in added
    )


@pytest.fixture(scope="module")
def everything():
    return [pair for path in MODULES for pair in pairs(path)]


def test_the_modules_are_xgboosts():
    names = {module.name for module in pkgutil.iter_modules(xgboost.__path__)}
    names = {name for name in names if not name.startswith("_")}
    assert {n for n in names if not importlib.util.find_spec(f"tallyboost.{n}")} == ABSENT_MODULES


def test_the_public_names_are_xgboosts(everything):
    assert len(everything) > 300
    assert {name for name, other, own in everything if own is None and other is not None} == ABSENT


def test_the_signatures_are_xgboosts(everything):
    def has_signature(thing):
        return inspect.isfunction(thing.__init__ if inspect.isclass(thing) else thing)

    differing = {
        name
        for name, other, own in everything
        if own is not None and has_signature(other) and not takes_the_same_calls(other, own)
    }
    assert not differing


def test_the_manual_names_every_difference():
    names = ABSENT_MODULES | ABSENT
    assert not [name for name in names if f"`{name.rpartition('.')[2]}`" not in MANUAL]
