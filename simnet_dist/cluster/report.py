"""What the clusters add to the summary and the report."""

import math
from collections.abc import Iterator

import numpy as np

from simnet_dist.cluster.stability import DISSOLVED
from simnet_dist.method.plots import GREY, new_figure, use_integer_ticks
from simnet_dist.method.report import Figure, Figures, Result, Section, count

# Kaufman and Rousseeuw's reading of the mean silhouette.
_SEPARATION = (
    (0.7, "are clearly separated"),
    (0.5, "are fairly well separated"),
    (0.25, "overlap somewhat"),
    (-math.inf, "overlap heavily, so read them as a summary and not as natural groups"),
)


def _sentences(clusters: Result, scored: str) -> Iterator[str]:
    chosen = ", the number with the best silhouette" if clusters["curve"] else ""
    yield f"The rows fall into {count(clusters['k'], 'cluster')}{chosen}."
    if clusters["curve"] and clusters["k"] == clusters["curve"][-1]["k"]:
        yield "No larger number was tried."
    silhouette = clusters["silhouette"]["mean"]
    if clusters["k"] > 1 and silhouette is not None:
        verdict = next(words for least, words in _SEPARATION if silhouette > least)
        largest = max(card["share"] for card in clusters["clusters"])
        whole = "their weight" if clusters["weighted"] else "them"
        yield f"The largest holds {largest:.0%} of {whole}."
        yield f"With a silhouette of {silhouette:.2f}, the clusters {verdict}."
    if stability := clusters["stability"]:
        yield _describe_stability(stability, clusters["clusters"])
    if like := clusters.get("like"):
        yield from describe_moves(like)


def _describe_stability(found: Result, cards: list[Result]) -> str:
    mean = f"a stability of {found['mean']:.2f}"
    if found["groups"] == "none" and found["mean"] < DISSOLVED:
        return f"The data has no clear groups: resampled rows give other clusters ({mean})."
    if found["groups"] == "none":
        return "The data has no clear groups: its columns, each shuffled, cluster about as well."
    how = "again" if found["groups"] == "clear" else "only in part"
    n_unstable = sum(map(is_unstable, cards))
    but = f", and {n_unstable} of them hardly at all" if n_unstable else ""
    return f"Resampling finds the clusters {how} ({mean}){but}."


def is_unstable(card: Result) -> bool:
    return card["stability"] is not None and card["stability"] < DISSOLVED


def describe_moves(like: Result) -> Iterator[str]:
    """Say how the clusters differ from those of the earlier run."""
    if like.get("kept") is not None:
        rows = count(like["shared_rows"], "row")
        yield f"Of the {rows} that the earlier run had too, {like['kept']:.1%} keep their cluster."
    gone = [
        f"{c['cluster']} ({c['name']})" if c["name"] else c["cluster"] for c in like["vanished"]
    ]
    for word, clusters in {"New": like["new"], "Vanished": gone}.items():
        if clusters:
            more = f" and {len(clusters) - 10:,} more" if len(clusters) > 10 else ""
            yield f"{word} clusters: {', '.join(map(str, clusters[:10]))}{more}."


def _plots(clusters: Result) -> Figures:
    return {"silhouette": _plot_silhouettes(clusters)} if clusters["curve"] else {}


def _plot_silhouettes(clusters: Result) -> Figure:
    figure, axes = new_figure()
    curve = sorted(clusters["curve"], key=lambda point: point["k"])
    k, mean, low, high = (
        np.array([point[key] for point in curve], float)
        for key in ("k", "silhouette", "low", "high")
    )
    axes.fill_between(k, low, high, alpha=0.2, linewidth=0)
    axes.plot(k, mean, marker="o", markersize=4)
    axes.axvline(clusters["k"], color=GREY, linestyle=":", label=f"chosen: {clusters['k']}")
    axes.set(xlabel="Number of clusters", ylabel="Mean silhouette")
    use_integer_ticks(axes.xaxis)
    axes.legend(frameon=False)
    return figure


SECTION = Section(
    _sentences,
    "Clusters",
    {
        "clusters.parquet": "each row's cluster",
        "medoids.csv": "the row at the centre of each cluster",
        "moves.parquet": "the rows whose cluster has changed",
    },
    _plots,
    overview_captions=lambda _: {
        "silhouette": "The silhouette of each number of clusters that was tried. "
        "Higher means better separated."
    },
    template_functions={"is_unstable": is_unstable},
    rank=2,
    public_keys={"groups", "new"},
)
