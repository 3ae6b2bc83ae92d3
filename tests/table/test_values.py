"""Which type a column of text gets, and what its cells are read as."""

import datetime

import numpy as np
import pytest

from simnet_dist.errors import InputError
from simnet_dist.table.column import Column
from simnet_dist.table.encoding import decode_target
from simnet_dist.table.reading import SAMPLE_ROWS
from tests.table.support import column, encoded, read, said, types, values


@pytest.fixture
def cells(write):
    """Read these cells as the column x, beside a plain one."""

    def read_cells(written, *declared, delimiter="\t", **options):
        lines = [f"{cell}{delimiter}k" for cell in ("x", *written)]
        lines[0] = f"x{delimiter}other"
        return read(write("\n".join(lines)), *declared, **options)

    return read_cells


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["1e3", "+2", ".5", "-7."], [1000, 2, 0.5, -7]),
        (["1,234.5", "12,345,678", "3"], [1234.5, 12345678, 3]),
        (["1.234,5", "0,125", "1.000"], [1234.5, 0.125, 1000]),
        (["1 234,5", "12\u00a0000", "−2"], [1234.5, 12000, -2]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["$1,200.50", "-$3", "($4.25)"], [1200.5, -3, -4.25]),
        (["12,5 €", "3 €"], [12.5, 3]),
        (["12%", "7.5%"], [12, 7.5]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1", "?", "NA", "N/A", "null", "None", "-", "", "NaN", "#DIV/0!"], [1] + [None] * 9),
    ],
)
def test_numbers(cells, written, expected):
    table = cells(written)
    assert (types(table)["x"], values(table)["x"]) == ("numeric", expected)


def test_an_ambiguous_mark_needs_evidence_or_an_option(cells, write):
    with pytest.raises(InputError, match=r"'1,234'.*--decimal"):
        cells(["1,234", "5"])
    with pytest.raises(InputError, match=r"'1.234'.*--decimal"):
        cells(["1.234", "5"], delimiter=";")
    assert values(cells(["1,234", "5"], decimal=","))["x"] == [1.234, 5]
    assert values(cells(["1,234", "5"], Column("x", decimal=".")))["x"] == [1234, 5]
    assert values(read(write("x;y\n1.234;0,5\n")))["x"] == [1234]


@pytest.mark.parametrize(
    "written",
    [
        *("2024-01-31", "2024/1/31", "31/01/2024", "1/31/2024", "31.01.2024", "31-01-24"),
        *("31 Jan 2024", "31-Jan-24", "January 31, 2024", "Wed, 31st January 2024"),
        *("2024-01-31T00:00:00Z", "2024-01-31 01:30+01:30", "1/31/2024 12:00 AM"),
        *("2024-01-30T19:00:00.000-0500", "2024-01-31 00:00:00 UTC"),
    ],
)
def test_dates(cells, written):
    table = cells([written, "NA"])
    moment = datetime.datetime(2024, 1, 31, tzinfo=datetime.UTC).timestamp()
    assert types(table)["x"] == "datetime"
    np.testing.assert_array_equal(encoded(table)[:, 0], [moment, np.nan])


def test_day_and_month_are_never_guessed(cells):
    written = ["01/02/2024", "03/04/2024"]
    with pytest.raises(InputError, match=r"'01/02/2024'.*--date-format dmy"):
        cells(written)
    assert values(cells(written, date_format="dmy"))["x"][0] == datetime.date(2024, 2, 1)
    assert values(cells(written, date_format="mdy"))["x"][0] == datetime.date(2024, 1, 2)
    late_evidence = cells(written * SAMPLE_ROWS + ["04/13/2024"])
    assert values(late_evidence)["x"][0] == datetime.date(2024, 1, 2)
    with pytest.raises(InputError, match=r"row 3 .*'02/30/2024'"):
        cells(["01/13/2024", "01/14/2024", "01/15/2024", "02/30/2024"])


