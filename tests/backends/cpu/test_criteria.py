import numpy as np
import pytest

from gpuforest.backends.cpu.criteria import make_criterion
from gpuforest.backends.cpu.logarithm import log2
from gpuforest.backends.cpu.rectangles import Block, Samples
from gpuforest.backends.cpu.summands import Observations
from gpuforest.backends.cpu.sums import Histogram, Masked, Sorted
from gpuforest.backends.interface import Bags, Rules, Targets

WAYS_TO_SUM = [Histogram, Masked, lambda buckets, _: Sorted(buckets)]


def impurity_removed(name, weighted, add_up, left):
    """Per row, by parting the class counts `left` from (10, 6, 4)."""
    y = np.repeat([0, 1, 2], [10, 6, 4]).astype(np.int32)[:, None]
    targets = Targets(y, 3, np.ones(20) if weighted else None)
    observations = Observations(targets, classifies=True)
    criterion = make_criterion(Rules(name, 1), targets, Bags(0, 20, 20), observations)
    block = Block(Samples([np.ones(20, np.int64)]), np.array([0]), np.array([20]), 1)
    summands = criterion.summands(block, observations.y(block.rows), np.array([0]))

    goes_right = [np.arange(size) >= count for size, count in zip((10, 6, 4), left, strict=True)]
    buckets = np.concatenate(goes_right).astype(np.uint8)[:, None, None]
    sums = add_up(buckets, 2)
    with np.errstate(all="ignore"):
        score, weight, _ = criterion.scores(summands, sums)
    best = score[sums.is_cut(weight, skip_first=False)]
    return criterion.decrease(summands, Histogram(buckets * 0, 1), best).item() / 20


@pytest.mark.parametrize("add_up", WAYS_TO_SUM)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("name", "before", "better", "worse"),
    [("gini", 0.62, 0.413, 0.447), ("entropy", 1.4855, 0.869, 1.038)],
)
def test_the_worked_example(name, before, better, worse, weighted, add_up):
    for left, after in [((10, 5, 0), better), ((10, 6, 1), worse)]:
        removed = impurity_removed(name, weighted, add_up, left)
        assert before - removed == pytest.approx(after, abs=0.0005)


def test_the_logarithm_is_accurate_and_exact_at_powers_of_two():
    x = np.exp(np.random.default_rng(0).uniform(-40, 40, 10_000))
    np.testing.assert_allclose(log2(x), np.log2(x), rtol=1e-15)
    np.testing.assert_array_equal(log2(2.0 ** np.arange(-60, 60)), np.arange(-60, 60))
