import platform

import numpy as np
import pytest

from gpuforest.dask.allocator import reusing_memory


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_temporaries_are_reused_only_inside(client):
    def faults():
        import resource

        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(50):
            np.ones(3 << 20, np.uint8)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    def inside_and_after():
        with reusing_memory():
            inside = faults()
        return inside, faults()

    inside, after = client.submit(inside_and_after).result()
    assert 5 * inside < after
