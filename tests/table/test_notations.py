"""Cells that are more than a plain number or label, row labels, and what the caller is told."""

import datetime
import decimal
import warnings

import numpy as np
import pandas as pd
import pytest

from simnet_dist import Gower, InputError, KMedoids, SimnetWarning, load
from simnet_dist.table import schema_file
from simnet_dist.table.column import Column
from simnet_dist.table.reading import SAMPLE_ROWS
from tests.table.support import column, read, read_new, said, types, values

HOUR, DAY = 3600, 86400


def days(*written):
    return [datetime.date.fromisoformat(day) for day in written]


@pytest.fixture
def table_of(write):
    """A file with these cells as the column x, beside one with decimal points."""
    return lambda cells, name="table.csv": write(
        "x\tother\n" + "".join(f"{cell}\t0.5\n" for cell in cells), name
    )


MONTHS = days("2023-04-01", "2024-10-01")
READINGS = [
    (["08:35", "23:05"], "circular", [30900, 83100]),
    (["08:35:10", "13:00:00.5", "09:00"], "circular", [30910, 46800.5, 32400]),
    (["12:10 AM", "8:35\u202fpm", "12 p.m.", "9am"], "circular", [600, 74100, 43200, 32400]),
    (["5 pm", "6 pm"], "circular", [17 * HOUR, 18 * HOUR]),
    (["0:01:30", "0:45:00"], "numeric", [90, 2700]),
    (["37:30", "8:00"], "numeric", [37.5 * HOUR, 8 * HOUR]),
    (["59:30", "1:02:00"], "numeric", [3570, 3720]),
    (["1:23.5", "1:30"], "numeric", [83.5, 90]),
    (["1 days 02:30:00", "-1 days +23:00:00", "3 days"], "numeric", [95400, -HOUR, 3 * DAY]),
    (["1 day, 2:30:00", "0:00:01.500000", "-00:01:00"], "numeric", [95400, 1.5, -60]),
    (["P1DT2H30M", "PT0.5S", "1.02:30:00"], "numeric", [95400, 0.5, 95400]),
    (["1h 30m", "45 min", "2 hours, 5 seconds"], "numeric", [5400, 2700, 7205]),
    (["2 hours", "45 min"], "numeric", [7200, 2700]),
    (["12 kg", "1,200.5 KG", "3kg", "0"], "numeric", [12, 1200.5, 3, 0]),
    (["-1,5 °C", "20°C"], "numeric", [-1.5, 20]),
    (["1 year", "2 years", "5 years"], "numeric", [1, 2, 5]),
    (["80 m²", "95 m²"], "numeric", [80, 95]),
    (["5 km/h", "7.5 km/h"], "numeric", [5, 7.5]),
    (["USD 5", "USD 7.50"], "numeric", [5, 7.5]),
    (["2023-04", "2024-10"], "datetime", MONTHS),
    (["2023/4", "2024M10"], "datetime", MONTHS),
    (["Apr 2023", "October 2024"], "datetime", MONTHS),
    (["04/2023", "10/2024"], "datetime", MONTHS),
    (["2023Q2", "2024-Q4"], "datetime", MONTHS),
    (
        ["20231231", "20240101.0", "20240229"],
        "datetime",
        days("2023-12-31", "2024-01-01", "2024-02-29"),
    ),
    (["01/01/2019", "02/02/2020"], "datetime", days("2019-01-01", "2020-02-02")),
    (["1,2,4", "3", "1, 4"], "set", [["1", "2", "4"], ["3"], ["1", "4"]]),
    (["1;4", "3", "2", "2", "NA"], "set", [["1", "4"], ["3"], ["2"], ["2"], None]),
]


@pytest.mark.parametrize(("written", "type", "expected"), READINGS, ids=lambda w: str(w[0]))
def test_a_reading_is_kept_for_new_rows_and_in_the_schema(table_of, write, written, type, expected):
    table = read(table_of(written))
    assert (types(table)["x"], values(table)["x"]) == (type, expected)
    assert values(read_new(table_of(written[-1:], "new.csv"), table))["x"] == expected[-1:]
    assert schema_file.from_files(schema_file.to_files(table.schema)) == table.schema
    declared = schema_file.from_toml(schema_file.to_toml(table.schema).encode(), "")
    assert values(read(table_of(written), *declared.columns))["x"] == expected


@pytest.mark.parametrize(
    ("written", "type"),
    [
        (["2009-10", "2010-11", "2011-12"], "categorical"),
        (["2001-03", "2001-47"], "categorical"),
        (["1:10", "1:20", "1:40"], "categorical"),
        (["2:1", "16:9"], "categorical"),
        (["2WD", "4WD"], "categorical"),
        (["1st", "2nd", "4th"], "categorical"),
        (["12B", "14B"], "categorical"),
        (["1D", "2D", "3D"], "categorical"),
        (["Room 1", "Room 2"], "categorical"),
        (["1 bed", "2 bed", "studio"], "categorical"),
        (["5 mW", "5 MW"], "categorical"),
        (["20231231", "20231340", "20240101"], "numeric"),
        (["200001", "200002", "200003", "200004", "200005"], "numeric"),
        (["1,4", "2,2", "3,5"], "numeric"),
    ],
    ids=lambda written: written[0],
)
def test_lookalikes_stay_what_they_are(table_of, written, type):
    assert types(read(table_of(written)))["x"] == type


