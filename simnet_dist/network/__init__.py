"""Similarity networks: classifiers on similarities to prototypes."""
