import gc

import pytest
from pydantic import ValidationError

from simnet_dist.compute.executor import DEFAULT_TASK_MEMORY, ThreadExecutor
from simnet_dist.compute.options import ComputeOptions
from simnet_dist.errors import ClusterError, InputError
from simnet_dist.options import refuse_secret_urls
from simnet_dist.run.config import load_config
from simnet_dist.run.executors import open_executor
from tests.deploy.support import free_port


def opened(tmp_path, prefer_threads=False, **options):
    return open_executor(ComputeOptions(**options), str(tmp_path), prefer_threads=prefer_threads)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": "slrum"}, "Did you mean 'slurm'"),
        ({"cluster": "slurm", "scheduler": "tcp://127.0.0.1:1"}, "not both"),
        ({"memory": "4"}, "with a unit"),
        ({"workers": 0}, "greater than or equal to 1"),
        ({"cluster_options": {"queue": "long"}}, "cluster_options need"),
        ({"scheduler": "tls://127.0.0.1:1", "tls_cert": "a"}, "both tls_ca_file and tls_cert"),
        ({"scheduler": "tcp://127.0.0.1:1", "tls_cert": "a", "tls_ca_file": "b"}, "tls://"),
    ],
)
def test_contradictions_are_refused(options, message):
    with pytest.raises(ValidationError, match=message):
        ComputeOptions(**options)


@pytest.mark.parametrize(
    "options",
    [
        {"api_token": "hunter2"},
        {"env": {"AWS_SECRET_ACCESS_KEY": "hunter2"}},
        {"env": [{"name": "AWS_ACCESS_KEY_ID", "value": "hunter2"}]},
        {"job_script_prologue": ["module load python", "export DB_PASSWORD='hunter2'"]},
        {"address": "https://me:hunter2@gateway.example"},
        {"address": "https://gateway.example/?token=hunter2"},
    ],
)
def test_a_secret_in_cluster_options_is_refused_and_not_repeated(options):
    settings = {"compute.cluster": "slurm", "compute.cluster_options": options}
    with pytest.raises(InputError, match=r"cluster_options\.\S+ holds a") as refusal:
        load_config(None, {"table": "table.csv", "out": "run", **settings})
    assert "hunter2" not in str(refusal.value)


def test_references_to_secrets_are_welcome():
    reference = {"secretKeyRef": {"name": "store", "key": "secret"}}
    options = {
        "env": [{"name": "AWS_SECRET_ACCESS_KEY", "valueFrom": reference}],
        "job_script_prologue": ['export AWS_SECRET_ACCESS_KEY="$(cat ~/key)"'],
    }
    assert ComputeOptions(cluster="slurm", cluster_options=options).cluster_options == options


def test_only_urls_count_as_secrets_in_a_run():
    refuse_secret_urls({"table": "s3://bucket/a?.csv", "read": {"types": {"token": "ignore"}}})
    with pytest.raises(InputError, match="The URL in test") as refusal:
        refuse_secret_urls({"test": ["https://store.example/a.csv?X-Amz-Signature=hunter2"]})
    assert "hunter2" not in str(refusal.value)


def test_memory_per_worker_decides_the_size_of_tasks(tmp_path):
    sizes = [
        opened(tmp_path, cluster="threads", workers=1, memory=memory).task_memory
        for memory in ("500MB", "1Gi", "2GB")
    ]
    assert sizes[0] < sizes[1] == DEFAULT_TASK_MEMORY < sizes[2] < 2e9 / 4
    shared = opened(tmp_path, cluster="threads", workers=2, memory="1Gi")
    assert shared.task_memory == DEFAULT_TASK_MEMORY // 2


def test_threads_are_preferred_only_if_the_user_chose_nothing(tmp_path):
    executor = opened(tmp_path, prefer_threads=True)
    assert isinstance(executor, ThreadExecutor)
    assert executor.scratch_url().startswith(str(tmp_path))
    for choice in ({"workers": 1}, {"cluster": "local"}, {"scheduler": "tcp://127.0.0.1:1"}):
        assert not isinstance(opened(tmp_path, prefer_threads=True, **choice), ThreadExecutor)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": "no_such_package.Cluster"}, "install its package"),
        ({"cluster": "pathlib.Path"}, "not a Dask cluster class"),
        ({"cluster": "distributed.SpecCluster", "cluster_options": {"colour": 1}}, "colour"),
        ({"scheduler": "tls://127.0.0.1:1"}, "tls_ca_file"),
        ({"scheduler": "http://127.0.0.1:1"}, "tcp://HOST:PORT"),
        ({"scheduler": "tls://127.0.0.1:1", "tls_ca_file": "/no", "tls_cert": "/no"}, "file /no"),
        ({"scheduler": "tls://127.0.0.1:1", "tls_ca_file": __file__, "tls_cert": __file__}, "PEM"),
    ],
)
def test_a_cluster_that_cannot_be_had_is_explained(tmp_path, options, message):
    # An earlier case's client, if collected while the next one starts, blocks on Dask's loop lock.
    gc.collect()
    with pytest.raises(InputError, match=message), opened(tmp_path, **options):
        pass


def test_an_absent_scheduler_is_named(tmp_path):
    address = f"tcp://127.0.0.1:{free_port()}"
    with (
        pytest.raises(ClusterError, match=f"Cannot reach a Dask scheduler at {address}"),
        opened(tmp_path, scheduler=address, timeout=0.3),
    ):
        pass
