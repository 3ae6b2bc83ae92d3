"""A driver, a scheduler and two workers on separate hosts, over TLS, sharing only an S3 store."""

import uuid
from contextlib import nullcontext

import pytest
from distributed import Security

from benchmarks.synthetic import write_table
from tests.deploy import network
from tests.deploy.network import address, on
from tests.deploy.support import PYTHON, SIMNET, Processes, require, results, wait_for

pytestmark = pytest.mark.deploy

SCHEDULER = f"tls://{address('scheduler')}:8786"
ENVIRONMENT = {
    "AWS_ENDPOINT_URL": f"http://{address('store')}:9000",
    "AWS_DEFAULT_REGION": "eu-west-1",
    # Dask gives a silent peer 30 s.
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "10s",
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "11s",
}
COMPUTE = """
[compute]
scheduler = "{scheduler}"
tls_ca_file = "{keys}/cert.pem"
tls_cert = "{keys}/cert.pem"
tls_key = "{keys}/key.pem"
timeout = 30
"""


def write_keys(folder):
    security = Security.temporary()  # a certificate that is its own authority
    folder.mkdir()
    (folder / "cert.pem").write_text(security.tls_client_cert)
    (folder / "key.pem").write_text(security.tls_client_key)
    return folder


class Site:
    def __init__(self, start, settings):
        self.start, self.settings = start, settings
        self.keys = write_keys(start.folder / "keys")
        self.drivers_disk = start.folder / "driver"
        self.drivers_disk.mkdir()
        self.scheduler, self.workers = None, {}

    def restore(self, workers=("worker1", "worker2")):
        """Start the scheduler and these workers, as far as they are not running."""
        if self.scheduler is None or self.scheduler.popen.poll() is not None:
            for worker in self.workers.values():
                worker.kill()
            self.scheduler = self._dask("scheduler", "scheduler", "--protocol=tls", "--port=8786")
        for host in workers:
            if host not in self.workers or self.workers[host].popen.poll() is not None:
                flags = ("--nthreads=1", "--no-nanny", f"--name={host}-{uuid.uuid4().hex}")
                self.workers[host] = self._dask(host, "worker", SCHEDULER, *flags)
        for host in workers:
            self.workers[host].wait_for_text("Registered to")

    def _dask(self, host, role, *flags):
        hide_drivers_disk = f'mount -t tmpfs none {self.drivers_disk} && exec "$@"'
        return self.start(
            *(*on(host), "sh", "-c", hide_drivers_disk, "sh"),
            *(PYTHON, "-m", f"distributed.cli.dask_{role}", *flags, f"--host={address(host)}"),
            *("--no-dashboard", "--dashboard-address=127.0.0.1:0"),
            *(f"--tls-{flag}={self.keys}/cert.pem" for flag in ("ca-file", "cert")),
            f"--tls-key={self.keys}/key.pem",
            env=ENVIRONMENT,
        )

    def simnet(self, *arguments, keys=None):
        config = self.drivers_disk / "settings.toml"
        compute = COMPUTE.format(scheduler=SCHEDULER, keys=keys or self.keys)
        config.write_text(self.settings.read_text() + compute)
        command = (*on("driver"), *SIMNET, *arguments, "--config", config)
        return self.start(*command, env=ENVIRONMENT, cwd=self.drivers_disk)

    def run(self, name):
        return self.simnet("run", "s3://bucket/table.csv", "--out", f"s3://bucket/{name}")

    def s3(self, statement):
        code = f"import s3fs; s3 = s3fs.S3FileSystem(); {statement}"
        self.start(*on("driver"), PYTHON, "-c", code, env=ENVIRONMENT).finish()

    def download(self, name):
        self.s3(f"s3.get('bucket/{name}', '{self.drivers_disk}/{name}', recursive=True)")
        return self.drivers_disk / name


@pytest.fixture(scope="module")
def running_site(tmp_path_factory, table, settings):
    require("ip", "nft", root=True)
    with network.hosts(), Processes(tmp_path_factory.mktemp("site")) as start:
        site = Site(start, settings)
        store = start(*on("store"), PYTHON, "-m", "moto.server", "-H", address("store"), "-p9000")
        site.restore()
        store.wait_for_text("Running on")
        site.s3(f"s3.mkdir('bucket', region_name='eu-west-1'); s3.put('{table}', 'bucket/')")
        yield site


@pytest.fixture
def site(running_site):
    running_site.restore()
    return running_site


def test_a_run_is_the_same_although_one_worker_leaves_and_another_joins(site, undisturbed):
    site.workers["worker2"].kill()
    driver = site.run("changing")
    driver.wait_for_text("Stage: matrix")
    site.workers["worker1"].popen.terminate()
    site.restore(["worker2"])
    driver.finish()
    assert results(site.download("changing")) == undisturbed
    site.workers["worker1"].kill()


def test_a_run_is_the_same_although_a_worker_is_cut_off(site, undisturbed):
    driver = site.run("cut-off")
    driver.wait_for_text("Stage: matrix")
    dropped = f"Remove worker addr: tls://{address('worker1')}"
    before = site.scheduler.output.count(dropped)
    with network.cut_off("worker1"):
        assert driver.popen.poll() is None
        driver.finish()
        wait_for(lambda: site.scheduler.output.count(dropped) > before, "the worker to be dropped")
        site.workers["worker1"].kill()
    assert results(site.download("cut-off")) == undisturbed


@pytest.mark.parametrize("fault", ["killed", "unreachable"])
def test_a_lost_scheduler_is_a_clear_error_and_the_folder_resumes(site, undisturbed, fault):
    driver = site.run(fault)
    driver.wait_for_text("Stage: network")
    if fault == "killed":
        site.scheduler.kill()
    with network.cut_off("scheduler") if fault == "unreachable" else nullcontext():
        assert f"Error: Lost the Dask scheduler at {SCHEDULER}" in driver.finish(1)
    site.scheduler.kill()
    site.restore()
    assert "Keeping the finished matrix stage" in site.run(fault).finish()
    assert results(site.download(fault)) == undisturbed


def test_a_folder_that_workers_cannot_see_is_refused_before_any_work(site):
    output = site.simnet("run", "s3://bucket/table.csv", "--out", "on-my-disk").finish(1)
    assert "cannot read" in output
    assert "shared file system or an object store" in output
    assert "Stage:" not in output


def test_a_table_that_workers_cannot_see_is_explained(site):
    private = write_table(site.drivers_disk / "private.csv", 200_000)  # the driver reads small ones
    output = site.simnet("cluster", private, "--out", "s3://bucket/private").finish(2)
    assert str(private) in output
    assert "every worker can reach it" in output


def test_a_certificate_from_another_authority_is_turned_away(site, tmp_path):
    arguments = ("cluster", "s3://bucket/table.csv", "--out", "s3://bucket/stranger")
    output = site.simnet(*arguments, keys=write_keys(tmp_path / "keys")).finish(1)
    assert "one authority signed both certificates" in output
