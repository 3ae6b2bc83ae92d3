"""Files and folders as other programs write them."""

import datetime
import json
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from simnet_dist.errors import InputError
from simnet_dist.table.column import Column
from simnet_dist.table.source_files import fingerprint
from tests.table.support import column, read, read_new, said, types, values

DATA = Path(__file__).parents[1] / "data"
FRAME = pd.DataFrame({"town": ["Avon", "Brill", "Avon", "Corve"], "age": [31, 45, 27, 60]})
CELLS = FRAME.to_dict("list")
pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.errors.SimnetWarning")


def test_a_delta_table_has_the_rows_of_its_latest_version(tmp_path):
    towns = ["A/B c", "50%", None, "50%"]
    write_deltalake(tmp_path, FRAME.assign(town=towns), partition_by=["town"])
    before = fingerprint(tmp_path)
    DeltaTable(tmp_path).delete("age = 45")
    DeltaTable(tmp_path).update({"age": "61"}, predicate="age = 60")
    DeltaTable(tmp_path).create_checkpoint()
    more = pa.table({"town": ["50%"], "age": [5], "pets": [2]})
    write_deltalake(tmp_path, more, mode="append", schema_mode="merge")
    table = read(tmp_path)
    rows = zip(*(values(table)[name] for name in ("age", "town", "pets")), strict=True)
    assert sorted(rows) == [(5, "50%", 2), (27, None, None), (31, "A/B c", None), (61, "50%", None)]
    assert "version 3 of the Delta table" in said(table)
    assert fingerprint(tmp_path) != before


def test_a_delta_table_is_never_read_past_its_log(tmp_path, monkeypatch):
    folder = tmp_path / "table"
    write_deltalake(folder, FRAME, partition_by=["town"])
    for source in (tmp_path, folder / "town=Avon", folder / "*" / "*.parquet"):
        with pytest.raises(InputError, match=r"Delta Lake.*own folder"):
            read(source)
    next(folder.glob("*/*.parquet")).unlink()
    with pytest.raises(InputError, match="which its log lists"):
        read(folder)
    (folder / "_delta_log" / f"{1:020}.json").write_text("{broken")
    with pytest.raises(InputError, match="Cannot read the log"):
        read(folder)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match=r"Delta table .*simnet-dist\[delta\]"):
        read(folder)


def test_deletion_vectors_are_refused_only_where_rows_are_marked(tmp_path):
    write_deltalake(tmp_path, FRAME, configuration={"delta.enableDeletionVectors": "true"})
    assert values(read(tmp_path)) == CELLS
    log = tmp_path / "_delta_log" / f"{0:020}.json"
    actions = list(map(json.loads, log.read_text().splitlines()))
    vector = {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "offset": 1}
    added = next(action["add"] for action in actions if "add" in action)
    added["deletionVector"] = vector | {"sizeInBytes": 34, "cardinality": 1}
    log.write_text("\n".join(map(json.dumps, actions)))
    with pytest.raises(InputError, match="deletionVectors"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("log", "kind"),
    [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")],
)
def test_other_logs_are_refused_by_name(tmp_path, log, kind):
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).write_text("{}")
    data = tmp_path / ("data" if kind == "Iceberg" else "year=2024")
    data.mkdir()
    FRAME.to_parquet(data / "0.parquet")
    for source in (tmp_path, data, data / "*.parquet"):
        with pytest.raises(InputError, match=f"in the {kind} format"):
            read(source)


@pytest.mark.parametrize(
    ("writer", "names"),
    [("to_parquet", ["20240101_ab", "b.parq"]), ("to_csv", ["000000_0", "part-1.csv"])],
)
def test_parts_need_no_extension(tmp_path, writer, names):
    for name, part in zip(names, (FRAME[:2], FRAME[2:]), strict=True):
        getattr(part, writer)(tmp_path / name, index=False)
    (tmp_path / "manifest").write_text("two parts")
    table = read(tmp_path)
    assert values(table) == CELLS
    assert "'manifest'" in said(table)


def test_listed_files_get_the_columns_of_their_folders(tmp_path):
    FRAME.to_parquet(tmp_path / "run=1", partition_cols=["town"])
    parts = sorted(tmp_path.glob("*/*/*"))
    table = read(parts)
    assert values(table) == {"age": [31, 27, 45, 60], "town": sorted(CELLS["town"])}
    assert values(read_new(parts[1], table)) == {"age": [45], "town": ["Brill"]}
    assert list(types(read(parts, Column("age", "numeric")))) == ["age"]


