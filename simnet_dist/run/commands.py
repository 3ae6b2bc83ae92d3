"""Which stages there are, and which of them each command runs. This loads fast, for `--help`."""

from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from simnet_dist.method.stage import Stage


@dataclass(frozen=True)
class Command:
    summary: str
    stages: tuple[str, ...]  # between FIRST and LAST, in the order of running
    reuses: tuple[str, ...] = ()  # stages whose outputs are read if the folder has them
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)  # that it implies, by section
    together: tuple[str, ...] = ()  # the last stages, of which none reads another's outputs
    is_flow: bool = False  # long enough for Prefect and for Dask workers, however small the table
    reading: dict[str, Any] = field(default_factory=dict)  # its own defaults for the section `read`


def _job(summary: str, stage: str, **reading: Any) -> Command:
    return Command(summary, (stage,), reading=reading)


COMMANDS = {
    "run": Command(
        "Do it all: matrix, clusters, similarity network, DANN and report.",
        ("split", "matrix", "clusters", "network", "dann"),  # a bad test table is found early
        together=("clusters", "network", "dann"),
        is_flow=True,
    ),
    "matrix": Command(
        "Store the Gower matrix of TABLE in zarr.",
        ("matrix",),
        settings={"matrix": {"mode": "always"}},
    ),
    "cluster": Command("Cluster the rows of TABLE around medoids.", ("clusters",), ("matrix",)),
    "neighbors": Command("Find each row's exact nearest neighbours.", ("neighbors",)),
    "train": Command("Train and score a similarity network.", ("split", "network"), ("matrix",)),
    "embed": Command(
        "Embed the rows with a distance-based neural network.", ("split", "dann"), ("matrix",)
    ),
    "match": _job("Pair treated rows with controls, or the rows of two tables.", "match"),
    "impute": _job("Fill each missing cell from the nearest rows that have it.", "impute"),
    "duplicates": _job(
        "Group the rows that describe the same thing.", "duplicates", infer_text=True
    ),
    "outliers": _job("Rank rows by how far they lie from their nearest rows.", "outliers"),
}


def stage_named(name: str) -> "Stage":
    """Imported on first use: each stage brings in its own numerical libraries."""
    return import_module(f"simnet_dist.{_MODULES.get(name, name + '.stage')}").STAGE


_MODULES = {
    "ingest": "run.ingest",
    "split": "run.split",
    "report": "run.report",
    "matrix": "gower.matrix.stage",
    "neighbors": "gower.neighbors.stage",
    "clusters": "cluster.stage",
    "match": "matching.stage",
}
