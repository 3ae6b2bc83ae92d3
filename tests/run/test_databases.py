"""Commands on tables in a real PostgreSQL, SQLite and DuckDB."""

import json
import os
import shutil
import socket
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from select import select
from urllib.parse import urlsplit

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from simnet_dist.run.snapshots import snapshots
from simnet_dist.table.databases import reading
from simnet_dist.table.options import TableOptions
from simnet_dist.table.source_files import fingerprint, list_source
from tests.postgres import PASSWORD, execute
from tests.run.commands import refusal, simnet

CUSTOMERS = pd.DataFrame(
    {
        "id": range(1, 61),
        "spend": [n % 3 * 100 + n / 4 for n in range(60)],
        "plan": ["free", "plus", "pro"] * 20,
    }
)
ODD_NAME = 'it\'s "odd"; drop table customers; --'
CLUSTER = ("-k", 3, "--given-weights")


def insert(location, rows):
    values = ", ".join(map(str, rows.itertuples(index=False, name=None)))
    execute(location, f"insert into customers values {values}")


def with_customers(location):
    execute(location, "create table customers (id int primary key, spend float8, plan text)")
    insert(location, CUSTOMERS.sample(frac=1, random_state=0))
    return location


@pytest.fixture(params=["postgres", "sqlite", "duckdb"])
def shop(request, tmp_path):
    if request.param == "postgres":
        return with_customers(request.getfixturevalue("postgres"))
    return with_customers(str(tmp_path / f"shop.{request.param}"))


@pytest.fixture(scope="module")
def from_file(tmp_path_factory):
    """The run on the same rows as a file."""
    folder = tmp_path_factory.mktemp("from_file")
    CUSTOMERS.to_parquet(folder / "customers.parquet")
    simnet("cluster", folder / "customers.parquet", *CLUSTER, "--out", folder / "run")
    return folder / "run"


def copied(location, sql=None):
    with snapshots([location], TableOptions(sql=sql), None):
        return pq.read_table(list_source(location)[0].url), fingerprint(location)


def test_a_run_follows_a_table(shop, from_file, tmp_path):
    out = tmp_path / "run"
    command = ("cluster", shop, "--sql", "select * from customers; ", *CLUSTER, "--out", out)
    simnet(*command)
    clusters = pd.read_parquet(out / "clusters.parquet")
    pd.testing.assert_frame_equal(clusters, pd.read_parquet(from_file / "clusters.parquet"))

    execute(shop, "delete from customers where id < 9")
    insert(shop, CUSTOMERS[:8])  # the same rows, stored in another order
    assert "Keeping the finished clusters stage" in simnet(*command).stderr

    execute(shop, "insert into customers values (0, 101, 'plus')")
    simnet("update", out, f"{shop}#customers")
    by_id = pd.read_parquet(out / "clusters.parquet").set_index("id")["cluster"]
    assert (len(by_id), by_id[0]) == (61, by_id[2])
    assert "No drift" in simnet("drift", out, shop, "--sql", "customers").stdout
    stored = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert PASSWORD.encode() not in stored
    assert b".simnet-" not in stored
    assert not list(tmp_path.rglob(".simnet-*"))


def test_changed_and_erased_rows(from_file, tmp_path):
    shop, out = (
        with_customers(str(tmp_path / "shop.db")),
        shutil.copytree(from_file, tmp_path / "r"),
    )

    def counts(*arguments):
        result = json.loads(simnet("update", out, *arguments, "--json").stdout)
        return result["appended"], result["changed"], result["removed"]

    whole = (f"{shop}#customers", "--full")
    assert counts(*whole) == (0, 0, 0)
    for change in ("+ 5", "- 5"):  # and back to a snapshot that the run has seen
        execute(shop, f"update customers set spend = spend {change} where id = 7")
        assert counts(*whole) == (0, 1, 0)
    assert counts(shop, "--sql", "select id from customers where id < 3", "--delete") == (0, 0, 2)

    killed = out / ".simnet-0123456789ab"
    killed.mkdir()
    (killed / "output").write_text("snapshot")
    CUSTOMERS.to_parquet(killed / "0.parquet")
    CUSTOMERS[2:3][["id"]].to_csv(tmp_path / "erased.csv", index=False)
    assert counts(tmp_path / "erased.csv", "--delete") == (0, 0, 1)
    assert not killed.exists()


def test_dask_workers_need_no_password(postgres, from_file, client, tmp_path):
    with_customers(postgres)
    assert PASSWORD not in client.run(os.getenv, "PGPASSWORD").values()
    out, workers = tmp_path / "run", ("--scheduler", client.scheduler.address)
    simnet("cluster", f"{postgres}#customers", *CLUSTER, *workers, "--out", out)
    simnet("predict", out, f"{postgres}#customers", *workers, "--out", f"{postgres}#scores")
    expected = pd.read_parquet(from_file / "clusters.parquet")["cluster"].tolist()
    assert [
        row[0] for row in execute(postgres, "select cluster from scores order by id")
    ] == expected
    assert not list(tmp_path.rglob(".simnet-*"))


