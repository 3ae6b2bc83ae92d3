"""Distance-based neural networks."""