def test_declared_dates_take_more_forms(cells):
    compact = cells(["20240131", "2024-02"], Column("x", "datetime"))
    assert values(compact)["x"] == [datetime.date(2024, 1, 31), datetime.date(2024, 2, 1)]
    pattern = cells(["031/2024"], Column("x", date_format="%j/%Y"))
    assert values(pattern)["x"] == [datetime.date(2024, 1, 31)]


def test_yes_and_no_in_any_case(cells):
    table = cells(["Yes", "NO", "true", "False", "y", "NA"])
    assert types(table)["x"] == "binary"
    np.testing.assert_array_equal(encoded(table)[:, 0], [1, 0, 1, 0, 1, np.nan])


@pytest.mark.parametrize(
    "written",
    [
        ["01234", "90210", "01234"],
        ["1234567890123456789", "1234567890123456788"] * 2,
        ["F", "N", "F"],
        ["1.2.10", "1.3.11", "1.2.10"],
        ["$1", "€1", "$1"],
        ["None", "Mild", "null", "NA"],
    ],
)
def test_text_that_resembles_something_else_stays_a_category(cells, written):
    table = cells(written)
    assert (types(table)["x"], values(table)["x"]) == ("categorical", written)


def test_na_is_a_gap_among_categories_only_if_it_is_one_among_numbers(write):
    path = write("sex,land,mass\nf,NA,1\nNA,DE,NA\nm,FR,3\n")
    table = read(path)
    assert values(table)["sex"] == ["f", None, "m"]
    assert values(table)["land"] == ["NA", "DE", "FR"]
    assert "'sex', 'NA' is read as a gap" in said(table)
    assert "'land', 'NA' is read as a category" in said(table)
    overridden = read(path, Column("sex", not_missing=("NA",)), Column("land", missing=("NA",)))
    assert (values(overridden)["sex"][1], values(overridden)["land"][0]) == ("NA", None)


def test_markers_and_mappings(cells):
    assert values(cells(["0.0", "5", "0"], Column("x", missing=(0,))))["x"] == [None, 5, None]
    assert values(cells(["?", "a"], Column("x", not_missing=("?",))))["x"] == ["?", "a"]
    assert values(cells(["lost", "5"], missing=("lost",)))["x"] == [None, 5]
    mapped = cells(["a.", "a", "b"], Column("x", mapping={"a.": "a", "b": None}))
    assert values(mapped)["x"] == ["a", "a", None]
    assert values(cells(["5+", "4"], Column("x", mapping={"5+": 5})))["x"] == [5, 4]


def test_near_duplicates_are_kept_apart_with_a_warning(cells):
    table = cells(["New York", "new  york", "Café", "Cafe\u0301"])
    assert len(column(table, "x").levels) == 3
    assert "'New York' and 'new  york'" in said(table)


@pytest.mark.parametrize("n_before", [30, SAMPLE_ROWS + 5000])
def test_a_misfit_is_reported_with_its_row(cells, small_pieces, n_before):
    with pytest.raises(InputError, match=rf"row {n_before} .*'x' holds 'oops'"):
        cells([*range(n_before), "oops", 1])


def test_a_late_third_value_is_reported_with_its_row(cells, small_pieces):
    written = ["yes", "no"] * SAMPLE_ROWS + ["maybe"]
    table = cells(written)
    assert (types(table)["x"], values(table)["x"]) == ("categorical", written)
    assert f"row {2 * SAMPLE_ROWS} " in said(table)
    with pytest.raises(InputError, match=rf"row {2 * SAMPLE_ROWS} .*'maybe'"):
        cells(written, Column("x", "binary"))


def test_a_real_mixture_is_categorical_with_a_warning(cells):
    table = cells(["1", "2", "3", "many", "many"])
    assert types(table)["x"] == "categorical"
    assert "mixes numbers with text such as 'many'" in said(table)


def test_a_column_that_starts_empty_is_typed_by_its_first_values(cells):
    table = cells([""] * (SAMPLE_ROWS + 5) + ["1.5", "2"])
    assert column(table, "x").range == (1.5, 2)


