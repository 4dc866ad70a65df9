import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import shap
import skl2onnx
import treelite
from matplotlib.backends.backend_agg import FigureCanvasAgg
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import sparse
from sklearn import ensemble
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_iris, make_classification
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import scale
from sklearn.tree import export_text, plot_tree

import gpuforest
from tests.export.models import MODELS, answers, fit_model, table

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")

X, LABELS = make_classification(300, 6, n_informative=4, n_classes=3, random_state=0)
X = X.astype(np.float32)
X[::7, 0] = np.nan


@pytest.fixture(
    scope="module",
    params=[
        "RandomForestClassifier",
        "RandomForestRegressor",
        "ExtraTreesClassifier",
        "ExtraTreesRegressor",
    ],
)
def model(request):
    model = getattr(gpuforest, request.param)(5, min_samples_leaf=2, random_state=0)
    return model.fit(X[:200], LABELS[:200])


def test_a_real_forest_with_the_same_answers(model):
    exported = pickle.loads(pickle.dumps(model.to_sklearn()))
    assert type(exported) is getattr(ensemble, type(model).__name__)
    assert_array_equal(answers(exported, X), answers(model, X))
    assert_array_equal(exported.predict(X), model.predict(X), strict=True)
    assert_array_equal(exported.apply(X), model.apply(X))
    assert (exported.decision_path(X)[0] != model.decision_path(X)[0]).nnz == 0
    assert_allclose(exported.feature_importances_, model.feature_importances_)
    assert len(clone(exported).fit(X, LABELS).estimators_) == 5


def test_inner_nodes_describe_the_rows_that_reach_them():
    model = gpuforest.RandomForestRegressor(1, bootstrap=False, max_depth=4).fit(X, X[:, 1])
    tree = model.estimators_[0].tree_
    reaches = model.decision_path(X)[0].toarray().T == 1
    y = X[:, 1].astype(float)
    assert_array_equal(tree.n_node_samples, reaches.sum(axis=1))
    assert_allclose(tree.value.ravel(), [y[rows].mean() for rows in reaches], atol=1e-9)
    assert_allclose(tree.impurity, [y[rows].var() for rows in reaches], atol=1e-9)
    assert tree.max_depth == 4


def test_estimators_are_the_exported_trees(model):
    trees, expected = model.estimators_, model.to_sklearn().estimators_
    assert len(trees) == 5
    for tree, twin in zip([*trees[:2], *list(trees)[2:4], trees[-1]], expected, strict=True):
        assert type(tree) is type(twin)
        assert_equal(tree.tree_.__getstate__(), twin.tree_.__getstate__())
    with pytest.raises(IndexError):
        trees[5]
    assert not hasattr(clone(model), "estimators_")


@pytest.mark.filterwarnings("error", "ignore:Some inputs do not have OOB scores")
@pytest.mark.parametrize("name", MODELS)
def test_encoded_columns_give_a_pipeline(name):
    model, rows = fit_model(name), table(60, seed=1)[0]
    exported = pickle.loads(pickle.dumps(model.to_sklearn()))
    assert isinstance(exported, Pipeline)
    assert_array_equal(answers(exported, rows), answers(model, rows))
    assert_array_equal(exported.predict(rows), model.predict(rows))
    assert list(exported[:-1].get_feature_names_out()) == list(rows)
    with pytest.raises(ValueError, match="same order"):
        exported.predict(rows.iloc[:, ::-1])


def test_names_and_out_of_bag_results_carry_over():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = gpuforest.RandomForestClassifier(9, oob_score=True).fit(frame, LABELS.astype(str))
    exported = model.to_sklearn()
    for name in ("feature_names_in_", "classes_", "oob_score_", "oob_decision_function_"):
        assert_equal(getattr(exported, name), getattr(model, name))


def test_trees_with_no_split():
    model = gpuforest.RandomForestClassifier(2).fit(X, np.full(len(X), "only"))
    assert_array_equal(model.to_sklearn().predict(X), model.predict(X))


def test_shap(model):
    explainer = shap.TreeExplainer(model.to_sklearn())
    total = explainer.shap_values(X[200:]).sum(axis=1) + explainer.expected_value
    assert_allclose(total.reshape(100, -1), answers(model, X[200:]), atol=1e-9)


def test_treelite(model):
    imported = treelite.sklearn.import_model(model.to_sklearn())
    predicted = treelite.gtil.predict(imported, X, nthread=1).reshape(len(X), -1)
    assert_allclose(predicted, answers(model, X), atol=1e-6)


