import numpy as np
import pytest

from gpuforest.backends.cpu import CpuBackend
from gpuforest.backends.cpu.bagging import bag_counts, drawn_rows
from gpuforest.backends.interface import Bags, Targets


def test_a_bag_holds_63_2_percent_of_the_rows():
    counts = bag_counts(Bags(0, 1_000_000, 1_000_000), tree=4)
    assert counts.sum() == 1_000_000
    assert np.mean(counts > 0) == pytest.approx(0.632, abs=0.001)


def test_without_bootstrap_every_row_counts_once():
    assert bag_counts(Bags(0, 5, 5, bootstrap=False), tree=4).tolist() == [1] * 5


def test_class_counts_are_those_of_the_rows_drawn():
    y = np.random.default_rng(0).integers([0, 2], [2, 5], (40, 2)).astype(np.int32)
    bags, trees = Bags(1, 40, 25), range(3, 8)
    expected = [np.bincount(y[drawn_rows(bags, tree)].ravel(), minlength=6) for tree in trees]
    counted = CpuBackend(2).count_classes(Targets(y, 6), bags, trees)
    np.testing.assert_array_equal(counted, np.array(expected), strict=True)
