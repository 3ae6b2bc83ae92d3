from tests.run.conftest import finished, folder, run_arguments, table  # noqa: F401
