"""Similarity learning on real tables, from a laptop to a cluster."""

import lazy_loader

__version__ = "0.1.0"

# Imported on first use, so that `simnet --help` and Dask workers load only what they need.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
