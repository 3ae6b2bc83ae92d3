"""Follow removed rows: stand-ins for medoids, and the moves of the rows that remain."""

from dataclasses import replace
from functools import partial

import numpy as np

from simnet_dist.cluster.model import MedoidModel
from simnet_dist.compute.outputs import PART_ROWS
from simnet_dist.method.revision import Revision, nearest_free_rows, with_texts_of
from simnet_dist.method.stage import RefitNeeded, StageContext
from simnet_dist.table.table import gather

MOVES = "moves.parquet"


def without_removed(context: StageContext, revision: Revision) -> MedoidModel:
    """Let each removed medoid give way to its nearest row. The clusters keep their numbers."""
    model, table, executor = context.model, context.table, context.executor
    indices, values = revision.moved(model.indices, executor), model.values.copy()
    if not len(lost := np.flatnonzero(indices < 0)):
        return replace(model, indices=indices)
    found = nearest_free_rows(table, model.schema, values[lost], indices, executor)
    if found is None:
        raise RefitNeeded("No row would be left to stand in for a removed medoid.")
    indices[lost], values[lost] = found, gather(table.values, found, executor)
    return replace(model, indices=indices, values=values, schema=with_texts_of(table, model.schema))


def renumber_moves(context: StageContext, revision: Revision) -> None:
    task = partial(replace(revision, held=[]).remaining_lines, context.url(MOVES))
    n_rows = revision.origins.shape[0]
    context.write_output(MOVES, task, n_rows, label="Listing moves", block_rows=PART_ROWS)
