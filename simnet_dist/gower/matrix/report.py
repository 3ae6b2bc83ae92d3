"""What the stored matrix adds to the summary."""

from collections.abc import Iterator

from simnet_dist.method.report import Result
from simnet_dist.store.files import format_bytes


def tell_matrix(matrix: Result, scored: str) -> Iterator[str]:
    if not matrix["stored"]:
        yield matrix["reason"]
        return
    side = f"{matrix['rows']:,}"
    yield (
        f"The {side} × {side} matrix is stored as {matrix['dtype']}, "
        f"in {format_bytes(matrix['bytes'])}."
    )
