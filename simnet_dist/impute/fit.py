"""Choose the donors, and learn from them how to fill each column."""

import re
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import spans, stream
from simnet_dist.distance.fitting import with_expected
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError
from simnet_dist.impute.donors import DonorFinder, kind_of, shares_of
from simnet_dist.impute.features import Features, is_amount, is_category
from simnet_dist.impute.model import FEWEST_TO_LEARN, ImputeModel, n_learning_rows
from simnet_dist.impute.normal import Normal
from simnet_dist.impute.options import ImputeOptions
from simnet_dist.impute.possible import Possible
from simnet_dist.impute.predictor import Sight
from simnet_dist.store.arrays import RowArray
from simnet_dist.table.cells import listed
from simnet_dist.table.infer import EMPTY
from simnet_dist.table.sampling import sample_rows
from simnet_dist.table.schema import Schema
from simnet_dist.table.statistics import has_own_scale
from simnet_dist.table.table import Rows, Table, gather
from simnet_dist.table.types import type_of

MOST_DONOR_CELLS = 2**22  # of a larger table, a sample gives the donors
_FEWEST_DONORS = 2000
_RARE = 100  # a column with fewer values in the sample gives all of its rows
_HEADLESS = re.compile(r"column_\d+|Unnamed: \d+")  # as a separator at the end of each line leaves

_USUAL_DONORS = 5
_MOST_MODELLED_INPUTS = 500
_NORMAL_ROWS = 8192
_MOST_SEARCHED = 10  # columns, by learned weights
_KNOTS, _RANK_SHARE = 64, 0.75
_MOST_PAIRS, _MOST_CELLS = 2**16, 2**22  # sampled to correlate the columns' distances
_CELLS_AT_ONCE = 2**18
_CORRELATION_POWER = 1.5
_PRIOR_ROWS = 30  # with so many rows, the given weights and the learned ones count alike
_MOST_TRUST = 0.85  # the given weights always keep the rest

_POWERS = (2.0, 6.0)  # the usual one, and one that suits repeated measurements
_MOST_TRIED = 512  # hidden cells of each column
_MOST_COMPARED_CELLS = 2**32  # for all columns, with one set of weights
_MOST_TRIAL_CELLS = 2**18  # among which donors are found
_MANY_INPUTS = 100  # of more, only those with missing cells are tried

_Rule = tuple[np.ndarray, float, float]  # weights, power and trust


def fit(table: Table, options: ImputeOptions, executor: Executor, *, seed: int) -> ImputeModel:
    """Sample the donors, and learn the columns' weights, rules and predictors from them."""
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
    is_modelled = can_learn and options.has_models
    compared = _with_ranks(schema, donors[:_NORMAL_ROWS]) if is_modelled else schema
    if can_learn and options.learn_weights:
        weights = own * _weight_factors(compared, donors, random)
    if is_modelled:  # the predictors see the other columns, and fewer are searched much sooner
        ranks = np.argsort(np.argsort(-weights, axis=1, kind="stable"), axis=1)
        weights = weights * (ranks < _MOST_SEARCHED)
    powers = np.full(len(own), _POWERS[0])
    n_donors = options.n_donors or _USUAL_DONORS
    trust = np.array([kind_of(c).usual_trust(n_donors) for c in schema.inputs], float)
    model = ImputeModel(schema, donors, weights, powers, trust, n_donors, seed, compared)
    model = _with_best_rules(model, given, executor) if can_learn else model
    model = replace(model, possible=Possible.fit(schema, donors))
    if is_modelled and len(own) <= _MOST_MODELLED_INPUTS:
        model = _with_features(model)
        model.learn((i for i, c in enumerate(schema.inputs) if c.missing_share), executor)
    return model


