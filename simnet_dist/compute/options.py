"""Where tasks run."""

import re
from typing import Any, Literal, Self

from pydantic import ByteSize, ConfigDict, Field, field_validator, model_validator

from simnet_dist.errors import quote, suggest
from simnet_dist.options import Options, find_secret, option

_KINDS = ("auto", "threads", "local", "slurm")
_CLASS_NAME = re.compile(r"\w+(\.\w+)*[.:]\w+")
_LEAST_MEMORY = 500 * 10**6


class ComputeOptions(Options):
    """Threads, a local cluster, a running scheduler, Slurm, or any Dask cluster class."""

    model_config = ConfigDict(hide_input_in_errors=True)  # a refused value may be a secret

    cluster: str = option(
        "auto",
        '"threads", "local", "slurm" or the import name of a Dask cluster class. '
        '"auto" is a local cluster, or threads for a small job.',
    )
    scheduler: str | None = option(
        None,
        "Address of a running Dask scheduler, such as tls://host:8786.",
        flag="--scheduler ADDRESS",
    )
    workers: int | None = option(
        None,
        "Workers to start (locally, one per core by default). With a scheduler, "
        "workers to wait for.",
        flag="--workers N",
        ge=1,
    )
    memory: ByteSize | None = option(
        None,
        "Memory per worker, such as 2GB. The size of tasks follows from it.",
        flag="--memory SIZE",
    )
    device: Literal["cpu", "cuda"] = option(
        "cpu", "Where distances are computed. The results are the same.", flag="--device"
    )
    tls_ca_file: str | None = option(None, "The certificate authority's PEM file.")
    tls_cert: str | None = option(None, "Our certificate's PEM file.")
    tls_key: str | None = option(
        None, "Our private key's PEM file, unless the certificate's file holds it."
    )
    cluster_options: dict[str, Any] = Field(
        default_factory=dict,
        description="Keyword arguments for the Slurm or named cluster class, without secrets.",
    )
    timeout: float = option(600, "Seconds to wait while the cluster has no worker.", gt=0)

    @field_validator("cluster")
    @classmethod
    def _known_kind(cls, name: str) -> str:
        if name not in _KINDS and not _CLASS_NAME.fullmatch(name):
            raise ValueError(
                f"{quote(name)} is not a kind of cluster, nor a class name such as "
                f"dask_gateway.GatewayCluster. {suggest(name, _KINDS)}"
            )
        return name

    @field_validator("memory", mode="before")
    @classmethod
    def _short_unit(cls, size: Any) -> Any:
        is_short = isinstance(size, str) and re.search(r"[kmgt]i?$", size, re.IGNORECASE)
        return f"{size}B" if is_short else size

    @field_validator("memory")
    @classmethod
    def _enough_memory(cls, size: ByteSize | None) -> ByteSize | None:
        if size is not None and size < _LEAST_MEMORY:
            raise ValueError("A worker needs at least 500MB. Give a size with a unit, such as 2GB.")
        return size

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.scheduler and self.cluster != "auto":
            raise ValueError("Give either a scheduler or a cluster to start, not both.")
        if self.cluster_options and self.cluster in ("auto", "threads", "local"):
            raise ValueError('cluster_options need cluster = "slurm" or the name of a class.')
        if self.tls_ca_file or self.tls_cert or self.tls_key:
            if not (self.tls_ca_file and self.tls_cert):
                raise ValueError("TLS needs both tls_ca_file and tls_cert.")
            if not (self.scheduler or "").startswith("tls://"):
                raise ValueError("The TLS files need a scheduler address that starts with tls://.")
        if place := find_secret(dict(self)):
            raise ValueError(
                f"{place} holds a secret, and settings are stored in clear text. "
                "Put it in the environment or in a file that the cluster reads."
            )
        return self
