"""Pair treated rows with controls, or the rows of two tables."""
