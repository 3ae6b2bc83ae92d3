"""Segments: k-medoids, and what describes its clusters."""
