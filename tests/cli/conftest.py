from tests.pipeline.conftest import finished, folder, run_arguments, table  # noqa: F401
