"""SHIM"""

from simnet_dist.distance.ties import SPARE, Nearest

__all__ = ["SPARE", "Nearest"]
