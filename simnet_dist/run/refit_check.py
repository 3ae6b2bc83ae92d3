"""Score a refit against the model in use, on the same rows, from which neither has learned."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.tasks import spans, stream
from simnet_dist.errors import DamagedDataError, InputError
from simnet_dist.method.loading import load_model
from simnet_dist.method.run_folder import RunFolder
from simnet_dist.method.stage import StageContext
from simnet_dist.network.stage import fit_network
from simnet_dist.run.config import RunConfig
from simnet_dist.run.destination import work_folder_beside
from simnet_dist.run.executors import is_small, open_executor
from simnet_dist.run.finished import FinishedRun
from simnet_dist.store.arrays import RowArray
from simnet_dist.table.encoding import decode_target
from simnet_dist.table.infer import has_counter_name
from simnet_dist.table.overlap import count_keys, id_keys
from simnet_dist.table.sampling import sample_rows, split_by_sides
from simnet_dist.table.schema import Schema
from simnet_dist.table.splitting import Split
from simnet_dist.table.table import Rows, Table, gather, hash_values

_SAMPLE_ROWS, _SAMPLE_CELLS = 50_000, 4_000_000
_MOST_ROWS, _FEWEST_ROWS, _ROWS_AT_ONCE = 10_000, 20, 1000
_COMMON = 10  # values that this many rows have are no one row's
_STANDARD_ERRORS = 2
_TRIFLE = 0.01  # of the target's variance: a nearly perfect model's error can double by less


@dataclass(frozen=True)
class Verdict:
    """`reason` names no cell, so it may be shown anywhere."""

    reason: str
    is_worse: bool = False


def check_refit(latest: str, folder: str, config: RunConfig) -> Verdict | None:
    """Compare the predictions of two runs. None if they have no target in common."""
    runs = [RunFolder.read(url) for url in (latest, folder)]
    stage = next((s for s in ("network", "dann") if all(run.is_done(s) for run in runs)), None)
    if not (stage and config.target):
        return None
    with (
        work_folder_beside(folder) as work_url,
        open_executor(config.compute, work_url, prefer_threads=is_small(config.table)) as executor,
    ):
        new = StageContext(runs[1], stage, config, executor)
        try:
            old = FinishedRun.open(latest, trust=True)
            if _kind_of_target(old.fitted) != _kind_of_target(new.table.schema):
                return None
            old_model = load_model(old.folder.path("model"), stage, trust=True)
            again = old.read(config.test or config.table, config.read, executor)
        except (InputError, DamagedDataError) as error:
            progress.notify(str(error))
            return Verdict("The model in use cannot score this table, so it was not compared.")
        if new.refits and stage == "dann":
            return Verdict("The refit has learned from the latest rows, so it was not compared.")
        rows, as_old, is_recent = _unlearned_rows(old, new, again)
        if len(rows) < _FEWEST_ROWS:
            return Verdict("Too few rows are new to both models, so they were not compared.")
        schema = new.held_out.schema
        truth = decode_target(schema, rows.classes)
        errors = [
            _squared_errors(old_model, again.schema, as_old, truth),
            _squared_errors(_unspoilt_model(new, rows.numbers), schema, rows.values, truth),
        ]
    if schema.target and schema.target.levels:
        shares = np.unique(rows.classes, return_counts=True)[1] / len(rows)
        variance = (1 - shares @ shares) / 2
    else:
        variance = np.var(truth)
    return _judge(errors, rows.weights, float(variance), config.max_worsening, is_recent)


def _kind_of_target(schema: Schema) -> tuple[str, bool] | None:
    return (schema.target.name, schema.target.levels is None) if schema.target else None


def _unlearned_rows(
    old: FinishedRun, new: StageContext, again: Table
) -> tuple[Rows, np.ndarray, bool]:
    """Pick the refit's held-out rows that came after the old fit, or else that it held out too.

    `again` has the refit's source as the old run reads it. Returns the rows, their values from
    there, and whether they are recent.
    """
    executor, held = new.executor, new.held_out
    size = min(_SAMPLE_ROWS, _SAMPLE_CELLS // max(held.schema.width, again.schema.width))
    rows = held.take(sample_rows(held.n_rows, size, stream(0, "refit")), executor)
    cells = {name: gather(array, rows.numbers, executor) for name, array in again.arrays.items()}
    sample, by = Table.in_memory(again.schema, **cells), _identity(old.table, again, new.split)

    def are_absent(table: Table, n_rows: int) -> np.ndarray:
        keys = partial(_keys, replace(table, schema=Schema()).shared(executor), by)
        counts = count_keys(keys, n_rows, _keys(sample, by, 0, len(rows)), executor)
        return (counts == 0) | ((counts >= _COMMON) & (by == "values"))

    is_fresh = are_absent(old.table, old.n_fitted)
    earlier = StageContext(old.folder, new.stage, new.config, executor)
    is_recent = bool(is_fresh.sum() >= _FEWEST_ROWS)
    # An update that edits rows also drops the record of which were held out.
    is_edited = any(map(old.folder.count_updated, ("changed", "removed")))
    if not (is_recent or is_edited or earlier.refits) and earlier.learning.origin:
        is_fresh = are_absent(earlier.learning, earlier.learning.n_rows)
    places = np.flatnonzero(is_fresh)[-_MOST_ROWS:]
    return rows[places], cells["values"][places], is_recent and new.config.test is None


def _identity(old: Table, new: Table, split: Split) -> str:
    """Name the array that tells whether a model knows a row. By time, entities may recur."""
    if split.entity and not split.time and old.group and new.group:
        return "group"
    are_row_numbers = has_counter_name(old.schema.id_column or "")
    has_ids = old.ids and new.ids and not are_row_numbers and not (split.time and split.is_by_id)
    return "ids" if has_ids else "values"


def _keys(table: Table, by: str, start: int, stop: int) -> np.ndarray:
    if by == "ids":
        return id_keys(table, start, stop)
    keys = hash_values(table.values.read(start, stop))
    if by == "group" and table.group:
        groups = table.group.read(start, stop)
        return np.where(np.isnan(groups), keys, hash_values(groups[:, None]))
    return keys


def _unspoilt_model(new: StageContext, numbers: np.ndarray) -> Any:
    """Return the refit or, if it has learned from its held-out rows, its like without these."""
    if not new.refits:
        return new.model
    assert new.table.target is not None
    sides = partial(_sides, new.table.target, numbers)
    return fit_network(new, split_by_sides(new.table, sides, new.executor, (None, None))[0])


def _sides(target: RowArray, numbers: np.ndarray, start: int, stop: int) -> list[np.ndarray]:
    is_scored = np.isin(np.arange(start, stop), numbers)
    return [~is_scored & ~np.isnan(target.read(start, stop)), is_scored]


def _squared_errors(model: Any, schema: Schema, values: np.ndarray, truth: np.ndarray) -> Any:
    """Square the errors of amounts, or of probabilities as the Brier score does, from 0 to 1."""
    errors = []
    for span in spans(len(values), _ROWS_AT_ONCE):
        found = model.columns(Table.in_memory(schema, values=values[span]))
        if not (schema.target and schema.target.levels):
            errors.append((found["prediction"] - truth[span]) ** 2)
            continue
        labels = np.array([f"{label}" for label in truth[span]])
        shares = {n.partition("_")[2]: p for n, p in found.items() if n.startswith("probability_")}
        if shares:
            errors.append((1 + sum(p * (p - 2 * (labels == n)) for n, p in shares.items())) / 2)
        else:
            errors.append(labels != np.array([f"{label}" for label in found["prediction"]]))
    return np.concatenate(errors).astype(float)


def _judge(
    errors: list[np.ndarray], weights: np.ndarray, variance: float, allowed: float, is_recent: bool
) -> Verdict:
    """Call the second model worse if the first one's error is `allowed` lower, beyond chance."""
    weights = weights / weights.sum()
    before, after = (max(0, float(weights @ each)) for each in errors)
    noise = np.linalg.norm(weights * (errors[1] - errors[0] - (after - before)))
    is_worse = before < after * (1 - allowed) ** 2
    is_worse &= bool(after - before > max(_STANDARD_ERRORS * noise, _TRIFLE * variance))
    return Verdict(
        f"On {len(weights):,}{' recent' * is_recent} rows that neither learned from, the refit's "
        f"error is {after**0.5:.3g}, against {before**0.5:.3g} for the model in use.",
        is_worse,
    )
