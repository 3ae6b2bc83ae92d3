"""Read Parquet without Arrow's threads.

One of those may let go of a Python buffer last. If Python is ending by then, the process aborts.
"""

from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq


def open_parquet(content: IO[bytes]) -> pq.ParquetFile:
    """Open a file of ours. Read from it with `use_threads=False`."""
    return pq.ParquetFile(content, pre_buffer=False, page_checksum_verification=True)


def read_parquet(content: IO[bytes]) -> pa.Table:
    return open_parquet(content).read(use_threads=False)
