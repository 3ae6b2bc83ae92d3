"""A folder of scheduled runs: one subfolder per fit, and `latest`, which names the newest."""

import re
from collections.abc import Callable
from datetime import UTC, datetime

from simnet_dist.errors import SimnetError
from simnet_dist.flows.withholding import ScheduleError
from simnet_dist.method.model import remove_model
from simnet_dist.method.run_folder import MANIFEST, RunFolder
from simnet_dist.run import drift
from simnet_dist.run.checks import SCHEMA
from simnet_dist.store import files
from simnet_dist.store.lock import LOCK_NAME, is_locked, locked
from simnet_dist.store.output import is_prediction, mark_url

CHANGED = "The input changed while it was read, so `latest` stays. The next run will read it anew."
SCORED_ROWS = "rows.txt"  # beside predictions
_POINTER = "latest"
_REJECTED = "work/rejected"
_EXTENDED = "work/fingerprint"
_PREDICTIONS = re.compile(r"predictions\.(parquet|csv|jsonl)")
_DIGITS = 12
_NAME = re.compile(rf"\d{{8}}T\d{{6}}Z-[0-9a-f]{{{_DIGITS}}}")


def advance(
    out: str,
    fingerprint: str,
    fill: Callable[[str], object],
    extend: Callable[[str], bool] = lambda _: False,
) -> tuple[str, bool]:
    """Make `latest` name a folder for `fingerprint`; return it, and whether that took work.

    `extend` may make the latest folder one, and says if it did. Otherwise `fill` gets a folder:
    that of an earlier attempt where there is one. `latest` moves only after it has returned.
    """
    check_history(out)
    with locked(out) as check_lock:
        digits = fingerprint[:_DIGITS]
        if latest := latest_folder(out):
            if _digits_of(latest) == digits:
                return latest, False
            files.remove(files.join(latest, _EXTENDED))
            if extend(latest):
                files.write_bytes(files.join(latest, _EXTENDED), digits.encode())
                return latest, True
        name = _folder_name(out, digits)
        fill(folder := files.join(out, name))
        check_lock()
        files.remove(files.join(folder, _REJECTED))
        files.write_bytes(files.join(out, _POINTER), f"{name}\n".encode())
    return folder, True


def reject(out: str, folder: str) -> None:
    """Mark a finished run as not for use, and remove those that were marked before it."""
    for name in filter(_NAME.fullmatch, files.list_names(out)):
        if (other := files.join(out, name)) != folder and _is_rejected(other):
            remove_run(other)
    files.write_bytes(files.join(folder, _REJECTED), b"")


def _is_rejected(folder: str) -> bool:
    return files.exists(files.join(folder, _REJECTED))


def older_runs(out: str) -> list[str]:
    """Name the runs other than the latest, from the newest."""
    names = [n for n in files.list_names(out) if _NAME.fullmatch(n) and n != _latest(out)]
    return [name for name in reversed(names) if _our_entries(files.join(out, name))]


def latest_folder(out: str) -> str | None:
    name = _latest(out)
    return folder if name and files.exists(folder := files.join(out, name)) else None


def check_shrinkage(before: int, now: int, max_shrink: float, what: str = "rows") -> None:
    """Refuse a table that has lost too much, as an export that was cut short has."""
    if now < before * (1 - max_shrink):
        raise ScheduleError(
            f"The table has shrunk from {before:,} {what} to {now:,}, so `latest` stays and "
            "nothing is removed. Export the table again or, if this is right, set max_shrink = 1."
        )


def prune(out: str, keep: int | None) -> list[str]:
    """Remove all but the latest and the newest other runs, `keep` in all. Returns their names."""
    if keep is None:
        return []
    with locked(out):
        runs = older_runs(out)
        states = {name: RunFolder.read(files.join(out, name)) for name in runs}
        finished = [n for n, run in states.items() if run.state == "done" or not run.command]
        finished = [n for n in finished if not _is_rejected(files.join(out, n))]
        unwanted = [n for n in runs if n not in finished[: keep - 1]]
        removed = [name for name in unwanted if not is_locked(files.join(out, name))]
        for name in removed:
            remove_run(files.join(out, name))
    return removed


def _our_entries(folder: str) -> list[str]:
    """List what we wrote in a folder. `run.json` comes last, so that a removal can be resumed."""
    if files.is_file(folder):
        return []
    present = files.list_names(folder)
    if MANIFEST not in present:
        scores = filter(_PREDICTIONS.fullmatch, present)
        urls = [url for name in scores if is_prediction(url := files.join(folder, name))]
        ours = [each.rpartition("/")[2] for url in urls for each in (url, mark_url(url))]
        return [SCORED_ROWS, *ours] if ours else []
    try:
        run = RunFolder.read(folder)
    except SimnetError:
        return []
    ours = [name for name in run.entries if name in present]
    if SCHEMA in ours and files.digest(run.path(SCHEMA)) not in run.schema_digests:  # edited
        ours = [name for name in ours if not name.startswith("schema")]
    if drift.may_write_page(run.path(drift.PAGE)):
        ours.append(drift.PAGE)
    return [*ours, LOCK_NAME, MANIFEST]


def remove_run(folder: str) -> None:
    """Remove what we wrote in a run's folder, and the folder if that was all."""
    for name in _our_entries(folder):
        if name == "model":
            remove_model(files.join(folder, name))
        if name != "model" or not files.list_names(files.join(folder, name)):
            files.remove(files.join(folder, name))
    if not files.list_names(folder):
        files.remove(folder)


def check_history(out: str) -> None:
    """Refuse a place where `latest` would hide or replace something else."""
    latest = _latest(out)
    is_foreign = latest is not None and not _NAME.fullmatch(latest)
    if is_foreign or files.is_file(out) or files.exists(files.join(out, MANIFEST)):
        raise ScheduleError(
            f"{out} is in use, and not by a schedule. A schedule keeps one folder per input "
            "below `out`: give it a folder of its own."
        )


def _latest(out: str) -> str | None:
    pointer = files.join(out, _POINTER)
    if not files.exists(pointer):
        return None
    content = files.read_bytes(pointer) if files.is_file(pointer) else b""
    return content.decode(errors="replace").strip()


def _digits_of(folder: str) -> str | None:
    """Return the fingerprint of a folder's input, or None after an append that no tick noted."""
    if files.exists(url := files.join(folder, _EXTENDED)):
        return files.read_bytes(url).decode()
    run = RunFolder.read(folder)
    return None if run.updates or run.state == "updating" else folder[-_DIGITS:]


def _folder_name(out: str, digits: str) -> str:
    for name in files.list_names(out):
        is_named = _NAME.fullmatch(name) and name.endswith(digits) and name != _latest(out)
        if is_named and _digits_of(files.join(out, name)) == digits:
            return name
    return f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{digits}"
