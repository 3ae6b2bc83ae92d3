"""Imputing changes only the cells that are missing, and no column's type."""

import datetime
import json
import uuid
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from simnet_dist import Gower, GowerImputer
from simnet_dist.table import file_source
from simnet_dist.table.formats import text as text_files
from tests.run.commands import simnet

pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.SimnetWarning")


def imputed(table, folder, *options):
    simnet("impute", table, "--out", folder / "out", *options)
    return pq.read_table(folder / "out" / "imputed.parquet").drop_columns(["row", "filled"])


def with_holes(table):
    """Each column lacks one cell, in a row of its own."""
    rows = np.arange(len(table))
    columns = [c.take(pa.array(rows, mask=rows == at)) for at, c in enumerate(table.columns)]
    return pa.table(columns, table.schema)


@pytest.fixture(scope="module")
def typed():
    """Two rows that alternate, so that every filled value is known."""
    day, time = datetime.date, datetime.time
    pairs = {
        "wait": pa.array([8732, 5], pa.duration("s")),
        "at": pa.array([1_704_065_400 * 10**9, 10**18], pa.timestamp("ns", "Europe/Paris")),
        "opens": pa.array([time(8), time(23, 30)], pa.time32("ms")),
        "day": pa.array([day(1950, 1, 1), day(2024, 6, 1)]),
        "small": pa.array([3, 200], pa.uint8()),
        "single": pa.array([0.1, 7], pa.float32()),
        "fee": pa.array([Decimal("1.50"), Decimal("20.25")], pa.decimal128(9, 2)),
        "tags": pa.array([[1, 3], [2]], pa.list_(pa.int16())),
        "orders": pa.array([[{"item": 1}], [{"item": 2}]]),
        "grade": pa.DictionaryArray.from_arrays(
            pa.array([2, 0], pa.int8()), ["lo", "mid", "hi"], ordered=True
        ),
        "member": pa.array([True, False]),
        "key": pa.array([uuid.UUID(int=2**127 + n).bytes for n in (1, 2)], pa.binary(16)),
        "mass": pa.array(["2.5 kg", "70 kg"], pa.large_string()),
    }
    return pa.table(pairs).take([0, 1] * 15)


@pytest.fixture(scope="module")
def precise():
    """What no float holds, and what a set would sort. Nothing is missing."""
    columns = {
        "account": np.arange(30) // 2 + 2**60 + 1,
        "price": [Decimal("12345678901234567.89") + n for n in range(30)],
        "instant": pa.array(np.arange(30) + 1_704_065_400_123_456_789, pa.timestamp("ns", "CET")),
        "visits": [[3, 1, 1], [2]] * 15,
        "left_out": pa.array([None, *np.arange(29) * 1.5]),
    }
    return pa.table(columns)


def joined(left, right):
    return pa.table([*left.columns, *right.columns], [*left.column_names, *right.column_names])


def test_parquet_keeps_its_cells_and_types(typed, precise, tmp_path):
    pq.write_table(joined(with_holes(typed), precise), tmp_path / "holed.parquet")
    pq.write_table(joined(typed, precise), tmp_path / "whole.parquet")
    found = imputed(tmp_path / "holed.parquet", tmp_path, "--ignore", "left_out")
    wanted = pq.read_table(tmp_path / "whole.parquet")
    assert found.schema.types == wanted.schema.types
    assert found.to_pydict() == wanted.to_pydict()
    assert found["grade"].chunk(0).dictionary.to_pylist() == ["lo", "mid", "hi"]


@pytest.mark.parametrize("kind", [pa.table, pl.from_arrow])
def test_arrow_and_polars_frames_keep_their_cells_and_types(kind, typed, precise):
    imputer = GowerImputer(Gower(types={"left_out": "ignore"}))
    found = imputer.fit_transform(kind(joined(with_holes(typed), precise)))
    wanted = kind(joined(typed, precise))
    assert found.schema == wanted.schema
    assert found.equals(wanted)


def test_long_integers_beside_a_missing_one_are_not_rounded(tmp_path):
    table = pa.table({"account": [2**60 + 1, 2**60 + 3, None, 7], "x": [1, 2, 3, 4]})
    pq.write_table(table, path := tmp_path / "t.parquet")
    for X in (pl.from_arrow(table), table.to_pandas(types_mapper=pd.ArrowDtype), path):
        assert list(GowerImputer().fit_transform(X)["account"])[:2] == [2**60 + 1, 2**60 + 3]


