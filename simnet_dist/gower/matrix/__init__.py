"""The stored matrix of all distances."""
