"""Input, run folder and model on a local S3 server."""

import pandas as pd
import pytest
import s3fs

from simnet_dist import load
from simnet_dist.compute import dask_executor
from simnet_dist.run.config import load_config
from simnet_dist.run.pipeline import run_pipeline
from tests.deploy.support import CREDENTIALS, SIMNET, assert_no_credentials, results

pytestmark = pytest.mark.deploy


def download(url, folder):
    s3fs.S3FileSystem().get(url, str(folder), recursive=True)
    return folder


def test_all_works_on_s3_and_no_credential_is_in_a_task_or_file(
    store, start, table, settings, undisturbed, tmp_path, monkeypatch
):
    sent = []

    def dumps(task, real=dask_executor.dumps):
        sent.append(real(task))
        return sent[-1]

    monkeypatch.setattr(dask_executor, "dumps", dumps)
    locations = {"table": store.table, "out": "s3://bucket/whole", "compute.workers": 2}
    run_pipeline(load_config(str(settings), locations))
    folder = download("s3://bucket/whole", tmp_path / "run")
    assert results(folder) == undisturbed
    assert any(b"s3://bucket/whole" in task for task in sent)
    assert_no_credentials(*sent, *(p.read_bytes() for p in folder.rglob("*") if p.is_file()))

    scores = "s3://bucket/scores.csv"
    predict = start(*SIMNET, "predict", "s3://bucket/whole", store.table, "--out", scores)
    status = start(*SIMNET, "status", "s3://bucket/whole", "--verify")
    assert_no_credentials(predict.finish(), status.finish())
    rows = pd.read_csv(table).drop(columns="label")
    expected = load(folder).predict(rows).tolist()
    assert pd.read_csv(scores)["prediction"].tolist() == expected
    load("s3://bucket/whole").save("s3://bucket/model")
    assert load("s3://bucket/model").predict(rows).tolist() == expected


def test_an_outage_is_a_clear_error_and_the_folder_resumes(
    store, start, settings, undisturbed, tmp_path
):
    command = (*SIMNET, "run", store.table, "--config", settings, "--out", "s3://bucket/outage")
    driver = start(*command, "--workers", 2)
    driver.wait_for_text("Stage: network")
    with store.outage():
        output = driver.finish(1)
    assert output.splitlines()[-1].startswith("Error: ")
    assert "run the same command" in output
    assert_no_credentials(output)
    assert "Keeping the finished matrix stage" in start(*command, "--workers", 2).finish()
    assert results(download("s3://bucket/outage", tmp_path / "run")) == undisturbed


def test_a_missing_bucket_is_explained(store, start, table):
    output = start(*SIMNET, "cluster", table, "--out", "s3://no-such-bucket/run").finish(1)
    assert "bucket" in output.splitlines()[-1]


def test_a_url_with_a_password_is_refused_and_not_repeated(store, start, tmp_path):
    url = "s3://{}:{}@bucket/table.csv".format(*CREDENTIALS.values())
    output = start(*SIMNET, "cluster", url, "--out", "run").finish(2)
    assert "credentials in the environment" in output
    assert_no_credentials(output)
    assert not (tmp_path / "run").exists()
