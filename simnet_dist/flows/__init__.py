"""The pipeline and the studies as Prefect flows."""

from simnet_dist.flows.settings import switch_telemetry_off

switch_telemetry_off()  # Prefect reads its settings when it is imported
