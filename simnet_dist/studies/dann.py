"""The experiments of Christoph Lassner's article on distance-based neural networks."""

import hashlib
from typing import Any

import numpy as np

from simnet_dist import __version__, progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import stream
from simnet_dist.dann.fit import fit
from simnet_dist.dann.inputs import Inputs
from simnet_dist.dann.model import Embedding
from simnet_dist.dann.trial import Trial, best_of
from simnet_dist.errors import DamagedDataError, InputError
from simnet_dist.options.dann import ARTICLE_KERNELS, DannOptions
from simnet_dist.report import dann_study
from simnet_dist.report.style import to_png
from simnet_dist.rows.table import Table
from simnet_dist.store import files, model
from simnet_dist.studies import proben1
from simnet_dist.studies.dann_baselines import BASELINES, baseline_score, linear_score, score
from simnet_dist.studies.proben1 import Part, Split
from simnet_dist.table.schema import Column, Schema

PUBLISHED = {
    "thyroid": {"linear": 0.81, "rbf": 0.92, "dann": 0.92},
    "mushroom": {"linear": 1.0, "rbf": 1.0, "dann": 1.0},
    "gene": {"linear": 0.93, "rbf": 0.94, "dann": 0.86},
}
# Output sizes and most strips. Thyroid is cheap, and slow to learn.
_QUICK_GRIDS: dict[str, tuple[tuple[int | str, ...], int]] = {
    "thyroid": (("article", 2, 5), 20),
    "mushroom": ((1, 2, 5, 16, 25, 62, 138), 6),
    "gene": ((1, 2, 5, 16, 30, 59, 132), 8),
}
_SHELL_COLOURS = np.array([[0, 114, 178], [240, 228, 66], [213, 94, 0]]) / 255


def reproduce(
    data_dir: str,
    out: str,
    executor: Executor,
    *,
    seed: int = 0,
    full: bool = False,
    sets: tuple[str, ...] = proben1.NAMES,
) -> str:
    """Write results.json, results.md and the plots to `out`, and return the Markdown.

    Finished trials lie in `out`/trials, so an interrupted study goes on where it was.
    """
    splits = {name: proben1.load(data_dir, name) for name in sets}
    trials_url = files.join(out, "trials")
    results: dict[str, Any] = {"grid": "full" if full else "quick", "seed": seed, "sets": {}}
    for name, split in splits.items():
        progress.notify(f"Data set: {name}")
        plans = _plans(name, full)
        found = study_set(split, plans, seed, executor, trials_url)
        results["sets"][name] = {"published": PUBLISHED[name], **found}
        figure = dann_study.scores_by_size(name, results["sets"][name])
        files.write_bytes(files.join(out, f"dann-{name}.png"), to_png(figure))
    results["example"] = coloured_shells(out, seed, executor)
    markdown = dann_study.markdown(results)
    files.write_json(files.join(out, "results.json"), results)
    files.write_bytes(files.join(out, "results.md"), markdown.encode())
    return markdown


def _options(**settings: Any) -> DannOptions:
    """Unchecked, because the sizes "article" and "narrow" are not offered to users."""
    defaults = {"grid": "full", "kernels": ("class",), "hidden": "auto"}
    return DannOptions().model_copy(update=defaults | settings)


def _plans(name: str, full: bool) -> dict[str, DannOptions]:
    """The article's training with each kernel, and the default recipe with either SVM."""
    grid: dict[str, Any] = {"components": ("article", 2, 5), "hidden": "grow"}
    if not full:
        sizes, max_strips = _QUICK_GRIDS[name]
        grid = {"components": sizes, "hidden": "narrow", "restarts": 2, "max_strips": max_strips}
    return {
        "article": _options(kernels=(*ARTICLE_KERNELS, "equal-mix"), training="pairs", **grid),
        "default": _options(components=(1, 2, 5)),
        "default, weighted": _options(components=(2, 5), class_weight="balanced"),
    }


