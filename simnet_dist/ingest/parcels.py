"""Arrow columns passed from task to task: in memory, or through a scratch folder."""

import uuid
from dataclasses import dataclass

import pyarrow as pa

from simnet_dist.store import files


@dataclass(frozen=True)
class Parcel:
    """Columns of one length."""

    n_rows: int
    content: list[pa.Array] | str

    @classmethod
    def pack(cls, columns: list[pa.Array], folder: str | None) -> "Parcel":
        if folder is None:
            return cls(len(columns[0]), columns)
        batch = pa.record_batch(columns, names=list(map(str, range(len(columns)))))
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        # A fresh name each time, so a task that runs twice never writes over a file in use.
        url = files.join(folder, f"{uuid.uuid4().hex}.arrow")
        system, path = files.resolve(url)
        files.make_parent(url)
        with system.open(path, "wb") as file:
            file.write(sink.getvalue())
        return cls(batch.num_rows, url)

    def open(self) -> list[pa.Array]:
        if not isinstance(self.content, str):
            return self.content
        return pa.ipc.open_stream(files.read_bytes(self.content)).read_next_batch().columns
