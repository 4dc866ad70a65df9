"""Show that a kernel stays off a slow path, which its results cannot."""

from gpuforest.backends.cuda import device
from gpuforest.backends.cuda.sources import source_text


def forbid(monkeypatch, statement):
    """Make a new emulator's kernels trap at this statement, which one of them must hold."""
    assert statement in source_text(("curves",)) + source_text(("neighbours",))

    def trapping(stages):
        return source_text(stages).replace(statement, f"__trap(); {statement}")

    monkeypatch.setattr(device, "source_text", trapping)
