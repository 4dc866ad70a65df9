"""Compile the runtime and CUDA source with g++, into libraries cached on disk."""

import ctypes
import fcntl
import functools
import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

from . import assembly
from .errors import CompileException

NATIVE = Path(__file__).parent / "native"
COMPILER = ("g++", "-std=c++17", "-fPIC", "-fno-plt", "-fno-exceptions", "-fcf-protection=none")
KERNEL_FLAGS = (
    "-O1",
    "-g1",
    "-ffp-contract=off",
    "-fsigned-char",
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-fno-gnu-unique",
    "-fno-semantic-interposition",
    "-fno-stack-protector",
    "-fdata-sections",
    "-fno-diagnostics-show-caret",
    "-Werror=stack-usage=65536",
    # These passes add loads and stores that the source does not make.
    "-fno-tree-loop-im",
    "-fno-tree-cselim",
)
CHECK_FLAGS = (
    "-fsanitize=thread",
    "--param=tsan-instrument-func-entry-exit=0",
    "-fsanitize=alignment,bounds-strict,shift,float-cast-overflow,return",
    "-fsanitize=integer-divide-by-zero,signed-integer-overflow",
    "-fno-sanitize-recover=all",
)
# NVRTC options that ask for what the emulator does anyway.
IMPLIED_OPTIONS = re.compile(r"--?(fmad=false|std=c\+\+17|lineinfo|generate-line-info)")

LINE_MARKERS = r"(?:\s|^\# \d+ .*$)*"
KERNEL_HEAD = re.compile(
    rf"\b__global__{LINE_MARKERS}(?:void\b{LINE_MARKERS})?"
    rf"(?P<attribute>__launch_bounds__\s*\((?P<bounds>[^;{{]*?)\))?{LINE_MARKERS}"
    rf"(?:void\b{LINE_MARKERS})?(?!__launch_bounds__)(?P<name>\w+)\s*\(",
    re.MULTILINE,
)
EXTERN_SHARED = re.compile(
    r"\bextern\s[^;{]*?\b__shared__\s+(?P<type>[^;]+?)\s*\b(?P<name>\w+)\s*\[\s*\]"
)
ALIGNMENT = re.compile(r"__attribute__\s*\(\(aligned\(.*\)\)\)|alignas\s*\(.*\)")
EXPORTS = """
extern "C" int emulator_describe_{name}(int* out) {{
  return emulator::describe({name}, emulator::max_threads({bounds}), out);
}}
extern "C" void emulator_call_{name}(const char* packed) {{ emulator::call({name}, packed); }}
"""


def run(*command, text=None):
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if done.returncode:
        raise CompileException(done.stderr)
    return done.stdout


@functools.cache
def toolchain_fingerprint():
    files = [Path(__file__), Path(assembly.__file__), *sorted(NATIVE.iterdir())]
    return [run("g++", "--version"), *(file.read_text() for file in files)]


def cached_library(key, build):
    """The library for `key`; if there is none yet, one process calls `build(path)` to make it."""
    folder = Path(tempfile.gettempdir()) / f"gpuforest-emulator-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.stat().st_uid != os.getuid():
        raise PermissionError(f"{folder} belongs to another user")
    digest = hashlib.sha256(repr((toolchain_fingerprint(), key)).encode()).hexdigest()
    library = folder / f"{digest[:32]}.so"
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            partial = library.with_suffix(".partial")
            build(partial)
            partial.rename(library)
    return library


@functools.cache
def runtime_path():
    sources = sorted(NATIVE.glob("*.cpp"))
    flags = ("-O2", "-shared", "-fvisibility=hidden", "-fno-stack-protector")
    return cached_library("runtime", lambda path: run(*COMPILER, *flags, *sources, "-o", path))


@functools.cache
def runtime():
    """The scheduler and checker, of which a process has one."""
    library = ctypes.CDLL(str(runtime_path()))
    pointer, size, data = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p
    library.launch.argtypes = (pointer, data, pointer, data, size, ctypes.c_uint)
    library.launch.restype = data
    for function in (library.arena_size, library.arena_bytes, library.arena_states):
        function.restype = size
    return library


def translate(preprocessed):
    """Rewrite CUDA's declarations as C++. Returns the text and the kernels' names."""
    bounds = {}

    def kernel_head(found):
        bounds[found["name"]] = found["bounds"] or ""
        rest = found[0].replace(found["attribute"] or "", "")
        # The sanitizer does not see structs that are passed to calls or returned from them.
        return rest.replace("__global__", "__attribute__((flatten, noipa))")

    def dynamic_shared(found):
        element = ALIGNMENT.sub("", found["type"])
        return f"auto* const {found['name']} = ({element}*){assembly.DYNAMIC_SHARED}"

    text = KERNEL_HEAD.sub(kernel_head, preprocessed)
    text = EXTERN_SHARED.sub(dynamic_shared, text)
    text = re.sub(r"\b(static\s+)?__shared__\b", "__attribute__((used)) static", text)
    exports = (EXPORTS.format(name=name, bounds=limits) for name, limits in bounds.items())
    return text + "".join(exports), list(bounds)


def compile_module(source, options, arch, checks):
    """The path of a library that holds the kernels of `source`."""
    defines = [option for option in options if not IMPLIED_OPTIONS.fullmatch(option)]
    if unknown := [option for option in defines if not option.startswith("-D")]:
        raise NotImplementedError(f"the emulator does not know the options {unknown}")
    compiler = (*COMPILER, *KERNEL_FLAGS, *(CHECK_FLAGS if checks else ()))
    defines += [f"-D__CUDA_ARCH__={arch}", "-D__CUDACC__", "-D__CUDACC_RTC__"]

    def build(path):
        header = ("-nostdinc", "-include", NATIVE / "device_api.h")
        text, kernels = translate(
            run(*compiler, *defines, *header, "-E", "-xc++", "-", text=source)
        )
        code = run(*compiler, "-S", "-xc++-cpp-output", "-", "-o", "-", text=text)
        code = assembly.lay_out_shared_memory(assembly.flush_float32_denormals(code), kernels)
        link = ("-shared", "-Wl,-Bsymbolic,-z,defs", "-o", path)
        run("g++", *link, "-xassembler", "-", "-xnone", runtime_path(), text=code)

    return cached_library((source, defines, checks), build)


def source_lines(library, offset):
    """The "file:line" of an instruction, then of each call that it was inlined through."""
    lines = run("addr2line", "--inlines", "--basenames", "-e", library, hex(offset)).splitlines()
    own_files = {file.name for file in NATIVE.iterdir()}
    return [line.split()[0] for line in lines if line.split(":")[0] not in own_files]
