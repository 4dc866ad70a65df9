"""The source that the emulator is tested on is real CUDA, and both agree on its shared memory."""

import pytest

from tests.emulator import make_cupy, test_intrinsics, test_launches

nvrtc = pytest.importorskip("tests.nvrtc", reason="needs CuPy and NVRTC")


def test_the_emulated_intrinsics_exist():
    resources = nvrtc.compile_cubin(test_intrinsics.SOURCE, 80, ("-DFACTOR=10",))
    assert len(resources) == len(test_intrinsics.CASES)


def test_the_emulated_declarations_are_legal():
    assert list(nvrtc.compile_cubin(test_launches.DECLARATIONS, 75)) == ["declared"]


def test_static_shared_bytes_agree():
    resources = nvrtc.compile_cubin(test_launches.SOURCE, 75)
    kernel = test_launches.kernel(make_cupy(), "scale")
    assert resources["scale"].shared_bytes == kernel.shared_size_bytes == 256


def test_spills_are_reported():
    source = """
    extern "C" __global__ void __launch_bounds__(1024, 2) crowded(volatile double* data) {
      double held[40];
      for (int i = 0; i < 40; ++i) held[i] = data[i];
      for (int i = 0; i < 40; ++i) data[i] = held[39 - i];
    }"""
    crowded = nvrtc.compile_cubin(source, 90)["crowded"]
    assert crowded.registers == 32
    assert crowded.spill_bytes > crowded.stack_bytes > 0


def test_errors_carry_the_log():
    with pytest.raises(RuntimeError, match="__reduce_add_sync"):
        nvrtc.compile_cubin(test_intrinsics.SOURCE, 75, ("-DFACTOR=10",))
