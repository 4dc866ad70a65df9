"""Compile CUDA source with the real NVRTC, as cupy.RawModule would. It needs no driver."""

import re
from typing import NamedTuple

from cupy.cuda import nvrtc


class Resources(NamedTuple):
    """What ptxas gave one kernel."""

    registers: int
    spill_bytes: int  # stores plus loads
    stack_bytes: int
    shared_bytes: int  # static only


def compile_cubin(source, arch, options=()):
    """Each kernel's Resources, by name, on `arch` (such as 90 for sm_90).

    Raises RuntimeError, with the compiler's log, if the source does not compile.
    """
    if not any(option.lstrip("-").startswith("std=") for option in options):
        options = (*options, "--std=c++17")
    options = (*options, "-ftz=true", f"-arch=sm_{arch}", "--device-as-default-execution-space")
    # A hit in NVRTC's own cache would skip ptxas, and its log.
    uncached = ("--no-cache",) if nvrtc.getVersion() >= (12, 9) else ()
    program = nvrtc.createProgram(source, "module.cu", (), ())
    try:
        nvrtc.compileProgram(program, (*options, *uncached, "--ptxas-options=-v"))
        return parse_ptxas_log(nvrtc.getProgramLog(program))
    except nvrtc.NVRTCError as error:
        raise RuntimeError(f"{error}\n{nvrtc.getProgramLog(program)}") from None
    finally:
        nvrtc.destroyProgram(program)


def parse_ptxas_log(log):
    resources = {}
    for report in log.split("Compiling entry function '")[1:]:
        name = report[: report.index("'")]
        stack, stores, loads = re.search(
            rf"Function properties for {name}\n.*?(\d+) bytes stack frame, "
            r"(\d+) bytes spill stores, (\d+) bytes spill loads",
            report,
        ).groups()
        registers = re.search(r"Used (\d+) registers", report)[1]
        shared = re.search(r"(\d+) bytes smem", report)
        resources[name] = Resources(
            int(registers), int(stores) + int(loads), int(stack), int(shared[1]) if shared else 0
        )
    return resources
