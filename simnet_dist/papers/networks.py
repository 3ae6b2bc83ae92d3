"""Reproduce Tables 2 to 5 and Figure 1 of Belanche's paper, beside the published values."""

import tomllib
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.distance.metric import Metric
from simnet_dist.linear.heads import HeadTrainer, LinearHead
from simnet_dist.linear.solver import log_loss, predicted_classes, weighted_gram
from simnet_dist.method.charts import COLOURS
from simnet_dist.method.plots import new_figure, to_png
from simnet_dist.network.comparison import (
    Learner,
    Trial,
    fitted_on,
    learn,
    random_split,
    run_trials,
)
from simnet_dist.network.similarity import similarity_profile, without_levels
from simnet_dist.papers import uci
from simnet_dist.papers.results import markdown_table, write_results
from simnet_dist.store import files
from simnet_dist.table.column import Column
from simnet_dist.table.read import parse_table
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows

_RIDGE = 1e-6  # keeps the fit finite on separable rows
_TRIES = 3

PUBLISHED = tomllib.loads(Path(__file__).with_name("networks_published.toml").read_text("utf-8"))
_LEARNER_TITLES, _NOTES = PUBLISHED["learners"], PUBLISHED["notes"]
FIGURE = "similarities.png"
_TITLES = {
    "raw": "Table 3: raw",
    "std": "Table 4: std",
    "sim": "Table 5: sim",
    "sim_author": "Table 5: sim, by the author's procedure",
}

N_SPLITS = 30


def stepwise_logistic(sample: Rows, test: np.ndarray, seed: int) -> np.ndarray:
    """Binary logistic regression with backward selection by AIC.

    Each step tries to drop only the few features with the lowest Wald statistics.
    """
    kept = np.arange(sample.values.shape[1])
    head, aic = _fit_with_aic(sample, kept)
    while len(kept) > 1:
        statistics = _wald(sample.values[:, kept], sample.classes, head)
        for place in np.argsort(statistics, kind="stable")[:_TRIES]:
            rest = np.delete(kept, place)
            new_head, new_aic = _fit_with_aic(sample, rest)
            if new_aic < aic:
                kept, head, aic = rest, new_head, new_aic
                break
        else:
            break
    return predicted_classes(head.decide(test[:, kept]))


def _fit_with_aic(sample: Rows, kept: np.ndarray) -> tuple[LinearHead, float]:
    features = sample.values[:, kept]
    ridge = _RIDGE * np.eye(features.shape[1])
    head = HeadTrainer("logistic", sample.with_values(features)).fit(ridge, tolerance=1e-6)
    deviance = 2 * log_loss(head.decide(features), sample.classes)[0].sum()
    return head, deviance + 2 * (features.shape[1] + 1)


def _wald(features: np.ndarray, classes: np.ndarray, head: LinearHead) -> np.ndarray:
    curvature = log_loss(head.decide(features), classes)[2][:, 0]
    information = weighted_gram(features, np.arange(len(classes)), curvature)
    variances = np.linalg.inv(information + _RIDGE * np.eye(len(information))).diagonal()
    return head.coefficients[:, 0] ** 2 / variances[:-1]


_LEARNERS: dict[str, Learner] = {
    "LogReg": stepwise_logistic,
    "Multinom": partial(learn, "logistic", np.inf),
    "SVM": partial(learn, "rbf_svm", 1.0),
    "LDA": partial(learn, "lda", np.inf),
}


def reproduce(
    data_dir: str,
    out: str,
    executor: Executor,
    *,
    seed: int = 0,
    full: bool = False,
    n_splits: int = N_SPLITS,
) -> str:
    """Write results.json, results.md and the figure. The study is small, so always `full`."""
    problems = uci.problems(data_dir)
    results: dict[str, Any] = {"seed": seed, "splits": n_splits}
    results["problems"] = {
        problem.name: {
            "data": describe(problem),
            "intra_class": intra_class_similarities(problem),
            "similarities": _profile(problem, problem.inputs, problem.labels),
            "errors": _errors(problem, n_splits, seed, executor),
        }
        for problem in problems
    }
    profiles = {name: found["similarities"] for name, found in results["problems"].items()}
    files.write_bytes(files.join(out, FIGURE), to_png(plot_similarities(profiles)))
    return write_results(out, results, to_markdown(results))


