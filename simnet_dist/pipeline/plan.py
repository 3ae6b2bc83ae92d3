"""Which stages a command runs, and the fingerprints that decide whether their work is current."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

from simnet_dist.errors import InputError
from simnet_dist.ingest.configured import schema_target
from simnet_dist.ingest.source_files import fingerprint
from simnet_dist.options.base import Options
from simnet_dist.options.matrix import MatrixOptions
from simnet_dist.options.run import RunConfig
from simnet_dist.stages import ingest as tables
from simnet_dist.stages.stage import Metrics, StageContext
from simnet_dist.store import files
from simnet_dist.store.run_folder import RunFolder

# In the order of running. The split comes early, so that a bad test table is found early.
_COMMANDS = {
    "run": ("ingest", "split", "matrix", "clusters", "network", "dann"),
    "matrix": ("ingest", "matrix"),
    "cluster": ("ingest", "clusters"),
    "neighbors": ("ingest", "neighbors"),
    "train": ("ingest", "split", "network"),
    "embed": ("ingest", "split", "dann"),
}
OUTPUTS = {
    "ingest": ("table.zarr",),
    "split": (),
    "matrix": ("matrix.zarr",),
    "clusters": ("clusters.parquet", "medoids.csv"),
    "neighbors": ("neighbors.parquet",),
    "network": (),
    "dann": ("embedding.parquet",),
    "report": ("metrics.json", "report.html"),
}


@dataclass(frozen=True)
class Step:
    name: str
    run: Callable[[StageContext], Metrics]
    parameters: dict[str, Any]
    # Its own fingerprint, and that of each stage that it builds on.
    fingerprints: dict[str, str]


def stage_names(config: RunConfig, command: str) -> list[str]:
    if command == "train" and config.target is None:
        raise InputError("Name the column to predict with --target.")
    if config.test is not None and config.target is None:
        raise InputError("A --test table is for scoring predictions. Name the --target too.")
    supervised = () if config.target is not None else ("split", "network")
    return [name for name in _COMMANDS[command] if name not in supervised]


def for_command(config: RunConfig, command: str) -> RunConfig:
    """The settings with what the schema file and the command itself add."""
    config = config.model_copy(update={"target": config.target or schema_target(config.read)})
    if command != "matrix":
        return config
    return config.model_copy(update={"matrix": config.matrix.model_copy(update={"mode": "always"})})


def plan_steps(config: RunConfig, command: str, folder: RunFolder) -> dict[str, Step]:
    ingest, *names = stage_names(config, command)
    steps = {ingest: _step(ingest, config, {})}
    if command in ("cluster", "train", "embed") and config.matrix.mode != "never":
        record = folder.stages["matrix"] if folder.is_done("matrix") else None
        this_table = steps[ingest].fingerprints[ingest]
        if record and record.arrays and record.fingerprints[ingest] == this_table:
            # The stage is planned so that the folder's matrix is verified before it is read.
            config = config.model_copy(update={"matrix": MatrixOptions(**record.parameters)})
            names.insert(0, "matrix")
    for name in names:
        steps[name] = _step(name, config, steps)
    return steps


def digest(document: Any) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:32]


def _step(name: str, config: RunConfig, earlier: dict[str, Step]) -> Step:
    reads_matrix = "matrix" in earlier and config.matrix.mode != "never"
    run, parameters = _define(name, config, config.matrix.dtype if reads_matrix else "float32")
    needs = ("ingest", "split") if name in ("network", "dann") else ("ingest",)
    upstream = {need: earlier[need].fingerprints[need] for need in needs if need in earlier}
    # Whether a matrix is stored does not change its content.
    deciding = {"dtype": config.matrix.dtype} if name == "matrix" else parameters
    return Step(name, run, parameters, upstream | {name: digest([upstream, deciding])})


def _define(
    name: str, config: RunConfig, matrix_dtype: str
) -> tuple[Callable[[StageContext], Metrics], dict[str, Any]]:
    """A stage's function, and all that decides its result."""
    seed = {"seed": config.seed}
    match name:
        case "ingest":
            content = fingerprint(config.table)
            read = _chosen(config.read)
            read["schema"] = config.read.schema_file and files.digest(config.read.schema_file)
            parameters = {"table": content, "target": config.target, **read}
            return partial(tables.ingest_table, config=config, content=content), parameters
        case "split":
            test = None if config.test is None else fingerprint(config.test)
            parameters = {"test": test} if test else {"holdout": config.holdout, **seed}
            return partial(tables.split_rows, config=config, test_content=test), parameters
        case "matrix":
            return partial(_run, "matrix:store_matrix", config.matrix), _chosen(config.matrix)
        case "clusters":
            parameters = _chosen(config.clusters) | seed | {"exact_csv": config.exact_csv}
            own = config.clusters.distances
            parameters["distances"] = _folder_content(own) if own else matrix_dtype
            return partial(_run, "clusters:cluster", config.clusters), parameters
        case "neighbors":
            query = None if config.query is None else fingerprint(config.query)
            parameters = _chosen(config.neighbors) | {"query": query}
            return partial(_find_neighbors, config, query), parameters
        case "network":
            return partial(_run, "network:train", config.network), _chosen(config.network) | seed
        case _:
            parameters = _chosen(config.dann) | seed
            if config.dann.targets:
                parameters["targets"] = _folder_content(config.dann.targets)
            return partial(_run, "dann:embed", config.dann), parameters


def _run(function: str, options: Options, context: StageContext, *arguments: Any) -> Metrics:
    """Import a stage only when it runs: each brings in its own numerical libraries."""
    module, _, name = function.partition(":")
    return getattr(import_module(f"simnet_dist.stages.{module}"), name)(
        context, options, *arguments
    )


def _find_neighbors(config: RunConfig, query_content: str | None, context: StageContext) -> Metrics:
    query = tables.read_query(context, config, query_content)
    return _run("neighbors:find_neighbors", config.neighbors, context, query)


def _chosen(options: Options) -> dict[str, Any]:
    """Without defaults, so that a setting added by a later release outdates no folder."""
    return options.model_dump(mode="json", by_alias=True, exclude_defaults=True)


def _folder_content(url: str) -> str:
    if not files.exists(url):
        raise InputError(f"The matrix {url} does not exist. Check its name.")
    parts = [url] if files.is_file(url) else [files.join(url, n) for n in files.list_files(url)]
    return digest([files.digest(part) for part in parts])
