"""All settings of a run: the keys of a configuration file."""

from typing import Literal

from pydantic import Field

from simnet_dist.options.base import Options, option
from simnet_dist.options.clusters import ClusterOptions
from simnet_dist.options.compute import ComputeOptions
from simnet_dist.options.dann import DannOptions
from simnet_dist.options.jobs import DuplicateOptions, ImputeOptions, MatchOptions, OutlierOptions
from simnet_dist.options.matrix import MatrixOptions
from simnet_dist.options.neighbors import NeighborOptions
from simnet_dist.options.network import NetworkOptions
from simnet_dist.options.table import TableOptions

Source = str | list[str]
MAX_SHRINK = 0.33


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
