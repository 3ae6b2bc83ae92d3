import os
import subprocess
import sys

PAIR_LOOP = """
import hashlib
import numpy as np
from simnet_dist.dann.network import descend_pairs

random = np.random.default_rng(0)
shapes = [(9, 40), (40,), (40, 37), (200, 9), (200, 9), (200,)]
arrays = [(random.random(shape) / 4).astype(np.float32) for shape in shapes]
descend_pairs(*arrays, 0.01)
assert np.isfinite(arrays[0]).all()
print(hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest())
"""


def test_the_pair_loop_gives_the_same_bits_without_vector_instructions():
    native, generic = (
        subprocess.check_output([sys.executable, "-c", PAIR_LOOP], env=os.environ | choice)
        for choice in ({}, {"NUMBA_CPU_NAME": "generic"})
    )
    assert native == generic
