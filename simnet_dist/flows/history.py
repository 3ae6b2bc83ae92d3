"""A folder of scheduled runs: one subfolder per input, and `latest`, which names the newest."""

import re
from collections.abc import Callable
from datetime import UTC, datetime

from simnet_dist.errors import InputError
from simnet_dist.store import files
from simnet_dist.store.lock import locked
from simnet_dist.store.run_folder import MANIFEST

_POINTER = "latest"
_DIGITS = 12
_NAME = re.compile(rf"\d{{8}}T\d{{6}}Z-([0-9a-f]{{{_DIGITS}}})")


def advance(out: str, fingerprint: str, fill: Callable[[str], object]) -> tuple[str, bool]:
    """Make `latest` name a folder for `fingerprint`; return it, and whether `fill` was needed.

    `fill` gets the folder of an earlier attempt where there is one, so that it can resume.
    `latest` moves only after it has returned.
    """
    check_history(out)
    with locked(out) as check_lock:
        name = _folder_name(out, fingerprint[:_DIGITS])
        folder = files.join(out, name)
        if name == _latest(out) and files.exists(folder):
            return folder, False
        fill(folder)
        check_lock()
        files.write_bytes(files.join(out, _POINTER), f"{name}\n".encode())
    return folder, True


def check_history(out: str) -> None:
    """Refuse a place where `latest` would hide or replace something else."""
    latest = _latest(out)
    is_foreign = latest is not None and not _NAME.fullmatch(latest)
    if is_foreign or files.is_file(out) or files.exists(files.join(out, MANIFEST)):
        raise InputError(
            f"{out} is in use, and not by a schedule. A schedule keeps one folder per input "
            "below `out`: give it a folder of its own."
        )


def _latest(out: str) -> str | None:
    pointer = files.join(out, _POINTER)
    if not files.exists(pointer):
        return None
    content = files.read_bytes(pointer) if files.is_file(pointer) else b""
    return content.decode(errors="replace").strip()


def _folder_name(out: str, digits: str) -> str:
    for name in files.list_names(out):
        if (match := _NAME.fullmatch(name)) and match[1] == digits:
            return name
    return f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{digits}"
