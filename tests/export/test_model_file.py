import copy
import dataclasses
import datetime as dt
import enum
import errno
import json
import os
import pickle
import stat
import uuid
import zipfile
from decimal import Decimal
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal
from numpy.typing import NDArray
from sklearn import ensemble
from sklearn.datasets import make_classification
from sklearn.exceptions import NotFittedError
from sklearn.metrics import mean_absolute_error

import gpuforest
from gpuforest.estimators.state import FittedState
from gpuforest.export import container
from gpuforest.export.checks import require_shape
from gpuforest.export.container import ModelFileError
from tests.export.models import MODELS, answers, assert_same_model, fit_model, table
from tests.sklearn_forests import chain

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")

FIXTURES = Path(__file__).parent / "version_1"
NEW_ROWS = table(60, seed=1)[0]
X = np.arange(40.0).reshape(20, 2)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gpuforest"


def reloaded(model, path):
    model.save(path)
    return gpuforest.load(path)


@pytest.mark.parametrize("name", MODELS)
def test_every_way_of_copying_gives_the_same_model(name, path):
    model = fit_model(name)
    joblib.dump(model, path)
    copies = [joblib.load(path), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    for other in [*copies, reloaded(model, path)]:
        assert_same_model(other, model, NEW_ROWS)
    content = path.read_bytes()
    gpuforest.load(path).save(str(path))
    assert path.read_bytes() == content


@pytest.mark.parametrize("name", MODELS)
def test_version_1_files_still_open(name):
    model = gpuforest.load(FIXTURES / f"{name}.gpuforest")
    expected = json.loads((FIXTURES / "expected.json").read_text())[name]
    rows = table(8, seed=1)[0]
    assert_array_equal(answers(model, rows), expected["values"])
    assert model.predict(rows).tolist() == expected["predictions"]
    assert getattr(model, "oob_score_", None) == expected["oob_score"]


def test_a_loaded_model_grows_on_and_knows_its_training_data(path):
    model = reloaded(fit_model("regressor"), path).set_params(warm_start=True, n_estimators=5)
    at_once = fit_model("regressor").set_params(n_estimators=5).fit(*table())
    assert_equal(model.fit(*table()).oob_prediction_, at_once.oob_prediction_)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([0, 2**64 - 1], dtype=np.uint64),
        np.array([1, 2], dtype=">i2"),
        np.array([1, 2], dtype=np.float16),
        np.array(["", "日本"]),
        np.array([b"a", b"\xff"]),
        np.array(["2020-01-01", "2021-01-01"], dtype="M8[ns]"),
        np.array(["a\0", "\ud800"], dtype=object),
        np.array([b"a", b"\xff\0"], dtype=object),
        np.array([1, 2**80], dtype=object),
        np.array([Decimal("0.10"), Decimal(2)]),
        np.array([uuid.UUID(int=1), uuid.UUID(int=2)]),
        np.array([dt.date(2020, 1, 1), dt.date(2021, 1, 1)]),
        np.array([dt.time(1), dt.time(2)]),
        np.array([dt.timedelta(-1), dt.timedelta(microseconds=1)]),
        np.array(list(pd.date_range("2020", periods=2, tz="UTC"))),
        np.fromiter([(1, "a"), (2, "b")], dtype=object),
    ],
    ids=lambda labels: type(labels[0]).__name__,
)
def test_labels_of_any_common_kind(labels, path):
    model = gpuforest.RandomForestClassifier(2).fit(X, labels.repeat(10))
    loaded = reloaded(model, path)
    assert loaded.classes_.dtype.kind == model.classes_.dtype.kind
    assert loaded.predict(X).tolist() == model.predict(X).tolist()


def test_labels_that_need_pickle_are_refused_before_anything_is_written(path):
    class Grade(enum.Enum):
        A, B = 1, 2

        def __lt__(self, other):
            return self.value < other.value

    model = gpuforest.RandomForestClassifier(2).fit(X, np.array([Grade.A, Grade.B] * 10))
    with pytest.raises(TypeError, match="a Grade cannot be stored"):
        model.save(path)
    assert not any(path.parent.iterdir())


def test_parameters_keep_their_values_and_types(path):
    model = gpuforest.RandomForestClassifier(
        np.int64(2),
        max_features=1.0,
        min_samples_leaf=1,
        ccp_alpha=np.float64(0.01),
        class_weight={0: 1, np.int8(1): np.float32(0.1)},
        categorical_features=range(1),
        random_state=np.random.RandomState(3),
    ).fit(X, np.arange(20) % 2)
    loaded = reloaded(model, path)
    assert loaded.random_state.rand() == model.random_state.rand()
    same = {"categorical_features": [0], "random_state": loaded.random_state}
    assert repr(loaded.get_params()) == repr(model.set_params(**same).get_params())


