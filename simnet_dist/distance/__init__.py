"""The metric, and the matrices and other sources of its distances."""
