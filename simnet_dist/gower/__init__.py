"""Gower distances: the kernel, the stored matrix and neighbours."""
