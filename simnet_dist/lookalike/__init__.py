"""Lookalikes: the rows of a pool, ranked by a classifier of seed rows against it."""