def test_onnx(model):
    options = {"zipmap": False} if is_classifier(model) else None
    graph = skl2onnx.to_onnx(model.to_sklearn(), X[:1], options=options)
    session = onnxruntime.InferenceSession(
        graph.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    # skl2onnx sends every NaN to the right, in scikit-learn's own forests too.
    rows = np.nan_to_num(X)
    assert_allclose(session.run(None, {"X": rows})[-1], answers(model, rows), atol=1e-6)


def test_drawing_and_text(model):
    tree = model.estimators_[0]
    boxes = plot_tree(tree, max_depth=1, filled=True, ax=FigureCanvasAgg().figure.subplots())
    feature, threshold = tree.tree_.feature[0], tree.tree_.threshold[0]
    assert boxes[0].get_text().startswith(f"x[{feature}] <= {round(threshold, 3)}")
    assert export_text(tree).startswith(f"|--- feature_{feature} <= {threshold:.2f}")


IRIS = load_iris().data
GRIDS = {
    "decimal": IRIS,
    "standardised": scale(IRIS),
    "sevenths": IRIS / 7,
    "sparse": sparse.csr_array(np.round(IRIS - 3, 1) / 7),
    "widened float32": IRIS.astype(np.float32).astype(np.float64),
    "continuous": IRIS + np.random.default_rng(0).normal(size=IRIS.shape),
    "huge and tiny": IRIS * [1e30, 1e-30, 1e9, 1],
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("grid", GRIDS)
def test_float64_values_that_lie_on_a_threshold_keep_their_side(grid, tmp_path):
    X = GRIDS[grid]
    model = gpuforest.RandomForestRegressor(20, random_state=0)
    model.fit(X, np.random.default_rng(0).normal(size=150)).save(tmp_path / "model")
    assert_array_equal(gpuforest.load(tmp_path / "model").to_sklearn().apply(X), model.apply(X))


@pytest.mark.parametrize(
    "column",
    [1e10 + np.arange(300.0), 1 + 1e-12 * (np.arange(300) % 2), 1e-60 * (np.arange(300) % 2)],
)
def test_columns_that_float32_cannot_split_are_named(column):
    frame = pd.DataFrame({"fine": X[:, 1], "unused": 1e10, "amount": column})
    model = gpuforest.RandomForestClassifier(3, random_state=0).fit(frame, column > column[150])
    for convert in (model.to_sklearn, lambda: model.estimators_[0]):
        with pytest.raises(
            ValueError, match=r"keep apart in column 'amount' \((\d+) of its \1 splits\), so"
        ):
            convert()


def test_ordered_times_are_named():
    seconds = 1.7e9 + 60 * np.arange(5000.0)[:, None]
    model = gpuforest.RandomForestRegressor(1, random_state=0).fit(seconds, np.arange(5000))
    with pytest.raises(ValueError, match="column 0"):
        model.to_sklearn()


def test_a_chance_merging_of_two_rows_is_named_too():
    x = np.append(np.arange(999.0), 500 + 1e-9)[:, None]
    model = gpuforest.RandomForestRegressor(1, bootstrap=False).fit(x, np.arange(1000))
    with pytest.warns(UserWarning, match=r"column 0 \(1 of its 999 splits\)"):
        exported = model.to_sklearn()
    assert np.flatnonzero(exported.predict(x) != model.predict(x)).tolist() == [999]


@pytest.mark.parametrize("family", ["RandomForestClassifier", "ExtraTreesClassifier"])
def test_two_merged_rows_in_a_long_table_are_not_missed(family, device, emulated):
    x, y = np.zeros((rows := 2000 if emulated else 500_000, 1)), np.zeros(rows)
    x[[1234, 1777], 0], y[1777] = [1e10, 1e10 + 1], 1
    model = getattr(gpuforest, family)(1, bootstrap=False, device=device).fit(x, y)
    with pytest.raises(ValueError, match="column 0"):
        model.to_sklearn()


def test_new_values_midway_between_training_values_keep_their_side(device):
    grid = np.round(37 + np.arange(400) / 100, 2)[:, None]
    model = gpuforest.RandomForestRegressor(1, bootstrap=False, device=device)
    model.fit(grid[::2], np.arange(200))
    assert_array_equal(model.to_sklearn().predict(grid), np.arange(400) // 2)
    assert_array_equal(model.predict(grid), np.arange(400) // 2)