def test_parameters_that_need_pickle_do_not_cost_the_model(path):
    generator = np.random.RandomState(np.random.PCG64(0))
    model = gpuforest.RandomForestRegressor(
        3, oob_score=mean_absolute_error, random_state=generator
    ).fit(X, X[:, 0])
    with pytest.warns(UserWarning, match="is saved as") as caught:
        loaded = reloaded(model, path)
    assert len(caught) == 2
    assert_same_model(loaded, model.set_params(oob_score=True, random_state=None), X)


def test_a_users_subclass_is_saved_as_its_base(path):
    class Mine(gpuforest.RandomForestRegressor):
        pass

    with pytest.warns(UserWarning, match="Mine is saved as RandomForestRegressor"):
        assert type(reloaded(Mine(2).fit(X, X[:, 0]), path)) is gpuforest.RandomForestRegressor


@dataclasses.dataclass(frozen=True, eq=False)
class StateWithCounts(FittedState):
    counts: NDArray[np.int32] | None = None


class Counting(gpuforest.RandomForestRegressor):
    _state_type = StateWithCounts

    def _check_state(self, state, forest):
        super()._check_state(state, forest)
        require_shape("counts", state.counts, forest.n_trees)


def test_an_estimator_with_further_state(path, monkeypatch):
    monkeypatch.setattr(gpuforest, "Counting", Counting, raising=False)
    monkeypatch.setattr(StateWithCounts, "__module__", FittedState.__module__)
    model = Counting(2).fit(X, X[:, 0])
    fields = vars(model._state)

    def with_counts(counts):
        return model._adopt(StateWithCounts(**fields, counts=counts), model._forest)

    assert_array_equal(reloaded(with_counts(np.int32([4, 5])), path)._state.counts, [4, 5])
    for counts, cause in [(np.int32([4]), "has shape"), (np.zeros(2), "has the wrong type")]:
        with pytest.raises(ModelFileError, match=f"counts {cause}"):
            reloaded(with_counts(counts), path)


def test_bags_that_do_not_fit_the_training_data_never_reach_a_back_end(path):
    model = gpuforest.RandomForestRegressor(1).fit(X, X[:, 0])
    assert reloaded(model, path)._training_data(X, X[:, 0]).bags.rows == 20
    bags = dataclasses.replace(model._state.bags, rows=1000)
    model._adopt(dataclasses.replace(model._state, bags=bags), model._forest)
    with pytest.raises(ValueError, match="bags do not fit"):
        reloaded(model, path)._training_data(X, X[:, 0])


def test_a_very_deep_tree(path):
    model = gpuforest.RandomForestRegressor(1).fit(X, X[:, 0])
    model._adopt(model._state, chain(5000))
    assert reloaded(model, path).predict([[4999, 0]]) == [4999]
    assert model.to_sklearn().predict([[4999, 0]]) == [4999]
    assert model.estimators_[0].get_depth() == 5000


def test_an_unfitted_model_is_not_saved(path):
    with pytest.raises(NotFittedError):
        gpuforest.RandomForestRegressor().save(path)


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()])
@pytest.mark.parametrize("step", ["zipfile.ZipFile.writestr", "os.fsync"])
def test_a_failed_save_leaves_the_old_file(path, monkeypatch, fault, step):
    def fail(*arguments):
        raise fault

    path.write_bytes(b"old")
    monkeypatch.setattr(step, fail)
    with pytest.raises(type(fault)):
        fit_model("regressor").save(path)
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


