import numpy as np
import pytest
from scipy.stats import chisquare

from gpuforest.backends.cpu.features import feature_order
from gpuforest.backends.cpu.hashing import tree_keys
from tests import oracle


@pytest.mark.parametrize("nodes", [1, 20, 70])
@pytest.mark.parametrize(("features", "length"), [(1, 1), (5, 5), (28, 5), (90, 90), (700, 10)])
def test_the_order_is_a_fisher_yates_shuffle(features, length, nodes):
    keys = tree_keys(0, range(nodes))
    expected = [oracle.shuffle(key, features)[:length] for key in keys.tolist()]
    assert feature_order(keys, features, length).T.tolist() == expected


def test_every_order_of_few_features_is_equally_likely():
    order = feature_order(tree_keys(0, range(48_000)), 4, 4)
    _, counts = np.unique(4 ** np.arange(4) @ order, return_counts=True)
    assert len(counts) == 24
    assert chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize("features", [28, 5000])
def test_every_feature_is_equally_likely_at_every_place(features):
    order = feature_order(tree_keys(1, range(50_000)), features, 10)
    assert np.diff(np.sort(order, axis=0), axis=0).all()
    for place in order:
        assert chisquare(np.bincount(place, minlength=features)).pvalue > 0.0001
