"""What the emulator raises. All but KernelError carry the names of CuPy's exceptions."""


class KernelError(RuntimeError):
    """A fault that a GPU would answer with a crash, a hang or an unreliable result."""


class CompileException(Exception):
    """The source does not compile."""


class OutOfMemoryError(MemoryError):
    """An allocation does not fit on the device."""


class CUDARuntimeError(RuntimeError):
    """A runtime call failed."""


class CUDADriverError(RuntimeError):
    """A driver call failed."""
