"""The entry point of the deployment of a DANN sweep; see deploy/prefect.yaml."""

from simnet_dist.flows.scheduled import dann_sweep

__all__ = ["dann_sweep"]