def _with_ranks(schema: Schema, rows: np.ndarray) -> Schema:
    """Compare amounts partly by rank, so that a long tail does not make all other rows alike."""
    ranked = []
    for column, slot in schema.input_slots:
        known = np.sort(rows[~np.isnan(rows[:, slot]), slot])
        if not is_amount(column) or has_own_scale(column) or column.similarity or schema.learned:
            continue
        if column.range and len(known) and column.range[0] < column.range[1]:
            low, high = column.range
            values = np.unique([low, *known[:: -(-len(known) // _KNOTS)], high])
            ranks = np.searchsorted(known, values) + np.searchsorted(known, values, "right")
            places = _RANK_SHARE * (ranks - ranks[0]) / np.ptp(ranks)
            places += (1 - _RANK_SHARE) * (values - low) / (high - low)
            knots = tuple(values.tolist()), tuple(places.clip(0, 1).tolist())
            column = replace(column, scale="rank", knots=knots)
            ranked.append(with_expected(column, known[:, None]) if column.expected else column)
    return schema.with_columns(ranked)


def _with_features(model: ImputeModel) -> ImputeModel:
    """Fit what the predictors of all columns share."""
    schema, rows = model.schema, model.donors[: n_learning_rows(len(model.schema.inputs))]
    features = Features.fit(schema, rows)
    is_indicator = np.repeat([is_category(column) for column in schema.inputs], features.widths)
    normal = Normal.fit(Sight(schema, features, rows[:_NORMAL_ROWS]).linear, is_indicator)
    return replace(model, features=features, normal=normal)


def check_values(schema: Schema) -> None:
    empty = [c.name for c in schema.columns if c.reason == EMPTY and not type_of(c).is_input]
    empty = [name for name in empty if not _HEADLESS.fullmatch(name)]
    if empty := empty + [c.name for c in schema.inputs if c.missing_share == 1]:
        raise InputError(
            f"These columns have no value at all, so nothing can fill them: {listed(empty)}. "
            "Drop them, or give them the type 'ignore' (--ignore)."
        )


def _rare_donors(table: Table, sampled: np.ndarray, executor: Executor) -> list[np.ndarray]:
    """Find the rows outside the sample that have a value in a column where it has too few."""
    slots = [
        slot
        for column, slot in table.schema.input_slots
        if (1 - column.missing_share) * len(sampled) < _RARE
    ]
    if not slots:
        return []
    found = table.map_blocks(partial(_rows_with_values, slots), executor)
    return [rows.values[~np.isin(rows.numbers, sampled)] for rows in found]


def _rows_with_values(slots: list[int], rows: Rows) -> Rows:
    return rows[~np.isnan(rows.values[:, slots]).all(axis=1)]


def _weight_factors(
    schema: Schema, values: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Learn (columns, columns) weight factors, whose row c finds the rows that are alike in c.

    A factor grows with the correlation of the two columns' distances. Factors average 1.
    """
    metric = Metric(Schema(tuple(replace(c, weight=1, expected=None) for c in schema.inputs)))
    n_rows, n_columns = len(values), len(schema.inputs)
    is_compared = np.array([column.weight > 0 for column in schema.inputs])
    n_pairs = min(_MOST_PAIRS, _MOST_CELLS // n_columns, n_rows**2)
    left = generator.integers(n_rows, size=n_pairs)
    right = (left + generator.integers(1, max(n_rows, 2), n_pairs)) % n_rows
    distances = np.empty((n_pairs, n_columns))
    for part in spans(n_pairs, max(1, _CELLS_AT_ONCE // metric.width)):
        found, weights = metric.parts(values[left[part]], values[right[part]])
        distances[part] = np.where(weights > 0, found, np.nan)
    counts = np.maximum(np.count_nonzero(~np.isnan(distances), axis=0), 1)
    distances = np.nan_to_num(distances - np.nansum(distances, axis=0) / counts)
    spreads = np.sqrt((distances**2).sum(axis=0) / counts)
    spreads[spreads < 1e-9] = np.inf
    distances /= spreads
    learned = (
        np.maximum(distances.T @ distances / n_pairs, 0) ** _CORRELATION_POWER
        / spreads
        * is_compared
    )
    np.fill_diagonal(learned, 0)
    means = learned.sum(axis=1, keepdims=True) / max(is_compared.sum() - 1, 1)
    n_known = metric.presence(values).sum(axis=0)[:, None]
    trust = _MOST_TRUST * n_known / (n_known + _PRIOR_ROWS) * (means > 0)
    return (1 - trust + trust * learned / np.where(means > 0, means, 1)) * (1 - np.eye(n_columns))


def _with_best_rules(model: ImputeModel, given: np.ndarray, executor: Executor) -> ImputeModel:
    """Try the model's rules against others and the `given` weights, and keep the best."""
    n_known = np.count_nonzero(~np.isnan(model.donors[:, model.schema.offsets[:-1]]), axis=0)
    may_be_filled = (n_known < len(model.donors)) | (len(n_known) <= _MANY_INPUTS)
    inputs = np.flatnonzero(may_be_filled & (n_known >= max(FEWEST_TO_LEARN, model.n_donors + 1)))
    n_cells = len(inputs) * min(model.donors.size, _MOST_TRIAL_CELLS)
    n_tried = min(_MOST_TRIED, _MOST_COMPARED_CELLS // n_cells) if n_cells else 0
    if n_tried < FEWEST_TO_LEARN:
        return model
    bare, donors = replace(model, donors=model.donors[:0]), executor.share(model.donors)
    task = partial(_best_rules, bare, donors, given, n_tried)
    runs = np.array_split(inputs, min(executor.n_threads, len(inputs)))  # each reads all donors
    rules = chain.from_iterable(executor.map(task, runs, label="Trying donors"))
    weights, powers, trust = model.weights.copy(), model.powers.copy(), model.trust.copy()
    weights[inputs], powers[inputs], trust[inputs] = zip(*rules, strict=True)
    return replace(model, weights=weights, powers=powers, trust=trust)


def _best_rules(
    model: ImputeModel, donors: RowArray, given: np.ndarray, n_tried: int, inputs: np.ndarray
) -> list[_Rule]:
    model = replace(model, donors=donors.read(0, donors.shape[0]))
    return [_best_rule(model, index, given[index], n_tried) for index in inputs.tolist()]


def _best_rule(model: ImputeModel, index: int, given: np.ndarray, n_tried: int) -> _Rule:
    schema, own_weights = model.schema, model.weights[index]
    column, slots = schema.inputs[index], slice(*schema.offsets[index : index + 2])
    having = model.having(index)[: max(_MOST_TRIED, _MOST_TRIAL_CELLS // schema.width)]
    values = kind_of(column)(column, model.donors[having, slots])
    own = np.arange(min(n_tried, len(having)))
    rules, losses = [], []
    for weights in [own_weights] if (own_weights == given).all() else [own_weights, given]:
        finder = DonorFinder(model.searched, having, weights, schema)
        distances, chosen = finder.choose_others(
            model.donors, having[own], model.n_donors, model.seed
        )
        for power in _POWERS:
            with_truth, squares = values.products(own, chosen, shares_of(distances, power))
            trust = np.clip(with_truth / squares, 0, 1) if squares > 1e-12 else 1
            rules.append((weights, power, trust))
            losses.append(trust**2 * squares - 2 * trust * with_truth)  # less that of no trust
    return rules[np.argmin(losses)]
