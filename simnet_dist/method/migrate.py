"""Upgrade what earlier releases stored, so that all other code can assume today's format.

Each function is called where its kind of data is opened, after the checksums, and changes only
what is in memory. The next writer of `run.json` stores it as format 3. Finished results are never
rewritten, so all but `upgrade_run` tell the old form by its content.
"""

import hashlib
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from simnet_dist.errors import InputError
from simnet_dist.store import files, output
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema
from simnet_dist.table.source_files import (
    PREFIX,
    SourceFile,
    fingerprint,
    hash_files,
    list_source,
    reaching,
)

Document = dict[str, Any]

# By stage, what formats 1 and 2 did unless they recorded otherwise. How they read each column and
# the target, such as up to 100 whole numbers as classes, is in the schema that they stored.
_IMPLIED: dict[str, Document] = {
    "ingest": {"gaps": "skip", "split": "random"},
    "matrix": {"mode": "auto", "dtype": "float32", "budget": 2 * 10**9},
    "clusters": {"k": "auto", "method": "auto", "default_gaps": "skip", "learn_weights": False},
}
_ASSUMED_ROWS = 200  # that a schema of format 1 was fitted on
_TOO_FEW_FOR_MAGNITUDE = 29


def upgrade_run(run: Document) -> None:
    """Write the implied settings into a `run.json` of format 1 or 2. Its stages get version 0."""
    if run["format_version"] >= 3:
        return
    for name, stage in run["stages"].items():
        recorded = stage["parameters"]
        if recorded.get("class_weight") == "none":
            del recorded["class_weight"]
        implied = {} if name == "report" else _IMPLIED.get(name, {}) | {"version": 0}
        stage["defaults"] = sorted(implied.keys() - recorded.keys())
        stage["parameters"] = implied | recorded
    for job, setting in (("duplicates", "stack"), ("match", "infer_words")):
        if job in run["stages"]:  # its command now implies this, which is no new request
            run["stages"]["ingest"]["parameters"][setting] = True
    _drop_none_alias(run["parameters"].get("dann", {}))
    run["parameters"].get("clusters", {}).setdefault("learn_weights", False)


def _drop_none_alias(settings: Document) -> None:
    if settings.get("class_weight") == "none":
        settings["class_weight"] = None


def upgrade_digest(recorded: str, source: Any) -> str:
    """Return today's fingerprint of `source` if `recorded` is its old one, else `recorded`."""
    if recorded.startswith(PREFIX) or recorded != _whole_file_digest(list_source(source)):
        return recorded
    return fingerprint(source)


def as_recorded(digest: str, file: SourceFile, known: set[str]) -> str:
    """Return a file's old digest if a run knows it by that one, else today's `digest`."""
    if digest in known or all(each.startswith(PREFIX) for each in known):
        return digest
    return old if (old := _whole_file_digest([file])) in known else digest


def _whole_file_digest(found: list[SourceFile]) -> str:
    """Compute the fingerprint of format 1, which format 2 kept for small tables."""
    parts = []
    for file in found:
        with reaching(file.url):
            parts.append((file.partition, files.digest(file.url)))
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def read_file_list(url: str, table: Any, digest: str, n_rows: int) -> list[Document]:
    """Read a run's list of input files. Early runs have only the `digest` of the whole `table`."""
    if files.exists(url):
        return files.read_json(url)
    with suppress(InputError):  # several files can be told apart only if they have not moved
        if len(listed := list_source(table)) > 1:
            hashes = hash_files(listed)
            if hashes.whole == upgrade_digest(digest, listed):
                return [
                    {"file": file.label, "version": file.version, "digest": own, "rows": None}
                    for file, own in zip(listed, hashes.by_file, strict=True)
                ]
    label = table if isinstance(table, str) else "A file"
    return [{"file": label, "version": None, "digest": digest, "rows": (0, n_rows)}]


def read_split_rule(url: str) -> Document:
    """Read the fields of a run's `Split`. Formats 1 and 2 split at random, and stored none."""
    return files.read_json(url) if files.exists(url) else {}


def upgrade_schema(schema: Schema) -> Schema:
    """Estimate the fitted values' statistics, which a schema of format 1 lacks."""
    lacking = [c for c in schema.inputs if (c.weight or c.range) and not c.seen]
    if not lacking:
        return schema
    return schema.with_columns(replace(c, seen=_estimate_seen(c)) for c in lacking)


def _estimate_seen(column: Column) -> tuple[float, ...]:
    """Guess the fields of `Seen` from the range, so that only gross novelty gets a warning."""
    low, high = column.range or (0, 0)
    sizes = sorted((abs(low), abs(high)))
    # The range of a quantile scale leaves the tails out, so it tells nothing of the extremes.
    is_known = column.missing_share < 1 and column.scale != "quantile"
    n_values = max(_ASSUMED_ROWS, 2 * len(column.levels or ())) if is_known else 0
    return n_values, low, high, _TOO_FEW_FOR_MAGNITUDE, max(sizes[0], sizes[1] / 10)


