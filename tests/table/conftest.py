from tests.ingest.conftest import small_pieces  # noqa: F401
