"""Fixtures that these tests share with those of ingest."""

from tests.ingest.conftest import small_pieces

__all__ = ["small_pieces"]
