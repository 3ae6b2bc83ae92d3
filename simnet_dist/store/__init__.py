"""Run folders, arrays and model files, on disk or behind any fsspec URL."""
