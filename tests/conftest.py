"""Fixtures that run CUDA code on the real GPU if there is one, and on the emulator if not."""

import sys
import warnings

import pytest

from gpuforest.backends import selection
from tests.emulator import make_cupy

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    # The answer is cached, so "auto" keeps its meaning while the emulator stands in for CuPy.
    HAS_GPU = selection.gpu_is_usable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        on_cuda = getattr(item, "callspec", None) and item.callspec.params.get("device") == "cuda"
        if on_cuda or "cupy" in getattr(item, "fixturenames", ()):
            item.add_marker("gpu")


@pytest.fixture
def emulate(monkeypatch):
    """Call this with `make_cupy`'s options to put an emulator in CuPy's place."""

    def install(**options):
        library = make_cupy(**options)
        monkeypatch.setitem(sys.modules, "cupy", library)
        return library

    return install


@pytest.fixture
def cupy(emulate):
    return sys.modules["cupy"] if HAS_GPU else emulate()


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("cupy")
    return request.param


@pytest.fixture
def emulated(request):
    """Whether this test's kernels run on the emulator, which needs small inputs."""
    if "device" in request.fixturenames and request.getfixturevalue("device") == "cpu":
        return False
    return not HAS_GPU
