import numpy as np
import pytest

from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.collective.communicator import SOLO
from tallyboost.model.schema import Schema
from tallyboost.pages.binned import BinnedTable
from tallyboost.pages.sketch import Share, find_bins
from tallyboost.storage.budget import Budget
from tallyboost.tables.dense import DenseTable
from tallyboost.tables.features import DenseFeatures
from tallyboost.tables.recoding import Plan, Reading
from tallyboost.tables.sample import sample_rows

RNG = np.random.default_rng


def features(data):
    return DenseFeatures(
        DenseTable(data, np.nan),
        Plan(b"", None, (), ()),
        Reading(Schema(data.shape[1]), None),
        set(),
    )


def bins_of(data, max_bin=256, weight=None):
    table = features(data)
    return find_bins(Share(table, weight, 0, table.n_rows, SOLO, Budget()), max_bin, 0)


def cuts_of(column, xp=np, **options):
    return bins_of(xp.asarray(column[:, None]), **options).cuts[:-2]


def test_cuts_of_a_sorted_column_hold_equal_shares():
    column = np.sort(RNG(0).lognormal(size=500_000))
    shares = np.bincount(np.searchsorted(cuts_of(column), column, "right")) / len(column)
    assert len(shares) == 255
    np.testing.assert_allclose(shares, 1 / 255, rtol=0.05)


def test_weights_move_the_cuts():
    column = np.linspace(0, 1, 5000)
    weight = np.where(column < 0.5, 9, 1).astype("f4")
    assert (cuts_of(column, max_bin=100, weight=weight) < 0.5).sum() in (89, 90)


def test_a_value_that_occurs_once_still_gets_a_bin(xp):
    column = RNG(0).integers(5, size=400_000).astype(float)
    column[[7, 200_001, 399_999]] = -3, 2.5, 99
    np.testing.assert_array_equal(cuts_of(column, xp), np.unique(column)[1:])


@pytest.mark.parametrize("filler", [np.nan, 0])
def test_a_very_sparse_column_keeps_all_its_bins(xp, filler):
    column = np.full(600_000, filler, float)
    column[RNG(0).choice(len(column), 900, replace=False)] = RNG(1).normal(size=900)
    assert len(cuts_of(column, xp)) >= 230


def test_more_strays_than_expected_are_all_kept(xp):
    column = np.arange(1.0, 200_001)
    column[sample_rows(0, len(column), 4, CpuBackend())] = 0
    cuts = cuts_of(column, xp)
    assert len(cuts) == 254 and cuts[-1] > 199_000


def test_the_sample_ignores_partitions_and_thins_as_the_stride_doubles():
    host = CpuBackend()
    whole = sample_rows(0, 10_000, 8, host)
    parts = [start + sample_rows(start, size, 8, host) for start, size in ((0, 3333), (3333, 6667))]
    np.testing.assert_array_equal(np.concatenate(parts), whole)
    assert len(whole) == 1250 and len(set(whole % 8)) == 8
    assert set(sample_rows(0, 10_000, 16, host)) < set(whole)


@pytest.mark.parametrize(("columns", "order"), [(3, "C"), (12, "F"), (41, "C")])
def test_pages_hold_each_values_bin_in_a_byte_where_it_fits(backend, columns, order):
    data = RNG(0).normal(size=(3000, columns)).astype("f4", order)
    data[:, 0] = data[:, 1] = np.arange(3000) % 256
    data[::7, 1:] = np.nan
    bins = bins_of(data)
    table = BinnedTable.build(features(data), bins, [range(len(data))], backend, Budget())
    (page,) = table.shelf.pages(())
    planes, narrow, wide, place = map(backend.to_host, page[:4])
    assert np.flatnonzero(place < 0).tolist() == [1]  # 256 values and a missing code
    for feature, cuts in enumerate(np.split(bins.cuts, bins.offsets[1:-1])):
        codes = narrow[place[feature]] if place[feature] >= 0 else wide[:, ~place[feature]]
        np.testing.assert_array_equal(codes, np.searchsorted(cuts[:-1], data[:, feature], "right"))
    np.testing.assert_array_equal(np.hstack(planes)[:, : len(narrow)], narrow.T)
