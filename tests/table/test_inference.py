"""What a column is taken for when its cells are not plain, and when it is refused."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from simnet_dist import Gower, find_duplicates
from simnet_dist.cli.commands import inspect_command as command
from simnet_dist.errors import InputError
from simnet_dist.table.column import Column
from simnet_dist.table.reading import SAMPLE_ROWS
from tests.table.support import column, read, read_new, said, types, values

pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.SimnetWarning")
AMOUNTS = [str(n) for n in range(10, 95)]
WORDS = ["<10", ">99", "tbc", "n.d.", "refused"]


@pytest.fixture
def csv(tmp_path):
    def write(cells, name="t.csv", **others):
        frame = pd.DataFrame({"x": cells, "k": np.arange(len(cells)) % 3, **others})
        frame.to_csv(tmp_path / name, index=False)
        return str(tmp_path / name)

    return write


@pytest.mark.parametrize(
    ("cells", "problem"),
    [
        (AMOUNTS + WORDS * 3, r"row 85.*'<10', which is not a number"),
        (["1.5", "2.25", "3.5", "tbc", "refused"], r"row 3.*'tbc'"),
        ([f"{n} kg" for n in AMOUNTS] + WORDS * 3, "not a number in 'kg'"),
        ([f"{n} {'kg' if int(n) % 3 else 'lb'}" for n in AMOUNTS], "'12 lb'.*number in 'kg'"),
        (["70 kg", "81 kg", "64 kg", "150 lb", "172 lb"], "'150 lb'.*number in 'kg'"),
        (AMOUNTS + [f"{n} lb" for n in AMOUNTS[:20]], "'10 lb', which is not a number"),
        ([f"{'$' if int(n) % 3 else '€'}{n}" for n in AMOUNTS], r"'€12'.*number in '\$'"),
        (
            [f"2024-01-{day:02}" for day in range(1, 31)] + [str(45300 + n) for n in range(9)],
            "'45300', which is not a date",
        ),
    ],
)
def test_amounts_among_other_cells_are_refused(csv, cells, problem):
    with pytest.raises(InputError, match=problem):
        read(csv(cells))
    assert types(read(csv(cells), Column("x", "categorical")))["x"] == "categorical"


@pytest.mark.parametrize(
    "cells",
    [
        AMOUNTS + [f"PC {n}" for n in AMOUNTS[:30]],
        [f"250.{n}" for n in AMOUNTS] + [f"V{n}" for n in AMOUNTS[:30]],
        [*map(str, range(2, 11)), "J", "Q", "K", "A"],
        ["256 GB", "512 GB", "1 TB"],
        [f"{n} {'ABCDEFG'[int(n) % 7]}street" for n in AMOUNTS],
        ["1-0", "2-1", "0-3"],
        ["10-20", "15-30", "40+"],
        ["100-200", "310-415", "520-777"],
        ["2009-2010", "2010-2011", "2011-2012"],
        ["1-6 months", "7-9 years", "10+ years"],
        ["none", "1-2", "3-4", "5+"],
    ],
)
def test_codes_and_labels_with_digits_stay_categories(csv, cells):
    assert types(read(csv(cells * 2)))["x"] == "categorical"


def test_duplicates_compares_a_mixture_by_spelling(csv):
    masses = [f"{n} {'kg' if int(n) % 3 else 'lb'}" for n in AMOUNTS]
    assert types(read(csv(masses * 2), infer_text=True))["x"] == "text"


def test_prices_held_as_text_are_numbers():
    prices = np.random.default_rng(0).uniform(0, 9, 40).round(6)
    frame = pd.DataFrame({"price": prices, "k": np.arange(40) % 3})
    as_text = Gower().fit_transform(frame.astype({"price": str}))
    np.testing.assert_array_equal(as_text, Gower().fit_transform(frame))
    assert values(read(pd.DataFrame({"x": ["$5", "$12"]})))["x"] == [5, 12]
    with pytest.raises(InputError, match="'free', which is not a number"):
        read(pd.DataFrame({"x": ["1.5", "2.5", "3.5", "free"]}))
    with pytest.raises(InputError, match="two choices or a number"):
        read(pd.DataFrame({"x": ["1,2", "3", "2,4"]}))


@pytest.mark.parametrize(
    "codes", [["1.0", "2.0"], ["01.11", "47.19"], ["3.1", "3.10"], ["250.4", "401.9", "V45"]]
)
def test_codes_with_a_point_in_a_frame_stay_categories(codes):
    assert types(read(pd.DataFrame({"x": codes}))) == {"x": "categorical"}


def test_a_trailing_minus_is_a_sign(csv):
    assert values(read(csv(["2.80-", "1,200.50-", "7", "3-"])))["x"] == [-2.8, -1200.5, 7, -3]
    assert values(read(csv(["2,80-", "1.200,50-", "7,25"])))["x"] == [-2.8, -1200.5, 7.25]
    with pytest.raises(InputError, match="'12,-'"):  # a price without cents
        read(csv(["2,80", "3,15", "7,25", "12,-"]))


@pytest.mark.parametrize(
    "bands",
    [
        ("1", "2", "5+"),
        ("5-9", "10-14", "15-19"),
        ("Under 15K", "15-24K", "100-124K", "250K+"),
        ("$500-1K", "$1,000 to $9,999", "$10,000 or more"),
        ("< 1 year", "1 year", "2 years", "10+ years"),
        ("3+", "7+", "12+"),
        ("1", "1.5", "2", "3+"),
    ],
)
def test_bands_are_ordinals_in_their_natural_order(csv, bands):
    cells = sorted(bands, reverse=True) * 2
    for source in (csv(cells), pd.DataFrame({"x": cells})):
        found = column(read(source), "x")
        assert (found.type, found.levels) == ("ordinal", bands)


def test_bands_come_from_all_rows_and_new_ones_take_the_nearest(csv):
    fitted = read(csv(["18-24", "25-34", "65+"] * (SAMPLE_ROWS // 3 + 1) + ["35-44"]))
    assert column(fitted, "x").levels == ("18-24", "25-34", "35-44", "65+")
    new = read_new(csv(["24", "55-64", "Under 18"], "new.csv"), fitted)
    assert values(new)["x"] == ["18-24", "65+", "18-24"]


def test_amounts_with_a_bound_are_no_bands(csv):
    with pytest.raises(InputError, match="'<5', which is not a number"):
        read(csv(["6", "7", "12", "300", "<5"]))


def test_a_column_with_a_few_repeats_is_left_out_but_is_no_id():
    emails = [f"person{n}@example.org" for n in [*range(57), 0, 1, 2]]
    frame = pd.DataFrame({"email": emails, "user_id": [*range(57), 0, 1, 2], "x": range(60)})
    table = read(frame.assign(rare=frame["email"].where(frame.index < 25)))
    assert [c.name for c in table.schema.inputs] == ["x"]
    assert table.schema.id_column is None
    assert "nearly every value is different" in said(table)
    assert types(read(frame, Column("email", "text")))["email"] == "text"


def test_duplicates_still_compares_a_column_with_a_few_repeats():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "email": [random.bytes(8).hex() + "@example.org" for _ in range(100)],
            "town": random.choice(["Ely", "Bath", "York"], 100),
        }
    )
    groups = np.asarray(find_duplicates(pd.concat([frame, frame[:5]], ignore_index=True)))
    assert groups[100:].tolist() == groups[:5].tolist()
    assert len(set(groups)) == 100


def parts(folder, *orders, n_rows=6):
    for number, order in enumerate(orders):
        cells = pd.Categorical(np.resize(order, n_rows), order, ordered=True)
        pd.DataFrame({"x": cells}).to_parquet(folder / f"part-{number}.parquet")
    return str(folder)


@pytest.mark.parametrize("n_rows", [6, SAMPLE_ROWS])
def test_the_orders_of_parts_are_merged(tmp_path, n_rows):
    folder = parts(tmp_path, ["low", "high"], ["low", "mid"], ["mid", "high", "top"], n_rows=n_rows)
    assert column(read(folder), "x").levels == ("low", "mid", "high", "top")


@pytest.mark.parametrize(
    ("second", "problem"),
    [
        (["high", "low"], "disagree on the order of 'high', 'low'"),
        (["low", "mid"], "leave the order of 'high', 'mid' open"),
    ],
)
def test_parts_without_one_order_are_refused_until_it_is_given(tmp_path, second, problem):
    folder = parts(tmp_path, ["low", "high"], second)
    with pytest.raises(InputError, match=problem):
        read(folder)
    given = ("low", "mid", "high")
    assert column(read(folder, Column("x", levels=given)), "x").levels == given


def test_inspect_lists_every_column_that_cannot_be_read(csv):
    path = csv(
        [*AMOUNTS, "tbc"],
        day=["01/02/2024", "03/04/2024"] * 43,
        y=["oops", *(f"{n}.5" for n in AMOUNTS)],
    )
    with pytest.raises(InputError, match="3 columns") as refusal:
        CliRunner().invoke(command, [path, "--target", "y"], catch_exceptions=False)
    assert all(cell in str(refusal.value) for cell in ("'tbc'", "'01/02/2024'", "'oops'"))
