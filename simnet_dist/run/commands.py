"""The commands that run stages, and the room in which each stage lives.

A room is a package with the standard files: `options.py`, whose first class is the stage's section
of the configuration, `stage.py` with `STAGE`, and `report.py`. They are imported on first use, so
that `--help` stays quick.
"""

from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from simnet_dist.method.stage import Stage


@dataclass(frozen=True)
class Command:
    summary: str
    stages: tuple[str, ...]  # between ingest and report, in the order of running
    flags: tuple[str, ...] = ()  # the shared settings that it offers, beside out, target and seed
    defaults: dict[str, Any] = field(default_factory=dict)  # its own, for the section `read`
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)  # that it forces, by section
    together: tuple[str, ...] = ()  # the last stages, of which none reads another's outputs
    is_flow: bool = False  # long enough for Prefect, and for Dask workers on all but tiny tables
    is_job: bool = False  # counts missing values at their expected distance by default


def job(summary: str, stage: str, *flags: str, **defaults: Any) -> Command:
    defaults |= {"split": "random"}  # a job sets no rows aside, so a repeating id stays an input
    return Command(summary, (stage,), (*flags, "parts"), defaults, is_job=True)


COMMANDS = {
    "run": Command(
        "Do it all: matrix, clusters, similarity network, DANN and report.",
        # The split comes first, so that a bad test table is found early.
        ("split", "metric", "matrix", "clusters", "network", "dann"),
        ("test", "exact_csv", "parts"),
        together=("clusters", "network", "dann"),
        is_flow=True,
    ),
    "matrix": Command(
        "Store the Gower matrix of TABLE in zarr.",
        ("matrix",),
        settings={"matrix": {"mode": "always"}},
    ),
    "cluster": Command(
        "Cluster the rows of TABLE around medoids.", ("metric", "clusters"), ("exact_csv", "parts")
    ),
    "neighbors": Command(
        "Find each row's exact nearest neighbours.", ("neighbors",), ("query", "parts")
    ),
    "train": Command("Train and score a similarity network.", ("split", "network"), ("test",)),
    "embed": Command(
        "Embed the rows with a distance-based neural network.", ("split", "dann"), ("test", "parts")
    ),
    "match": job(
        "Pair treated rows with controls, or the rows of two tables.",
        "match",
        "exact_csv",
        infer_words=True,
    ),
    "lookalikes": Command(
        "Rank a pool's rows by how much they look like seed rows: give SEEDS, then POOL.",
        ("lookalikes",),
        ("exact_csv", "parts"),
    ),
    "impute": job("Fill each missing cell from the rest of its row.", "impute"),
    "duplicates": job(
        "Group the rows that describe the same thing.",
        "duplicates",
        "exact_csv",
        infer_text=True,
        stack=True,
    ),
    "link": job(
        "Find the rows of two tables that describe the same thing.",
        "link",
        "exact_csv",
        infer_text=True,
        stack=True,
        find_pairs=True,
    ),
    "outliers": job("Rank rows by how strange they are.", "outliers", "query", "exact_csv"),
}

# These have no options of their own. Each is the module of that name in this package.
COMMON_STAGES = ("ingest", "split", "metric", "report")
# Any other stage lives in the package that has its name.
_ROOMS = dict.fromkeys(COMMON_STAGES, "run") | {
    "matrix": "gower.matrix",
    "neighbors": "gower.neighbors",
    "clusters": "cluster",
    "match": "matching",
    "link": "duplicates.link",
    "lookalikes": "lookalike",
}


def all_stages() -> list[str]:
    """List every stage, each after those that it builds on."""
    named = (stage for command in COMMANDS.values() for stage in command.stages)
    return ["ingest", *dict.fromkeys(named), "report"]


def room_of(stage: str) -> str:
    """Return the name of a stage's package, such as "simnet_dist.gower.matrix"."""
    return f"simnet_dist.{_ROOMS.get(stage, stage)}"


def stage_named(name: str) -> "Stage":
    module = name if name in COMMON_STAGES else "stage"
    return import_module(f"{room_of(name)}.{module}").STAGE
