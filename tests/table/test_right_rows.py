"""A source gives all of its rows and columns and no others, or it is refused."""

import datetime
import json
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from simnet_dist import Gower
from simnet_dist.errors import InputError, SimnetWarning
from simnet_dist.run.config import RunConfig
from simnet_dist.run.pipeline import run_pipeline
from simnet_dist.table import source_files
from simnet_dist.table import source_files as table_logs
from simnet_dist.table.column import Column
from simnet_dist.table.formats import json_lines
from simnet_dist.table.options import TableOptions
from simnet_dist.table.read import preview
from tests.table.support import column, read, read_new, said, types, values

pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.errors.SimnetWarning")

SHOPS = pd.DataFrame(
    {"shop": list("abc") * 4, "sales": np.arange(10.5, 22), "staff": [3, 8, 5, 6] * 3}
)
CELLS = SHOPS.to_dict("list")
WITH_TOTALS = pd.concat([SHOPS, pd.DataFrame([["Total", 192.0, 66]], columns=SHOPS.columns)])


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet() if number else book.active
        for row in rows:
            sheet.append(list(row))
    book.save(path)
    return path


def test_a_folder_of_mixed_formats_is_read_whole(tmp_path):
    frame = SHOPS.assign(day=pd.date_range("2024-01-01", periods=12), open=[True, False] * 6)
    (folder := tmp_path / "exports").mkdir()
    frame[:4].to_parquet(folder / "1.parquet")
    frame[4:8].to_csv(folder / "2.csv", index=False)
    frame[8:].to_excel(folder / "3.xlsx", index=False)
    (folder / "manifest.json").write_text('{"parts": 3}')
    table, expected = read(folder), read(frame)
    assert types(table) == types(expected)
    assert np.array_equal(table.values.read(0, 12), expected.values.read(0, 12))
    with zipfile.ZipFile(tmp_path / "both.zip", "w") as archive:
        for name in ("1.parquet", "2.csv"):
            archive.write(folder / name, name)
    assert read(tmp_path / "both.zip").n_rows == 8


@pytest.mark.parametrize(
    ("name", "message"),
    [("feb.xls", "old or locked Excel"), ("jan.parquet", "same rows"), ("jan.csv.gz", "same rows")],
)
def test_an_unreadable_table_or_a_copy_in_a_folder_is_refused(tmp_path, name, message):
    SHOPS.to_csv(tmp_path / "jan.csv", index=False)
    (tmp_path / name).write_bytes(b"\xd0\xcf\x11\xe0")
    with pytest.raises(InputError, match=message):
        read(tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        *(f"day.csv{end}" for end in (".part", ".tmp", "._COPYING_", ".crdownload", ".6eF5b2Ac")),
        *("day.tmp.csv", "20240101.part", "day.tmp/part-0.csv"),
    ],
)
def test_unfinished_files_are_read_only_by_name(tmp_path, write, name):
    path = write(SHOPS.to_csv(index=False), name)
    for source in (tmp_path, tmp_path / "*"):
        with pytest.raises(InputError, match="no finished table file"):
            read(source)
    write(SHOPS[:5].to_csv(index=False), "earlier.csv")
    assert (read(tmp_path).n_rows, read(path).n_rows) == (5, 12)


def test_the_parts_that_dask_writes_are_finished(tmp_path, write):
    write(SHOPS[:5].to_csv(index=False), "0.part")
    write(SHOPS[5:].to_csv(index=False), "1.part")
    assert values(read(tmp_path)) == CELLS


def test_a_row_of_totals_is_skipped_in_each_file_and_in_new_rows(tmp_path):
    WITH_TOTALS.to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",")
    WITH_TOTALS.to_excel(tmp_path / "b.xlsx", index=False)
    for name in ("a.csv", "b.xlsx"):
        table = read(tmp_path / name)
        assert (values(table), column(table, "sales").range) == (CELLS, (10.5, 21.5))
        assert "row of totals" in said(table)
        assert values(read_new(tmp_path / name, table)) == CELLS
    assert read([tmp_path / "a.csv", tmp_path / "a.csv"]).n_rows == 24


def test_the_totals_of_a_file_that_is_read_in_pieces(write, small_pieces):
    rows = "".join(f"2024-01-{n % 28 + 1:02},{n % 50}\n" for n in range(5000))
    table = read(write(f"day,sales\n{rows}Grand Total,122500\n"))
    assert (table.n_rows, column(table, "sales").range) == (5000, (0, 49))


def test_a_firm_called_total_stays(write):
    assert read(write("firm,sales\nBP,210\nEni,93\nShell,316\nTotal,218\n")).n_rows == 4


def test_totals_that_cannot_be_skipped_are_refused(tmp_path):
    WITH_TOTALS.to_parquet(tmp_path / "t.parquet", index=False)
    WITH_TOTALS.replace("Total", "").to_csv(tmp_path / "t.csv", index=False)
    for source in (WITH_TOTALS[["shop", "sales"]], tmp_path / "t.parquet", tmp_path / "t.csv"):
        with pytest.raises(InputError, match="row of totals"):
            Gower().fit(source)
    with pytest.raises(InputError, match="row of totals"):
        run_pipeline(RunConfig(table=str(tmp_path / "t.csv"), out=str(tmp_path / "run")), "cluster")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("n_serials", [1, 10, 18])