def test_json_parts_may_lack_keys_but_must_share_some(tmp_path):
    (tmp_path / "part-0.json").write_text('{"a": 1, "tags": [{"k": 1}]}\n')
    (tmp_path / "part-1.json").write_text('{"a": 2, "b": {"c": 5}}\n{"a": 4, "b": {"c": 7}}\n')
    found = values(read(tmp_path))
    assert (found["a"], found["b.c"]) == ([1, 2, 4], [None, 5, 7])
    (tmp_path / "part-2.json").write_text('{"other": 1}\n')
    with pytest.raises(InputError, match="different columns"):
        read(tmp_path)


DOCUMENTS = {
    **{o: FRAME.to_json(orient=o, indent=2) for o in ("columns", "index", "split", "table")},
    "named rows": FRAME.set_axis(list("wxyz")).to_json(),
    "named rows first": FRAME.set_axis(list("wxyz")).to_json(orient="index"),
    "lists": json.dumps(CELLS),
    "wrapped": json.dumps({"n": 4, "errors": [], "a": {"items": FRAME.to_dict("records")}}),
}


@pytest.mark.parametrize("form", DOCUMENTS)
def test_a_table_in_one_json_object(write, form):
    table = read(write(DOCUMENTS[form], "t.json"))
    assert values(table) == CELLS
    assert "is read as" in said(table)
    assert values(read_new(write(DOCUMENTS[form], "new.json"), table)) == CELLS


def test_a_json_grid_that_fits_both_ways_is_refused(write):
    text = pd.DataFrame({"x": [1, 2], "y": [3, 4]}, ["a", "b"]).to_json()
    with pytest.raises(InputError, match=r"'x' may be a column.*or a row.*orient"):
        read(write(text, "t.json"))


def test_one_json_record_with_the_fitted_keys_stays_a_record(write):
    fitted = read(write('{"a": [1, 2], "b": [3, 4]}\n{"a": [1], "b": [4]}', "t.json"))
    assert read_new(write('{"a": [1, 2], "b": [3, 4]}', "new.json"), fitted).n_rows == 1


@pytest.mark.parametrize("name", ["r-default.txt", "r-commas.csv", "r-tabs.txt"])
def test_r_write_table(name):
    table = read(DATA / "writers" / name)
    assert values(table) == {
        "item": ['pipe 2", steel', "hose", 'the "best" clamp', "hose"],
        "stock": [5, None, 7, 9],
        "price": [1.5, 2.25, 3, 4.5],
    }
    assert "row names" in said(table)
    assert "backslash" in said(table)


def test_a_short_header_that_is_not_rs_is_refused(write):
    with pytest.raises(InputError, match=r"'name' may name the first column.*--names"):
        read(write("name,age\nAnn,31,5\nBo,45,7\nCy,27,1\n"))


def test_a_backslash_that_ends_a_cell_is_no_escape(write):
    assert values(read(write('path,n\n"C:\\",1\n"D:\\a,b\\",2\n')))["path"] == ["C:\\", "D:\\a,b\\"]


def test_a_stray_quote_makes_no_escape_of_a_backslash(write):
    assert values(read(write('path,n\n"C:\\",1\n5" disk,2\n')))["path"] == ["C:\\", '5" disk']


def test_late_escapes_and_joined_headers_in_pieces(write, monkeypatch):
    monkeypatch.setattr("simnet_dist.table.formats.text.PIECE_BYTES", 30_011)
    monkeypatch.setattr("simnet_dist.table.formats.streams.BLOCK_BYTES", 7_001)
    monkeypatch.setattr("simnet_dist.table.file_source.MOST_LOCAL_CELLS", 0)
    header = '\ufeff"item","n"\r\n'
    items = ["plain"] * 25_000 + ['2",\n1', 'a "b" c', '5"'] * 2_000
    cells = ('"' + item.replace('"', '\\"') + '"' for item in items)
    lines = (header * (n % 9_000 == 0) + f"{cell},{n}\r\n" for n, cell in enumerate(cells))
    table = read(write("".join(lines).encode()))
    assert values(table) == {"item": items, "n": list(range(len(items)))}
    assert "repeat its header" in said(table)


def test_a_row_equal_to_a_header_of_numbers_is_data(write):
    assert read(write("0,1\n5,3\n0,1\n7,2\n"), header=True).n_rows == 3


@pytest.mark.parametrize(
    "names", ["1990,2000,2023", "2020,2015,2010", "1/22/20,1/23/20,1/24/20", "2001.0,2004.0,2009.0"]
)
def test_years_and_dates_name_columns(write, names):
    path = write(f"place,{names}\nAvon,1,2.5,3\nBrill,4,5.5,6\nCorve,7,8.5,9\n")
    table = read(path)
    assert list(types(table)) == ["place", *names.split(",")]
    assert "--no-header" in said(table)
    as_data = [Column(f"column_{place}", "categorical") for place in range(1, 5)]
    assert read(path, *as_data).n_rows == 4


