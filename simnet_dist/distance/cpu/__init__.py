"""The compiled kernels for processors. Other code imports only these names."""

from simnet_dist.distance.cpu.packed import Packer, aligned
from simnet_dist.distance.cpu.squares import round_to_steps, transpose

__all__ = ["Packer", "aligned", "round_to_steps", "transpose"]
