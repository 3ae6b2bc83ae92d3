"""The compiled Gower loops for processors."""