def test_years_in_the_first_row_may_be_data(write):
    assert read(write("Ann,1950,2001\nBo,1931,1999\nCy,1960,2020\n")).n_rows == 3
    with pytest.raises(InputError, match="--header or --no-header"):
        read(write("a,1850,1990,2100\nb,700,2000,2500\nc,300,900,1200\n"))


def test_intervals_from_duckdb():
    path = DATA / "writers" / "duckdb-intervals.parquet"
    found = values(read(path))
    assert found["wait"] == found["job.inner.wait"] == [172_803, None, 1.5]
    months = DATA / "writers" / "duckdb-months.parquet"
    with pytest.raises(InputError, match=r"row 1 .*'wait' holds an interval of months"):
        read(months)
    assert len(column(read(months, Column("wait", "categorical")), "wait").levels) == 2


def test_structs_and_far_dates_in_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr("simnet_dist.table.formats.parquet.PIECE_CELLS", 1)
    monkeypatch.setattr("simnet_dist.table.file_source.MOST_LOCAL_CELLS", 0)
    days = [datetime.datetime(year, 12, 31) for year in (1, 2020, 9999)]
    homes = [{"at": {"x": 1.5, "since": days[2]}}, None, {"at": {"x": 2.5, "since": days[0]}}]
    path = tmp_path / "t.parquet"
    rows = pa.table({"day": days, "home": homes})
    pq.write_table(rows, path, row_group_size=1, use_deprecated_int96_timestamps=True)
    assert values(read(path)) == {
        "day": days,
        "home.at.x": [1.5, None, 2.5],
        "home.at.since": [days[2], None, days[0]],
    }
    assert types(read(path, Column("home", "ignore"))) == {"day": "datetime", "home": "ignore"}


def test_pandas_categories_of_numbers(tmp_path):
    path = tmp_path / "t.parquet"
    codes = pd.Categorical([7, None, 30, 7])
    pd.DataFrame({"shop": codes, "grade": codes.as_ordered()}).to_parquet(path)
    table = read(path)
    assert types(table) == {"shop": "categorical", "grade": "numeric"}
    assert "'grade' was an ordered category" in said(table)
    assert column(read(path, Column("shop", "numeric")), "shop").range == (7, 30)


def workbook(path, rows, merged=(), **formats):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    for letter, shape in formats.items():
        for cell in book.active[letter]:
            cell.number_format = shape
    book.save(path / "t.xlsx")
    return path / "t.xlsx"


def test_merged_cells_cover_their_rows_and_no_others(tmp_path):
    rows = [["Farms"], [], ["area", "n", "rain"], ["Coast", 1, 5], [None, 2], [None, 3, 7]]
    table = read(workbook(tmp_path, rows, ["A1:C1", "A4:A5", "C4:C5"]))
    assert values(table) == {"area": ["Coast", "Coast", None], "n": [1, 2, 3], "rain": [5, 5, 7]}
    assert "merged cell in column 'area'" in said(table)


def test_the_index_that_pandas_merges(tmp_path):
    frame = FRAME.sort_values("town").assign(visit=[1, 2, 1, 1])
    frame.set_index(["town", "visit"]).to_excel(tmp_path / "t.xlsx")
    assert values(read(tmp_path / "t.xlsx"))["town"] == sorted(CELLS["town"])


def test_codes_are_read_as_shown_unless_fitted_otherwise(tmp_path):
    rows = [
        ["zip", "plus", "cost"],
        [2134, 21340001, 3],
        [94110, 941101234, 4],
        [2134, 21340001, 5],
    ]
    path = workbook(tmp_path, rows, A="00000", B=r"00000\-0000", C="0.00")
    found = values(read(path))
    assert (found["zip"][0], found["plus"][0], found["cost"][0]) == ("02134", "02134-0001", 3)
    fitted = read(pd.DataFrame(rows[1:], columns=rows[0]), Column("zip", "categorical"))
    assert values(read_new(path, fitted)) == values(fitted)


@pytest.mark.parametrize("reading", [{}, {"decimal": ","}])
def test_number_cells_ignore_the_decimal_mark(tmp_path, reading):
    rows = [["dose", "size"], ["2,5", 1.125], [-1.125, 2.375], [0.5, 3.625], ["1.000,5", 4.125]]
    found = values(read(workbook(tmp_path, rows), **reading))
    assert found == {"dose": [2.5, -1.125, 0.5, 1000.5], "size": [1.125, 2.375, 3.625, 4.125]}


def test_a_qualtrics_workbook(tmp_path):
    rows = [["StartDate", "EndDate", "Q1"], ["Start Date", "End Date", "Your age?"]]
    table = read(workbook(tmp_path, rows + [["2024-01-05", "2024-01-06", n] for n in (31, 45)]))
    assert values(table)["Q1"] == [31, 45]
    assert "survey's questions" in said(table)