def test_frames_get_the_same_readings_and_arrays_stay_numbers():
    frame = pd.DataFrame({"day": [20231231, 20240101, 20240102, None, 20240101]})
    frame["month"] = [202311, 202312, 202401, 202402, 202403]
    frame["stamp"] = [20240101000000 + n for n in (0, 1, 100, 10000, 235959)]
    frame["wait"] = pd.to_timedelta([1, 2, 3, 4, 50], unit="h").astype(str)
    found = values(read(frame))
    assert found["day"][:2] == days("2023-12-31", "2024-01-01")
    assert found["month"][1:3] == days("2023-12-01", "2024-01-01")
    assert [(t - found["stamp"][0]).seconds for t in found["stamp"]] == [0, 1, 60, HOUR, DAY - 1]
    assert found["wait"][-1] == 50 * HOUR
    assert types(read(frame[["month"]].to_numpy())) == {"0": "numeric"}


@pytest.mark.parametrize(("usual", "other"), [("{} kg", "500 g"), ("${}", "€5"), ("{}:00:00", "7")])
def test_another_unit_is_an_error_with_its_row(table_of, usual, other):
    written = [usual.format(n % 50) for n in range(SAMPLE_ROWS)]
    with pytest.raises(InputError, match=rf"row {SAMPLE_ROWS} .*'x' holds '{other}'"):
        read(table_of([*written, other]))
    with pytest.raises(InputError, match=rf"row 0 .*'x' holds '{other}'"):
        read_new(table_of([other], "new.csv"), read(table_of(written[:30])))


def test_mixed_units_get_a_warning(table_of):
    assert "'x' mixes the units 'kg', 'g', 'lb'" in said(read(table_of(["1 kg", "5 g", "2 lb"])))


def test_a_slip_among_few_values_with_a_unit_gets_a_warning(table_of):
    written = [f"{n} kg" for n in range(5)]
    assert "text such as 'heavy'" in said(read(table_of([*written, "heavy"])))


def test_python_callers_are_refused_a_row_of_totals(write):
    with pytest.raises(InputError, match="row of totals"):
        Gower().fit(write("a,b\n1,5\n2,6\n3,7\n4,8\n10,26\n"))


def test_declared_types_decide(table_of):
    times = table_of(["06:00", "18:30"])
    assert values(read(times, Column("x", period=24)))["x"] == [6, 18.5]
    assert values(read(times, Column("x", unit="m:s")))["x"] == [360, 1110]
    labels = read(times, Column("x", "categorical"))
    assert values(read_new(times, labels))["x"] == ["06:00", "18:30"]
    digits = table_of([20231231, 20240101, 20240102], "digits.csv")
    assert values(read_new(digits, read(digits, Column("x", "numeric"))))["x"][0] == 20231231
    assert read(table_of(["1 star", "2 stars"]), target="x").schema.target.levels[0] == "1 star"


def test_one_colon_among_two_needs_the_unit(table_of):
    with pytest.raises(InputError, match=r"'x' holds '9:30'.*\"h:m\".*\"m:s\""):
        read(table_of(["9:30", "1:02:00"]))


def test_choices_that_could_be_numbers_need_a_type(table_of, write):
    path = table_of(["1,4", "3", "2,3"])
    with pytest.raises(InputError, match=r"'x' holds '1,4'.*choices.*decimal comma.*--type"):
        read(path)
    assert values(read(path, Column("x", "set")))["x"][0] == ["1", "4"]
    assert values(read(path, Column("x", "numeric")))["x"][0] == 1.4
    assert values(read(write("x;y\n1,4;a\n3;b\n")))["x"] == [1.4, 3]


@pytest.mark.parametrize(
    ("spelling", "date_format"), [("16/03/{}", None), ("16-Mar-{}", None), ("{}0316", "%y%m%d")]
)
def test_a_disputed_century_needs_the_first_year(table_of, spelling, date_format):
    def dates_of(*years):
        return table_of([spelling.format(year) for year in years], f"{len(years)}.csv")

    declared = Column("x", date_format=date_format)
    with pytest.raises(InputError, match=r"'x'.*1955 or 2055.*--first-year"):
        read(dates_of(92, 55), declared)
    table = read(dates_of(92, 55), declared, first_year=1927)
    assert values(table)["x"] == days("1992-03-16", "1955-03-16")
    assert values(read_new(dates_of(40), table))["x"] == days("1940-03-16")
    undisputed = read(dates_of(92, 24, 24), declared)
    assert values(undisputed)["x"][:2] == days("1992-03-16", "2024-03-16")
    with pytest.raises(InputError, match=r"row 0 .*--first-year"):
        read_new(dates_of(55), undisputed)


