import datetime
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from simnet_dist.errors import DamagedDataError, InputError
from simnet_dist.table import schema_file
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema
from tests.table.support import column, encoded, read

ODD_NAME = 'odd "name".\n[x] \x7f é'
FRAME = pd.DataFrame(
    {
        "id": range(200),
        "size": np.arange(200) / 3,
        "mass": np.arange(200) ** 2,
        "dose": np.arange(200) + 0.1,
        "day": pd.date_range("2024-01-01 10:00:00.25", periods=200, tz="UTC"),
        "hour": np.arange(200) % 24,
        "grade": ["low", "high"] * 100,
        "tags": [["a"], ["b", "c"]] * 100,
        "shop": [f"s{n % 150}" for n in range(200)],
        ODD_NAME: ["a\\b", "#\t'\U0001f600"] * 100,
        "label": [True, False] * 100,
    }
)
DECLARED = (
    Column("mass", scale="rank", weight=0.5),
    Column("dose", "logratio", scale="quantile", missing=(0.1,)),
    Column("hour", period=24),
    Column("grade", levels=("low", "mid", "high"), scale="podani", mapping={"lo": "low"}),
)


@pytest.fixture(scope="module")
def table():
    return read(FRAME, *DECLARED, target="label")


def declared_in(text):
    return schema_file.from_toml(text.encode(), "schema.toml")


def test_stored_schemas_come_back_exactly(table):
    stored = schema_file.to_files(table.schema)
    back = schema_file.from_files(stored)
    assert back == table.schema
    assert (back.warnings, back.columns[0].reason) == (
        table.schema.warnings,
        column(table, "id").reason,
    )
    assert b"s149" not in stored["schema.toml"]
    with pytest.raises(DamagedDataError):
        schema_file.from_files({**stored, "schema-levels.parquet": b"junk"})


def test_functions_are_stored_by_name_and_not_imported():
    schema = Schema((Column("x", "numeric", similarity=datetime.date),), similarity="absent:f")
    back = schema_file.from_files(schema_file.to_files(schema))
    assert (back.columns[0].similarity, back.similarity) == ("datetime:date", "absent:f")


def test_the_written_schema_reads_the_table_as_before(table):
    declared = declared_in(schema_file.to_toml(table.schema))
    again = read(FRAME, *declared.columns, target=declared.target.name, id=declared.id_column)
    np.testing.assert_array_equal(encoded(again), encoded(table))
    assert (
        tuple(replace(c, range_supplied=False) for c in again.schema.columns)
        == table.schema.columns
    )


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("range = [0.0, 66.33333333333333]", "range = [-5, 500]", {"range": (-5, 500)}),
        (
            "[columns.size]",
            '[columns.size]\nscale = "quantile"',
            {"range": (199 / 60, 199 * 19 / 60)},
        ),
        ("[columns.size]", "[columns.size]\nmissing = [0]", {"range": (1 / 3, 199 / 3)}),
        ('type = "numeric"', 'type = "ordinal"', {"range": (0, 199)}),
        ("weight = 1.0", "weight = 3", {"weight": 3}),
    ],
)
def test_edits_take_effect(table, old, new, expected):
    declared = declared_in(schema_file.to_toml(table.schema).replace(old, new, 1))
    size = column(read(FRAME, *declared.columns), "size")
    for name, value in expected.items():
        assert getattr(size, name) == pytest.approx(value)


def test_short_forms():
    declared = declared_in('[columns]\nzip = "categorical"\nday.range = [1970-01-01, 1970-01-02]')
    assert [(c.type, c.range) for c in declared.columns] == [
        ("categorical", None),
        (None, (0, 86400)),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[columns.a]\ntype = "catgorical"', "schema.toml.*Did you mean 'categorical'"),
        ("[columns.a]\nwieght = 2", "Did you mean 'weight'"),
        ("[colums.a]", "Did you mean 'columns'"),
        ('[columns.a]\nlevels = "x"', "needs a list"),
        ("[columns.a", "not valid TOML.*line|end of document"),
        ("format_version = 99", "Upgrade"),
    ],
)
def test_mistakes_get_a_suggestion(text, message):
    with pytest.raises(InputError, match=message):
        declared_in(text)


def test_the_manuals_example_is_valid():
    page = (Path(__file__).parents[2] / "docs" / "columns.md").read_text(encoding="utf-8")
    declared = declared_in(page.partition("```toml\n")[2].partition("```")[0])
    assert (declared.id_column, declared.columns[2].period) == ("customer", 24)
