import numpy as np
import pytest
from support import fit, trees_of


def noise(columns):
    rng = np.random.default_rng(0)
    return rng.normal(size=(2000, columns)), rng.normal(size=2000)


def features_by_level(tree):
    levels, nodes = [], [0]
    while nodes := [node for node in nodes if tree["left_children"][node] > 0]:
        levels.append({tree["split_indices"][node] for node in nodes})
        nodes = [tree[side][node] for node in nodes for side in ("left_children", "right_children")]
    return levels


def test_subsample_draws_its_share_afresh_each_round(device):
    trees = trees_of(fit(*noise(2), {"subsample": 0.3, "max_depth": 1, "device": device}, 50))
    counts = [tree["sum_hessian"][0] for tree in trees]
    assert np.mean(counts) == pytest.approx(600, abs=10)
    assert np.std(counts) == pytest.approx((2000 * 0.3 * 0.7) ** 0.5, rel=0.3)


def test_the_seed_changes_the_draws():
    fits = [fit(*noise(4), {"subsample": 0.5, "seed": seed}) for seed in (1, 1, 2)]
    assert trees_of(fits[0]) == trees_of(fits[1]) != trees_of(fits[2])


def test_levels_draw_from_their_trees_features(device):
    params = {"colsample_bytree": 0.25, "colsample_bylevel": 0.4, "device": device}
    trees = [features_by_level(tree) for tree in trees_of(fit(*noise(20), params, 30))]
    assert max(len(level) for levels in trees for level in levels) == 2
    assert max(len(set().union(*levels)) for levels in trees) == 5
    assert len(set().union(*(level for levels in trees for level in levels))) == 20


def test_each_node_draws_its_own_features_by_weight(device):
    params = {"colsample_bynode": 0.25, "max_depth": 4, "device": device}
    trees = trees_of(fit(*noise(4), params, 100, feature_weights=[1, 0, 3, 6]))
    used = [np.array(tree["split_indices"])[np.array(tree["left_children"]) > 0] for tree in trees]
    shares = np.bincount(np.concatenate(used)) / sum(map(len, used))
    np.testing.assert_allclose(shares, [0.1, 0, 0.3, 0.6], atol=0.04)
    assert shares[1] == 0
    assert max(len(level) for tree in trees for level in features_by_level(tree)) == 3
