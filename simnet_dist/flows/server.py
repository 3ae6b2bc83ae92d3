"""Reach the configured Prefect API, or start a private server that ends with this process.

Prefect's own temporary server cannot schedule, dies of Ctrl-C before the run has been
recorded, and outlives a killed parent.
"""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

import psutil

from simnet_dist import progress
from simnet_dist.errors import SimnetError
from simnet_dist.flows.settings import prefect_api_configured, unset_defaults
from simnet_dist.store.files import without_secrets

_HOST = "127.0.0.1"
_KEY = "PREFECT_SERVER_API_AUTH_STRING"
_USUAL_PORT = 4200
_START_SECONDS = 300
_STOP_SECONDS = 15


@contextmanager
def prefect_api(*, scheduling: bool = False) -> Iterator[str]:
    """Yield the URL of an API that answers. With `scheduling`, our own also has the web UI."""
    if prefect_api_configured():
        yield _reachable_api()
        return
    progress.notify("Starting a Prefect server for this command, since none is configured.")
    port = _free_port(_USUAL_PORT if scheduling else 0)
    url = f"http://{_HOST}:{port}/api"
    key = os.environ.get(_KEY) or f"simnet:{secrets.token_urlsafe(24)}"
    with _server(port, key, scheduling):
        from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

        if scheduling and not os.environ.get(_KEY):
            progress.notify(f"Its web UI asks for this password: {key}")
        with temporary_settings({PREFECT_API_URL: url, PREFECT_API_AUTH_STRING: key}):
            try:
                yield url
            finally:
                flush_prefect_queues()


def _reachable_api() -> str:
    from prefect import get_client

    with get_client(sync_client=True) as client:
        url = without_secrets(str(client.api_url)).rstrip("/")
        if error := client.api_healthcheck():
            raise SimnetError(
                f"Cannot reach the Prefect API at {url} ({error}). Start that server, or unset "
                "PREFECT_API_URL in the environment and the active Prefect profile."
            )
    return url


def flush_prefect_queues() -> None:
    """Flush Prefect's queued logs and events."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=_STOP_SECONDS)
    EventsWorker.drain_all(timeout=_STOP_SECONDS)


def _free_port(preferred: int) -> int:
    with suppress(OSError), socket.create_server((_HOST, preferred)) as probe:
        return probe.getsockname()[1]
    with socket.create_server((_HOST, 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def _server(port: int, key: str, scheduling: bool) -> Iterator[None]:
    defaults = {
        "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
        # Prefect's default lets any web page that the user visits call the API.
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": f"http://{_HOST}:{port},http://localhost:{port}",
    }
    environment = os.environ | unset_defaults(defaults)
    environment["PREFECT_API_URL"] = f"http://{_HOST}:{port}/api"
    environment[_KEY] = environment["PREFECT_API_AUTH_STRING"] = key
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(port), str(int(scheduling))],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=environment,
            start_new_session=True,
        )
        try:
            import prefect.main  # noqa: F401  (takes seconds, so let the server start meanwhile)

            _wait_until_listening(process, port, log)
            yield
        finally:
            try:
                process.communicate(timeout=_STOP_SECONDS)  # closes its standard input
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def _wait_until_listening(process: subprocess.Popen[bytes], port: int, log: IO[str]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        if _listens(process.pid, port):
            return
        time.sleep(0.1)
    log.seek(0)
    last_lines = "\n".join(log.read().strip().splitlines()[-5:])
    raise SimnetError(
        "The Prefect server did not start. Check that PREFECT_HOME (by default ~/.prefect) is "
        f"writable, or set PREFECT_API_URL to a running server. It said:\n{last_lines}"
    )


def _listens(pid: int, port: int) -> bool:
    """Whether our server listens on the port. Another program there must not get our key."""
    with suppress(psutil.Error):
        server = psutil.Process(pid)
        family = [server, *server.children()]  # on Windows, `python` is a launcher
        sockets = [each for process in family for each in process.net_connections()]
        return any(s.status == psutil.CONN_LISTEN and s.laddr[1] == port for s in sockets)
    return False


def _serve(port: int, scheduling: bool) -> None:
    def stop_with_parent() -> None:
        sys.stdin.read()
        signal.raise_signal(signal.SIGTERM)
        time.sleep(_STOP_SECONDS)
        os._exit(1)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    import uvicorn
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=not scheduling, final=True)
    uvicorn.run(app, host=_HOST, port=port, log_level="error", timeout_graceful_shutdown=2)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), bool(int(sys.argv[2])))
