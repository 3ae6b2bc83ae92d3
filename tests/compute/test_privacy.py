"""What the machine's other users can reach of a cluster that we start, and of its scratch."""

import os
import stat
import tempfile

import numpy as np
import psutil
import pytest
from distributed import Client, Security

from simnet_dist.compute.dask_executor import DaskExecutor
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.compute.local_cluster import local_cluster


def listening_ports(*pids):
    sockets = [socket for pid in pids for socket in psutil.Process(pid).net_connections()]
    return {socket.laddr.port for socket in sockets if socket.status == psutil.CONN_LISTEN}


def test_the_local_cluster_admits_only_its_own_client():
    before = listening_ports(os.getpid())
    with local_cluster(1, None) as client:
        address = client.scheduler.address
        ((worker, pid),) = client.run(os.getpid).items()
        addresses = [address, worker, client.cluster.workers[0].address]
        assert all(each.startswith("tls://127.0.0.1:") for each in addresses)
        ports = {int(each.rpartition(":")[2]) for each in addresses}
        assert listening_ports(os.getpid(), pid) - before == ports

        # It trusts the scheduler, so that it is the scheduler that turns it away.
        stranger = Security.temporary()
        stranger.tls_ca_file = client.security.tls_ca_file
        for target, security in [(address.replace("tls", "tcp"), None), (address, stranger)]:
            with pytest.raises(OSError, match=r"(?i)connect|closed|ssl"):
                Client(target, security=security, timeout=0.5, set_as_default=False)
        assert client.submit(abs, -1).result() == 1


@pytest.fixture
def umask_zero():
    before = os.umask(0)
    yield
    os.umask(before)


@pytest.mark.usefixtures("umask_zero")
@pytest.mark.parametrize(("work_dir", "scratch"), [(0o755, 0o700), (0o1777, 0o700), (0o775, 0o770)])
def test_scratch_admits_no_mere_reader_of_the_work_folder(tmp_path, work_dir, scratch):
    tmp_path.chmod(work_dir)
    with ThreadExecutor(1, str(tmp_path)) as executor:
        for _ in range(2):
            executor.allocate((5, 2), float).write(0, np.ones((5, 2)))
            assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()] == [scratch]
            executor.clear_scratch()


def test_rows_for_a_client_are_private_in_the_temporary_folder(client, tmp_path, monkeypatch):
    tmp_path.chmod(0o1777)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with DaskExecutor(client) as executor:
        executor.share(np.ones((5, 2)))
        assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()] == [0o700]