def test_identifiers_and_free_text_are_left_out_unless_declared(write):
    rows = [f"{n},u{n},{n},{2000 + n},this is a longer remark number {n % 20}" for n in range(30)]
    path = write("\n".join([",user_id,age,year,remark", *rows]))
    table = read(path)
    assert [c.name for c in table.schema.inputs] == ["age", "year"]
    assert table.ids.read(0, 2).tolist() == ["u0", "u1"]
    assert "'remark' is left out (free text)" in said(table)
    declared = read(path, Column("user_id", "categorical"), Column("remark", weight=2))
    assert [c.name for c in declared.schema.inputs] == ["user_id", "age", "year", "remark"]


@pytest.mark.parametrize("ids", [[7, 2**62], ["007", "8"], ["7", ""]])
def test_ids_are_carried_exactly(cells, ids):
    assert cells(ids, id="x").ids.read(0, 2).tolist() == ids


def test_row_weights(write):
    table = read(write("x;w\na;0,5\nb;2\n"), weight="w")
    assert (table.weight.read(0, 2).tolist(), table.schema.width) == ([0.5, 2], 1)
    with pytest.raises(InputError, match=r"row 1 .*missing or negative"):
        read(write("x,w\na,1\nb,-2\n"), weight="w")


@pytest.mark.parametrize(
    ("written", "levels", "labels"),
    [
        (["10", "9", "", "10"], ("9", "10"), [10, 9, None, 10]),
        (["b", "a", "?", "b"], ("a", "b"), ["b", "a", None, "b"]),
        (["Yes", "No", "NA", "yes"], ("No", "Yes"), ["Yes", "No", None, "Yes"]),
        (["1", "0", "NA", "1"], ("0", "1"), [1, 0, None, 1]),
    ],
)
def test_class_targets(cells, written, levels, labels):
    table = cells(written, target="x")
    assert table.schema.target.levels == levels
    assert decode_target(table.schema, table.target.read(0, 4)).tolist() == labels


def test_only_clearly_continuous_targets_are_numeric(cells):
    for written in ([n / 7 for n in range(30)], list(range(500)), list(range(21)) * 5):
        table = cells(written, target="x")
        assert (table.schema.target.type, table.target.read(0, 500).tolist()) == (
            "numeric",
            written,
        )
    for written in ([0.5, 1.5] * 10, list(range(20)) * 5):
        assert cells(written, target="x").schema.target.type == "categorical"


def test_sets(cells):
    table = cells(["a;b", "b, a,a", "['c', 'a']", "[]", ""], Column("x", "set"))
    assert values(table)["x"] == [["a", "b"], ["a", "b"], ["a", "c"], [], None]
    many = "/".join(f"t{n:02}" for n in range(34))
    wide = cells([many, "t33"], Column("x", separator="/"))
    assert encoded(wide)[:, :3].tolist() == [[34, 2**32 - 1, 3], [1, 0, 2]]


def test_ordinals_need_an_order(cells):
    assert column(cells(["10", "9"], Column("x", "ordinal")), "x").levels == ("9", "10")
    with pytest.raises(InputError, match="Give its levels"):
        cells(["low", "high"], Column("x", "ordinal"))
    with pytest.raises(InputError, match=r"row 1 .*'hihg'.*Did you mean 'high'"):
        cells(["low", "hihg"], Column("x", levels=("low", "high")))
    assert values(cells(["None"], Column("x", levels=("None", "Some"))))["x"] == ["None"]


def test_asymmetric_columns_know_presence(cells):
    assert encoded(cells(["1", "1"], Column("x", "asymmetric_binary")))[:, 0].tolist() == [1, 1]
    named = Column("x", "asymmetric_binary", levels=("well", "ill"))
    assert encoded(cells(["ill", "well"], named))[:, 0].tolist() == [1, 0]
    with pytest.raises(InputError, match="absence, then presence"):
        cells(["ill", "well"], Column("x", "asymmetric_binary"))
