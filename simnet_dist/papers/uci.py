"""The four problems of Belanche's "Learning in Networks of Similarity Processing Neurons".

The paper leaves most of the preparation unsaid. This one gives its intra-class similarities.
"""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from simnet_dist.errors import InputError
from simnet_dist.store import files

_DECLARED = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


@dataclass(frozen=True, eq=False)
class Problem:
    """The first `n_learning` rows are the paper's learning part, the others its test part."""

    name: str
    inputs: pd.DataFrame  # floats, categories and ordered categories, with NaN where missing
    labels: pd.Series
    n_learning: int
    raw: pd.DataFrame  # the file's own codes as numbers, with 0 where missing
    pooled: tuple[str, ...] = ()  # columns that the author ranks together

    @property
    def types(self) -> dict[str, str]:
        return {str(name): _column_type(column) for name, column in self.inputs.items()}

    @property
    def levels(self) -> dict[str, list[str]]:
        ordinal = (name for name, kind in self.types.items() if kind == "ordinal")
        return {name: list(self.inputs[name].cat.categories) for name in ordinal}


def problems(data_dir: str) -> list[Problem]:
    """All four, from a folder that holds the UCI files itself or in `uci/`."""
    return [pima(data_dir), *(horse_colic(data_dir, n) for n in (23, 24)), audiology(data_dir)]


def pima(data_dir: str) -> Problem:
    cells = _read(data_dir, ["pima-indians-diabetes.data"], ",")
    cells.columns = _DECLARED["pima"]["columns"]
    raw = cells.drop(columns="class").astype(float)
    inputs = raw.assign(**{name: raw[name].replace(0, np.nan) for name in raw.columns[1:6]})
    labels = cells["class"].map({"0": "No", "1": "Yes"})
    return Problem("Pima", inputs, labels, 500, raw, ("pregnancies", "age"))


def horse_colic(data_dir: str, target: int) -> Problem:
    """`target` is column 23 (the outcome) or 24 (whether the lesion was surgical)."""
    horse = _DECLARED["horse"]
    names, task = dict(enumerate(horse["columns"], start=1)), horse["targets"][str(target)]
    cells = _read(data_dir, ["horse-colic.data", "horse-colic.test"], r"\s+")
    cells = cells.drop(index=[row - 1 for row in task["dropped"]]).reset_index(drop=True)
    used = [1, 2, *range(4, 23)]
    codes = {int(n): list(c) for n, c in (horse["nominal"] | horse["ordinal"]).items()}
    inputs = {
        names[n]: _categories(cells[n], codes[n], ordered=str(n) in horse["ordinal"])
        if n in codes
        else cells[n].astype(float)
        for n in used
    }
    return Problem(
        f"Horse Colic-{target}",
        pd.DataFrame(inputs),
        cells[target].map(task["labels"]).rename(names[target]),
        len(cells) - 68,
        cells[used].astype(float).fillna(0).rename(columns=names),
        tuple(names[n] for n in (5, 6, 20, 22)),
    )


def audiology(data_dir: str) -> Problem:
    cells = _read(data_dir, ["audiology.standardized.data", "audiology.standardized.test"], ",")
    inputs, raw, ordinal = {}, {}, _DECLARED["audiology"]["ordinal"]
    for number, name in _DECLARED["audiology"]["columns"].items():
        column = cells[int(number)]
        alphabetical = sorted(column.dropna().unique())
        levels = ordinal.get(name, alphabetical)
        inputs[name] = _categories(column, levels, ordered=name in ordinal)
        raw[name] = _categories(column, alphabetical, ordered=False).cat.codes + 1.0
    groups = {"cochlear": "Cochlear", "mixed": "Mixed", "normal": "Normal"}
    labels = cells[71].map(lambda diagnosis: groups.get(diagnosis.split("_")[0], "Other"))
    return Problem(
        "Audiology", pd.DataFrame(inputs), labels.rename("class"), 200, pd.DataFrame(raw)
    )


def with_pooled_ranks(inputs: pd.DataFrame, pooled: Sequence[str]) -> pd.DataFrame:
    """Replace values by their place among the distinct values of all `pooled` columns."""
    distinct = np.unique(inputs[list(pooled)].to_numpy(dtype=float))
    ranks = {name: np.searchsorted(distinct, inputs[name]) + 0 * inputs[name] for name in pooled}
    return inputs.assign(**ranks)


def _read(data_dir: str, names: list[str], separator: str) -> pd.DataFrame:
    folder = files.absolute(data_dir)
    parts = []
    for name in names:
        places = (files.join(folder, "uci", name), files.join(folder, name))
        url = next(filter(files.exists, places), None)
        if url is None:
            raise InputError(
                f"There is no {name} in {folder} or its uci/ folder. Put the original file from "
                "the UCI Machine Learning Repository there."
            )
        with files.reading(url) as file:
            parts.append(pd.read_csv(file, sep=separator, header=None, dtype=str, na_values="?"))
    cells = pd.concat(parts, ignore_index=True)
    return cells.rename(columns=lambda place: place + 1)


def _categories(cells: pd.Series, levels: Sequence[str], *, ordered: bool) -> pd.Series:
    return cells.where(cells.isin(levels)).astype(pd.CategoricalDtype(list(levels), ordered))


def _column_type(column: pd.Series) -> str:
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return "numeric"
    return "ordinal" if column.dtype.ordered else "categorical"
