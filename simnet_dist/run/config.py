"""All settings of a run, from a TOML file and from flags."""

import os
import re
import tomllib
from collections.abc import Mapping
from importlib import import_module
from typing import Any, Literal

from pydantic import Field, ValidationError, create_model

from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.method.options import RunOptions
from simnet_dist.options import Options, declared, explain, option, reasons, refuse_secret_urls
from simnet_dist.run.commands import COMMON_STAGES, all_stages, room_of
from simnet_dist.store import files

MAX_SHRINK = 0.33

# An option is a location if its flag takes one of these forms, or if it is listed below.
_LOCATION_FORMS = (" TABLE", " DIR", " FILE", " MATRIX")
_LOCATIONS = ("table", "dann.targets", "compute.tls_ca_file", "compute.tls_cert", "compute.tls_key")
_MISSING = {
    "table": "Name the TABLE to read, or set `table` in the --config file.",
    "out": "Say where the results go with --out, or set `out` in the --config file.",
}


def _section_of(stage: str) -> Any:
    """Make a stage's section from the first options class that its room defines."""
    module = import_module(f"{room_of(stage)}.options")
    classes = (item for item in vars(module).values() if isinstance(item, type))
    kind = next(c for c in classes if c.__module__ == module.__name__ and issubclass(c, Options))
    return kind, Field(default_factory=kind)


_SECTIONS = {name: _section_of(name) for name in all_stages() if name not in COMMON_STAGES}
_StageSections: Any = create_model("StageSections", __base__=Options, **_SECTIONS)


class RunConfig(_StageSections, RunOptions):
    """The shared settings, a section for each stage, and the settings of a schedule."""

    refit: Literal["when due", "always", "never"] = option(
        "when due",
        "On a schedule: whether new rows are fitted anew, or are only appended until they drift.",
    )
    keep: int | None = option(None, "On a schedule: how many runs to keep; by default all.", ge=1)
    max_shrink: float = option(
        MAX_SHRINK,
        "On a schedule: the share of the latest run's rows that the table may lose; 1 allows any.",
        ge=0,
        le=1,
    )
    max_worsening: float = option(
        0.05,
        "On a schedule: the share by which the model in use may err less than a refit that "
        "replaces it; 1 allows any refit.",
        ge=0,
        le=1,
    )


def load_config(path: str | None, overrides: Mapping[str, Any] | None = None) -> RunConfig:
    """Read a configuration file, if any, and lay dotted `overrides` over it.

    Relative locations start at the file's folder, or for overrides at the working directory.
    """
    document: dict[str, Any] = {}
    if path is not None:
        url = files.absolute(path)
        document = _read_toml(url)
        if "columns" in document:
            raise InputError(f"{path} is a schema, not a configuration. Pass it as --schema.")
        _anchor(document, url.rpartition("/")[0] + "/")
    overrides = overrides or {}
    if "compute.scheduler" in overrides and isinstance(compute := document.get("compute"), dict):
        document["compute"] = {k: v for k, v in compute.items() if not k.startswith("cluster")}
    for key, value in overrides.items():
        *sections, name = key.split(".")
        section = document
        for part in sections:
            section = section.setdefault(part, {})
            if not isinstance(section, dict):
                raise InputError(f"In {path}, `{part}` must be a section: write [{part}].")
        is_by_column = isinstance(value, dict) and isinstance(section.get(name), dict)
        section[name] = section[name] | value if is_by_column else value
    refuse_secret_urls(document)
    _anchor(document, os.getcwd())
    try:
        return RunConfig.model_validate(document)
    except ValidationError as error:
        raise InputError(_explain(error, path)) from None


def _read_toml(url: str) -> dict[str, Any]:
    if not files.is_file(url):
        raise InputError(f"The configuration file {url} does not exist. Check its name.")
    try:
        return tomllib.loads(files.read_bytes(url).decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{url} is not valid TOML in UTF-8: {error}.") from None


def _anchor(document: dict[str, Any], base: str) -> None:
    """Make the document's relative locations absolute, starting at `base`."""

    def anchored(location: Any) -> Any:
        if isinstance(location, list | tuple):
            return [anchored(item) for item in location]
        if not isinstance(location, str | os.PathLike) or not location:
            return location
        text = os.path.expanduser(location)
        if prefix := re.match(r"(sqlite|duckdb):///", text):
            return prefix[0] + anchored(text[prefix.end() :])
        return files.absolute(os.path.join(base, text) if files.is_local(text) else text)

    for key, field in RunConfig.dotted_fields():
        if not (key in _LOCATIONS or (declared(field, "flag") or "").endswith(_LOCATION_FORMS)):
            continue
        section_name, _, name = key.rpartition(".")
        section = document.get(section_name) if section_name else document
        if isinstance(section, dict) and name in section:
            section[name] = anchored(section[name])


def _explain(error: ValidationError, path: str | None) -> str:
    known = dict(RunConfig.dotted_fields())
    problems = error.errors()
    key = ".".join(map(str, problems[0]["loc"]))
    if problems[0]["type"] == "missing" and key in _MISSING:
        return _MISSING[key]
    if problems[0]["type"] == "extra_forbidden":
        sections = {name.partition(".")[0] for name in known}
        where = f" in {path}" if path else ""
        return f"Unknown setting {quote(key)}{where}. {suggest(key, [*known, *sorted(sections)])}"
    key = next((name for name in known if f"{key}.".startswith(f"{name}.")), key)
    related = [p for p in problems if ".".join(map(str, p["loc"])).startswith(key)]
    if isinstance(problems[0]["input"], dict) or key.startswith("compute") or key not in known:
        return f"Bad setting `{key}`: {reasons(related)}."  # the value may be a secret
    return explain(key, known[key], related)
