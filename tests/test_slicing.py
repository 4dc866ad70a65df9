from numpy.testing import assert_array_equal

from gpuforest.forest import Forest
from gpuforest.slicing import batches, take_trees
from tests.sklearn_forests import chain, fit_case, from_sklearn


def test_batches_are_as_long_as_their_bounds_allow():
    forest = Forest.concatenate([chain(depth) for depth in (1, 2, 50, 0, 0, 0, 2)])
    assert list(batches(forest, 8)) == [range(2), range(2, 3), range(3, 7)]
    assert list(batches(forest, 8, 2, range(3, 6))) == [range(3, 5), range(5, 6)]


def test_a_slice_is_the_forest_of_those_trees():
    for criterion in ("gini", "squared_error"):
        model, _ = fit_case(criterion, 1, min_samples_leaf=2)
        part = take_trees(from_sklearn(model), range(1, 3))
        model.estimators_ = model.estimators_[1:3]
        for name, expected in from_sklearn(model).arrays().items():
            assert_array_equal(getattr(part, name), expected, strict=True)
