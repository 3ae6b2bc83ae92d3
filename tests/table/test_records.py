"""Dictionaries as rows, and the short cut for a few rows against the usual way."""

import datetime

import numpy as np
import pandas as pd
import pytest

from simnet_dist import (
    DANN,
    Gower,
    InputError,
    KMedoids,
    SimilarityNetworkClassifier,
    load,
    progress,
)
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.distance.fitting import fit_table
from simnet_dist.table.column import Column
from simnet_dist.table.read import encode
from simnet_dist.table.records import as_table, plain_rows
from simnet_dist.table.schema import Schema
from simnet_dist.table.sources import MemorySource

pytestmark = pytest.mark.filterwarnings("ignore:In column")

DAY = pd.Timestamp("2024-03-02")
TABLE = pd.DataFrame(
    {
        "id": [f"p{row}" for row in range(40)],
        "age": np.arange(40) + 20,
        "dose": np.tile([0.1, 2.5, -1, 40], 10),
        "hour": np.arange(40) % 24,
        "town": np.tile(["Ely", "none", "Rye", "007"], 10),
        "code": np.tile([1, 2, 30, 2.5], 10),
        "smokes": np.tile(["yes", "no"], 20),
        "grade": np.tile([1, 3, 5, 7], 10),
        "seen": DAY + pd.to_timedelta(np.arange(40), "D"),
    }
)
DECLARED = Schema(
    (
        Column("dose", "logratio", missing=("-1",)),
        Column("hour", "circular", period=24),
        Column("town", mapping=(("Elie", "Ely"),), missing=("unknown",)),
        Column("code", "categorical"),
        Column("grade", "ordinal"),
    ),
    id_column="id",
)
VALUES = [
    *(None, np.nan, pd.NA, pd.NaT, True, False, np.True_, 0, 1, 2, 4, -1, 7, 30.0, 2.5, 2**70),
    *(np.float32(0.1), np.int8(30), 1e9, 1e301, np.inf, -0.0, [1], {"a": 1}, b"Ely", "\ud800"),
    *("", "?", "NA", "none", "unknown", "Ely", " Ely ", "ely", "Elie", "Bath", "007", "7", "2.50"),
    *("Y", "no", "1,5", "2024-03-05", "2024-03-05T10:11:12+02:00", "2024-13-45", "03/04/2024"),
    *(DAY, DAY.tz_localize("Asia/Tokyo"), DAY + pd.Timedelta(1), datetime.date(2091, 3, 9)),
    *(datetime.datetime(2024, 3, 9, 1, 2, 3, 456), np.datetime64("2024-03-09"), pd.Timedelta(5)),
]


def outcome(source, schema, executor):
    told = []
    with progress.listening(told.append):
        table = encode(source, schema, executor)
    notices = [event for event in told if isinstance(event, progress.Notice)]
    return str(table.values.data.tolist()), table.ids.data.tolist(), notices, table.schema


@pytest.mark.parametrize("name", TABLE)
def test_the_short_cut_changes_nothing(name):
    n_plain = 0
    with ThreadExecutor(1) as executor, progress.listening(lambda _: None):
        schema = fit_table(TABLE, DECLARED, executor).schema
        for value in VALUES:
            frame = as_table(TABLE.iloc[1].to_dict() | {name: value})
            if plain_rows(frame, schema, executor):
                n_plain += 1
                usual = outcome(MemorySource(frame), schema, executor)
                assert outcome(frame, schema, executor) == usual, value
        typed = TABLE.astype({"dose": "float32", "town": "category", "age": "Int64"})[:2]
        assert plain_rows(typed, schema, executor)
        assert outcome(typed, schema, executor) == outcome(MemorySource(typed), schema, executor)
    assert 5 < n_plain < len(VALUES)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (Gower(), "transform"),
        (Gower(), "kneighbors"),
        (KMedoids(3, random_state=0), "predict"),
        (KMedoids(3, metric="euclidean", random_state=0), "transform"),
        (SimilarityNetworkClassifier(preset="paper", random_state=0), "predict_proba"),
        (DANN(n_components=2, random_state=0), "transform"),
    ],
)
def test_a_loaded_model_takes_dictionaries(model, method, tmp_path):
    is_vector = getattr(model, "metric", None) == "euclidean"
    table = TABLE[["age", "hour"] if is_vector else ["age", "hour", "town", "seen"]]
    model.fit(table, TABLE["smokes"]).save(tmp_path)
    answer, records = getattr(load(tmp_path), method), table.to_dict("records")
    np.testing.assert_array_equal(answer(records), answer(table))
    np.testing.assert_array_equal(answer(records[7]), answer(table[7:8]))
    np.testing.assert_array_equal(answer(table.to_dict("list")), answer(table))


def test_an_absent_key_is_a_missing_value_unless_no_row_has_it():
    gower = Gower().fit([{"x": 0, "tags": ["a"]}, {"x": 4, "tags": ["a", "b"]}, {"x": 1}])
    assert gower.transform({"x": 2, "tags": ["b"]}).tolist() == [[0.75, 0.5, 0.25]]
    with pytest.raises(InputError, match=r"'tags'\. Did you mean 'tag'"):
        gower.transform({"x": 2, "tag": ["b"]})


@pytest.mark.parametrize(
    ("rows", "message"),
    [([{"x": 1}, [2]], "Row 1 of X is a list"), ({"x": [1], "y": [1, 2]}, r"pass \[X\]")],
)
def test_what_is_no_table(rows, message):
    with pytest.raises(InputError, match=message):
        Gower().fit(rows)
