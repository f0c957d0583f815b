"""`core`, `config` and `collective`."""

import json
import warnings
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
import xgboost

import tallyboost as tb
from tallyboost import collective, core
from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.collective import Op
from tallyboost.collective.threads import run_ranks


def test_core_has_the_classes_and_tells_what_is_installed(monkeypatch):
    for name in ("Booster", "DMatrix", "QuantileDMatrix", "XGBoostError", "build_info"):
        assert getattr(core, name) is getattr(tb, name)
    assert json.loads(json.dumps(tb.build_info()))["versions"]["numba"] == numba.__version__
    for present in (False, True):
        monkeypatch.setattr(core, "cuda_is_installed", lambda present=present: present)
        assert tb.build_info()["USE_CUDA"] is present


@pytest.mark.parametrize(
    "given", [{}, {"verbosity": 3}, {"verbosity": "0"}, {"verbosity": None, "use_rmm": False}]
)
def test_settings_are_xgboosts_and_return_after_an_error(given):
    before = tb.get_config()
    with pytest.raises(KeyError), tb.config_context(**given), xgboost.config_context(**given):
        assert tb.get_config() == xgboost.get_config() | {"nthread": 0}
        tb.set_config(nthread=1)
        raise KeyError
    assert tb.get_config() == before


@pytest.mark.parametrize("given", [{"verbosity": 4}, {"verbose": 1}, {"use_rmm": True}])
def test_a_wrong_setting_is_refused_and_changes_nothing(given):
    before = tb.get_config()
    with pytest.raises(tb.XGBoostError, match=next(iter(given))):
        tb.set_config(nthread=1, **given)
    assert tb.get_config() == before


def test_settings_belong_to_their_thread():
    with ThreadPoolExecutor(1) as other:
        other.submit(tb.set_config, verbosity=3).result()
        assert tb.get_config()["verbosity"] == 1
        assert other.submit(tb.get_config).result()["verbosity"] == 3


@tb.config_context(verbosity=0, nthread=1)
def test_settings_apply_unless_a_booster_has_its_own():
    assert CpuBackend(0).n_threads == 1
    with warnings.catch_warnings(record=True, action="always") as caught:
        tb.Booster({"silent_typo": 1})
        tb.Booster({"loud_typo": 1, "verbosity": 1})
    assert ["loud_typo" in str(warning.message) for warning in caught] == [True]


def test_alone_the_collective_calls_answer_as_xgboosts(capsys):
    def answers(library):
        library.communicator_print(" hello\n")
        return (
            (library.get_rank(), library.get_world_size(), library.is_distributed()),
            library.allreduce(np.eye(2), library.Op.SUM).tolist(),
            library.broadcast({"a": 1}, 0),
            library.get_processor_name(),
            {op.name: op.value for op in library.Op},
            capsys.readouterr().out,
        )

    assert answers(collective) == answers(xgboost.collective)


def test_every_rank_gets_each_reduction_in_its_own_array():
    given = np.array([[[5, 1]], [[6, 3]], [[12, 7]]], np.int8)
    results = run_ranks(3, lambda rank: [collective.allreduce(given[rank], op) for op in Op])
    expected = np.array([[12, 7], [5, 1], [23, 11], [4, 1], [15, 7], [15, 5]], np.int8)
    for result in results:
        np.testing.assert_array_equal(result, expected[:, None], strict=True)
    assert not np.shares_memory(results[0][0], results[1][0])


def test_a_broadcast_gives_every_rank_a_copy():
    def work(rank):
        place = collective.get_rank(), collective.get_world_size(), collective.is_distributed()
        assert place == (rank, 3, True)
        return collective.broadcast(["news"] if rank == 1 else None, 1)

    results = run_ranks(3, work)
    assert results == [["news"]] * 3 and len(set(map(id, results))) == 3


@pytest.mark.parametrize(
    ("work", "error", "complaint"),
    [
        (lambda rank: collective.allreduce(np.ones(rank + 1), Op.SUM), ValueError, "different"),
        (lambda _: collective.allreduce(np.ones(1), Op.BITWISE_OR), ValueError, "needs integers"),
        (lambda _: collective.allreduce([1], Op.SUM), TypeError, "not list"),
        (lambda _: collective.broadcast(1, 2), ValueError, "2 ranks"),
    ],
)
def test_a_wrong_collective_call_is_refused(work, error, complaint):
    with pytest.raises(error, match=complaint):
        run_ranks(2, work)