def test_predictions_replace_only_our_own_table(shop, from_file, tmp_path):
    odd = '"' + ODD_NAME.replace('"', '""') + '"'
    predict = ("predict", from_file, shop, "--out", shop, "--force", "--sql")
    simnet(*predict, "customers", "--out-table", ODD_NAME)
    expected = pd.read_parquet(from_file / "clusters.parquet")[["id", "cluster"]]
    found = execute(shop, f"select id, cluster from {odd} order by id")
    assert found == list(expected.itertuples(index=False, name=None))
    assert copied(f"{shop}#{ODD_NAME}")[0].num_rows == 60

    execute(shop, f"create view best as select id from {odd}")
    simnet(*predict, "select * from customers where id <= 7", "--out-table", ODD_NAME)
    assert execute(shop, "select count(*) from best") == [(7,)]
    execute(shop, "drop view best")
    simnet(
        *predict, "select 'a''); --' as id, 1.5 as spend, 'pro' as plan", "--out-table", ODD_NAME
    )
    assert execute(shop, f"select id from {odd}") == [("a'); --",)]

    execute(shop, f"drop table {odd}", f"create table {odd} as select 1 as theirs")
    for name in (ODD_NAME, "customers"):
        assert "simnet did not write" in refusal(*predict, "customers", "--out-table", name)
    assert execute(shop, f"select theirs, count(*) from {odd}, customers group by 1") == [(1, 60)]


def test_predictions_without_an_id_get_a_warning(from_file, tmp_path):
    predict = ("predict", from_file, with_customers(str(tmp_path / "shop.db")), "--sql")
    out = ("--out", tmp_path / "new.duckdb", "--out-table", "scores")
    assert "no id" in simnet(*predict, "select spend, plan from customers", *out).stderr
    assert "no id" not in simnet(*predict, "customers", *out).stderr


def test_the_order_is_the_querys_own_and_then_the_ids(shop, monkeypatch):
    monkeypatch.setattr(reading, "_GROUP_CELLS", 1)
    rows, _ = copied(shop, "select spend, plan, id from customers c order by c.plan desc")
    expected = CUSTOMERS.sort_values(["plan", "id"], ascending=[False, True])
    assert rows["id"].to_pylist() == expected["id"].tolist()
    many, _ = copied(shop, "select 60 * a.id + b.id - 61 as n from customers a, customers b -- all")
    assert many["n"].to_pylist() == list(range(3600))


def test_mistakes_are_named(shop, tmp_path):
    def refused(*table):
        return refusal("cluster", *table, "--out", tmp_path / "run")

    assert "give a query with --sql" in refused(shop)
    assert "custmers" in refused(f"{shop}#custmers")
    assert "is empty" in refused(shop, "--sql", "select * from customers where id < 0")
    assert "Refused by the database" in refused(shop, "--sql", "delete from customers returning *")
    assert execute(shop, "select count(*) from customers") == [(60,)]
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("shop", ["postgres", "duckdb"], indirect=True)
def test_types_are_kept(shop):
    execute(
        shop,
        "create type grade as enum ('3', '1', '2')",
        """create table kinds as select id, (id + 0.1)::decimal(22, 2) as price,
            (12345678901234567890 + id)::decimal(22, 0) as account,
            '2024-03-01 12:00:00+02'::timestamptz + id * interval '1 hour' as seen,
            (1 + id % 3)::text::grade as grade, array[plan, 'all'] as tags,
            array['1'::grade] as grades, id * interval '1 day' as waited,
            (case id when 1 then 'infinity' else '2024-01-01' end)::date as ends,
            '00000000-0000-0000-0000-00000000000a'::uuid as token, '{"a": 1}'::json as extra
            from customers""",
    )
    assert copied(f"{shop}#kinds")[0].to_pylist()[0] == {
        "id": 1,
        "price": Decimal("1.10"),
        "account": Decimal("12345678901234567891"),
        "seen": datetime(2024, 3, 1, 11, tzinfo=UTC),
        "grade": "2",
        "tags": ["free", "all"],
        "grades": ["1"],
        "waited": timedelta(days=1),
        "ends": None,
        "token": "00000000-0000-0000-0000-00000000000a",
        "extra": '{"a": 1}',
    }
    columns = json.loads(simnet("inspect", f"{shop}#kinds", "--json").stdout)["columns"]
    types = {column["name"]: column["type"] for column in columns}
    wanted = {"price": "numeric", "seen": "datetime", "grade": "categorical", "tags": "set"}
    assert {name: types[name] for name in wanted} == wanted


