import datetime

import numpy as np
import pandas as pd
import pytest

from simnet_dist import progress
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.errors import InputError
from simnet_dist.table.column import Column
from simnet_dist.table.read import encode
from tests.table.support import column, encoded, read, read_new, values

FRAME = pd.DataFrame({"size": [1.0, 5.0, 9.0], "kind": [1, 2, 3], "open": [True, False, True]})


@pytest.fixture(scope="module")
def fitted():
    return read(FRAME, Column("kind", "categorical"))


def remarks(columns, fitted):
    told = []
    with progress.listening(told.append):
        encode(pd.DataFrame(columns), fitted.schema, ThreadExecutor(1))
    return [event for event in told if not isinstance(event, progress.Progress)]


def test_columns_match_by_name_and_extras_are_ignored(fitted):
    new = read_new(FRAME[["open", "kind", "size"]].assign(extra=1j), fitted)
    np.testing.assert_array_equal(encoded(new), encoded(fitted))
    assert new.schema == fitted.schema


def test_absent_columns_are_named(fitted):
    with pytest.raises(InputError, match=r"'size', 'open'.*Did you mean 'Size'"):
        read_new(FRAME.rename(columns={"size": "Size"}).drop(columns="open"), fitted)


def test_arrays_match_by_position(fitted):
    np.testing.assert_array_equal(encoded(read_new(FRAME.to_numpy(float), fitted)), encoded(fitted))
    with pytest.raises(InputError, match="X has 2 features"):
        read_new(np.ones((1, 2)), fitted)


@pytest.mark.parametrize("two", [2, 2.0, "2", " 2.0 ", np.float32(2)])
@pytest.mark.parametrize("yes", [True, "YES", 1, "1.0"])
def test_categories_match_by_value_whatever_the_dtype(fitted, two, yes):
    new = read_new(pd.DataFrame({"size": ["7"], "kind": [two], "open": [yes]}), fitted)
    assert encoded(new).tolist() == [[7, 1, 1]]


def test_a_code_that_lost_its_zero_still_matches(write):
    fitted = read(write("zip,x\n01234,1\n90210,2\n"))
    assert encoded(read_new(pd.DataFrame({"zip": [1234], "x": [1]}), fitted))[0, 0] == 0


def test_unseen_categories_are_appended(fitted):
    new = read_new(FRAME.assign(kind=["z", "1", "y"]), fitted)
    assert encoded(new)[:, 1].tolist() == [4, 0, 3]
    assert column(new, "kind").levels == ("1", "2", "3", "y", "z")
    assert column(new, "size").range == (1, 9)


def test_unseen_set_labels_are_counted_in_the_same_slots():
    fitted = read(pd.DataFrame({"tags": [["a"], ["b"]]}))
    new = read_new(pd.DataFrame({"tags": [["b", "y", "z", "z"]]}), fitted)
    assert (encoded(new).tolist(), new.schema) == ([[3, 2]], fitted.schema)


def test_unseen_ordinals():
    frame = pd.DataFrame({"n": [10, 20, 40], "t": ["low", "low", "high"]})
    fitted = read(frame, Column("n", "ordinal"), Column("t", levels=("low", "high")))
    assert values(read_new(frame.assign(n=[0, 35, 99]), fitted))["n"] == [10, 40, 40]
    with pytest.raises(InputError, match=r"row 2 .*'mid'"):
        read_new(frame.assign(t=["low", "low", "mid"]), fitted)


def test_a_row_reads_the_same_alone(write):
    header, rows = (
        "n;day;kind;open\n",
        ["1.234;01/02/2024;NA;y\n", "0,5;13/02/2024;b;no\n", ";;c;\n"],
    )
    fitted = read(write(header + "".join(rows)))
    assert values(fitted)["day"][0] == datetime.date(2024, 2, 1)
    for place, row in enumerate(rows):
        alone = read_new(write(header + row), fitted)
        np.testing.assert_array_equal(encoded(alone)[0], encoded(fitted)[place])


def test_new_rows_may_use_the_other_decimal_mark(write):
    fitted = read(write("n;k\n0,5;a\n"))
    assert values(read_new(write("n,k\n1.234,a\n"), fitted))["n"] == [1.234]
    assert values(read_new(pd.DataFrame({"n": [1.234], "k": "a"}), fitted))["n"] == [1.234]


def test_target_and_ids_are_optional(write):
    fitted = read(write("id,x,y\n1,1,a\n2,5,b\n3,2,a\n"), target="y")
    bare = read_new(write("x\n3\n"), fitted)
    assert (bare.ids, bare.target, bare.schema) == (None, None, fitted.schema)
    full = read_new(write("y,x,id\nc,3,k9\n"), fitted, with_target=True)
    assert (full.ids.read(0, 1)[0], full.target.read(0, 1)[0]) == ("k9", 2)
    assert full.schema.target.levels == ("a", "b", "c")
    with pytest.raises(InputError, match="'y'"):
        read_new(write("x\n3\n"), fitted, with_target=True)


def test_dates_and_numbers_are_not_taken_for_each_other():
    days = pd.to_datetime(["2024-01-01", "2024-03-01"])
    frame = pd.DataFrame({"n": [1.5, 2], "day": days, "wait": days - days[0], "epoch": days})
    fitted = read(frame, Column("epoch", "numeric"))
    np.testing.assert_array_equal(encoded(read_new(frame, fitted)), encoded(fitted))
    assert values(read_new(frame.assign(n=pd.NaT), fitted))["n"] == [None, None]
    for name, wrong in (("n", days), ("wait", days), ("day", frame["wait"])):
        with pytest.raises(InputError, match=f"'{name}' of the frame holds .* fitted on"):
            read_new(frame.assign(**{name: wrong}), fitted)


@pytest.mark.parametrize(
    ("airports", "is_warned"), [([0, 1, 2], True), (["SFO"], False), (["JFK", "SFO", "LAX"], False)]
)
def test_a_recoded_column_is_a_warning_and_a_new_category_is_not(airports, is_warned):
    fitted = read(pd.DataFrame({"origin": ["EWR", "JFK", "LGA"]}))
    assert [event.is_warning for event in remarks({"origin": airports}, fitted)] == [is_warned]


@pytest.mark.parametrize(
    ("masses", "is_warned"),
    [([2.9, 5.1], True), ([3e6], True), ([3, 4000], False), ([9000], False), ([np.nan], False)],
)
def test_amounts_in_another_unit_are_warned_of(masses, is_warned):
    fitted = read(pd.DataFrame({"mass": [2700, 6300]}))
    assert any("same unit" in told.text for told in remarks({"mass": masses}, fitted)) == is_warned
