"""Upgrade what earlier releases stored, so that all other code can assume today's format."""

from typing import Any


def upgrade_metrics(
    metrics: dict[str, dict[str, Any]], parameters: dict[str, dict[str, Any]]
) -> dict[str, dict[str, Any]]:
    """Add, in place, the metrics that runs of formats 1 and 2 lack.

    `metrics` and the recorded `parameters` are by stage. What was never measured becomes None.
    """

    def fill(result: dict[str, Any], **defaults: Any) -> None:
        result |= {key: value for key, value in defaults.items() if key not in result}

    for result in metrics.values():
        fill(result, warnings=[])
    if split := metrics.get("split"):
        test = parameters.get("split", {}).get("test")
        is_same_file = test is not None and test == parameters.get("ingest", {}).get("table")
        fill(split, test_overlap=float(is_same_file))
    if clusters := metrics.get("clusters"):
        fill(clusters, weighted=False, stability=None, segments=None)
        for card in clusters["clusters"]:
            fill(card, name=f"Cluster {card['cluster']}", stability=None)
    if network := metrics.get("network"):
        fill(network, task="classification", rows_used=network["learning_rows"])
        if "shapes" not in network:  # only an additive model had curves
            shapes = [curve | {"places": None} for curve in network["curves"][:24]]
            fill(network, shapes=shapes, worked_rows=[])
    if dann := metrics.get("dann"):
        fill(dann, measure="mean_balanced_accuracy" if dann["selected_by"] == "score" else None)
        if "accuracy" in (scores := dann.get("held_out") or {}):
            fill(scores, on_inputs=None, never_predicted=[])
    for term in metrics.get("match", {}).get("balance", ()):
        for when in ("before", "after"):
            treated, control = term[f"treated_{when}"], term[f"control_{when}"]
            difference = None if None in (treated, control) else treated - control
            term.setdefault(f"raw_difference_{when}", difference)
    return metrics