def describe(problem: uci.Problem) -> dict[str, Any]:
    """The problem's line of Table 2."""
    return {
        "rows": len(problem.labels),
        "learning_rows": problem.n_learning,
        "default_accuracy": round(100 * problem.labels.value_counts(normalize=True).max(), 1),
        "missing": round(100 * problem.inputs.isna().to_numpy().mean(), 1),
        "inputs": problem.inputs.shape[1],
        "classes": problem.labels.nunique(),
    }


def intra_class_similarities(problem: uci.Problem) -> dict[str, float]:
    """Each class's mean similarity, with the class's own ranges and ranks, as the author did."""
    return {
        str(label): _profile(problem, rows, problem.labels[rows.index])["mean_within"]
        for label, rows in problem.inputs.groupby(problem.labels)
    }


def _encode(problem: uci.Problem, inputs: pd.DataFrame) -> tuple[Schema, np.ndarray]:
    types: dict[str, Any] = problem.types
    columns = [Column(name, kind, levels=problem.levels.get(name)) for name, kind in types.items()]
    with ThreadExecutor(1) as executor:
        table = parse_table(inputs, Schema(tuple(columns)), executor)
    return table.schema, table.read().values


def _profile(problem: uci.Problem, inputs: pd.DataFrame, labels: pd.Series) -> dict[str, Any]:
    schema, values = _encode(problem, uci.with_pooled_ranks(inputs, problem.pooled))
    sample = Rows.of(values=values, target=np.unique(labels.to_numpy(str), return_inverse=True)[1])
    with ThreadExecutor(1) as executor:
        return similarity_profile(Metric(schema), sample, executor)


def _errors(
    problem: uci.Problem, n_splits: int, seed: int, executor: Executor
) -> dict[str, dict[str, dict[str, Any]]]:
    """By treatment and learner: the error on the paper's split, and those on random splits."""
    names, trials = zip(*_trials(problem, n_splits, seed, executor), strict=True)
    learners = {name: _LEARNERS[name] for name in PUBLISHED["errors"]["raw"][problem.name]}
    errors = pd.DataFrame(run_trials(trials, learners, executor), index=list(names))
    return {
        str(treatment): {
            str(learner): {"paper_split": found.iloc[0], "random_splits": found.iloc[1:].tolist()}
            for learner, found in part.items()
        }
        for treatment, part in errors.groupby(level=0, sort=False)
    }


def _trials(
    problem: uci.Problem, n_splits: int, seed: int, executor: Executor
) -> Iterator[tuple[str, Trial]]:
    schema, values = _encode(problem, problem.inputs)
    pooled_schema, pooled = _encode(problem, uci.with_pooled_ranks(problem.inputs, problem.pooled))
    raw, encoded, ranked = map(executor.share, (problem.raw.to_numpy(float), values, pooled))
    classes = np.unique(problem.labels.to_numpy(str), return_inverse=True)[1]
    rows, n = np.arange(len(classes)), problem.n_learning
    splits = [random_split(classes, len(rows) - n, seed, index) for index in range(n_splits)]
    for index, (learning, test) in enumerate([(rows[:n], rows[n:]), *splits]):
        fitted = fitted_on(schema, values[learning])
        given = (classes, np.ones(len(rows)), learning, test, seed + index)
        yield "raw", Trial("raw", fitted, raw, *given)
        yield "std", Trial("std", fitted, encoded, *given)
        yield "sim", Trial("sim", fitted, encoded, *given)
        yield "sim_author", Trial("sim", without_levels(pooled_schema), ranked, *given, "pam_rows")


