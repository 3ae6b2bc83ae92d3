"""The result of matching: the pairs, the unmatched rows and a summary."""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from simnet_dist.compute.outputs import PART_ROWS
from simnet_dist.store.pieces import read_pieces, split_by

# One task's results, or the URL of a file of them: a tally, then for each range of rows its pairs,
# its unmatched rows, and its pairs again by the control's row.
Part = list[pa.Table] | str
PAIRS, UNMATCHED, USES = range(3)


@dataclass(frozen=True, eq=False)
class MatchModel:
    parts: list[Part]
    n_rows: int  # the treated rows lie among so many first rows of the table
    summary: dict[str, Any]

    def read(self, kind: int, start: int, stop: int) -> pa.Table:
        """Read one kind of result for these rows, in order. Give whole ranges of rows."""
        first = 1 + kind * math.ceil(self.n_rows / PART_ROWS)
        pieces = slice(first + start // PART_ROWS, first + math.ceil(stop / PART_ROWS))
        return pa.concat_tables(_read(part, pieces) for part in self.parts).sort_by("row")


def stacked(rows: np.ndarray, matches: np.ndarray) -> dict[str, np.ndarray]:
    """Lay out the matched table of these pairs: each treated row, and then its controls."""
    treated, places, counts = np.unique(rows, return_inverse=True, return_counts=True)
    columns = {
        "subclass": np.append(treated, rows),
        "treated": np.arange(len(treated) + len(rows)) < len(treated),
        "row": np.append(treated, matches),
        "weight": np.append(np.ones(len(treated)), 1 / counts[places]),
    }
    order = np.argsort(columns["subclass"], kind="stable")
    return {name: cells[order] for name, cells in columns.items()}


def as_part(tally: dict[str, Any], *kinds: tuple[pa.Table, int]) -> list[pa.Table]:
    """Cut each kind of result, which lies among so many first rows of the table, into pieces."""
    pieces = [pa.table({"tally": [json.dumps(tally)]})]
    for rows, n_rows in kinds:
        pieces += split_by(rows, rows["row"].to_numpy() // PART_ROWS, math.ceil(n_rows / PART_ROWS))
    return pieces


def tally_of(part: Part) -> dict[str, Any]:
    return json.loads(_read(part, slice(0, 1))[0][0].as_py())


def _read(part: Part, pieces: slice) -> pa.Table:
    return pa.concat_tables(read_pieces(part, pieces) if isinstance(part, str) else part[pieces])
