"""What the clusters add to the summary and the report."""

import math
from collections.abc import Iterator

import numpy as np

from simnet_dist.cluster.stability import DISSOLVED
from simnet_dist.errors import quote
from simnet_dist.method.charts import Axis, Band, Chart, Charts, Line, Mark, Rule
from simnet_dist.method.report import Result, Section, amount, count, listed

# Kaufman and Rousseeuw's reading of the mean silhouette.
_SEPARATION = (
    (0.7, "are clearly separated"),
    (0.5, "are fairly well separated"),
    (0.25, "overlap somewhat"),
    (-math.inf, "overlap heavily"),
)
_NAMED_COLUMNS = 3
_ROLES = {
    "separates": "The clusters explain {separation:.0%} of its variance",
    "unrelated": "Unrelated to the clusters, so it was faded",
    "repeats": "Repeats {repeats}, so it counts once",
    "constant": "Nearly the same in all rows",
    "left out": "Faded: other columns of this wide table say more",
    "given": "As you set it",
}
_FAINTEST_SHADE, _DEEPEST_SHADE = 0.15, 1.5  # in standard deviations
_ABOVE, _BELOW = "230, 159, 0", "86, 180, 233"
_RARE_LEVEL = 0.05
_YEARS = (1800, 2200)


def has_groups(clusters: Result) -> bool | None:
    """Give the one verdict on natural groups: the fitted distance's, or else the resampling's."""
    if (learned := clusters["learned"]) and learned["has_groups"] is not None:
        return bool(learned["has_groups"])
    return clusters["stability"]["groups"] != "none" if clusters["stability"] else None


def shows_stability(clusters: Result) -> bool:
    """Say whether resampling repeats the fit, which it does not under a fitted distance."""
    return bool(clusters["stability"]) and not clusters["learned"]


def _sentences(clusters: Result, scored: str) -> Iterator[str]:
    k, verdict, learned = clusters["k"], has_groups(clusters), clusters["learned"]
    if verdict is False and k > 1:
        yield f"The data has no natural groups: {_describe_lack_of_groups(clusters)}."
        yield f"It was cut into {count(k, 'segment')}{_describe_choice(clusters)}."
    else:
        yield f"The rows fall into {count(k, 'cluster')}{_describe_choice(clusters)}."
    if verdict is not False and k == max((p["k"] for p in clusters["curve"]), default=0):
        yield "No larger number was tried."
    if learned and learned["added"]:
        yield f"That includes {count(learned['added'], 'rare group')} far from all others."
    if k > 1:
        largest = max(card["share"] for card in clusters["clusters"])
        whole = "the weight" if clusters["weighted"] else "the rows"
        yield f"The largest holds {largest:.0%} of {whole}."
    if k > 1 and verdict is not False:
        yield from _describe_separation(clusters)
    if learned:
        yield from _describe_distance(learned)
    if like := clusters.get("like"):
        yield from describe_moves(like)


def _is_chosen_by_fit(clusters: Result) -> bool:
    return bool(clusters["learned"] and clusters["learned"]["is_k_chosen"])


def _describe_choice(clusters: Result) -> str:
    if not _is_chosen_by_fit(clusters):
        return ", the number with the best silhouette" if clusters["curve"] else ""
    if not has_groups(clusters):
        return ", few enough to read; -k sets another number"
    return ", chosen because more would explain little more"


def _describe_lack_of_groups(clusters: Result) -> str:
    if clusters["learned"] and clusters["learned"]["has_groups"] is not None:
        return "one group explains the rows as well as several do"
    if (stability := clusters["stability"]["mean"]) < DISSOLVED:
        return f"resampled rows give other clusters (a stability of {stability:.2f})"
    return "its columns, each shuffled, cluster about as well"


def _describe_separation(clusters: Result) -> Iterator[str]:
    if (silhouette := clusters["silhouette"]["mean"]) is not None:
        words = next(words for least, words in _SEPARATION if silhouette > least)
        if clusters["learned"] and clusters["learned"]["has_groups"]:
            link = "though" if words.startswith("overlap") else "and"
            figure = f"a silhouette of {silhouette:.2f}"
            yield f"The data has natural groups, {link} they {words} ({figure})."
        else:
            yield f"With a silhouette of {silhouette:.2f}, the clusters {words}."
    if shows_stability(clusters):
        found = clusters["stability"]
        how = "again" if found["groups"] == "clear" else "only in part"
        n_unstable = sum(map(is_unstable, clusters["clusters"]))
        but = f", and {n_unstable} of them hardly at all" if n_unstable else ""
        yield f"Resampling finds the clusters {how} (a stability of {found['mean']:.2f}){but}."


