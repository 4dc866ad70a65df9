"""Edits to g++'s assembly output, for the things that C++ cannot say."""

import platform
import re

DYNAMIC_SHARED = "emulator_dynamic_shared"
RED_ZONE_BYTES = 4096

# The processor's flush-to-zero mode covers doubles too, so it is on for one instruction at a time.
FLOAT32_INSTRUCTION, FLUSHED_INSTRUCTION, FLUSH_CONSTANTS = {
    "x86_64": (
        r"^\t(?:(?:add|sub|mul|div|sqrt|min|max|u?comi|cmp[a-z]*)ss|cvtss2sd|cvtsd2ss)\t.*$",
        r"\tldmxcsr .Lflush(%rip)\n\g<0>\n\tldmxcsr .Lkeep(%rip)",
        ".section .rodata\n.balign 4\n.Lflush: .long 0x9fc0\n.Lkeep: .long 0x1f80\n",
    ),
    "aarch64": (
        r"^\tf(?:add|sub|n?mul|div|sqrt|abd|minnm|maxnm|c?cmpe?|cvt)\t(?:d\d+, )?s\d+.*$",
        r"\tstr x0, [sp, -16]!\n\tmov x0, 0x1000000\n\tmsr fpcr, x0\n"
        r"\g<0>\n\tmsr fpcr, xzr\n\tldr x0, [sp], 16",
        "",
    ),
}[platform.machine()]

# Kernels have no zero-initialised statics other than their shared variables.
SHARED_VARIABLE = re.compile(
    r"^(?P<head>\t\.section\t\.bss\..*\n(?:\t\.(?:align|type|size).*\n)+)"
    r"(?P<name>[\w.$]+):\n\t\.zero\t(?P<size>\d+)$",
    re.MULTILINE,
)


def flush_float32_denormals(assembly):
    """Make float32 arithmetic, comparisons and conversions behave as under -ftz=true."""
    flushed = re.sub(FLOAT32_INSTRUCTION, FLUSHED_INSTRUCTION, assembly, flags=re.MULTILINE)
    return flushed + FLUSH_CONSTANTS


def lay_out_shared_memory(assembly, kernels):
    """Put red zones round the shared variables, and export each kernel's Layout (runtime.h)."""
    sizes = {found["name"]: int(found["size"]) for found in SHARED_VARIABLE.finditer(assembly)}
    del sizes[DYNAMIC_SHARED]
    red_zone = rf"\t.zero {RED_ZONE_BYTES}\n"
    lines = [
        SHARED_VARIABLE.sub(
            rf"\g<head>{red_zone}\g<name>:\n\t.zero \g<size>\n{red_zone}", assembly
        ),
        ".hidden __ehdr_start, __bss_start",
        ".data",
        ".balign 8",
    ]
    for kernel in kernels:
        # Everything is inlined, so a kernel's own body names all the variables that it uses.
        start = assembly.index(f"\n{kernel}:\n")
        body = assembly[start : assembly.index(f"\t.size\t{kernel},", start)]
        used = sorted(sizes.keys() & set(re.findall(r"[\w.$]+", body)))
        lines += [
            f".globl emulator_layout_{kernel}",
            f"emulator_layout_{kernel}:",
            f".quad __ehdr_start, __bss_start, {DYNAMIC_SHARED}",
            f".quad {sum(sizes[name] for name in used)}, {len(used)}",
            *(f".quad {name}, {sizes[name]}" for name in used),
        ]
    return "\n".join(lines) + "\n"
