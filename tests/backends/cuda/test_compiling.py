"""Every kernel compiles with the real NVRTC, under CuPy's options."""

from importlib.resources import files
from itertools import product

import pytest

from gpuforest.backends.cuda.growing import STAGES
from gpuforest.backends.cuda.sources import Declarations, Variant, source_text

pytest.importorskip("cupy", reason="NVRTC comes with the cuda12 or cuda13 extra")
from tests.nvrtc import compile_cubin

FILES = sorted(
    path.name.removesuffix(".cu")
    for path in files("gpuforest.kernels").iterdir()
    if path.name.endswith(".cu")
)
CRITERIA = "Gini", "Entropy", "ScaledGini", "ScaledEntropy", "SquaredError", "Poisson"
CODES, VALUES = ("u8", "u16"), ("float", "double")


def instantiations():
    for code, criterion in product(CODES, CRITERIA):
        yield pytest.param(STAGES, Variant(code, criterion=criterion), id=f"{criterion}-{code}")
    for name in sorted(set(FILES) - set(STAGES)):
        codes = CODES if name == "binning" else ["u16"]
        values = VALUES if "using Key" in source_text((name,)) else ["float"]
        for code, value in product(codes, values):
            yield pytest.param((name,), Variant(code, value), id=f"{name}-{code}-{value}")


@pytest.mark.parametrize("arch", [75, 80, 90, 120])
@pytest.mark.parametrize(("stages", "variant"), list(instantiations()))
def test_kernels_compile_and_do_not_spill_on_hopper(stages, variant, arch):
    text = source_text(stages)
    resources = compile_cubin(text, arch, variant.options)
    assert resources.keys() == Declarations(text, variant).kernels.keys()
    if arch == 90:
        assert {name for name, used in resources.items() if used.spill_bytes} == set()


@pytest.mark.parametrize("name", STAGES)
def test_each_file_compiles_on_its_own(name):
    assert compile_cubin(source_text((name,)), 90)
