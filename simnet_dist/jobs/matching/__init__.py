"""Pair rows of one side with rows of another."""
