"""Format and write a study's results."""

from collections.abc import Iterable, Sequence
from typing import Any

from simnet_dist.store import files


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def write_results(out: str, results: dict[str, Any], markdown: str) -> str:
    """Write results.json and results.md to `out`, and return the Markdown."""
    files.write_json(files.join(out, "results.json"), results)
    files.write_bytes(files.join(out, "results.md"), markdown.encode())
    return markdown
