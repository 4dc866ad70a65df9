"""Arrays that are already on a GPU."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.estimators.helpers import EXACT, assert_same_trees, classifier, noisy_data, regressor

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")


class Tensor:
    """Another library's GPU array, which offers DLPack and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **negotiation):
        return self.array.__dlpack__(**negotiation)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize("where", ["auto", "cpu"])
@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("make", [classifier, regressor])
def test_results_are_the_hosts_and_come_back_on_the_gpu(cupy, make, outputs, where):
    X, y = noisy_data(60)
    y, weight = y * 5 if outputs == 1 else np.c_[y, 1 - y], np.arange(60) % 3
    parameters = {"n_estimators": 3, "max_depth": 3, "oob_score": True}
    expected = make(**parameters).fit(X, y, weight)
    tensors = [Tensor(cupy.asarray(array)) for array in (X, y, weight)]
    model = make(**parameters, device=where).fit(*tensors)
    assert model.device_.startswith("cpu" if where == "cpu" else "cuda")
    assert_same_trees(model, expected)
    assert model.oob_score_ == expected.oob_score_
    assert model._state.fingerprint == expected._state.fingerprint
    for method in ("predict", "apply"):
        result = getattr(model, method)(tensors[0])
        assert isinstance(result, cupy.ndarray)
        assert_array_equal(result.get(), getattr(expected, method)(X))
    assert (model.decision_path(tensors[0])[0] != expected.decision_path(X)[0]).nnz == 0
    if outputs == 1:
        assert model.score(*tensors) == expected.score(X, y, weight)


def test_text_labels_come_back_on_the_host_and_probabilities_on_the_gpu(cupy):
    X, y = noisy_data(60)
    on_gpu, y = cupy.asarray(X), np.array(["a", "b", "c"])[y]
    model = classifier(n_estimators=2, device="cuda").fit(on_gpu, y)
    assert_array_equal(model.predict(on_gpu), model.predict(X))
    assert_array_equal(model.predict_proba(on_gpu).get(), model.predict_proba(X))
    assert_allclose(model.predict_log_proba(on_gpu).get(), model.predict_log_proba(X))


def test_x_is_used_where_it_lies(cupy):
    X, y = noisy_data(60)
    on_gpu = cupy.asarray(X)
    model = classifier(n_estimators=1, device="auto").fit(on_gpu, y)
    _, matrix = model._place(model._matrix(on_gpu))
    assert matrix.data.data.ptr == on_gpu.data.ptr


@pytest.mark.parametrize(("where", "expected"), [("auto", "cuda:1"), ("cuda:0", "cuda:0")])
def test_x_on_another_card_than_the_current_one(emulate, where, expected):
    cupy = emulate(devices=2)
    X, y = noisy_data(60)
    weight = np.arange(60) % 3
    with cupy.cuda.Device(1):
        on_gpu = cupy.asarray(X)
    parameters = {"n_estimators": 2, "categorical_features": [3], "oob_score": True}
    model = classifier(**parameters, device=where).fit(on_gpu, y, weight)
    on_cpu = classifier(**parameters).fit(X, y, weight)
    assert model.device_ == expected
    for method in ("predict", "predict_log_proba", "apply"):
        result = getattr(model, method)(on_gpu)
        assert result.device.id == 1
        assert_array_equal(result.get(), getattr(on_cpu, method)(X))
    assert cupy.cuda.runtime.getDevice() == 0


def test_marked_columns_and_long_integers(cupy):
    step = np.arange(40)
    X, y = np.c_[step % 5, 2**62 + step], step % 2
    model = classifier(**EXACT, categorical_features=[0], device="cuda").fit(cupy.asarray(X), y)
    assert_same_trees(model, classifier(**EXACT, categorical_features=[0]).fit(X, y))
    assert_array_equal(model.predict(cupy.asarray(X)).get(), y)
