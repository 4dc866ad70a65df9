import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification
from sklearn.neighbors import KNeighborsClassifier

from bench import datasets
from bench.cases import HEADLINE, all_cases


def test_the_headline_trains_on_the_documented_call_and_tests_on_new_rows_like_it():
    data = datasets.headline(HEADLINE.scaled(0.004))
    X, y = make_classification(
        4_000, 28, n_informative=14, n_clusters_per_class=8, flip_y=0.1, random_state=0
    )
    assert np.array_equal(data.X, X.astype(np.float32))
    assert np.array_equal(data.y, y)
    assert not (data.X_test == data.X).any()

    model = KNeighborsClassifier().fit(X[:2_000], y[:2_000])
    held_out = model.score(X[2_000:], y[2_000:])
    assert held_out > 0.65
    assert model.score(data.X_test[:2_000], data.y_test[:2_000]) == pytest.approx(
        held_out, abs=0.04
    )


@pytest.mark.parametrize(("target", "classes"), [(["no", "yes"], 2), ([3, 7], 2), ([0.5, 2.0], 0)])
def test_a_parquet_file_becomes_a_case(tmp_path, target, classes):
    table = pd.DataFrame(
        {
            "colour": pd.Categorical(["red", "blue", None, "red"] * 25),
            "count": pd.array([1, None, 3, 4] * 25, dtype="Int64"),
            "target": sorted(target * 50),
        }
    )
    table.to_parquet(tmp_path / "paints.parquet")
    (recipe,) = (case.recipe for case in all_cases(tmp_path) if case.name == "real-paints")
    data = recipe.maker(recipe)
    assert (recipe.classes, data.classifies) == (classes, bool(classes))
    assert (data.X.shape, data.X_test.shape) == ((80, 2), (20, 2))
    assert np.isnan(np.vstack([data.X, data.X_test])).sum(axis=0).tolist() == [25, 25]
    assert len(set(data.y_test)) == 2


def test_unusable_data_is_refused_before_anything_runs(tmp_path):
    with pytest.raises(ValueError, match=r"no \.parquet file"):
        all_cases(tmp_path)
    pd.DataFrame({"label": [1]}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(ValueError, match="no column named 'target'"):
        all_cases(tmp_path)
