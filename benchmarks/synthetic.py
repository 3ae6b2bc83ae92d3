"""A seeded table of any length: 6 numeric and 8 categorical inputs, and the target `label`.

The file is sorted by a hidden group. Its last 1% is planted: first a cluster unlike any other,
then the only rows of the class "rare". A method that looks only at the start finds neither.
"""

import numpy as np
import pyarrow as pa
import pyarrow.csv

PLANTED_SHARE = 0.005
_GROUPS = 12
_LEVELS = (2, 3, 4, 5, 8, 12, 20, 40)
_ROWS_AT_ONCE = 250_000


def planted_rows(n_rows):
    """The rows of the planted cluster, and those of the rare class."""
    size = max(1, round(n_rows * PLANTED_SHARE))
    return range(n_rows - 2 * size, n_rows - size), range(n_rows - size, n_rows)


def write_table(path, n_rows, seed=0):
    """Tables of any length and seed come from the same population."""
    with open(path, "wb") as file:
        for start in range(0, n_rows, _ROWS_AT_ONCE):
            rows = np.arange(start, min(start + _ROWS_AT_ONCE, n_rows))
            options = pyarrow.csv.WriteOptions(include_header=start == 0, quoting_style="none")
            block = _block(rows, n_rows, np.random.default_rng([seed, start]))
            pyarrow.csv.write_csv(block, file, options)
    return path


def _block(rows, n_rows, random):
    population = np.random.default_rng(2024)
    centres = population.normal(0, 2, (_GROUPS, 6))
    favourites = population.integers(0, _LEVELS, (_GROUPS, len(_LEVELS)))
    cluster, rare = planted_rows(n_rows)
    is_rare = rows >= rare.start
    is_planted = (rows >= cluster.start) & ~is_rare
    group = np.minimum(rows * _GROUPS // cluster.start, _GROUPS - 1)

    numbers = centres[group] + random.normal(0, 1, (len(rows), 6))
    numbers[is_planted] = 9 + random.normal(0, 0.5, (is_planted.sum(), 6))
    numbers[is_rare, 4:] = -9 + random.normal(0, 0.7, (is_rare.sum(), 2))
    others = random.integers(0, _LEVELS, (len(rows), len(_LEVELS)))
    codes = np.where(random.random(others.shape) < 0.75, favourites[group], others)
    codes[is_planted] = _LEVELS

    score = numbers[:, 0] - np.abs(numbers[:, 1]) + 2 * (codes[:, 2] == 1) + (codes[:, 4] < 3)
    label = np.where(is_rare, 2, score + random.logistic(0, 0.7, len(rows)) > 0)
    columns = {
        f"x{i}": pa.array(numbers[:, i].round(3), mask=random.random(len(rows)) < 0.02 * (i == 2))
        for i in range(6)
    }
    for i, n_levels in enumerate(_LEVELS):
        names = pa.array([f"{'abcdefgh'[i]}{level}" for level in range(n_levels + 1)])
        columns[f"c{i}"] = names.take(codes[:, i])
    return pa.table(columns | {"label": pa.array(["no", "yes", "rare"]).take(label)})


def write_shape(path, n_rows, n_numeric, n_categorical=0, n_classes=2, seed=0):
    """A table of any width and number of classes, which its first columns tell apart."""
    random = np.random.default_rng(seed)
    label = random.permutation(n_rows) % n_classes
    numbers = random.normal(size=(n_numeric, n_rows))
    numbers[:8] += random.normal(size=(len(numbers[:8]), n_classes))[:, label]
    columns = {f"x{i}": values.round(3) for i, values in enumerate(numbers)}
    names = pa.array([f"v{code}" for code in range(max(n_classes, 6))])
    for i in range(n_categorical):
        codes = np.where(random.random(n_rows) < 0.3, label + i, random.integers(6, size=n_rows))
        columns[f"c{i}"] = names.take(codes % 6)
    pyarrow.csv.write_csv(pa.table(columns | {"label": names.take(label)}), path)
    return path
