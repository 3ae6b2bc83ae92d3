"""Use each dependency and extra once, in the working folder: smoke_test.py TABLE MOTO_SERVER."""

import os
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import dask.dataframe
import deltalake
import duckdb
import google_crc32c
import pandas as pd
import pyreadstat
import s3fs
from dask_jobqueue import SLURMCluster

from simnet_dist import KMedoids, load
from simnet_dist.compute.cluster import _temporary_tls_keys, connected

SETTINGS = """
target = "arrival"
[clusters]
k = 4
[dann]
components = [2]
restarts = 1
max_strips = 2
"""


def simnet(*words: str) -> None:
    print("simnet", *words, flush=True)
    subprocess.run([sys.executable, "-m", "simnet_dist", *words, "--quiet"], check=True)


def run_as_a_flow(table: str) -> None:
    Path("run.toml").write_text(SETTINGS)
    simnet("run", table, "--config", "run.toml", "--matrix", "always", "--prefect", "--out", "run")
    simnet("status", "run", "--verify")
    assert Path("run/report.html").stat().st_size


def use_excel_and_s3(table: str, moto_server: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{port}"
    command = [moto_server, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as store:
        try:
            pd.read_csv(table).to_excel("table.xlsx", index=False)
            wait_for_port(port)
            s3fs.S3FileSystem().mkdir("bucket")
            simnet("neighbors", "table.xlsx", "-k", "3", "--out", "s3://bucket/run")
            simnet("predict", "run", table, "--out", "s3://bucket/scores.parquet")
            assert len(pd.read_parquet("s3://bucket/scores.parquet")) == len(pd.read_csv(table))
        finally:
            store.kill()


def wait_for_port(port: int) -> None:
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise TimeoutError("The S3 server did not start.")


def use_the_cluster_extra() -> None:
    """A Slurm cluster without jobs, reached over TLS."""
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        _temporary_tls_keys(".") as keys,
        SLURMCluster(cores=1, memory="1GiB", security=keys, scheduler_options=loopback) as cluster,
        connected(cluster) as client,
    ):
        assert client.scheduler_info()["address"].startswith("tls://127.0.0.1")


def use_other_formats(table: str) -> None:
    frame = pd.read_csv(table).select_dtypes("number")
    frame.to_orc("table.orc")
    frame.to_feather("table.arrow")
    pyreadstat.write_sav(frame, "table.sav", variable_value_labels={frame.columns[0]: {1: "One"}})
    for name in ("table.orc", "table.arrow", "table.sav"):
        assert len(KMedoids(3, random_state=0).fit(name).labels_) == len(frame)


def use_databases(table: str) -> None:
    frame = pd.read_csv(table)
    with closing(sqlite3.connect("shop.db")) as connection:
        frame.to_sql("flights", connection, index_label="id")
    simnet("predict", "run", "shop.db#flights", "--out", "shop.duckdb", "--out-table", "scores")
    simnet("inspect", "shop.duckdb#scores")
    with duckdb.connect("shop.duckdb") as connection:
        assert connection.sql("select count(*) from scores").fetchall() == [(len(frame),)]


def use_an_estimator(table: str) -> None:
    frame = pd.read_csv(table)
    deltalake.write_deltalake("delta", frame)
    assert len(KMedoids(3, random_state=0).fit("delta").labels_) == len(frame)
    fitted = KMedoids(3, random_state=0).fit(dask.dataframe.from_pandas(frame, npartitions=2))
    fitted.save("medoids")
    assert (load("medoids").predict(frame) == fitted.labels_).all()


if __name__ == "__main__":
    table, moto_server = sys.argv[1:]
    os.environ.update(
        PREFECT_HOME=os.path.abspath("prefect"),
        PREFECT_API_URL="",
        AWS_ACCESS_KEY_ID="dummy",
        AWS_SECRET_ACCESS_KEY="dummy",
        AWS_EC2_METADATA_DISABLED="true",
    )
    assert google_crc32c.implementation == "c", "checksums in pure Python are far too slow"
    run_as_a_flow(table)
    use_excel_and_s3(table, moto_server)
    use_the_cluster_extra()
    use_databases(table)
    use_an_estimator(table)
    use_other_formats(table)
