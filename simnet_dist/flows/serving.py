"""Keep a configuration file's run up to date on a schedule, from this process."""

import asyncio
import logging
import re
import signal
import socket
import threading
import zlib
from contextlib import suppress
from datetime import timedelta
from pathlib import PurePosixPath
from typing import Any

from simnet_dist import progress
from simnet_dist.compute.interrupts import Terminated, sigint_blocked
from simnet_dist.errors import InputError, quote
from simnet_dist.flows.history import check_history
from simnet_dist.flows.server import prefect_api
from simnet_dist.options import refuse_secret_urls
from simnet_dist.run.config import load_config
from simnet_dist.store import files


def serve(config_file: str, *, cron: str | None, interval: float | None) -> None:
    """Run until Ctrl-C or SIGTERM. Each run reads the file anew."""
    location = files.absolute(config_file)
    config = load_config(location, {})
    refuse_secret_urls({"CONFIG": location, **config.model_dump()})
    check_history(config.out)
    schedule = _schedule(cron, interval)
    with prefect_api(scheduling=True) as api:
        from prefect import get_client
        from prefect.runner import Runner
        from prefect.types.entrypoint import EntrypointType

        from simnet_dist.flows.scheduled import pipeline

        name = _deployment_name(location)
        runner = Runner(name=name, limit=1)
        deployment: Any = runner.add_flow(
            pipeline,
            name=name,
            schedule=schedule,
            parameters={"config": location},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        if interval:  # Prefect would let the first interval pass
            with get_client(sync_client=True) as client:
                client.create_flow_run_from_deployment(deployment)
        when = f"now and every {interval:g} s" if interval else f"at {quote(cron)} (UTC)"
        progress.notify(
            f"Serving {pipeline.name}/{name} {when}, with results in {config.out}.\n"
            f"Prefect is at {api.removesuffix('/api')}. Stop with Ctrl-C."
        )
        for chatty in ("prefect.runner", "prefect.flow_runs.runner"):
            logging.getLogger(chatty).setLevel(logging.WARNING)
        if asyncio.run(_until_stopped(runner)):
            raise Terminated


async def _until_stopped(runner: Any) -> bool:
    """On either signal the runner ends its run and pauses the deployment. True for SIGTERM."""
    stop, was_terminated = runner.handle_sigterm, False

    def terminate(*_: object) -> None:
        nonlocal was_terminated
        if not was_terminated:
            was_terminated = True
            stop()

    runner.handle_sigterm = terminate  # which `start` installs
    with suppress(NotImplementedError):  # Windows
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, stop)
    # Some thread must be left to receive the signal.
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    with sigint_blocked():
        await runner.start()
    return was_terminated


def _schedule(cron: str | None, interval: float | None) -> Any:
    from prefect.schedules import Cron, Interval

    if interval:
        return Interval(timedelta(seconds=interval))
    try:
        return Cron(str(cron))
    except ValueError as error:
        raise InputError(
            f"{quote(cron)} is not a cron expression. Give minute, hour, day, month and weekday "
            "in quotes, such as '0 2 * * *' for 02:00 UTC daily."
        ) from error


def _deployment_name(location: str) -> str:
    """Two files of one name must not replace each other's deployment."""
    stem = re.sub(r"[^\w-]+", "-", PurePosixPath(location).stem)
    return f"{stem}-{zlib.crc32(f'{socket.gethostname()}:{location}'.encode()):08x}"
