"""The compiled kernels for processors. Other code imports only these names."""

from simnet_dist.distance.cpu import postings
from simnet_dist.distance.cpu.kernel import round_to_steps, transpose
from simnet_dist.distance.cpu.packed import Packer, aligned
from simnet_dist.distance.cpu.tree import (
    Arrangement,
    Cells,
    PricedTree,
    Tree,
    arrange,
    within_reach,
)

__all__ = [
    "Arrangement",
    "Cells",
    "Packer",
    "PricedTree",
    "Tree",
    "aligned",
    "arrange",
    "postings",
    "round_to_steps",
    "transpose",
    "within_reach",
]
