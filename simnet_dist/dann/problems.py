"""Prepare what trials learn from: samples, inputs, fitted kernels and the recipe's open choices."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.dann.inputs import Inputs, fit_inputs
from simnet_dist.dann.kernels import KernelChoice, fit_kernel
from simnet_dist.dann.sampling import Sample, SharedSample, Sizes, count_classes, draw_samples
from simnet_dist.dann.tabulate import tabulate
from simnet_dist.dann.trial import Problem, Recipe
from simnet_dist.errors import InputError, quote
from simnet_dist.rows.table import Table
from simnet_dist.table.schema import Schema

MOST_CLASSES = 1000
_MOST_POOL_ROWS, _FEWEST_POOL_ROWS, _POOL_CELLS = 16_384, 2048, 2**22
_TABULATED_ROWS = {"precomputed": 2048, "function": 1024, "gower": 1024}
_MOST_TABULATED_POOLS = 16
_LABEL_LED_KERNELS = ("class", "equal-mix")
_PENALTY, _LEAST_PENALTY = 0.002, 0.0007


@dataclass(frozen=True, eq=False)
class Prepared:
    problems: list[Problem]  # one for each kernel, on the same rows
    fingerprint: str  # of those rows and the inputs
    n_training_rows: int  # distinct rows in the pools
    n_validation_rows: int


def prepare(
    table: Table,
    validation: Table | float,
    kernels: Sequence[KernelChoice],
    recipe: Recipe,
    n_prototypes: int | None,
    seed: int,
    executor: Executor,
) -> Prepared:
    """`validation` is a table, or the share of `table` to set aside."""
    n_classes = count_classes(table)
    _check(table, kernels, n_classes)
    if _calls_functions(table.schema) and not any(choice.is_tabulated for choice in kernels):
        kernels = [replace(choice, is_slow=choice.name == "gower") for choice in kernels]
    tabulated = next((choice for choice in kernels if choice.is_tabulated), None)
    samples = draw_samples(table, validation, _sizes(table, tabulated, recipe), seed, executor)
    if tabulated:
        samples = tabulate(samples, tabulated, table.schema, executor)
    hasher, shared, rows = hashlib.sha256(repr(n_prototypes).encode()), [], []
    for index, sample in enumerate(samples):
        if index == 1:
            first_pool = sample
        for array in sample.arrays.values():
            hasher.update(np.ascontiguousarray(array).data)
        shared.append(SharedSample.of(sample, executor))
        rows.append(sample.rows)
    _check_classes(table, first_pool)
    inputs = _inputs(table, first_pool, n_prototypes, seed, executor)
    features = inputs.transform(first_pool.values, np.float32)
    hasher.update(features.data)
    problems = [
        Problem(
            name=choice.name,
            kernel=fit_kernel(choice, table.schema, n_classes, first_pool, features, seed),
            inputs=inputs,
            pools=shared[1:],
            validation=shared[0],
            n_classes=n_classes,
            recipe=_settled(recipe, choice.name, first_pool),
            seed=seed,
        )
        for choice in kernels
    ]
    n_training_rows = len(np.unique(np.concatenate(rows[1:])))
    return Prepared(problems, hasher.hexdigest(), n_training_rows, len(rows[0]))


def _calls_functions(schema: Schema) -> bool:
    return bool(schema.similarity) or any(column.similarity for column in schema.inputs)


def _check(table: Table, kernels: Sequence[KernelChoice], n_classes: int) -> None:
    for choice in kernels:
        choice.check(has_target=table.target is not None, has_classes=n_classes > 0)
    if n_classes > MOST_CLASSES:
        raise InputError(
            f"{_target_name(table)} has {n_classes:,} classes, and a DANN takes at most "
            f"{MOST_CLASSES:,}. Merge rare classes, or declare the target numeric."
        )


def _check_classes(table: Table, pool: Sample) -> None:
    if pool.labels is not None and pool.labels.min() == pool.labels.max():
        raise InputError(
            f"{_target_name(table)} has only one class to learn from. Give rows of another "
            "class too, or no target and the 'gower' kernel."
        )


def _target_name(table: Table) -> str:
    assert table.schema.target is not None
    return f"The target {quote(table.schema.target.name)}"


def _inputs(
    table: Table, pool: Sample, n_prototypes: int | None, seed: int, executor: Executor
) -> Inputs:
    if n_prototypes and n_prototypes > len(pool):
        raise InputError(
            f"Cannot choose {n_prototypes:,} prototypes from {len(pool):,} training rows. "
            "Ask for fewer."
        )
    inputs = fit_inputs(table.schema, pool.values, n_prototypes, seed, executor)
    if not inputs.n_features:
        raise InputError("No column has any value for a DANN to learn from.")
    return inputs


def pool_rows(width: int) -> int:
    return min(_MOST_POOL_ROWS, max(_FEWEST_POOL_ROWS, _POOL_CELLS // max(1, width)))


def _sizes(table: Table, tabulated: KernelChoice | None, recipe: Recipe) -> Sizes:
    if tabulated:
        rows = _TABULATED_ROWS[tabulated.name]
        return Sizes(rows, rows, min(recipe.max_strips, _MOST_TABULATED_POOLS))
    rows = pool_rows(table.schema.width)
    return Sizes(rows, max(_FEWEST_POOL_ROWS, rows // 2), recipe.max_strips)


def _settled(recipe: Recipe, kernel: str, pool: Sample) -> Recipe:
    """The recipe with its open choices made. The article's training gets neither help."""
    is_helped = recipe.training == "batch" and kernel in _LABEL_LED_KERNELS
    penalty = recipe.penalty
    if penalty is None:
        penalty = _auto_penalty(pool) if is_helped else 0.0
    sampling = recipe.sampling or ("tempered" if is_helped else "uniform")
    return replace(recipe, sampling=sampling, penalty=penalty)


def _auto_penalty(pool: Sample) -> float:
    """Each class pulls on the weights less as classes multiply, so the penalty must fall too."""
    if pool.labels is None:
        return _LEAST_PENALTY
    n_classes = len(np.unique(pool.labels))
    return max(_LEAST_PENALTY, _PENALTY * min(1, 2 / (n_classes - 1)))