def study_set(
    split: Split, plans: dict[str, DannOptions], seed: int, executor: Executor, trials_url: str
) -> dict[str, Any]:
    """The baselines, and for each plan a record of every kernel and output size."""
    digest = hashlib.sha256(b"".join(array.tobytes() for part in split for array in part))
    prefix = f"{__version__}-{digest.hexdigest()[:16]}"
    items = [(split, b, files.join(trials_url, f"{prefix}-{i}")) for i, b in enumerate(BASELINES)]
    scores = executor.map(_stored_baseline, items, label="SVM baselines", unit="sweeps")
    found: dict[str, Any] = {"baselines": dict(zip(BASELINES, scores, strict=True))}
    n_classes = int(max(part.labels.max() for part in split)) + 1
    target = Column("class", "categorical", levels=tuple(map(str, range(n_classes))))
    training, validation = (_table(*part, target, executor) for part in split[:2])
    for name, options in plans.items():
        dann = fit(
            training, options, executor, seed=seed, validation=validation, results_url=trials_url
        )
        assert dann.sweep is not None
        found[name] = {
            "trials": len(dann.trials),
            "failures": [summary for summary in dann.trials if summary["failure"]],
            "cells": [
                _record(cell, dann.embedding.inputs, split.test) for cell in dann.sweep.cells
            ],
        }
    return found


def _table(inputs: np.ndarray, target: np.ndarray, column: Column, executor: Executor) -> Table:
    """Every input is declared numeric, so that all are standardised, as in the article."""
    columns = tuple(Column(str(index), "numeric") for index in range(inputs.shape[1]))
    table = Table.in_memory(Schema(columns, column), values=inputs, target=target.astype(float))
    return table.shared(executor)


def _stored_baseline(item: tuple[Split, str, str]) -> float:
    split, baseline, url = item
    try:
        return float(model.load_part(url, baseline))
    except (FileNotFoundError, DamagedDataError, InputError):
        found = baseline_score(split, baseline)
    model.save_parts(url, {baseline: found})
    return found


def _record(trials: list[Trial], inputs: Inputs, test: Part) -> dict[str, Any]:
    """`score` is on validation, and `test` is that restart's. Nothing is chosen on the latter."""

    def test_score(trial: Trial) -> float:
        assert trial.network is not None
        assert trial.svm is not None
        points = Embedding(inputs, trial.network, None).embed(test.inputs)
        return score(test.labels, trial.svm.predict(points))

    best, restarts = best_of(trials), [test_score(trial) for trial in trials]
    assert best is not None
    return best.summary() | {"test": test_score(best), "test_by_restart": restarts}


def coloured_shells(out: str, seed: int, executor: Executor) -> dict[str, float]:
    """Nested shells, annotated only by their colours, become linearly separable in 3-D."""
    generator = stream(seed, "shells")
    labels = generator.integers(len(_SHELL_COLOURS), size=3000)
    directions = generator.normal(size=(len(labels), 3))
    radii = 1 + labels + generator.normal(scale=0.08, size=len(labels))
    points = directions * (radii / np.linalg.norm(directions, axis=1))[:, None]
    parts = np.split(np.arange(len(labels)), [1500, 2000])
    colour = Column("colour", "numeric")
    training, validation = (
        _table(points[rows], _SHELL_COLOURS[labels[rows]], colour, executor) for rows in parts[:2]
    )
    options = _options(components=(3,), restarts=2)
    mapped = fit(training, options, executor, seed=seed, validation=validation).embedding.embed(
        points
    )
    before, after = (
        linear_score(Split(*(Part(space[rows], labels[rows]) for rows in parts)))
        for space in (points, mapped)
    )
    shown = parts[2]
    figure = dann_study.shells(points[shown], mapped[shown], _SHELL_COLOURS[labels[shown]])
    files.write_bytes(files.join(out, "dann-example.png"), to_png(figure))
    return {"linear_before": before, "linear_after": after}