def _describe_distance(learned: Result) -> Iterator[str]:
    """Name the columns that weigh most in a fitted distance, and count those that do not count."""
    columns = sorted(learned["columns"], key=lambda column: -column["share"])
    heaviest = [f"{quote(c['name'])} ({c['share']:.0%})" for c in columns[:_NAMED_COLUMNS]]
    origin = "kept from an earlier fit" if learned["is_inherited"] else "fitted to the table"
    most = f", and rests most on {', '.join(heaviest)}" if heaviest else ""
    yield f"The distance was {origin}{most}."
    for role, fate in (("unrelated", "Faded as unrelated"), ("repeats", "Dropped as repeats")):
        if names := [column["name"] for column in columns if column["role"] == role]:
            few = len(names) <= _NAMED_COLUMNS
            yield f"{fate}: {listed(names) if few else count(len(names), 'column')}."


def explain_weight(column: Result) -> str:
    """Say why a column of a fitted distance weighs what it does."""
    why = _ROLES[column["role"]].format_map(column | {"repeats": quote(column["repeats"])})
    return f"{why}. Skewed, so compared on a log scale." if column["is_logged"] else f"{why}."


def shade(difference: float) -> str:
    """Give a cell's CSS colour for its difference from the whole table, or "" for a slight one."""
    if abs(difference) < _FAINTEST_SHADE:
        return ""
    opacity = 0.75 * min(abs(difference) / _DEEPEST_SHADE, 1)
    return f"rgba({_ABOVE if difference > 0 else _BELOW}, {opacity:.2f})"


def format_share(share: float | None, whole: float | None) -> str:
    """Format a level's share, with a decimal if the level is rare in the `whole` table."""
    if share is None:
        return "–"
    if whole is not None and whole < _RARE_LEVEL:
        return f"{share:.1%}"
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 - 1e-9 else f"{share:.0%}"


def format_mean(value: float, cells: list[Result]) -> str:
    """Format a mean with the decimals that tell the means of its column apart."""
    means = [cell["value"] for cell in cells if cell["value"] is not None]
    size = min(10 * max(map(abs, means)), 100 * (max(means) - min(means)) or math.inf)
    text = amount(value, size)
    return text.replace(",", "") if _YEARS[0] < min(means) <= max(means) < _YEARS[1] else text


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


def plot_choice(clusters: Result) -> Charts:
    """Plot how k was chosen. This reads only `k`, `curve` and `learned`."""
    charts = {"silhouette": _plot_silhouettes(clusters)} if clusters["curve"] else {}
    if _is_chosen_by_fit(clusters) and clusters["learned"]["has_groups"]:
        charts["gains"] = _plot_gains(clusters)
    return charts


def _caption_choice(clusters: Result) -> dict[str, str]:
    """Show only the measure that chose k."""
    if _is_chosen_by_fit(clusters):
        return {
            "gains": "How much better each number of groups explains the rows than one group "
            "does. A further group must gain enough to be worth having."
        }
    return {
        "silhouette": "The silhouette of each number of clusters that was tried. "
        "Higher means better separated."
    }


def _plot_gains(clusters: Result) -> Chart:
    k, gains = zip(*sorted((p["k"], p["gain"]) for p in clusters["learned"]["gains"]), strict=True)
    chosen = clusters["k"] - clusters["learned"]["added"]
    line = Line(k, gains, marker="o", size=5)
    return _plot_by_k([line], chosen, "Log-likelihood per row, above one group")


def _plot_silhouettes(clusters: Result) -> Chart:
    curve = sorted(clusters["curve"], key=lambda point: point["k"])
    k, mean, low, high = (
        np.array([point[key] for point in curve], float)
        for key in ("k", "silhouette", "low", "high")
    )
    marks: list[Mark] = [Band(k, low, high), Line(k, mean, marker="o", size=5)]
    return _plot_by_k(marks, clusters["k"], "Mean silhouette")


def _plot_by_k(marks: list[Mark], chosen: int, measure: str) -> Chart:
    rule = Rule(x=chosen, dash=":", name=f"chosen: {chosen}")
    return Chart(Axis("Number of clusters", form="integer"), Axis(measure), [*marks, rule])


SECTION = Section(
    _sentences,
    "Clusters",
    {
        "clusters.parquet": "each row's cluster",
        "medoids.csv": "the row at the centre of each cluster",
        "cluster-metric.toml": "the distance that was fitted to the clusters",
        "moves.parquet": "the rows whose cluster has changed",
    },
    plot_choice,
    overview_captions=_caption_choice,
    template_functions={
        function.__name__: function
        for function in (
            explain_weight,
            format_mean,
            format_share,
            has_groups,
            is_unstable,
            shade,
            shows_stability,
        )
    },
    rank=2,
    public_keys={"groups", "new", "role"},
)
