"""Spot credentials in settings, which run folders and Prefect store in clear text."""

import re
from collections.abc import Mapping
from typing import Any

_NAME = r"(password|passwd|secret|token|(secret|access|api|account)[_-]?key([_-]?id)?)"
_SECRET_NAME = re.compile(rf"{_NAME}$", re.IGNORECASE)
_SECRET_TEXT = re.compile(
    r"://[^/@\s]*:[^/\s]*@"  # a URL with a password
    r"|://\S*[?&]([\w-]*(signature|credential|token)|sig|key)="  # a signed URL
    rf"|{_NAME}=[\"']?[^$`\"'\s]"  # NAME=value, unless the shell looks the value up
    r"|-----BEGIN [A-Z ]*PRIVATE KEY",
    re.IGNORECASE,
)


def find_secret(settings: Any, place: str = "") -> str | None:
    """The dotted name of the first setting that holds a credential; never its value."""
    if isinstance(settings, str):
        return place if _SECRET_NAME.search(place) or _SECRET_TEXT.search(settings) else None
    if isinstance(settings, Mapping):
        if "name" in settings and "value" in settings:  # how Kubernetes lists variables
            settings = {settings["name"]: settings["value"]}
        parts = [(item, f"{place}.{key}".lstrip(".")) for key, item in settings.items()]
    else:
        parts = [(item, place) for item in settings] if isinstance(settings, list | tuple) else []
    return next(filter(None, (find_secret(*part) for part in parts)), None)
