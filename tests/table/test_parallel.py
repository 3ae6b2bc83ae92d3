"""The same table comes out however it is cut up, and wherever it is read."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from simnet_dist import progress
from simnet_dist.compute.dask_executor import DaskExecutor
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.errors import InputError
from simnet_dist.store import files
from simnet_dist.table import schema_file
from simnet_dist.table.column import Column
from simnet_dist.table.options import TableOptions
from simnet_dist.table.read import parse_table, preview
from simnet_dist.table.schema import Schema
from simnet_dist.table.statistics import fit_statistics
from simnet_dist.table.table import Table
from tests.deploy.servers import Store
from tests.table.support import column, encoded, read, read_new, values

N_ROWS = 20_000
DECLARED = Schema(
    (Column("size", scale="rank"), Column("tags", "set"), Column("shop", "categorical")),
    target=Column("label"),
    id_column="key",
)
pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.errors.SimnetWarning")


@pytest.fixture(scope="module")
def frame():
    """Sorted, with a class, a category and a text id that occur only at the end."""
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "key": [*map(str, range(N_ROWS - 1)), "last"],
            "size": generator.normal(size=N_ROWS).round(6),
            "note": generator.choice(["plain", 'two\n"lines",\nor three', "a,b"], N_ROWS),
            "tags": generator.choice(["a;b", "b", "c;a"], N_ROWS),
            "shop": [f"s{n // 4}" for n in range(N_ROWS)],
            "label": ["common"] * (N_ROWS - 9) + ["atypical"] * 9,
        }
    )
    frame.loc[::7, "size"] = np.nan
    frame.loc[N_ROWS - 1, "note"] = "early in the alphabet"
    return frame


def assert_same(table, frame):
    expected = parse_table(frame, DECLARED, ThreadExecutor(1))
    assert table.schema == expected.schema
    assert table.arrays.keys() == expected.arrays.keys()
    for name, array in table.arrays.items():
        np.testing.assert_array_equal(array.read(0, N_ROWS), expected.arrays[name].read(0, N_ROWS))


def saved(frame, folder, form):
    path = folder / f"table.{form}"
    if form == "parquet":
        frame.to_parquet(path, row_group_size=1500)
    elif form == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        frame.to_csv(path, index=False)
    return path


@pytest.mark.parametrize("form", ["csv", "csv.gz", "parquet", "jsonl"])
def test_files_in_pieces_on_workers(frame, tmp_path, client, small_pieces, form):
    url, events = str(tmp_path / "table.zarr"), []
    with DaskExecutor(client, str(tmp_path)) as executor, progress.listening(events.append):
        table = parse_table(saved(frame, tmp_path, form), DECLARED, executor, url=url)
        assert fit_statistics(table, executor) == table.schema
    assert_same(Table.open(url, table.schema), frame)
    n_reports = sum(getattr(event, "label", "") == "Reading" for event in events)
    assert n_reports > (1 if form == "csv.gz" else 10)
    assert files.list_names(str(tmp_path)) == [f"table.{form}", "table.zarr"]


@pytest.mark.parametrize("n_partitions", [1, 7])
def test_dask_frames(frame, tmp_path, client, n_partitions):
    parted = dd.from_pandas(frame, npartitions=n_partitions)
    assert_same(parse_table(parted, DECLARED, ThreadExecutor(1)), frame)
    with DaskExecutor(client, str(tmp_path)) as executor:
        assert_same(parse_table(parted, DECLARED, executor), frame)


def test_a_dask_frame_with_empty_partitions_and_a_bad_row():
    parted = dd.from_pandas(pd.DataFrame({"x": [1, 2, 3, 4, 5, np.inf]}), npartitions=3)
    assert values(read(parted[(parted.x > 2) & (parted.x < 9)])) == {"x": [3, 4, 5]}
    with pytest.raises(InputError, match="row 5 "):
        read(parted)


def test_a_cut_inside_a_cell_that_looks_like_rows_is_noticed(write, small_pieces):
    cell = "7,x\n" * 30_000
    table = read(write("n,text\n" + "1,a\n" * 200 + f'2,"{cell}"\n3,b\n'))
    assert values(table)["n"] == [1] * 200 + [2, 3]


def test_rows_are_counted_across_pieces_and_by_file(write, small_pieces):
    good = "a,b\n" + '1,"x\ny"\n\n' * 15_000
    with pytest.raises(InputError, match=r"second.csv, row 15000 .*ragged"):
        read([write(good), write(good + "1\n", "second.csv")])


def test_preview_estimates_the_rows(frame, tmp_path):
    options = TableOptions(id="key", types={"tags": "set", "shop": "categorical"})
    for form in ("csv", "csv.gz", "parquet", "jsonl"):
        start, n_rows = preview(saved(frame, tmp_path, form), options, "label")
        assert (start.n_rows, n_rows) == (10_000, pytest.approx(N_ROWS, rel=0.2))
    start, n_rows = preview(saved(frame[:50], tmp_path, "csv"), options, "label")
    assert start.n_rows == n_rows == 50


@pytest.mark.deploy
def test_a_million_levels(write):
    names = [f"v{n:07}" for n in range(10**6)]
    table = read(write("\n".join(["x", *reversed(names)])), Column("x", "categorical"))
    assert column(table, "x").levels == tuple(names)
    np.testing.assert_array_equal(encoded(table)[:, 0], np.arange(10**6)[::-1])
    stored = schema_file.to_files(table.schema)
    assert len(stored["schema.toml"]) < 2000
    assert schema_file.from_files(stored) == table.schema
    assert encoded(read_new(write("x\nv0000007\nnew\n"), table)).tolist() == [[7], [10**6]]


@pytest.mark.deploy
def test_object_storage(frame, tmp_path, small_pieces):
    with Store(saved(frame, tmp_path, "csv")) as store:
        before = set(files.list_names("s3://bucket"))  # moto keeps other tests' objects
        files.write_bytes("s3://bucket/parts/0.parquet", frame[:7000].to_parquet())
        files.write_bytes("s3://bucket/parts/1.parquet", frame[7000:].to_parquet())
        for source in (store.table, "s3://bucket/parts", "s3://bucket/parts/*.parquet"):
            with ThreadExecutor(2) as executor:
                assert_same(
                    parse_table(source, DECLARED, executor, url="s3://bucket/t.zarr"), frame
                )
        assert set(files.list_names("s3://bucket")) - before == {"parts", "t.zarr"}