def test_unformatted_serials_among_dates_are_dates(tmp_path, n_serials):
    days = [datetime.date(2023, 3, 1) + datetime.timedelta(n) for n in range(30)]
    serials = range(44986, 45016)

    def book(name, cells):
        return workbook(tmp_path / name, [("joined", "x"), *zip(cells, serials, strict=True)])

    table = read(book("t.xlsx", [*serials[:n_serials], *days[n_serials:]]))
    assert types(table) == {"joined": "datetime", "x": "numeric"}
    assert [pd.Timestamp(day).date() for day in values(table)["joined"]] == days
    assert values(read_new(book("new.xlsx", serials), table)) == values(table)
    with pytest.raises(InputError, match="row 29"):
        read(book("year.xlsx", [*days[:-1], 7]))


def test_sheets_with_the_same_columns_need_a_choice(tmp_path):
    rows = [SHOPS.columns, *SHOPS.to_numpy()]
    path = workbook(tmp_path / "t.xlsx", rows, rows[:6])
    with pytest.raises(InputError, match="--sheet"):
        read(path)
    assert read(path, sheet="Sheet1").n_rows == 5


@pytest.mark.parametrize("declared", [(), (Column("late", "numeric"),)])
def test_a_key_that_starts_late_is_a_column(write, monkeypatch, small_pieces, declared):
    monkeypatch.setattr(json_lines, "_KEY_BYTES", 1000)
    late = [None] * 10_500 + [1.5, 2.5, 4]
    records = ({"a": n % 7} | ({"late": v} if v else {}) for n, v in enumerate(late))
    path = write("\n".join(map(json.dumps, records)), "t.jsonl")
    table = read(path, *declared)
    assert values(table)["late"] == late
    assert values(read_new(path, table))["late"] == late


def test_a_bad_cell_is_reported_by_its_own_file_and_row(write):
    first = write("x\n" + "1\n2\n" * 50, "first.csv")
    second = write("x\n" + "3\n" * 7 + "oops\n", "second.csv")
    with pytest.raises(InputError, match=r"second\.csv, row 7 "):
        preview([first, second], TableOptions(), None)


def test_an_unnamed_index_in_parquet_is_the_id(tmp_path):
    labels = [f"k{n}" for n in range(12)]
    SHOPS.set_axis(labels).to_parquet(tmp_path / "a.parquet")
    table = read(tmp_path / "a.parquet")
    assert (table.ids.read(0, 12).tolist(), values(table)) == (labels, CELLS)
    assert table.schema.id_column == "column_1"
    SHOPS.to_parquet(tmp_path / "b.parquet")  # a plain range is not stored
    assert (read(tmp_path).n_rows, read(tmp_path).schema.id_column) == (24, None)


def test_a_delta_table_has_the_columns_of_its_log(tmp_path):
    write_deltalake(folder := tmp_path / "table", SHOPS, partition_by=["shop"])
    part = pa.table({"shop": ["a"], "sales": [1.0]})
    replacing = {"mode": "overwrite", "schema_mode": "overwrite", "predicate": "shop = 'a'"}
    write_deltalake(folder, part, partition_by=["shop"], **replacing)
    assert list(types(read(folder.rename(tmp_path / "a%20b")))) == ["shop", "sales"]


@pytest.mark.slow
def test_a_delta_table_stays_at_one_version_while_others_commit(tmp_path, monkeypatch):
    write_deltalake(folder := tmp_path / "table", SHOPS)
    listed = source_files.files.find

    def commit_after_listing(system, path):
        found = listed(system, path)
        if path == str(folder):
            write_deltalake(folder, SHOPS, mode="append")
        return found

    monkeypatch.setattr(source_files.files, "find", commit_after_listing)
    with table_logs.pinned_versions():
        assert (read(folder).n_rows, read(folder).n_rows) == (12, 12)
    assert read(folder).n_rows == 36
    config = RunConfig(table=str(folder), out=str(tmp_path / "run"), clusters={"k": 2})
    assert run_pipeline(config, "cluster").metrics["ingest"]["rows"] == 48


@pytest.mark.parametrize("as_file", [False, True])
def test_sentinels_are_gaps_and_named_codes_are_categories(write, as_file):
    frame = pd.DataFrame(
        {
            "depth": [-9999, *range(1, 12)],
            "age": [999, 999, *range(30, 40)],
            "price": [999, *range(30, 41)],
            "balance": [-999, *range(-500, 600, 100)],
            "zip": [10115, 20095, 80331] * 4,
            "lines_of_code": [10, 200, 90] * 4,
        }
    )
    source = write(frame.to_csv(index=False)) if as_file else frame
    table = read(source)
    ranges = [column(table, name).range for name in frame.columns[:4]]
    assert ranges == [(1, 11), (30, 39), (30, 999), (-999, 500)]
    assert [types(table)[name] for name in frame.columns[4:]] == ["categorical", "numeric"]
    assert values(read_new(source, table))["depth"][:2] == [None, 1]
    declared = read(source, Column("depth", "numeric"), Column("zip", "numeric"))
    assert (column(declared, "depth").range, types(declared)["zip"]) == ((-9999, 11), "numeric")


def test_a_sentinel_in_the_target_is_no_label():
    table = read(pd.DataFrame({"x": range(40), "y": [-9999, *np.arange(39) / 2]}), target="y")
    assert np.isnan(table.target.read(0, 40)).tolist() == [True] + [False] * 39


def test_python_callers_hear_what_looks_wrong_in_a_column():
    with pytest.warns(SimnetWarning, match="constant.*'floor'"):
        gower = Gower().fit(SHOPS.assign(floor=7))
    assert "constant" in "".join(gower.notices_)
