"""What each stage adds to the summary and the report."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from simnet_dist.errors import quote
from simnet_dist.medoids.stability import DISSOLVED
from simnet_dist.report import job_sections
from simnet_dist.report.wording import Result, amount, count, listed
from simnet_dist.store.files import format_bytes

# Kaufman and Rousseeuw's reading of the mean silhouette.
_SEPARATION = (
    (0.7, "are clearly separated"),
    (0.5, "are fairly well separated"),
    (0.25, "overlap somewhat"),
    (-math.inf, "overlap heavily, so read them as a summary and not as natural groups"),
)
_NEGLIGIBLE = 0.05  # of the leading column's importance


@dataclass(frozen=True)
class Section:
    tell: Callable[[Result, str], Iterator[str]]  # sentences, given what a scored row is called
    heading: str | None = None  # with one, the report shows the template of the stage's name
    files: dict[str, str] = field(default_factory=dict)  # what each output is for
    is_scored: bool = False  # on the rows that the split set aside
    is_job: bool = False  # a report of jobs alone is short


def findings(metrics: dict[str, Result]) -> list[str]:
    scored = "test row" if is_test_seen(metrics) else "unseen row"
    return [
        " ".join([*section.tell(metrics[name], scored), *_caveats(name, metrics)])
        for name, section in SECTIONS.items()
        if name in metrics
    ]


def headings(metrics: dict[str, Result]) -> dict[str, str]:
    found = {name: s.heading for name, s in SECTIONS.items() if s.heading and name in metrics}
    return found | ({"network": "Regression"} if is_regression(metrics.get("network", {})) else {})


def is_short(metrics: dict[str, Result]) -> bool:
    stages = [section for name, section in SECTIONS.items() if name in metrics.keys() - {"ingest"}]
    return bool(stages) and all(section.is_job for section in stages)


def is_test_seen(metrics: dict[str, Result]) -> bool:
    return bool(metrics.get("split", {}).get("test_overlap"))


def _caveats(name: str, metrics: dict[str, Result]) -> Iterator[str]:
    if SECTIONS[name].is_scored and is_test_seen(metrics):
        share = metrics["split"]["test_overlap"]
        yield f"{share:.0%} of the test rows are training rows, so these scores are too high."
    if warnings := metrics[name].get("warnings"):
        subject = "Reading it gave" if name == "ingest" else "This result comes with"
        yield f"{subject} {count(len(warnings), 'warning')}."


def _table(table: Result, scored: str) -> Iterator[str]:
    n_inputs = sum(bool(column["weight"]) for column in table["columns"])
    yield f"The table has {count(table['rows'], 'row')}, compared on {count(n_inputs, 'column')}."


def _network(network: Result, scored: str) -> Iterator[str]:
    yield from (_regressor if is_regression(network) else _classifier)(network, scored)
    least = _NEGLIGIBLE * network["columns"][0]["importance"]
    if leading := [c["name"] for c in network["columns"][:3] if c["importance"] > least]:
        yield f"It relies most on {listed(leading)}."


def is_regression(network: Result) -> bool:
    return network.get("task") == "regression"


def _regressor(network: Result, scored: str) -> Iterator[str]:
    mean, one_hot = (amount(network["baselines"][name]["rmse"]) for name in ("mean", "one_hot"))
    r2 = "" if network["r2"] is None else f" (R² {network['r2']:.3f})"
    yield (
        f"The similarity network predicts {quote(network['target'])} with an RMSE of "
        f"{amount(network['rmse'])}{r2} on {count(network['scored_rows'], scored)}."
    )
    yield f"One-hot ridge regression gets {one_hot}, and always guessing the mean {mean}."
    interval = network["interval"]
    yield f"Its {interval['nominal']:.0%} intervals hold {interval['coverage']:.1%} of those rows."


def _classifier(network: Result, scored: str) -> Iterator[str]:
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


def _clusters(clusters: Result, scored: str) -> Iterator[str]:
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
    if stability := clusters.get("stability"):
        yield _stability(stability, clusters["clusters"])
    if like := clusters.get("like"):
        yield from tell_moves(like)


def _stability(found: Result, cards: list[Result]) -> str:
    mean = f"a stability of {found['mean']:.2f}"
    if found["groups"] == "none" and found["mean"] < DISSOLVED:
        return f"The data has no clear groups: resampled rows give other clusters ({mean})."
    if found["groups"] == "none":
        return "The data has no clear groups: its columns, each shuffled, cluster about as well."
    how = "again" if found["groups"] == "clear" else "only in part"
    n_unstable = sum(map(is_unstable, cards))
    but = f", and {n_unstable} of them hardly at all" * bool(n_unstable)
    return f"Resampling finds the clusters {how} ({mean}){but}."


def is_unstable(card: Result) -> bool:
    return card["stability"] is not None and card["stability"] < DISSOLVED


def tell_moves(like: Result) -> Iterator[str]:
    if like.get("kept") is not None:
        rows = count(like["shared_rows"], "row")
        yield f"Of the {rows} that the earlier run had too, {like['kept']:.1%} keep their cluster."
    gone = [
        f"{c['cluster']} ({c['name']})" if c["name"] else c["cluster"] for c in like["vanished"]
    ]
    for word, clusters in {"New": like["new"], "Vanished": gone}.items():
        if clusters:
            more = f" and {len(clusters) - 10:,} more" * (len(clusters) > 10)
            yield f"{word} clusters: {', '.join(map(str, clusters[:10]))}{more}."


def _neighbors(neighbors: Result, scored: str) -> Iterator[str]:
    rows = count(neighbors["queries"], "query row" if neighbors["has_query"] else "row")
    yield f"Up to {count(neighbors['k'], 'neighbour')} are listed for each of {rows}."
    if neighbors["mean_nearest"] is not None:
        yield f"The nearest lies at a distance of {neighbors['mean_nearest']:.3f} on average."


def _dann(dann: Result, scored: str) -> Iterator[str]:
    chosen = dann["chosen"]
    best = f"The best of {count(dann['trials'], 'DANN trial')}"
    maps = f"maps each row to {count(chosen['n_components'], 'number')}"
    if chosen["kernel"] == "linear":
        yield f"{best} was not clearly as good as a linear model on the inputs."
        yield f"That model is used instead, and {maps}."
    else:
        yield f"{best} {maps}, with the {chosen['kernel']} kernel."
    if scores := dann.get("held_out"):
        yield from _linear_scores(scores, scored, dann.get("measure") == "accuracy")
    if errors := dann.get("gower"):
        yield (
            f"Their distances differ from Gower's by about {errors['rms_error']:.3f}, "
            f"where the mean distance is {errors['mean_distance']:.3f}."
        )
    if dann["trials_failed"]:
        yield f"{count(dann['trials_failed'], 'trial')} diverged."


def _linear_scores(scores: Result, scored: str, is_unweighted: bool) -> Iterator[str]:
    on_inputs = scores.get("on_inputs")
    if "rmse" in scores:
        yield (
            f"A linear regression on them has an RMSE of {amount(scores['rmse'])} on {scored}s, "
            f"and one on the inputs {amount(scores['on_inputs']['rmse'])}."
        )
        return
    other = f", and one on the inputs for {on_inputs['accuracy']:.1%}" if on_inputs else ""
    yield f"A linear SVM on them is right for {scores['accuracy']:.1%} of {scored}s{other}."
    if is_unweighted and (unused := scores["never_predicted"]):
        which = listed(unused) if len(unused) <= 3 else "several of the classes"
        yield (
            f'It never predicts {which}; the setting dann.class_weight = "balanced" gives up '
            "accuracy to find rare classes."
        )


def _matrix(matrix: Result, scored: str) -> Iterator[str]:
    if not matrix["stored"]:
        yield matrix["reason"]
        return
    side = f"{matrix['rows']:,}"
    yield (
        f"The {side} × {side} matrix is stored as {matrix['dtype']}, "
        f"in {format_bytes(matrix['bytes'])}."
    )


SECTIONS = {
    "ingest": Section(_table),
    "network": Section(
        _network,
        "Classifier",
        {
            "metric.toml": "the distance that the network learned",
            "comparables": "the learning rows that explain its predictions",
        },
        is_scored=True,
    ),
    "clusters": Section(
        _clusters,
        "Clusters",
        {
            "clusters.parquet": "each row's cluster",
            "medoids.csv": "the row at the centre of each cluster",
            "moves.parquet": "the rows whose cluster has changed",
        },
    ),
    "neighbors": Section(
        _neighbors, "Neighbours", {"neighbors.parquet": "each row's nearest rows"}
    ),
    "dann": Section(_dann, "Embedding", {"embedding.parquet": "each row's coordinates"}, True),
    "matrix": Section(_matrix, files={"matrix.zarr": "all distances"}),
    "match": Section(
        job_sections.match,
        "Matches",
        {
            "matches.parquet": "the pairs",
            "unmatched.parquet": "the rows without a match, and why",
            "balance.csv": "each side's means before and after",
        },
        is_job=True,
    ),
    "impute": Section(
        job_sections.impute, "Filled cells", {"imputed.parquet": "the filled table"}, is_job=True
    ),
    "duplicates": Section(
        job_sections.duplicates,
        "Duplicates",
        {"duplicates.parquet": "each row's group", "doubtful.csv": "pairs to review"},
        is_job=True,
    ),
    "outliers": Section(
        job_sections.outliers,
        "Outliers",
        {"outliers.parquet": "each row's score", "strangest.csv": "the highest scores, in order"},
        is_job=True,
    ),
}