def test_a_schema_whose_range_has_the_disputed_years_keeps_them(table_of):
    stored = Column("x", "datetime", date_format="dmy", range=("1992-03-16", "2055-03-16"))
    assert values(read(table_of(["16/03/55"]), stored))["x"] == days("2055-03-16")
    new = table_of(["16-Mar-35"], "new.csv")
    assert values(read_new(new, read(table_of(["2024-01-01"]))))["x"] == days("2035-03-16")
    with pytest.raises(InputError, match="1935 or 2035"):
        read_new(new, read(table_of(["1950-01-01"])))


def test_late_rows_tell_the_order_when_day_equals_month(table_of):
    table = read(table_of(["01/01/2019"] * SAMPLE_ROWS + ["01/02/2019", "13/02/2019"]))
    assert values(table)["x"][-2] == datetime.date(2019, 2, 1)
    assert types(read(table_of(["01/01/2019"] * (SAMPLE_ROWS + 1))))["x"] == "datetime"


@pytest.mark.parametrize(
    "index", [[7, 2, 30, 4], [0, 1, 0, 1], [*"abcd"], pd.date_range("2024", periods=4)], ids=str
)
def test_a_frames_index_is_no_input_in_any_export(tmp_path, index):
    frame = pd.DataFrame({"a": [1, 5, 2, 2], "b": [*"xyxy"]}, index=index)
    frame.to_csv(tmp_path / "once.csv")
    pd.read_csv(tmp_path / "once.csv").to_csv(tmp_path / "twice.csv")
    frame.to_parquet(tmp_path / "unnamed.parquet")
    frame.rename_axis("plot").to_parquet(tmp_path / "named.parquet")
    for path in tmp_path.iterdir():
        assert [c.name for c in read(path).schema.inputs] == ["a", "b"], path.name
    declared = read(tmp_path / "named.parquet", Column("plot", "categorical"))
    assert types(read_new(tmp_path / "named.parquet", declared))["plot"] == "categorical"


def test_first_columns_that_are_no_row_labels(write):
    assert types(read(write("1990,2.5\n1994,3.5\n1999,1.5\n")))["column_1"] == "numeric"
    assert types(read(write(",a\nx,1\nx,2\ny,3\n")))["column_1"] == "categorical"
    assert types(read(write("index,a\n9,1\n3,2\n7,3\n")))["index"] == "numeric"
    assert types(read(write("index,a\n3,1\n7,2\n9,3\n")))["index"] == "ignore"


def test_whole_ids_are_left_out_in_any_number_type():
    long = [decimal.Decimal(10**30 + n) for n in range(4)]
    frame = pd.DataFrame({"user_id": [5, 3, None, 9], "ID": long, "key": [0.5, 1, 2, 3]})
    assert types(read(frame)) == {"user_id": "ignore", "ID": "ignore", "key": "numeric"}
    assert read(frame, id="ID").ids.read(0, 4).tolist() == list(map(str, long))


@pytest.mark.parametrize(
    "written",
    [
        ["yes", "none"],
        ["None", "Yes"],
        ["yes", "no", "none"],
        ["Y", "N", "none"],
        ["yes", "-"],
        ["none"] * SAMPLE_ROWS + ["yes"],
        ["yes"] * SAMPLE_ROWS + ["none"],
    ],
    ids=lambda written: f"{written[0]}-{len(written)}",
)
def test_a_word_that_is_a_level_is_not_missing(table_of, written):
    assert values(read(table_of(written)))["x"] == written


@pytest.mark.parametrize("word", ["none", "None"])
def test_none_beside_counts_from_one_is_zero_unless_it_is_listed_as_missing(write, word):
    path = write(f"pets,weight\n1,7.5\n{word},2.5\n2,{word}\n3,1\n")
    assert values(read(path)) == {"pets": [1, 0, 2, 3], "weight": [7.5, 2.5, None, 1]}
    assert values(read(path, Column("pets", missing=(word,))))["pets"] == [1, None, 2, 3]


def test_none_among_numbers_does_not_make_it_missing_among_words(write):
    table = read(write("pain,children\nnone,0\nmild,none\nsevere,2\n"))
    assert values(table) == {"pain": ["none", "mild", "severe"], "children": [0, None, 2]}
    assert "If it means 0" in said(table)
    binary = read(write("x\nyes\nnone\n"), Column("x", "binary"))
    assert column(binary, "x").levels == ("none", "yes")


@pytest.mark.parametrize("estimator", [Gower(), KMedoids(2)])
def test_python_callers_get_one_warning_that_the_model_keeps(write, tmp_path, estimator):
    path = write(",mass,town\n4,1 kg,Ayr\n7,2 kg,ayr\n9,5 kg,Ely\n")
    with pytest.warns(SimnetWarning) as caught:
        estimator.fit_transform(path)
    assert len(caught) == 1
    assert str(caught[0].message) == "\n".join(estimator.notices_)
    for told in ("'column_1' is left out", "numbers in kg", "differ only in case"):
        assert told in str(caught[0].message)
    estimator.save(tmp_path / "model")
    assert load(tmp_path / "model").notices_ == estimator.notices_
    with warnings.catch_warnings(action="error"):
        clean = pd.DataFrame({"a": np.arange(30), "b": [*"xyz"] * 10})
        assert estimator.fit(clean).notices_ == ()
