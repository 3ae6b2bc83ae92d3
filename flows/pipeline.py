"""The entry point of the deployment of the whole pipeline; see deploy/prefect.yaml."""

from simnet_dist.flows.scheduled import pipeline

__all__ = ["pipeline"]