def upgrade_model(saved: Document) -> None:
    """Complete, in place, a saved estimator's parameters and state."""
    state = saved["state"]
    state |= {key: upgrade_schema(item) for key, item in state.items() if isinstance(item, Schema)}
    if saved["class"] == "KMedoids":
        saved["params"].setdefault("learn_weights", False)
    if saved["class"] == "DANN":
        _drop_none_alias(saved["params"])
    if saved["class"] == "SimilarityNetworkClassifier":
        state.setdefault("class_counts", None)
    if saved["class"] == "GowerImputer" and "possible" not in state:
        state |= dict.fromkeys(("possible", "features", "normal"))  # its donors alone decide
        state |= {"predictors": {}, "compared": state["schema"]}
    if saved["class"] == "Gower":
        state.setdefault("numbers", None)
    if saved["class"] in ("SimilarityNetworkClassifier", "SimilarityNetworkRegressor"):
        state.setdefault("backgrounds", None)
        if not state.setdefault("labelled", None) and state["prototype_classes"] is not None:
            state["labelled"] = {  # format 1 kept no learning rows but the prototypes
                "numbers": state["prototype_indices"],
                "values": state["prototype_values"],
                "weights": np.ones(len(state["prototype_values"])),
                "target": state["prototype_classes"],
                "ids": state["prototype_ids"],
                "n_learning_rows": None,
            }


def upgrade_pairs(pairs: pa.Table, search: Any, start: int, stop: int) -> pa.Table:
    """Add the column `overlap` to the stored neighbours of these rows, if they lack it."""
    if pairs.column_names[-1].startswith("overlap"):
        return pairs
    rows, neighbors = pairs["row"].to_numpy() - start, pairs["neighbor"].to_numpy()
    overlaps = search.overlaps(search.query_rows.read(start, stop), rows, search.values, neighbors)
    return pairs.append_column(output.free_name("overlap", pairs.column_names), [overlaps])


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
        fill(split, test_overlap=float(is_same_file), rule=None)
    if clusters := metrics.get("clusters"):
        fill(clusters, weighted=False, stability=None, segments=None, learned=None)
        if segments := clusters["segments"]:
            segments["columns"] = [new for old in segments["columns"] for new in _by_level(old)]
        for card in clusters["clusters"]:
            fill(card, name=f"Cluster {card['cluster']}", stability=None)
    if network := metrics.get("network"):
        fill(network, task="classification", giveaway=None, rows_used=network["learning_rows"])
        fill(network, is_unbalanced=False, gains=None, by_class=[], thresholds=[], calibration=[])
        for scores in (network, network.get("interval", {}), *network["baselines"].values()):
            fill(scores, confidence={})
        if "shapes" not in network:  # only an additive model had curves
            shapes = [curve | {"places": None} for curve in network["curves"][:24]]
            fill(network, shapes=shapes, worked_rows=[])
    if dann := metrics.get("dann"):
        fill(dann, measure="mean_balanced_accuracy" if dann["selected_by"] == "score" else None)
        if "accuracy" in (scores := dann.get("held_out") or {}):
            fill(scores, on_inputs=None, never_predicted=[])
        for own in filter(None, (scores, scores.get("on_inputs"))):
            fill(own, confidence={})
    if duplicates := metrics.get("duplicates"):
        fill(duplicates, sources=[], is_clear=True)
    if (match := metrics.get("match")) and "effects" not in match:
        _upgrade_match(match)
    return metrics


def _upgrade_match(match: Document) -> None:
    """Describe a match of least distance, whose outcomes have differences but no intervals."""
    match |= {"learn_weights": False, "was_balancing": False, "effective_controls": None}
    for term in match["balance"]:
        for when in ("before", "after"):
            treated, control = term[f"treated_{when}"], term[f"control_{when}"]
            is_known = None not in (treated, control)
            term[f"raw_difference_{when}"] = treated - control if is_known else None
            term[f"variance_ratio_{when}"] = term[f"cdf_difference_{when}"] = None
    match["effects"] = [
        {"outcome": term["column"], "level": term["level"], "effect": term["raw_difference_after"]}
        | {"treated": term["treated_after"], "control": term["control_after"]}
        | dict.fromkeys(("low", "high", "standard_error", "rows"))
        for term in match["balance"]
        if not term["compared"] and term["level"] != "(missing)"
    ]


def _by_level(column: Document) -> list[Document]:
    """Split a column of format 2's segment table, in which each cell had its own level."""
    if "level" in column:
        return [column]
    cells, unknown = column["cells"], {"value": None, "share": None, "difference": 0.0}
    levels = dict.fromkeys(cell["value"] for cell in cells if cell["share"] is not None)
    return [
        column
        | {"level": level, "unit": None}
        | {"cells": [c if level in (None, c["value"]) else c | unknown for c in cells]}
        for level in levels or [None]
    ]
