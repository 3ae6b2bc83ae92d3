"""The pipeline and the studies as Prefect flows."""
