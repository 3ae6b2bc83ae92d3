"""Distances as such: the `Gower` estimator, the stored matrix and nearest neighbours."""
