"""The scikit-learn classes and public functions: thin callers of the algorithms."""
