"""What a run found, in plain sentences."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from simnet_dist.errors import quote
from simnet_dist.store.files import format_bytes

Section = dict[str, Any]

# The stages whose scores rest on the split.
SCORED_STAGES = ("network", "dann")

# Kaufman and Rousseeuw's reading of the mean silhouette.
_SEPARATION = (
    (0.7, "are clearly separated"),
    (0.5, "are fairly well separated"),
    (0.25, "overlap somewhat"),
    (-math.inf, "overlap heavily, so read them as a summary and not as natural groups"),
)


def findings(metrics: dict[str, Section]) -> list[str]:
    scored = "test row" if is_test_seen(metrics) else "unseen row"
    tellers: dict[str, Callable[[Section], Iterator[str]]] = {
        "ingest": _table,
        "network": partial(_network, scored),
        "clusters": _clusters,
        "neighbors": _neighbors,
        "dann": partial(_dann, scored),
        "matrix": _matrix,
    }
    return [
        " ".join([*tell(metrics[name]), *_caveats(name, metrics)])
        for name, tell in tellers.items()
        if name in metrics
    ]


def is_test_seen(metrics: dict[str, Section]) -> bool:
    return bool(metrics.get("split", {}).get("test_overlap"))


def _caveats(name: str, metrics: dict[str, Section]) -> Iterator[str]:
    if name in SCORED_STAGES and is_test_seen(metrics):
        share = metrics["split"]["test_overlap"]
        yield f"{share:.0%} of the test rows are training rows, so these scores are too high."
    if warnings := metrics[name].get("warnings"):
        subject = "Reading it gave" if name == "ingest" else "This result comes with"
        yield f"{subject} {count(len(warnings), 'warning')}."


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _listed(names: list[str]) -> str:
    *first, last = map(quote, names)
    return f"{', '.join(first)} and {last}" if first else last


def _table(table: Section) -> Iterator[str]:
    n_inputs = sum(column["type"] != "ignore" for column in table["columns"])
    yield f"The table has {count(table['rows'], 'row')}, compared on {count(n_inputs, 'column')}."


def _network(scored: str, network: Section) -> Iterator[str]:
    majority, one_hot = (network["baselines"][name] for name in ("majority", "one_hot"))
    auc = "" if network["auc"] is None else f" (AUC {network['auc']:.3f})"
    yield (
        f"The similarity network predicts {quote(network['target'])} correctly for "
        f"{network['accuracy']:.1%} of {count(network['scored_rows'], scored)}{auc}."
    )
    auc = "" if one_hot["auc"] is None else f" (AUC {one_hot['auc']:.3f})"
    yield (
        f"One-hot logistic regression gets {one_hot['accuracy']:.1%}{auc}, and always guessing "
        f"the commonest class {majority['accuracy']:.1%}."
    )
    if leading := [c["name"] for c in network["columns"][:3] if c["importance"]]:
        yield f"It relies most on {_listed(leading)}."


def _clusters(clusters: Section) -> Iterator[str]:
    chosen = ", the number with the best silhouette" if clusters["curve"] else ""
    yield f"The rows fall into {count(clusters['k'], 'cluster')}{chosen}."
    if clusters["curve"] and clusters["k"] == clusters["curve"][-1]["k"]:
        yield "No larger number was tried."
    silhouette = clusters["silhouette"]["mean"]
    if clusters["k"] > 1 and silhouette is not None:
        verdict = next(words for least, words in _SEPARATION if silhouette > least)
        largest = max(card["share"] for card in clusters["clusters"])
        whole = "their weight" if clusters.get("weighted") else "them"
        yield f"The largest holds {largest:.0%} of {whole}."
        yield f"With a silhouette of {silhouette:.2f}, the clusters {verdict}."


def _neighbors(neighbors: Section) -> Iterator[str]:
    rows = count(neighbors["queries"], "query row" if neighbors["has_query"] else "row")
    yield f"Up to {count(neighbors['k'], 'neighbour')} are listed for each of {rows}."
    if neighbors["mean_nearest"] is not None:
        yield f"The nearest lies at a distance of {neighbors['mean_nearest']:.3f} on average."


def _dann(scored: str, dann: Section) -> Iterator[str]:
    chosen = dann["chosen"]
    yield (
        f"The best of {count(dann['trials'], 'DANN trial')} maps each row to "
        f"{count(chosen['n_components'], 'number')}, with the {chosen['kernel']} kernel."
    )
    if scores := dann.get("held_out"):
        yield (
            f"A linear SVM on them is right for {scores['accuracy']:.1%} of {scored}s "
            f"(mean balanced accuracy {scores['mean_balanced_accuracy']:.3f}; chance is 0.5)."
        )
    if errors := dann.get("gower"):
        yield (
            f"Their distances differ from Gower's by about {errors['rms_error']:.3f}, "
            f"where the mean distance is {errors['mean_distance']:.3f}."
        )
    if dann["trials_failed"]:
        yield f"{count(dann['trials_failed'], 'trial')} diverged."


def _matrix(matrix: Section) -> Iterator[str]:
    if not matrix["stored"]:
        yield matrix["reason"]
        return
    side = f"{matrix['rows']:,}"
    yield (
        f"The {side} × {side} matrix is stored as {matrix['dtype']}, "
        f"in {format_bytes(matrix['bytes'])}."
    )
