"""All settings of a run: the keys of a configuration file."""

from pydantic import Field

from simnet_dist.options.base import Options
from simnet_dist.options.clusters import ClusterOptions
from simnet_dist.options.compute import ComputeOptions
from simnet_dist.options.dann import DannOptions
from simnet_dist.options.matrix import MatrixOptions
from simnet_dist.options.neighbors import NeighborOptions
from simnet_dist.options.network import NetworkOptions
from simnet_dist.options.table import TableOptions

Source = str | list[str]


class RunConfig(Options):
    table: Source = Field(description="The input: a file, folder, glob or URL, or several.")
    out: str = Field(min_length=1, description="The run folder.")
    target: str | None = Field(None, description="The column to predict.")
    test: Source | None = Field(None, description="Rows to score on, in place of held-out ones.")
    query: Source | None = Field(None, description="Rows whose neighbours are sought in the table.")
    holdout: float = Field(0.2, gt=0, lt=1, description="The share held out without `test`.")
    seed: int = Field(0, ge=0, description="Decides every random choice.")
    exact_csv: bool = Field(False, description="Leave text that looks like a formula as it is.")
    read: TableOptions = Field(default_factory=TableOptions)
    matrix: MatrixOptions = Field(default_factory=MatrixOptions)
    clusters: ClusterOptions = Field(default_factory=ClusterOptions)
    neighbors: NeighborOptions = Field(default_factory=NeighborOptions)
    network: NetworkOptions = Field(default_factory=NetworkOptions)
    dann: DannOptions = Field(default_factory=DannOptions)
    compute: ComputeOptions = Field(default_factory=ComputeOptions)