def test_text_stays_as_written_and_is_filled_in_the_same_way(tmp_path):
    written = {
        "mass": ["70 kg", "2.5 kg"],
        "rate": ["5%", "80%"],
        "cost": ["$12", "$7.5"],
        "month": ["2023-01", "2024-11"],
        "at": ["2024-01-01T00:30:00+01:00", "2024-07-01T09:15:00+01:00"],
        "born": ["25.01.1990", "13.06.2001"],
        "ok": ["Y", "n"],
        "zip": ["01234", "99999"],
    }
    plain = {
        "count": [3, 80],
        "share": [0.1, 1 / 3],
        "day": [datetime.date(2020, 1, 1), datetime.date(2024, 6, 1)],
        "period": [202301, 202411],
    }
    whole = pa.table(written | plain).take([0, 1] * 15)
    kept = {"exact": ["12345678901234567.89", "1.5"] * 15, "version": ["1.10", "1.1"] * 15}
    holed = joined(with_holes(whole), pa.table(kept)).to_pandas(integer_object_nulls=True)
    holed.to_csv(path := tmp_path / "t.csv", index=False, na_rep="?")
    found = imputed(path, tmp_path, "--ignore", "version", "--type", "period=categorical")
    assert found.to_pydict() == whole.to_pydict() | kept


def test_json_keeps_its_lists_and_gets_one_type_for_each_key(tmp_path):
    (lake := tmp_path / "lake").mkdir()
    for name, x, code in (("a", 1, 2**60 + 1), ("b", 2.5, 0.5)):
        lines = [{"x": x, "visits": [3, 1, 1], "code": code}] * 3 + [{"visits": [2], "code": code}]
        (lake / f"{name}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    found = imputed(lake, tmp_path, "--donors", "1").to_pydict()
    assert found["x"] == [1] * 4 + [2.5] * 4
    assert found["visits"] == ([[3, 1, 1]] * 3 + [[2]]) * 2
    assert found["code"] == [str(2**60 + 1)] * 4 + ["0.5"] * 4


def test_a_workbook_keeps_its_units_and_durations(tmp_path):
    rows = [["70 kg", datetime.timedelta(seconds=8732), 1], ["2 kg", datetime.timedelta(2), 5]]
    book = openpyxl.Workbook()
    for row in (["mass", "wait", "x"], *rows * 3, ["2 kg", None, 5]):
        book.active.append(row)
    book.save(path := tmp_path / "t.xlsx")
    found = imputed(path, tmp_path, "--donors", "1")
    assert [list(row.values()) for row in found.to_pylist()] == [*rows * 3, rows[1]]


def test_workers_copy_a_file_in_pieces_whose_types_differ(client, monkeypatch, tmp_path):
    monkeypatch.setattr(file_source, "MOST_LOCAL_CELLS", 0)
    monkeypatch.setattr(text_files, "PIECE_BYTES", 70_000)
    rows = np.arange(11_000)
    frame = pd.DataFrame({"x": rows % 7, "mass": [f"{n % 7} kg" for n in rows], "note": rows})
    frame = frame.astype(object)
    frame.loc[10_990, ["x", "note"]] = 0.5, "late words"
    frame.mask((rows % 5000 == 1)[:, None] & (frame.columns == "mass")).to_csv(
        path := tmp_path / "t.csv", index=False
    )
    options = ("--ignore", "note", "--parts", "--scheduler", client.scheduler.address)
    found = imputed(path, tmp_path, *options)
    assert found.to_pydict() == frame.assign(note=frame["note"].map(str)).to_dict("list")


def test_parts_keep_the_order_of_a_category_that_each_has_only_some_of(tmp_path):
    (lake := tmp_path / "lake").mkdir()
    for name, levels in (("a", ["lo", "hi"]), ("b", ["lo", "mid", "hi"])):
        grade = pd.Categorical([*levels, None], levels, ordered=True)
        frame = pd.DataFrame({"grade": grade, "x": [*range(len(levels)), 0]})
        frame.to_parquet(lake / f"{name}.parquet")
    found = imputed(lake, tmp_path, "--donors", "1").to_pandas()["grade"]
    assert found.dtype == pd.CategoricalDtype(["lo", "mid", "hi"], ordered=True)
    assert found.tolist() == ["lo", "hi", "lo", "lo", "mid", "hi", "lo"]