def test_saving_respects_what_is_at_the_path(path):
    model = fit_model("regressor")
    path.touch(0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    model.save(link)
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert_same_model(gpuforest.load(path), model, NEW_ROWS)

    os.mkfifo(pipe := path.with_name("pipe"))
    for other in (pipe, path.parent):
        with pytest.raises(OSError, match="not a regular file"):
            model.save(other)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        model.save(path.parent / "nowhere" / "model")


def test_foreign_and_newer_files_are_named_as_such(path, monkeypatch):
    model = fit_model("regressor")
    np.savez(archive := path.with_suffix(".npz"), X=X)
    for content in (pickle.dumps(model), b"a,b\n", archive.read_bytes()):
        path.write_bytes(content)
        with pytest.raises(ModelFileError, match="not a gpuforest model"):
            gpuforest.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(container, "VERSION", 2)
        model.save(path)
    with pytest.raises(ModelFileError, match="version 2, from a newer gpuforest"):
        gpuforest.load(path)


def test_truncation_is_named_as_such(path):
    fit_model("regressor").save(path)
    content = path.read_bytes()
    for length in [0, 2, 40, *range(44, len(content), 397), len(content) - 1]:
        path.write_bytes(content[:length])
        with pytest.raises(ModelFileError, match="truncated"):
            gpuforest.load(path)


def test_a_changed_byte_is_refused_or_changes_nothing(path):
    fit_model("classifier").save(path)
    content, copy_path = path.read_bytes(), path.with_name("copy")
    random = np.random.default_rng(0)
    # The archive's index, at the end, has no checksum of its own.
    places = [*random.integers(len(content), size=150), *random.integers(-1500, 0, size=250)]
    refused = 0
    for place in places:
        damaged = bytearray(content)
        damaged[place] ^= 1 << random.integers(8)
        path.write_bytes(damaged)
        try:
            gpuforest.load(path).save(copy_path)
        except ModelFileError:
            refused += 1
        else:
            assert copy_path.read_bytes() == content
    assert refused > len(places) / 2


def places_in(node):
    """Every (container, key) of a JSON document, but for the inside of long lists."""
    keys = list(node) if isinstance(node, dict) else range(min(len(node), 3))
    for key in keys:
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places_in(node[key])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MODELS)
def test_mutations_with_correct_checksums_are_refused_or_harmless(name, path):
    fit_model(name).save(path)
    original, original_members = container.read(path)
    random = np.random.default_rng(0)
    junk = [None, -1, 0, 1, 2**70, 0.5, True, "O", "<i4", "load", [], [-1], {}, {"float": "nan"}]
    refused = 0
    for trial in range(200):
        document, members = copy.deepcopy((original, original_members))
        if trial % 2:
            places = [p for key in ("state", "forest") for p in places_in(document[key])]
            node, key = places[random.integers(len(places))]
            node[key] = junk[random.integers(len(junk))]
        else:
            filled = [content for content in members.values() if len(content)]
            content = filled[random.integers(len(filled))]
            content[random.integers(len(content))] = random.choice([0, 1, 2, 127, 128, 255])
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(container.DOCUMENT, json.dumps(document))
            for member, content in members.items():
                archive.writestr(member, content.tobytes())
        try:
            model = gpuforest.load(path)
        except ModelFileError:
            refused += 1
            continue
        assert model.feature_importances_.shape == (model.n_features_in_,)
        try:
            paths, _ = model.decision_path(NEW_ROWS)
        except ValueError:
            # A changed name or kind of column no longer fits the rows.
            assert trial % 2
        else:
            paths.check_format()
            assert len(answers(model, NEW_ROWS)) == len(NEW_ROWS)
    assert refused > 80


@pytest.mark.parametrize(("name", "ratio"), [("Classifier", 4), ("Regressor", 3)])
def test_models_are_smaller_than_scikit_learns(name, ratio, path):
    X, y = make_classification(2000, 8, flip_y=0.2, random_state=0)
    y = y if name == "Classifier" else y + X[:, 0]
    ours, theirs = (
        getattr(library, f"RandomForest{name}")(10, random_state=0).fit(X, y)
        for library in (gpuforest, ensemble)
    )
    ours.predict(X)
    ours.save(path)
    in_memory = sum(array.nbytes for array in ours._forest.arrays().values())
    largest = max(in_memory, len(pickle.dumps(ours)), path.stat().st_size)
    assert ratio * largest <= len(pickle.dumps(theirs))


def test_a_model_fitted_on_gpu_arrays_gives_the_file_of_the_cpu(cupy, path):
    sevenths, y = X / 7, np.arange(20) % 3
    on_gpu = gpuforest.RandomForestClassifier(2, random_state=0, device="cuda")
    on_gpu.fit(cupy.asarray(sevenths), y).set_params(device="cpu").save(path)
    content = path.read_bytes()
    on_cpu = gpuforest.RandomForestClassifier(2, random_state=0, device="cpu").fit(sevenths, y)
    loaded = reloaded(on_cpu, path).set_params(device="cuda")
    assert path.read_bytes() == content
    assert_array_equal(loaded.predict_proba(sevenths), on_cpu.predict_proba(sevenths))
    assert loaded.device_.startswith("cuda")
