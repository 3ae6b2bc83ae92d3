"""Tables 2 to 5 and Figure 1 of Belanche's paper, beside the published values."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.distance.metric import Metric
from simnet_dist.ingest.tables import ingest
from simnet_dist.network.comparison import (
    Learner,
    Trial,
    fitted_on,
    learn,
    random_split,
    run_trials,
)
from simnet_dist.network.diagnostics import similarity_profile
from simnet_dist.network.similarity import without_levels
from simnet_dist.report.network_study import plot_similarities
from simnet_dist.report.style import to_png
from simnet_dist.rows.rows import Rows
from simnet_dist.store import files
from simnet_dist.studies import uci
from simnet_dist.studies.networks_tables import FIGURE, PUBLISHED, markdown
from simnet_dist.studies.stepwise import stepwise_logistic
from simnet_dist.table.schema import Column, Schema

N_SPLITS = 30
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
    text = markdown(results)
    files.write_bytes(files.join(out, FIGURE), to_png(plot_similarities(profiles)))
    files.write_json(files.join(out, "results.json"), results)
    files.write_bytes(files.join(out, "results.md"), text.encode())
    return text


def describe(problem: uci.Problem) -> dict[str, Any]:
    """Its line of Table 2."""
    return {
        "rows": len(problem.labels),
        "learning_rows": problem.n_learning,
        "default_accuracy": round(100 * problem.labels.value_counts(normalize=True).max(), 1),
        "missing": round(100 * problem.inputs.isna().to_numpy().mean(), 1),
        "inputs": problem.inputs.shape[1],
        "classes": problem.labels.nunique(),
    }


def intra_class_similarities(problem: uci.Problem) -> dict[str, float]:
    """As the author has them: each class is a table of its own, with its own ranges and ranks."""
    return {
        str(label): _profile(problem, rows, problem.labels[rows.index])["mean_within"]
        for label, rows in problem.inputs.groupby(problem.labels)
    }


def _encode(problem: uci.Problem, inputs: pd.DataFrame) -> tuple[Schema, np.ndarray]:
    types: dict[str, Any] = problem.types
    columns = [Column(name, kind, levels=problem.levels.get(name)) for name, kind in types.items()]
    with ThreadExecutor(1) as executor:
        table = ingest(inputs, Schema(tuple(columns)), executor)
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
