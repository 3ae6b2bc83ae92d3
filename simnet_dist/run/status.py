"""The state of a run folder, without changing it."""

from typing import Any

from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.errors import InputError
from simnet_dist.method.integrity import find_damage
from simnet_dist.method.run_folder import RunFolder, latest_run
from simnet_dist.store import files
from simnet_dist.store.lock import is_locked


def run_status(location: str, *, verify: bool = False) -> dict[str, Any]:
    """Report each stage's state and time and, with `verify`, the paths of damaged data."""
    folder = RunFolder.read(latest_run(files.absolute(location)))
    if not folder.command:
        raise InputError(f"{folder.url} has no run.json. Give the --out folder of a run.")
    shown = (
        {}
        if is_locked(folder.url)
        else {"running": "interrupted", "updating": "update interrupted"}
    )
    status: dict[str, Any] = {
        "folder": folder.url,
        "state": shown.get(folder.state, folder.state),
        "error": folder.error,
        "updates": folder.updates,
        "stages": {
            name: {"state": shown.get(record.state, record.state), "seconds": record.seconds}
            for name, record in folder.stages.items()
        },
    }
    if verify:
        finished = [record for record in folder.stages.values() if record.state == "done"]
        with ThreadExecutor() as executor:
            damage = [find_damage(folder, record, executor) for record in finished]
        status["damaged"] = [name for names in damage for name in names]
    return status
