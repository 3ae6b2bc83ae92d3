"""All settings of a run, from a TOML file and from flags."""

import os
import tomllib
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, ValidationError

from simnet_dist.cluster.options import ClusterOptions
from simnet_dist.compute.options import ComputeOptions
from simnet_dist.dann.options import DannOptions
from simnet_dist.duplicates.options import DuplicateOptions
from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.gower.matrix.options import MatrixOptions
from simnet_dist.gower.neighbors.options import NeighborOptions
from simnet_dist.impute.options import ImputeOptions
from simnet_dist.matching.options import MatchOptions
from simnet_dist.network.options import NetworkOptions
from simnet_dist.options import Options, explain, option, reasons, refuse_secret_urls
from simnet_dist.outliers.options import OutlierOptions
from simnet_dist.store import files
from simnet_dist.table.options import TableOptions

Source = str | list[str]
MAX_SHRINK = 0.33

_LOCATIONS = (
    *("table", "out", "test", "query", "read.schema", "clusters.distances", "clusters.like"),
    "dann.targets",
    *("compute.tls_ca_file", "compute.tls_cert", "compute.tls_key"),
)
_MISSING = {
    "table": "Name the TABLE to read, or set `table` in the --config file.",
    "out": "Say where the results go with --out, or set `out` in the --config file.",
}


class RunConfig(Options):
    table: Source = option(..., "The input: a file, folder, glob or URL, or several.")
    out: str = option(..., "The run folder: a path or URL.", flag="--out DIR", min_length=1)
    target: str | None = option(None, "The column to predict.", flag="--target COLUMN")
    test: Source | None = option(
        None,
        "Rows to score on, in place of held-out ones.",
        flag="--test TABLE",
        commands=["run", "train", "embed"],
    )
    query: Source | None = option(
        None,
        "Rows whose neighbours are sought in the table.",
        flag="--query TABLE",
        commands=["neighbors", "outliers"],
    )
    holdout: float = option(0.2, "The share held out without `test`.", gt=0, lt=1)
    seed: int = option(0, "Decides every random choice.", flag="--seed N", ge=0)
    exact_csv: bool = option(
        False,
        "Leave text that looks like a formula as it is.",
        flag="--exact-csv",
        commands=["run", "cluster", "predict", "match", "duplicates", "outliers"],
    )
    parts: bool = option(
        False,
        "Have the workers write each large output as a folder of Parquet parts.",
        flag="--parts",
        commands=[
            "run",
            "cluster",
            "neighbors",
            "embed",
            "predict",
            "match",
            "impute",
            "duplicates",
            "outliers",
        ],
    )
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
    read: TableOptions = Field(default_factory=TableOptions)
    matrix: MatrixOptions = Field(default_factory=MatrixOptions)
    clusters: ClusterOptions = Field(default_factory=ClusterOptions)
    neighbors: NeighborOptions = Field(default_factory=NeighborOptions)
    network: NetworkOptions = Field(default_factory=NetworkOptions)
    dann: DannOptions = Field(default_factory=DannOptions)
    match: MatchOptions = Field(default_factory=MatchOptions)
    impute: ImputeOptions = Field(default_factory=ImputeOptions)
    duplicates: DuplicateOptions = Field(default_factory=DuplicateOptions)
    outliers: OutlierOptions = Field(default_factory=OutlierOptions)
    compute: ComputeOptions = Field(default_factory=ComputeOptions)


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
    def anchored(location: Any) -> Any:
        if isinstance(location, list | tuple):
            return [anchored(item) for item in location]
        if not isinstance(location, str | os.PathLike) or not location:
            return location
        text = os.path.expanduser(location)
        return files.absolute(os.path.join(base, text) if files.is_local(text) else text)

    for key in _LOCATIONS:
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
