"""The format version that every stored manifest carries."""

from typing import Any

from simnet_dist import __version__
from simnet_dist.errors import InputError

FORMAT_VERSION = 3


def format_stamp(version: int) -> dict[str, Any]:
    return {"format_version": version, "simnet_dist": __version__}


def check_format(document: Any, url: str, newest: int = FORMAT_VERSION) -> None:
    """Refuse a manifest that is not ours, or that a later release wrote."""
    version = document.get("format_version") if isinstance(document, dict) else None
    if not isinstance(version, int) or "simnet_dist" not in document:
        raise InputError(f"{url} was not written by simnet-dist. Choose another folder.")
    if version > newest:
        raise InputError(
            f"{url} has format version {version}, and this release reads up to "
            f"{newest}. Upgrade simnet-dist."
        )
