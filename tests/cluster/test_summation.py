"""Sums have the same bits on every processor."""

import os
import subprocess
import sys

import numpy as np
import pytest

from simnet_dist.cluster import kernels


def sums():
    generator = np.random.default_rng(0)
    block, caps = (generator.random((8, 1003), np.float32), generator.random(1003, np.float32))
    weights, ends = generator.random(1003), np.array([0, 0, 1, 4, 11, 27, 58, 1003])
    by_cluster = np.zeros((8, 7))
    kernels.add_cluster_sums(block, ends, weights, by_cluster)
    labels = np.repeat(np.arange(7), np.diff(ends))
    np.testing.assert_allclose(by_cluster, [np.bincount(labels, row * weights) for row in block])
    capped = kernels.capped_sums(block, weights, caps)
    np.testing.assert_allclose(capped, np.minimum(block, caps) @ weights)
    return (capped.tobytes() + by_cluster.tobytes()).hex()


@pytest.mark.slow
def test_a_generic_processor_gives_the_same_bits(tmp_path):
    generic = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    script = f"import runpy; print(runpy.run_path({__file__!r})['sums']())"
    found = subprocess.check_output([sys.executable, "-c", script], env=generic, text=True)
    assert found.strip() == sums()