def test_postgresql_numbers_of_any_size(postgres):
    execute(postgres, "create domain price as numeric(5, 2)")
    rows, _ = copied(
        postgres,
        """select n::price as price, n::money as paid, 1e60 + n / 3.0 as huge,
        array[n / 2.0] as half, 'NaN'::numeric as unknown, n from generate_series(9, 10) n""",
    )
    assert rows.to_pylist()[0] == {
        "price": Decimal("9.00"),
        "paid": Decimal("9.00"),
        "huge": 1e60,
        "half": [4.5],
        "unknown": None,
        "n": 9,
    }


def test_a_sqlite_column_gets_the_type_of_all_its_cells(tmp_path):
    shop = with_customers(str(tmp_path / "shop.db"))
    execute(
        shop,
        """create table q as select n, iif(n > 3000, 'late', null) as word,
        iif(n > 3000, 0.5, 1) as share, iif(n > 3000, '', n % 50 + 0.5) as weight
        from (select 60 * a.id + b.id - 60 as n from customers a, customers b)""",
    )
    rows, _ = copied(f"sqlite:///{shop}", "select * from q")
    assert rows.schema.types == [pa.int64(), pa.string(), pa.float64(), pa.string()]
    assert rows.to_pylist()[-1] == {"n": 3600, "word": "late", "share": 0.5, "weight": ""}
    columns = json.loads(simnet("inspect", f"{shop}#q", "--json").stdout)["columns"]
    assert columns[-1]["type"] == "numeric"


def test_two_tables_come_from_one_moment(postgres, monkeypatch):
    with_customers(postgres)
    execute(postgres, "create view again as select * from customers")
    order = reading._order

    def change_meanwhile(*arguments):
        execute(postgres, "delete from customers where id = (select min(id) from customers)")
        return order(*arguments)

    monkeypatch.setattr(reading, "_order", change_meanwhile)
    tables = [f"{postgres}#customers", f"{postgres}#public.again"]
    with snapshots([tables], TableOptions(), None):
        assert [pq.read_table(file.url).num_rows for file in list_source(tables)] == [60, 60]
    assert execute(postgres, "select count(*) from customers") == [(58,)]


def test_passwords_come_only_from_the_environment(postgres, monkeypatch):
    for url in (postgres.replace("@", f":{PASSWORD}/@"), f"{postgres}?password={PASSWORD}"):
        message = refusal("inspect", url, "--sql", "select 1")
        assert "holds a password" in message
        assert PASSWORD not in message
    monkeypatch.setenv("PGPASSWORD", "mistyped")
    message = refusal("inspect", postgres, "--sql", "select 1")
    assert "PGPASSWORD" in message
    assert "mistyped" not in message


@contextmanager
def cut_after(url, n_bytes):
    """The URL of a relay that hangs up once it has passed on this much."""
    port = urlsplit(url).port

    def relay():
        left = n_bytes
        while left > 0:
            with listener.accept()[0] as near, socket.create_connection(("127.0.0.1", port)) as far:
                while left > 0:
                    sender = select([near, far], [], [])[0][0]
                    if not (data := sender.recv(65536)):
                        break
                    (near if sender is far else far).sendall(data)
                    left -= len(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, daemon=True).start()
        yield url.replace(f":{port}/", f":{listener.getsockname()[1]}/")


@pytest.mark.parametrize("n_bytes", [2_000_000, 25_000_000], ids=["first batch", "later batch"])
def test_a_connection_that_is_lost_while_reading(postgres, tmp_path, n_bytes):
    sql = "select n, repeat('x', 1000) as text from generate_series(1, 40000) n"
    with cut_after(postgres, n_bytes) as url:
        result = simnet("cluster", url, "--sql", sql, "--out", tmp_path / "run", code=1)
    assert "Lost or cannot reach the database" in result.stderr
    assert "Failed to connect" not in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_connection_that_is_lost_while_writing(postgres, from_file):
    predict = ("predict", from_file, f"{with_customers(postgres)}#customers", "--out", postgres)
    simnet(*predict, "--out-table", "scores")
    before = execute(postgres, "select * from scores")
    execute(
        postgres,
        "update customers set spend = 0",
        """create function hang_up() returns trigger language plpgsql as
        'begin perform pg_terminate_backend(pg_backend_pid()); return new; end'""",
        """create trigger midway before insert on scores for each row when (new.id = 30)
        execute function hang_up()""",
    )
    assert "Nothing is half written" in simnet(*predict, "--out-table", "scores", code=1).stderr
    assert execute(postgres, "select * from scores") == before