def to_markdown(results: dict[str, Any]) -> str:
    problems = results["problems"]
    sections = [
        "# Learning in Networks of Similarity Processing Neurons",
        "Cells read *measured / published*, and ≠ marks those that do not reproduce. "
        f"The seed is {results['seed']}.",
        "## Table 2: the data",
        _data_table(problems),
        _NOTES["data"],
        "## Figure 1: similarities",
        f"![Similarities within and between classes in the four problems]({FIGURE})",
        _intra_class_table(problems),
        _NOTES["intra_class"],
    ]
    for treatment, title in _TITLES.items():
        sections += [f"## {title}", _error_table(problems, treatment), _NOTES[treatment]]
    if results["splits"]:
        sections += [
            f"## Means over {results['splits']} random splits",
            "Test error ± its standard deviation, on stratified splits of the paper's sizes.",
            _means_table(problems),
        ]
    return "\n\n".join(sections) + "\n"


def _data_table(problems: dict[str, Any]) -> str:
    header = ("Rows", "Learning rows", "Default accuracy, %", "Missing, %", "Inputs", "Classes")
    return markdown_table(
        ["Data", *header],
        (
            [name, *map(_beside, found["data"].values(), PUBLISHED["data"][name], ["g"] * 6)]
            for name, found in problems.items()
        ),
    )


def _intra_class_table(problems: dict[str, Any]) -> str:
    return markdown_table(
        ["Data", "Class", "Mean similarity within the class"],
        (
            [name, label, _beside(found["intra_class"][label], theirs)]
            for name, found in problems.items()
            for label, theirs in PUBLISHED["intra_class"][name].items()
        ),
    )


def _error_table(problems: dict[str, Any], treatment: str) -> str:
    rows = []
    for name, found in problems.items():
        ours, theirs = found["errors"][treatment], PUBLISHED["errors"][treatment[:3]][name]
        cells = (
            _beside(ours[n]["paper_split"], theirs[n]) if n in theirs else "–"
            for n in _LEARNER_TITLES
        )
        rows.append([name, *cells])
    return markdown_table(["Test error", *_LEARNER_TITLES], rows)


def _means_table(problems: dict[str, Any]) -> str:
    def spread(errors: dict[str, Any] | None) -> str:
        splits = errors and errors["random_splits"]
        return f"{np.mean(splits):.3f} ± {np.std(splits):.3f}" if splits else "–"

    return markdown_table(
        ["Data", "Treatment", *_LEARNER_TITLES],
        (
            [name, treatment.replace("_", ", "), *(spread(ours.get(n)) for n in _LEARNER_TITLES)]
            for name, found in problems.items()
            for treatment, ours in found["errors"].items()
        ),
    )


def _beside(measured: float, printed: float, form: str = ".3f") -> str:
    ours, theirs = format(measured, form), format(printed, form)
    return f"{ours} / {theirs}{'' if ours == theirs else ' ≠'}"


def plot_similarities(profiles: Mapping[str, Mapping[str, Any]]) -> Figure:
    """A panel for each problem's similarity profile."""
    figure, axes = new_figure(-(-len(profiles) // 2), 2, size=(4.2, 2.6), sharex=True)
    for panel, (name, profile) in zip(axes.flat, profiles.items(), strict=False):
        edges = profile["edges"]
        panel.stairs(100 * profile["all"], edges, fill=True, color="#D9D9D9", label="All pairs")
        for key, colour, dashes in zip(("within", "between"), COLOURS, ("-", "--"), strict=False):
            label = f"{key.capitalize()} classes"
            panel.stairs(100 * profile[key], edges, color=colour, lw=1.5, ls=dashes, label=label)
        panel.set(title=name, xlabel="Similarity", ylabel="Share of pairs (%)", xlim=(0, 1))
        panel.tick_params(labelbottom=True)
    axes.flat[0].legend(frameon=False, loc="upper left")
    return figure
