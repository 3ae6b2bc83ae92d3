"""Run tasks in threads or on Dask, with the same results."""
