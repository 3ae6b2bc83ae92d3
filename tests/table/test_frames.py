"""Frames and arrays: their own dtypes decide."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.errors import InputError, SimnetWarning
from simnet_dist.table.column import Column
from simnet_dist.table.encoding import decode_target
from simnet_dist.table.read import parse_table
from simnet_dist.table.schema import Schema
from simnet_dist.table.statistics import fit_statistics
from simnet_dist.table.table import Table
from tests.table.support import column, encoded, read, said, types, values

NAN = np.nan
DAY = 86400
DATES = pd.to_datetime(["1970-01-03", None, "1970-01-02"])
CASES = {
    "nullable integer": (pd.array([1, None, 3], "Int8"), "numeric", [1, NAN, 3]),
    "unsigned": (np.array([0, 2**63, 1], "uint64"), "numeric", [0, 2.0**63, 1]),
    "half": (np.array([0.5, NAN, 2], "float16"), "numeric", [0.5, NAN, 2]),
    "nullable float": (pd.array([0.5, None, 2], "Float32"), "numeric", [0.5, NAN, 2]),
    "arrow integer": (pd.array([1, None, 3], "int64[pyarrow]"), "numeric", [1, NAN, 3]),
    "sparse": (pd.arrays.SparseArray([1, NAN, 3]), "numeric", [1, NAN, 3]),
    "object numbers": (np.array([1, pd.NA, 2.5], object), "numeric", [1, NAN, 2.5]),
    "huge integers": (np.array([1, None, 10**30], object), "categorical", [0, NAN, 1]),
    "decimals": ([decimal.Decimal("0.1"), None, decimal.Decimal(2)], "numeric", [0.1, NAN, 2]),
    "numbers and a marker": (np.array([1, "?", 2.5], object), "numeric", [1, NAN, 2.5]),
    "text kept so by a marker": (["1", "?", "2.5"], "numeric", [1, NAN, 2.5]),
    "digits as text": (["10", None, "9"], "categorical", [1, NAN, 0]),
    "boolean": (pd.array([True, None, False], "boolean"), "binary", [1, NAN, 0]),
    "object boolean": ([True, NAN, False], "binary", [1, NAN, 0]),
    "string": (pd.array(["b", None, "a"], "string[python]"), "categorical", [1, NAN, 0]),
    "arrow string": (
        pd.array(["b", None, "a"], pd.ArrowDtype(pa.string())),
        "categorical",
        [1, NAN, 0],
    ),
    "bytes": ([b"b", None, b"a"], "categorical", [1, NAN, 0]),
    "category": (pd.Categorical([5, None, 2], [9, 5, 2]), "categorical", [1, NAN, 0]),
    "ordered": (pd.Categorical([*"a?c"], [*"cba?"], ordered=True), "ordinal", [2, NAN, 0]),
    "bins": (pd.cut([25, NAN, 5], [0, 10, 20, 30]), "ordinal", [2, NAN, 0]),
    "datetime": (DATES, "datetime", [2 * DAY, NAN, DAY]),
    "zoned": (DATES.tz_localize("Etc/GMT-1"), "datetime", [2 * DAY - 3600, NAN, DAY - 3600]),
    "period": (DATES.to_period("D"), "datetime", [2 * DAY, NAN, DAY]),
    "date objects": (DATES.date, "datetime", [2 * DAY, NAN, DAY]),
    "dates as text": (["1970-01-03", None, "1970-01-02"], "datetime", [2 * DAY, NAN, DAY]),
    "duration": (pd.to_timedelta(["1s", None, "1min"]), "numeric", [1, NAN, 60]),
    "time": ([datetime.time(1), None, datetime.time(0, 1)], "circular", [3600, NAN, 60]),
    "sets": ([{"a", "b"}, None, ()], "set", [2, NAN, 0]),
    "no numbers": ([NAN, NAN, NAN], "numeric", [NAN, NAN, NAN]),
}


@pytest.mark.parametrize("case", CASES)
def test_pandas_dtypes(case):
    cells, expected_type, expected = CASES[case]
    table = read(pd.DataFrame({"x": cells}))
    assert types(table) == {"x": expected_type}
    np.testing.assert_array_equal(encoded(table)[:, 0], expected)


def test_polars_and_arrow_agree_with_pandas():
    data = {
        "n": [1, None, 3],
        "t": ["b", "a", None],
        "f": [True, False, True],
        "s": [["a"], [], None],
    }
    data["d"] = [datetime.date(2024, 1, day) for day in (1, 2, 3)]
    chunked = pa.concat_tables([pa.table(data)[:1], pa.table(data)[1:]])
    for source in (pd.DataFrame(data), pl.DataFrame(data), pl.LazyFrame(data), chunked):
        assert values(read(source)) == data
    enum = pl.DataFrame({"g": pl.Series(["high", "low"], dtype=pl.Enum(["low", "mid", "high"]))})
    assert encoded(read(enum))[:, 0].tolist() == [2, 0]


def test_numeric_arrays_are_numeric_whatever_they_hold():
    array = np.column_stack([np.arange(50), np.ones(50, int), np.arange(50) % 2])
    table = read(array)
    assert types(table) == {"0": "numeric", "1": "numeric", "2": "numeric"}
    np.testing.assert_array_equal(encoded(table), array)


def test_other_arrays_are_typed_by_column():
    rows = [[1.5, "a"], [2, "b"]]
    for source in (rows, np.array(rows, object), np.array(rows)):
        assert values(read(source)) == {"0": [1.5, 2], "1": ["a", "b"]}
    assert values(read(np.ma.masked_equal([[1, 2], [3, 4]], 3)))["0"] == [1, None]


def test_the_frame_is_neither_changed_nor_shared():
    frame = pd.DataFrame({"x": [0.0, 2.0], "y": np.array([1, NAN], object)})
    before = frame.copy()
    table = read(frame, Column("x", missing=(0,)))
    pd.testing.assert_frame_equal(frame, before)
    assert not np.shares_memory(encoded(table), frame["x"].to_numpy())


def test_leaving_a_frames_column_out_is_a_python_warning():
    frame = pd.DataFrame({"name": [f"n{n}" for n in range(30)], "x": range(30)})
    with pytest.warns(SimnetWarning, match="'name' is left out"):
        parse_table(frame, Schema(), ThreadExecutor(1))
    assert read(frame.astype({"name": "category"})).schema.width == 2
    assert read(frame[["name"]]).schema.width == 1


def test_whole_numbers_as_text_get_a_warning():
    assert "numbers as text" in said(read(pd.DataFrame({"x": [str(n) for n in range(30)] * 2})))


@pytest.mark.parametrize("labels", [[3, 10, 3], [True, False, True], [2.0, 1.0, 2.0], [*"bab"]])
def test_labels_come_back_in_their_own_type(labels):
    table = read(pd.DataFrame({"x": [1, 2, 3], "y": labels}), target="y")
    found = decode_target(table.schema, table.target.read(0, 3)).tolist()
    assert [(type(label), label) for label in found] == [(type(label), label) for label in labels]


def test_scales():
    frame = pd.DataFrame({"q": [*range(100), 10**6], "r": [5] * 3 + [7] * 97 + [9]})
    frame["p"] = frame["r"]
    table = read(frame, *(Column(n, scale=s) for n, s in zip("qrp", SCALES, strict=True)))
    assert column(table, "q").range == (5, 95)
    assert column(table, "r").knots == ((5, 7, 9), (0, (52 - 2) / (101 - 2), 1))
    assert column(table, "p").counts == (3, 97, 1)


SCALES = ("quantile", "rank", "podani")


def test_ranks_of_many_rows_come_from_a_sample_and_keep_the_extremes():
    numbers = np.random.default_rng(0).exponential(size=300_000)
    knots, places = column(read(numbers[:, None], Column("0", scale="rank")), "0").knots
    assert (knots[0], knots[-1]) == (numbers.min(), numbers.max())
    assert len(knots) <= 1024
    np.testing.assert_allclose(places, 1 - np.exp(-np.array(knots)), atol=0.01)


def test_refit_keeps_what_was_supplied():
    frame = pd.DataFrame({"a": [1, NAN, 9], "b": [1, 2, 9], "c": [*"xyz"]})
    table = read(frame, Column("b", range=(0, 100)))
    a, b, c = fit_statistics(
        Table.in_memory(table.schema, values=encoded(table)[:2]), ThreadExecutor(1)
    ).columns
    assert (a.range, a.missing_share, b.range, c.levels) == ((1, 1), 0.5, (0, 100), (*"xyz",))


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        (Column("sise"), "Did you mean 'size'"),
        (Column("size", "numerik"), "Did you mean 'numeric'"),
        (Column("size", scale="ranks"), "Did you mean 'rank'"),
        (Column("size", "circular"), "period"),
        (Column("size", weight=-1), "weight from 0 up"),
        (Column("size", range=(2, 1)), "low end"),
        (Column("size", levels=(1, "1.0")), "twice"),
        (Column("size", "numeric", scale="podani"), "ordinals only"),
        (Column("size", "logratio"), "row 1 .*must be positive"),
        (Column("size", "binary"), "third value"),
        (Column("size", "ignore"), "No column"),
    ],
)
def test_bad_declarations(declared, message):
    with pytest.raises(InputError, match=message):
        read(pd.DataFrame({"size": [1, 0, 2]}), declared)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.arange(3), "Reshape your data"),
        (np.ones((0, 2)), "no data rows"),
        (pd.DataFrame(), "empty"),
        (np.array([[1], [np.inf]]), "row 1 .*infinite"),
        (np.ones((2, 2), complex), "Complex"),
    ],
)
def test_bad_frames(source, message):
    with pytest.raises(InputError, match=message):
        read(source)
