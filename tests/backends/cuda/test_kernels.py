"""The launch wrapper, and single device functions called from small test kernels."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chisquare

from gpuforest.backends.cuda.device import open_device
from gpuforest.backends.cuda.kernels import Kernels
from gpuforest.backends.cuda.sources import Declarations, Variant, source_text

PROBES = """
// The decrease of one cut, from (classes, 2) counts.
extern "C" __global__ void __launch_bounds__(32) judge(
    const i64* table, int shift, const u32* counts, int classes, double* decrease) {
    Fit fit = {};
    fit.entropy_table = table;
    fit.entropy_shift = shift;
    fit.outputs = 1;
    Tally cut, whole;
    for (int k = 0; k < classes && Criterion::scaled; ++k) {
        cut.add_weight(counts[2 * k], counts[2 * k + 1]);
        whole.add_weight(counts[2 * k] + counts[2 * k + 1], 0);
    }
    for (int k = 0; k < classes; ++k) {
        cut.add_channel(fit, counts[2 * k], counts[2 * k + 1]);
        whole.add_channel(fit, counts[2 * k] + counts[2 * k + 1], 0);
    }
    if (lane() == 0)
        *decrease = whole.criterion.decrease(fit, cut.score(fit), whole.left_weight, {0, 0});
}

extern "C" __global__ void __launch_bounds__(32) draw(
    int features, int first, int count, int* drawn) {
    Fit fit = {};
    fit.features = features;
    const int feature = draw_features(fit, hash_of(7, blockIdx.x), first, count);
    if (lane() < count) drawn[blockIdx.x * count + lane()] = feature;
}

// One code of a table of `pitch` columns that starts `offset` cells before `codes`.
extern "C" __global__ void __launch_bounds__(32) read_far(
    const Code* codes, i64 offset, int pitch, int row, int feature, int* code) {
    Fit fit = {};
    fit.codes = codes - offset;
    fit.pitch = pitch;
    if (lane() == 0) *code = code_of(fit, row, feature);
}
"""


def probes(cupy, criterion="Gini"):
    text, variant = source_text(("planting", "features")) + PROBES, Variant(criterion=criterion)
    module = cupy.RawModule(code=text, options=variant.options)
    return Kernels(module, Declarations(text, variant), Counter())


@pytest.mark.parametrize("prefix", ["", "Scaled"])
@pytest.mark.parametrize(
    ("criterion", "parent", "better", "worse"),
    [("Gini", 0.62, 0.413, 0.447), ("Entropy", 1.485, 0.869, 1.038)],
)
def test_worked_example(cupy, prefix, criterion, parent, better, worse):
    kernels = probes(cupy, prefix + criterion)
    table, shift = cupy.empty(21, "i8"), 41
    kernels.map("tabulate_entropy", 21, table, 21, shift)

    def decrease(*sides):
        counts, result = cupy.asarray(np.array(sides, "u4").T.copy()), cupy.empty(1, "f8")
        kernels.launch("judge", 1, 32, table, shift, counts, 3, result)
        return result.get()[0] / 20

    assert_allclose(parent - decrease((10, 5, 0), (0, 1, 4)), better, atol=1e-3)
    assert_allclose(parent - decrease((10, 6, 1), (0, 0, 3)), worse, atol=1e-3)


def draw(cupy, nodes, features, first, count):
    drawn = cupy.empty((nodes, count), "i4")
    probes(cupy).launch("draw", nodes, 32, features, first, count, drawn)
    return drawn.get()


def test_every_order_of_a_few_features_is_equally_likely(cupy):
    orders, counts = np.unique(draw(cupy, 6000, 4, 0, 4), axis=0, return_counts=True)
    assert len(orders) == 24
    assert chisquare(counts).pvalue > 0.001


def test_many_features_are_drawn_evenly_and_without_repeats(cupy):
    drawn = np.hstack([draw(cupy, 600, 1000, first, 25) for first in (0, 25)])
    assert (np.diff(np.sort(drawn)) > 0).all()
    assert chisquare(np.bincount(drawn.ravel(), minlength=1000)).pvalue > 0.001


def test_cells_past_32_bits_are_indexed(cupy):
    codes, code = cupy.asarray(np.arange(100, 164, dtype="u2")), cupy.empty(1, "i4")
    row, pitch = 100_000_000, 64
    probes(cupy).launch("read_far", 1, 32, codes, row * pitch, pitch, row, 5, code)
    assert_array_equal(code.get(), [105])


def test_arguments_are_checked(cupy):
    kernels = open_device().kernels("planting")
    for table in cupy.empty(8, "i4"), cupy.empty(16, "i8")[::2], np.empty(8, "i8"):
        with pytest.raises(TypeError, match="table must be"):
            kernels.map("tabulate_entropy", 8, table, 8, 0)
    with pytest.raises(OverflowError):
        kernels.map("tabulate_entropy", 8, cupy.empty(8, "i8"), np.int64(2**31), 0)
    with pytest.raises(TypeError, match="has the members"):
        kernels.struct("Scale", weight=1)
