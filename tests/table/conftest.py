import pytest

from simnet_dist.table import file_source
from simnet_dist.table.formats import parquet, streams
from simnet_dist.table.formats import text as text_files


@pytest.fixture
def small_pieces(monkeypatch):
    """Treat a file of some kilobytes as a large one."""
    monkeypatch.setattr(file_source, "MOST_LOCAL_CELLS", 0)
    monkeypatch.setattr(text_files, "PIECE_BYTES", 40_000)
    monkeypatch.setattr(streams, "BLOCK_BYTES", 15_000)
    monkeypatch.setattr(parquet, "PIECE_CELLS", 5000)
