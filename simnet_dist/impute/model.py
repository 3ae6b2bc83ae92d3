"""The donors, each column's rule and predictor, and the pass that fills a table."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from operator import add
from typing import Any, Self

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import spans
from simnet_dist.impute.donors import DonorFinder, Donors, PreparedColumns, kind_of, shares_of
from simnet_dist.impute.features import Features, is_amount, is_category
from simnet_dist.impute.normal import Normal
from simnet_dist.impute.possible import Possible
from simnet_dist.impute.predictor import MOST_CLASSES, N_DONORS, ColumnModel, Predictor, Sight
from simnet_dist.method.model import Model
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Table, sum_blocks
from simnet_dist.table.types import width_of

FEWEST_TO_LEARN = 50  # with fewer rows or values, what is learned would be noise
_LEARNING_ROWS, _LEARNING_CELLS = (4096, 16_384), 2**18


@dataclass(frozen=True, eq=False)
class ImputeModel(Model):
    """The donors, and each input's rule for finding and blending them.

    With `features`, an amount or a category has a predictor instead of the rule's blend. It is
    learned from the donors when first needed, since most tables have gaps in few columns.
    """

    estimators = ("GowerImputer",)

    schema: Schema
    donors: np.ndarray  # encoded rows, in an order that the seed chose
    weights: np.ndarray  # (inputs, inputs): row c has the weights by which c's donors are found
    powers: np.ndarray  # for each input, how much nearer donors are preferred
    trust: np.ndarray  # for each input, the donors' say against the whole column's
    n_donors: int
    seed: int
    compared: Schema  # with the scales by which donors are found
    possible: Possible | None = None
    features: Features | None = None
    normal: Normal | None = None
    predictors: dict[int, Predictor | None] = field(default_factory=dict)  # by input
    prepared: PreparedColumns = field(default_factory=PreparedColumns)  # never saved

    def state(self) -> dict[str, Any]:
        return {name: part for name, part in super().state().items() if name != "prepared"} | {
            "possible": self.possible and vars(self.possible),
            "features": self.features and vars(self.features),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {
            "possible": state["possible"] and Possible(**state["possible"]),
            "features": state["features"] and Features(**state["features"]),
            "normal": state["normal"] and Normal(*state["normal"]),
            "predictors": {i: p and Predictor(*p) for i, p in state["predictors"].items()},
        }
        return cls(**state | parts)

    def learn(self, inputs: Iterable[int], executor: Executor) -> None:
        """Learn the predictors that these inputs lack."""
        lacking = [index for index in inputs if index not in self.predictors]
        if self.features and lacking:
            bare = replace(self, donors=self.donors[:0], possible=None, predictors={})
            task = partial(_learn_run, bare, executor.share(self.donors))
            n_runs = min(executor.n_threads, len(lacking))  # each reads all donors
            runs = [lacking[first::n_runs] for first in range(n_runs)]
            self.predictors.update(chain(*executor.map(task, runs, label="Learning columns")))

    def fill(self, table: Table, executor: Executor) -> tuple[RowArray, np.ndarray]:
        """Fill the missing cells. Return the encoded rows, and each column's count of fills."""
        counts = sum_blocks(partial(_count_missing, self.schema.offsets), table.values, executor)
        self.learn(np.flatnonzero(counts).tolist(), executor)
        filled = executor.allocate(table.values.shape, np.float64)
        arrays = (executor.share(self.donors), executor.share(table.values), filled)
        task = partial(_fill_run, replace(self, donors=self.donors[:0]), table.schema, *arrays)
        # Every task prepares all donors, so there are few.
        fitting = executor.task_memory // (32 * self.schema.width + 16 * self._n_features)
        n_blocks = min(fitting // BLOCK_ROWS, -(-table.n_rows // (executor.n_threads * BLOCK_ROWS)))
        runs = spans(table.n_rows, BLOCK_ROWS * max(1, n_blocks))
        return filled, executor.reduce(task, add, runs, label="Filling")

    @property
    def _n_features(self) -> int:
        return int(self.features.widths.sum()) if self.features else 0

    def slots(self, index: int) -> slice:
        return slice(*self.schema.offsets[index : index + 2])

    def having(self, index: int) -> np.ndarray:
        """The places of the donors that have a value for this input."""
        return np.flatnonzero(~np.isnan(self.donors[:, self.schema.offsets[index]]))

    def finder(self, index: int, query_schema: Schema) -> DonorFinder:
        return DonorFinder(self.searched, self.having(index), self.weights[index], query_schema)

    @property
    def searched(self) -> Donors:
        return Donors(self.compared, self.donors, self.prepared)

    def column_model(self, index: int) -> ColumnModel:
        assert self.features
        assert self.normal
        having = self.having(index)
        return ColumnModel(self.schema, self.features, self.normal, index, self.donors, having)


def n_learning_rows(n_inputs: int) -> int:
    return int(np.clip(_LEARNING_CELLS // n_inputs, *_LEARNING_ROWS))


def _count_missing(offsets: tuple[int, ...], values: np.ndarray) -> np.ndarray:
    return np.isnan(values[:, offsets[:-1]]).sum(axis=0)


def _learn_run(
    model: ImputeModel, shared: RowArray, inputs: list[int]
) -> list[tuple[int, Predictor | None]]:
    model = replace(model, donors=shared.read(0, shared.shape[0]))
    schema, features, found = model.schema, model.features, []
    assert features
    sight = Sight(schema, features, model.donors[: n_learning_rows(len(schema.inputs))])
    for index in inputs:
        column, slot, predictor = schema.inputs[index], schema.offsets[index], None
        having = np.flatnonzero(~np.isnan(sight.values[:, slot]))
        has_classes = is_category(column) and 1 < len(features.levels_of(index)) <= MOST_CLASSES
        if (is_amount(column) or has_classes) and len(having) >= FEWEST_TO_LEARN:
            finder = model.finder(index, schema)
            predictor = model.column_model(index).learn(sight, having, finder, model.seed)
        found.append((index, predictor))
    return found


def _fill_run(
    model: ImputeModel,
    schema: Schema,
    donors: RowArray,
    values: RowArray,
    filled: RowArray,
    run: slice,
) -> np.ndarray:
    model = replace(model, donors=donors.read(0, donors.shape[0]))
    given, firsts = values.read(run.start, run.stop), list(schema.offsets[:-1])
    block, cells, offers = given.copy(), given[:, firsts], {}
    is_missing = np.isnan(cells)
    sight = Sight(schema, model.features, given) if model.features else None
    for index in np.flatnonzero(is_missing.any(axis=0)).tolist():
        places, column = np.flatnonzero(is_missing[:, index]), schema.inputs[index]
        found = _offers(model, index, schema, given, sight, places, run.start)
        if model.possible and (is_amount(column) or is_category(column)):
            offers[index] = found
        else:
            block[places, model.slots(index)] = found[:, : width_of(column)]
    if model.possible:
        model.possible.settle(schema, model.donors, cells, offers, only_real=model.n_donors == 1)
        block[:, [firsts[index] for index in offers]] = cells[:, list(offers)]
    filled.write(run.start, block)
    return is_missing.sum(axis=0)


def _offers(
    model: ImputeModel,
    index: int,
    schema: Schema,
    given: np.ndarray,
    sight: Sight | None,
    places: np.ndarray,
    start: int,
) -> np.ndarray:
    """Return for the rows at `places` the best cell of input `index`, then any next best levels."""
    column, finder, found = model.schema.inputs[index], model.finder(index, schema), []
    parts = [places[part] for part in spans(len(places), BLOCK_ROWS)]
    if sight and (predictor := model.predictors.get(index)):
        predict = partial(model.column_model(index).predict, predictor, sight)
        for at in parts:
            found.append(predict(at, *finder.choose(given, at, start + at, N_DONORS, model.seed)))
        return np.vstack(found)
    cells = model.donors[model.having(index), model.slots(index)]
    values, k = kind_of(column)(column, cells), min(model.n_donors, len(cells))
    for at in parts:
        distances, chosen = finder.choose(given, at, start + at, k, model.seed)
        best = values.blend(chosen, shares_of(distances, model.powers[index]), model.trust[index])
        found.append(np.hstack([best, cells[chosen, 0]]) if is_category(column) else best)
    return np.vstack(found)
