"""Spot credentials in settings, which run folders and Prefect store in clear text."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from simnet_dist.errors import InputError

_NAME = r"(password|passwd|secret|token|(secret|access|api|account)[_-]?key([_-]?id)?)"
_SECRET_NAME = re.compile(rf"{_NAME}$", re.IGNORECASE)
_SECRET_URL = re.compile(
    r"://[^/@\s]*:[^/\s]*@"  # a password
    rf"|://\S*[?&]([\w-]*(signature|credential|{_NAME})|sig|key)=",  # a signed query
    re.IGNORECASE,
)
_SECRET_TEXT = re.compile(
    rf"{_NAME}=[\"']?[^$`\"'\s]"  # unless a shell looks the value up
    r"|-----BEGIN [A-Z ]*PRIVATE KEY",
    re.IGNORECASE,
)


def find_secret(settings: Mapping[str, Any]) -> str | None:
    """The dotted name of the first cluster setting that holds a credential."""
    for place, text in _texts(settings):
        if _SECRET_NAME.search(place) or _SECRET_URL.search(text) or _SECRET_TEXT.search(text):
            return place
    return None


def refuse_secret_urls(settings: Mapping[str, Any]) -> None:
    """For settings of any kind, among which "token" may just be the name of a column."""
    for place, text in _texts(settings):
        if _SECRET_URL.search(text):
            raise InputError(
                f"The URL in {place} holds a password or signature, which would be stored in "
                "clear text. Give a plain URL, and the credentials in the environment."
            )


def _texts(value: Any, place: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield place, value
    elif isinstance(value, Mapping):
        if "name" in value and "value" in value:  # how Kubernetes lists variables
            value = {str(value["name"]): value["value"]}
        for key, item in value.items():
            yield from _texts(item, f"{place}.{key}".lstrip("."))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, place)
