import subprocess
import sys
import warnings
from functools import cache

import pytest

from gpuforest.backends import selection
from gpuforest.backends.selection import select_backend


@pytest.fixture(autouse=True)
def _ask_afresh(monkeypatch):
    monkeypatch.setattr(selection, "gpu_is_usable", cache(selection.gpu_is_usable.__wrapped__))


def warnings_of_auto():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [select_backend("auto", 1).name for _ in range(3)] == ["cpu"] * 3
    return [str(warning.message) for warning in caught]


def test_without_cupy_auto_is_silent_and_cuda_says_how_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert warnings_of_auto() == []
    with pytest.raises(RuntimeError, match=r"cupy.*pip install '\.\[cuda13\]'"):
        select_backend("cuda", 1)


def test_with_cupy_but_no_card_auto_warns_once(emulate):
    emulate(devices=0)
    (message,) = warnings_of_auto()
    assert "CuPy is installed but cannot use a GPU" in message
    with pytest.raises(RuntimeError, match="device='cuda' cannot be used"):
        select_backend("cuda", 1)


def test_a_card_is_chosen(emulate):
    cupy = emulate(devices=2)
    assert select_backend("auto", 1).name == "cuda:0"
    assert select_backend("cuda:1", 1).name == "cuda:1"
    with cupy.cuda.Device(1):
        assert select_backend("cuda", 1).name == "cuda:1"
    with pytest.raises(RuntimeError, match="no GPU 2; this machine has 2"):
        select_backend("cuda:2", 1)


def test_too_old_a_card_is_named(emulate):
    emulate(arch=700)
    with pytest.raises(RuntimeError, match=r"older than compute capability 7\.5"):
        select_backend("cuda", 1)


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "CPU"])
def test_other_names_are_refused(device):
    with pytest.raises(ValueError, match="device must be"):
        select_backend(device, 1)


def test_importing_and_the_cpu_leave_cupy_unimported():
    program = (
        "import sys, gpuforest;"
        "gpuforest.RandomForestRegressor(1, device='cpu').fit([[0], [1]], [0, 1]).predict([[0]]);"
        "print('cupy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
