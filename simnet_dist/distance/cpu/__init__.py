"""The compiled kernels for processors. Other code imports only these names."""

from simnet_dist.distance.cpu.kernel import round_to_steps, transpose
from simnet_dist.distance.cpu.packed import Packer, aligned
from simnet_dist.distance.cpu.postings import TOO_MANY, Matrix, guess, reaching
from simnet_dist.distance.cpu.tree import (
    Arrangement,
    Cells,
    PricedTree,
    Tree,
    arrange,
    within_reach,
)

__all__ = [
    "TOO_MANY",
    "Arrangement",
    "Cells",
    "Matrix",
    "Packer",
    "PricedTree",
    "Tree",
    "aligned",
    "arrange",
    "guess",
    "reaching",
    "round_to_steps",
    "transpose",
    "within_reach",
]
