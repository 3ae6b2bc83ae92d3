"""What the stored matrix adds to the summary."""

from collections.abc import Iterator

from simnet_dist.method.report import Result, Section
from simnet_dist.store.files import format_bytes


def _sentences(matrix: Result, scored: str) -> Iterator[str]:
    if not matrix["stored"]:
        yield matrix["reason"]
        return
    side = f"{matrix['rows']:,}"
    yield (
        f"The {side} × {side} matrix is stored as {matrix['dtype']}, "
        f"in {format_bytes(matrix['bytes'])}."
    )


SECTION = Section(
    _sentences, files={"matrix.zarr": "all distances"}, rank=5, public_keys={"reason", "dtype"}
)
