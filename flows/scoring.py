"""The entry point of the deployment of the scoring of new rows; see deploy/prefect.yaml."""

from simnet_dist.flows.scheduled import scoring

__all__ = ["scoring"]
