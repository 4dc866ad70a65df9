"""Print what NVRTC makes of a default classifier's kernels on sm_90: the table in docs/cuda.md.

Run it as `python -m tests.backends.cuda.resources`.
"""

import re
import time

from gpuforest.backends.cuda.growing import STAGES
from gpuforest.backends.cuda.sources import Variant, source_text
from tests.nvrtc import compile_cubin

# Two planes of counts; 128 staged rows of 28 features.
DYNAMIC_SHARED = {"find_cuts_by_warp": 2048, "find_cuts_by_block": 2048, "find_leaves": 14_848}
HOT = (
    "find_codes encode count_draws collect_bags draw_candidates gather_codes find_cuts_by_block "
    "find_cuts_by_warp partition_rows grow_subtrees number_splits classify_leaves share_classes "
    "find_leaves average_trees"
)


def occupancy(registers, shared, threads):
    """Resident warps as a share of 64, on a multiprocessor of compute capability 9.0."""
    warps = threads // 32
    by_registers = 4 * (16_384 // (256 * -(-registers // 8))) // warps
    by_shared = 228 * 1024 // (shared + 1024)
    return min(32, 64 // warps, by_registers, by_shared) * warps / 64


def main():
    start, resources, threads = time.process_time(), {}, {"grow_subtrees": 64}
    for stages in ("bagging",), ("binning",), STAGES, ("predicting",):
        text = source_text(stages)
        resources |= compile_cubin(text, 90, Variant().options)
        for bound, name in re.findall(r"__launch_bounds__\((\d+).*?\)\s+(\w+)\(", text):
            threads.setdefault(name, int(bound))
    print(f"Compiled in {time.process_time() - start:.1f} s\n")
    print(
        "| kernel | largest block | registers | shared bytes | occupancy |\n|---|--:|--:|--:|--:|"
    )
    for name in HOT.split():
        used = resources[name]
        shared = used.shared_bytes + DYNAMIC_SHARED.get(name, 0)
        share = occupancy(used.registers, shared, threads[name])
        print(f"| `{name}` | {threads[name]} | {used.registers} | {shared:,} | {share:.0%} |")


if __name__ == "__main__":
    main()
