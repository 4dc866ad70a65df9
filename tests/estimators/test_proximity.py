"""`proximities` and `outlier_scores`, as users call them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gpuforest
from gpuforest.analysis import neighbours
from tests import neighbours_oracle as oracle
from tests.estimators.helpers import DEFAULTS, classifier, noisy_data, regressor

FORESTS = [
    gpuforest.RandomForestClassifier,
    gpuforest.RandomForestRegressor,
    gpuforest.RandomForestQuantileRegressor,
    gpuforest.ExtraTreesClassifier,
    gpuforest.ExtraTreesRegressor,
]


@pytest.mark.parametrize("kind", FORESTS)
@pytest.mark.parametrize("k", [1, 8, 49])
def test_proximities_are_the_top_of_the_full_matrix(kind, k, monkeypatch):
    monkeypatch.setattr(neighbours, "PAIRS_PER_PIECE", 100)
    X, y = noisy_data(80)
    model = kind(**DEFAULTS | {"n_estimators": 5}).fit(X, y)
    new, reference = X[:30], X[30:]
    for found, queries, others_only in [
        (model.proximities(sparse.csr_array(new), reference, k=k), new, False),
        (model.proximities(reference, k=k), reference, True),
    ]:
        shared = oracle.shared_leaves(model.apply(queries), model.apply(reference))
        rows, counts = oracle.nearest(shared, k, others_only)
        assert_array_equal(found, (rows, counts / 5))


def test_outlier_scores_are_breimans():
    X, y = noisy_data()
    y[0] = 9  # A class of one row has no spread.
    names = np.array(list("abcdefghij"))[y]
    for model, labels, groups in [
        (classifier().fit(X, names), pd.Series(names), y),
        (classifier().fit(X, np.c_[y, X[:, 1] > 0]), np.c_[y, X[:, 1] > 0], 2 * y + (X[:, 1] > 0)),
        (regressor(max_depth=3).fit(X, y), None, np.zeros(len(y))),
    ]:
        proximity = oracle.shared_leaves(model.apply(X), model.apply(X)) / 15
        expected = oracle.outlier_scores(proximity, groups)
        assert_allclose(model.outlier_scores(X, labels), expected, atol=1e-9)


def test_a_wrong_label_stands_out_even_where_the_rest_share_every_leaf():
    X = np.repeat([[0.0], [1.0]], 20, axis=0)
    y = X[:, 0].astype(int)
    y[3] = 1
    scores = classifier().fit(X, y).outlier_scores(X, y)
    assert scores[3] == pytest.approx(21)
    assert not np.delete(scores, 3).any()


def test_the_gpu_gives_the_same_bits_and_answers_where_x_is(cupy):
    X, y = noisy_data(60)
    model = classifier(n_estimators=4).fit(X, y)

    def answers(new):
        return (
            *model.proximities(new, X[:25]),
            *model.proximities(new),
            model.outlier_scores(new, y),
        )

    expected = answers(X)
    for device in ("cuda", "cpu"):
        model.set_params(device=device)
        for on_host, on_gpu, wanted in zip(
            answers(X), answers(cupy.asarray(X)), expected, strict=True
        ):
            assert_array_equal(on_host, wanted)
            assert_array_equal(on_gpu.get(), wanted)


def test_bad_input_is_refused_by_name(device):
    X, y = noisy_data(10)
    model = classifier(n_estimators=2).fit(X, y).set_params(device=device)
    for call, complaint in [
        (lambda: model.proximities(X), "only 9 rows"),
        (lambda: model.proximities(X, X[:3], k=4), "only 3 rows"),
        (lambda: model.proximities(X, k=0), "k == 0"),
        (lambda: model.proximities(X, X[:, :2]), "has 2 features"),
        (lambda: model.proximities(X * np.inf, X), "infinity"),
        (lambda: model.outlier_scores(X), "requires y"),
        (lambda: model.outlier_scores(X, y[1:]), "inconsistent numbers"),
        (lambda: regressor().fit(X, y).outlier_scores(X, y), "takes no y"),
        (lambda: classifier().proximities(X), "not fitted"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            call()
