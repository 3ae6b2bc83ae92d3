"""The simnet command."""

from simnet_dist.cli.main import main

__all__ = ["main"]
