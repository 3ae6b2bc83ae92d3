"""Choose the donors, and how each column is filled from them."""

import re
from functools import partial

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import stream
from simnet_dist.errors import InputError
from simnet_dist.jobs.impute.model import ImputeModel
from simnet_dist.jobs.impute.relevance import relevance
from simnet_dist.jobs.impute.trials import FEWEST_TO_LEARN, POWERS, with_best_rules
from simnet_dist.jobs.impute.values import kind_of
from simnet_dist.options.jobs import ImputeOptions
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.sampling import sample_rows
from simnet_dist.rows.table import Table, gather
from simnet_dist.table.cells import listed
from simnet_dist.table.infer import EMPTY
from simnet_dist.table.schema import Schema

MOST_DONOR_CELLS = 2**22
_FEWEST_DONORS = 2000
_RARE = 100  # values of a column in the sample
_HEADLESS = re.compile(r"column_\d+|Unnamed: \d+")  # as a separator at the end of each line leaves


def fit(table: Table, options: ImputeOptions, seed: int, executor: Executor) -> ImputeModel:
    schema, random = table.schema, stream(seed, "donors")
    check_values(schema)
    size = max(_FEWEST_DONORS, MOST_DONOR_CELLS // schema.width)
    rows = sample_rows(table.n_rows, size, random)
    donors = gather(table.values, rows, executor)
    if len(rows) < table.n_rows:
        donors = np.vstack([donors, *_rare_donors(table, rows, executor)])
        progress.notify(f"The donors are a sample of {len(donors):,} of {table.n_rows:,} rows.")
    donors = donors[random.permutation(len(donors))]
    own = np.array([column.weight for column in schema.inputs], float)
    weights = given = own * (1 - np.eye(len(own)))
    can_learn = len(donors) >= FEWEST_TO_LEARN and schema.similarity is None
    if can_learn and options.learn_weights:
        weights = own * relevance(schema, donors, random)
    powers = np.full(len(own), POWERS[0])
    trust = np.array([kind_of(c).usual_trust(options.n_donors) for c in schema.inputs], float)
    model = ImputeModel(schema, donors, weights, powers, trust, options.n_donors, seed)
    return with_best_rules(model, given, executor) if can_learn else model


def check_values(schema: Schema) -> None:
    empty = [c.name for c in schema.columns if c.reason == EMPTY and not c.traits.is_input]
    empty = [name for name in empty if not _HEADLESS.fullmatch(name)]
    if empty := empty + [c.name for c in schema.inputs if c.missing_share == 1]:
        raise InputError(
            f"These columns have no value at all, so nothing can fill them: {listed(empty)}. "
            "Drop them, or give them the type 'ignore' (--ignore)."
        )


def _rare_donors(table: Table, sampled: np.ndarray, executor: Executor) -> list[np.ndarray]:
    """The rows outside the sample that have a value in a column where it would have too few."""
    slots = [
        slot
        for column, slot in table.schema.input_slots
        if (1 - column.missing_share) * len(sampled) < _RARE
    ]
    if not slots:
        return []
    found = table.map_blocks(partial(_having, slots), executor)
    return [rows.values[~np.isin(rows.numbers, sampled)] for rows in found]


def _having(slots: list[int], rows: Rows) -> Rows:
    return rows[~np.isnan(rows.values[:, slots]).all(axis=1)]
