"""The command, and the public files read with options alone."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks import datasets
from simnet_dist.cli.commands import inspect_command as command
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.distance.fitting import fit_table
from simnet_dist.errors import InputError
from simnet_dist.table.options import TableOptions
from simnet_dist.table.read import encode
from simnet_dist.table.schema_file import declared_by
from tests.table.support import encoded, read, values

pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.errors.SimnetWarning")


def inspect(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


def described(*arguments):
    description = json.loads(inspect(*arguments, "--json").stdout)
    return description, {column["name"]: column for column in description["columns"]}


@pytest.fixture
def shops(write):
    rows = [f"{n},{n % 10},7,{1 + n % 4},{'ab'[n % 2]},{'xy'[n % 2]}" for n in range(1, 41)]
    lines = ["id,size,floor,region,kind,label", *rows, "41,9999,7,1,a,", "42,,,,,x"]
    return write("\n".join(lines))


def test_columns_and_warnings(shops):
    description, columns = described(shops, "--target", "label")
    assert (description["rows"], description["rows_without_target"]) == (42, 1)
    assert (description["id"], columns["id"]["type"]) == ("id", "ignore")
    assert (columns["size"]["range"], columns["kind"]["levels"]) == ([0, 9999], ["a", "b"])
    assert columns["size"]["missing_share"] == pytest.approx(1 / 42)
    shares = [columns[name]["distance_share"] for name in ("floor", "size", "region", "kind")]
    assert (shares, sum(shares)) == (sorted(shares), pytest.approx(1))
    expected = ("flatten column 'size'", "constant", "like codes", "Nearly empty rows")
    assert all(part in told for part, told in zip(expected, description["warnings"], strict=True))


def test_the_advice_on_outliers_ends_the_warning(write):
    table = write("engines,kind\n" + "2,a\n2,b\n" * 30 + "1,a\n40,b\n")
    (warning,) = described(table)[0]["warnings"]
    assert "values are the same" in warning
    assert "--scale COLUMNS=rank" in warning
    assert described(table, "--scale", "engines=rank")[0]["warnings"] == []


def test_a_plain_table_gets_no_warning_and_a_totals_row_is_skipped(write):
    rows = "a,b,c\n" + "".join(f"{n},{n * n},k{n % 2}\n" for n in range(10, 20))
    assert described(write(rows))[0]["warnings"] == []
    assert described(write(rows + "145,2185,Total\n"))[1]["a"]["range"] == [10, 19]


def test_the_text_shows_each_column(shops):
    lines = [line.split() for line in inspect(shops).stdout.splitlines()]
    assert ["size", "numeric", "numbers", "2.4%", "0", "to", "9999"] in [line[:7] for line in lines]


def test_flags_reach_the_schema_and_the_schema_round_trips(shops, tmp_path):
    first, second = tmp_path / "first.toml", tmp_path / "second.toml"
    flags = (
        "--type region=categorical --levels kind=b,c --map kind=a->c --missing-in size=9999 "
        "--weight size,kind=2 --scale size=quantile --ignore floor --target label"
    )
    _, columns = described(shops, *flags.split(), "--out", first)
    assert [c["type"] for c in columns.values()] == [
        *("ignore", "numeric", "ignore", "categorical", "ordinal")
    ]
    assert (columns["size"]["range"], columns["kind"]["weight"]) == ([0, 9], 2)
    inspect(shops, "--schema", first, "--out", second)
    settings = [
        [line for line in path.read_text().splitlines() if not line.startswith("#")]
        for path in (first, second)
    ]
    assert settings[0] == settings[1]


def test_a_schemas_target_is_never_an_input(shops, write):
    options = TableOptions(schema=str(write('target = "label"', "schema.toml")))
    for source in (shops, write("size\n1\n2\n", "unlabelled.csv")):
        table = fit_table(source, declared_by(options, None), ThreadExecutor(1), read=options)
        assert "label" not in values(table)


def test_balanced_weights_even_out_the_shares(shops):
    _, columns = described(shops, "--balance-weights", "--ignore", "floor,label")
    for name in ("size", "region", "kind"):
        assert columns[name]["distance_share"] == pytest.approx(1 / 3, abs=0.01)


def test_nothing_is_overwritten_unasked(shops, write):
    edited = write("# my edits", "schema.toml")
    with pytest.raises(InputError, match="--force"):
        inspect(shops, "--out", edited)
    with pytest.raises(InputError, match="not a schema"):
        inspect(shops, "--out", write("a,b\n1,2\n", "other.csv"), "--force")
    with pytest.raises(InputError, match="is the input"):
        inspect(shops, "--out", shops, "--force")
    assert (edited.read_text(), shops.read_text()[:2]) == ("# my edits", "id")


@pytest.mark.parametrize(
    ("name", "n_rows", "n_columns"),
    [
        ("pima-indians-diabetes.data", 768, 9),
        ("horse-colic.data", 300, 28),
        ("horse-colic.test", 68, 28),
        ("audiology.standardized.data", 200, 71),
        ("audiology.standardized.test", 26, 71),
        ("adult.data.gz", 32_561, 15),
        ("adult.test.gz", 16_281, 15),
        ("census-income.data.gz", 199_523, 42),
        ("census-income.test.gz", 99_762, 42),
    ],
)
def test_public_files_load_as_they_are(data_dir, name, n_rows, n_columns):
    table = read(data_dir / "uci" / name)
    assert (table.n_rows, len(table.schema.columns)) == (n_rows, n_columns)
    if name.startswith("census"):
        assert "NA" in table.schema.columns[11].levels
    if name.startswith("audiology"):
        assert table.schema.id_column == "column_70"


def test_pima_zeros(data_dir):
    options = TableOptions(missing_in={f"column_{n}": [0] for n in range(2, 7)})
    path = data_dir / "uci" / "pima-indians-diabetes.data"
    table = fit_table(path, declared_by(options, "column_9"), ThreadExecutor(1), read=options)
    assert np.isnan(encoded(table)).sum(axis=0).tolist() == [0, 5, 35, 227, 374, 11, 0, 0]


def test_adult_agrees_with_pandas(data_dir):
    mappings = {"income": {">50K.": ">50K", "<=50K.": "<=50K"}}
    options = TableOptions(names=datasets.ADULT_COLUMNS.split(), mappings=mappings)
    folder, executor = data_dir / "uci", ThreadExecutor(1)
    table = fit_table(
        folder / "adult.data.gz", declared_by(options, "income"), executor, read=options
    )
    np.testing.assert_array_equal(
        encoded(table), encoded(read(datasets.adult(data_dir), target="income"))
    )
    test = encode(folder / "adult.test.gz", table.schema, executor, read=options, with_target=True)
    assert (test.schema.target.levels, test.target.read(0, 10**5).sum()) == (
        ("<=50K", ">50K"),
        3846,
    )


def test_small_counts_are_not_taken_for_codes(write):
    rows = "".join(f"{n % 4 + 1},{n % 3 + 1},{n % 5 + 1}\n" for n in range(60))
    [warning] = described(write("engines,n_doors,pclass\n" + rows))[0]["warnings"]
    assert "amounts: 'pclass'." in warning
