"""Encoded rows: read by range, held in memory, sampled and split."""
