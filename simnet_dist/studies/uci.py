"""The four problems of Belanche's "Learning in Networks of Similarity Processing Neurons".

The paper leaves most of the preparation unsaid. This one gives its intra-class similarities.
Column and row numbers count from 1, as the data sets' documentation does.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from simnet_dist.errors import InputError
from simnet_dist.store import files

_PIMA_COLUMNS = "pregnancies glucose blood_pressure skin_thickness insulin bmi pedigree age class"
_HORSE_COLUMNS = """surgery age hospital_number rectal_temperature pulse respiratory_rate
extremity_temperature peripheral_pulse mucous_membranes capillary_refill pain peristalsis
abdominal_distension nasogastric_tube nasogastric_reflux reflux_ph feces abdomen packed_cell_volume
total_protein abdominocentesis_appearance abdominocentesis_protein outcome surgical_lesion"""
_HORSE_NOMINAL = {1: "12", 2: "19", 9: "123456", 10: "12", 18: "12345", 21: "123"}
# Codes from low to high. A code that is not listed counts as a gap.
_HORSE_ORDINAL = {
    **{7: "4312", 8: "4312", 11: "12345", 12: "321"},
    **{13: "1234", 14: "123", 15: "132", 17: "312"},
}
# The columns in which at least four rows differ from the commonest value.
_AUDIOLOGY_COLUMNS = """1:age_gt_60 2:air 3:airBoneGap 4:ar_c 5:ar_u 6:bone 7:boneAbnormal
10:history_dizziness 11:history_fluctuating 14:history_nausea 15:history_noise 17:history_ringing
18:history_roaring 19:history_vomiting 25:m_m_sn 26:m_m_sn_gt_1k 27:m_m_sn_gt_2k 37:m_sn_gt_1k
38:m_sn_gt_2k 39:m_sn_gt_3k 40:m_sn_gt_4k 53:mod_sn_gt_2k 54:mod_sn_gt_3k 57:notch_4k
58:notch_at_4k 59:o_ar_c 60:o_ar_u 62:s_sn_gt_2k 64:speech 65:static_normal 66:tymp"""
_AUDIOLOGY_ORDINAL = {
    **dict.fromkeys(("ar_c", "ar_u", "o_ar_c", "o_ar_u"), ("absent", "normal", "elevated")),
    "speech": ("very_poor", "poor", "normal", "good", "very_good"),
    # Alphabetical, not clinical: only this order gives the published similarities.
    "air": ("mild", "moderate", "normal", "profound", "severe"),
    "bone": ("mild", "moderate", "normal"),
}


@dataclass(frozen=True, eq=False)
class Problem:
    """The first `n_learning` rows are the paper's learning part, the others its test part."""

    name: str
    inputs: pd.DataFrame  # floats, categories and ordered categories, with NaN for gaps
    labels: pd.Series
    n_learning: int
    raw: pd.DataFrame  # the file's own codes as numbers, with 0 for gaps
    pooled: tuple[str, ...] = field(default=())  # columns that the author ranks together

    @property
    def types(self) -> dict[str, str]:
        return {str(name): _column_type(column) for name, column in self.inputs.items()}

    @property
    def levels(self) -> dict[str, list[str]]:
        ordinal = (name for name, kind in self.types.items() if kind == "ordinal")
        return {name: list(self.inputs[name].cat.categories) for name in ordinal}


def problems(data_dir: str) -> list[Problem]:
    """All four, from a folder that holds the UCI files itself or in `uci/`."""
    return [
        pima(data_dir),
        horse_colic(data_dir, 23),
        horse_colic(data_dir, 24),
        audiology(data_dir),
    ]


def pima(data_dir: str) -> Problem:
    cells = _read(data_dir, ["pima-indians-diabetes.data"], ",")
    cells.columns = _PIMA_COLUMNS.split()
    raw = cells.drop(columns="class").astype(float)
    inputs = raw.assign(**{name: raw[name].replace(0, np.nan) for name in raw.columns[1:6]})
    labels = cells["class"].map({"0": "No", "1": "Yes"})
    return Problem("Pima", inputs, labels, 500, raw, ("pregnancies", "age"))


def horse_colic(data_dir: str, target: int) -> Problem:
    """`target` is column 23 (the outcome) or 24 (whether the lesion was surgical)."""
    names = dict(enumerate(_HORSE_COLUMNS.split(), start=1))
    dropped = {23: [29, 133, 217, 289, 309], 24: [29, 216, 288]}[target]
    words = {23: {"1": "Lived", "2": "Died", "3": "Euthanized"}, 24: {"1": "Yes", "2": "No"}}
    cells = _read(data_dir, ["horse-colic.data", "horse-colic.test"], r"\s+")
    cells = cells.drop(index=[row - 1 for row in dropped]).reset_index(drop=True)
    used = [1, 2, *range(4, 23)]
    codes = {**_HORSE_NOMINAL, **_HORSE_ORDINAL}
    inputs = {
        names[n]: _categories(cells[n], list(codes[n]), ordered=n in _HORSE_ORDINAL)
        if n in codes
        else cells[n].astype(float)
        for n in used
    }
    return Problem(
        f"Horse Colic-{target}",
        pd.DataFrame(inputs),
        cells[target].map(words[target]).rename(names[target]),
        len(cells) - 68,
        cells[used].astype(float).fillna(0).rename(columns=names),
        tuple(names[n] for n in (5, 6, 20, 22)),
    )


def audiology(data_dir: str) -> Problem:
    cells = _read(data_dir, ["audiology.standardized.data", "audiology.standardized.test"], ",")
    inputs, raw = {}, {}
    for number, name in (entry.split(":") for entry in _AUDIOLOGY_COLUMNS.split()):
        column = cells[int(number)]
        alphabetical = sorted(column.dropna().unique())
        levels = _AUDIOLOGY_ORDINAL.get(name, alphabetical)
        inputs[name] = _categories(column, levels, ordered=name in _AUDIOLOGY_ORDINAL)
        raw[name] = _categories(column, alphabetical, ordered=False).cat.codes + 1.0
    groups: Mapping[str, str] = {"cochlear": "Cochlear", "mixed": "Mixed", "normal": "Normal"}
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
