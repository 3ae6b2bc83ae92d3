"""The result of matching: the pairs, the unmatched rows and a summary."""

import json
import math
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from simnet_dist.compute.outputs import PART_ROWS
from simnet_dist.store.pieces import read_pieces, split_by

# One task's results, or the URL of a file of them: a tally, then its pairs and its unmatched rows
# for each range of rows.
Part = list[pa.Table] | str
PAIRS, UNMATCHED = range(2)


@dataclass(frozen=True, eq=False)
class MatchModel:
    parts: list[Part]
    n_rows: int  # the treated rows lie among so many first rows of the table
    summary: dict[str, Any]

    def read(self, kind: int, start: int, stop: int) -> pa.Table:
        """Read the `PAIRS` or `UNMATCHED` of these rows, in order. Give whole ranges of rows."""
        first = 1 + kind * math.ceil(self.n_rows / PART_ROWS)
        pieces = slice(first + start // PART_ROWS, first + math.ceil(stop / PART_ROWS))
        return pa.concat_tables(_read(part, pieces) for part in self.parts).sort_by("row")


def as_part(
    tally: dict[str, Any], pairs: pa.Table, unmatched: pa.Table, n_rows: int
) -> list[pa.Table]:
    pieces = [pa.table({"tally": [json.dumps(tally)]})]
    for rows in (pairs, unmatched):
        pieces += split_by(rows, rows["row"].to_numpy() // PART_ROWS, math.ceil(n_rows / PART_ROWS))
    return pieces


def tally_of(part: Part) -> dict[str, Any]:
    return json.loads(_read(part, slice(0, 1))[0][0].as_py())


def _read(part: Part, pieces: slice) -> pa.Table:
    return pa.concat_tables(read_pieces(part, pieces) if isinstance(part, str) else part[pieces])
