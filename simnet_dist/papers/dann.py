"""The experiments of Christoph Lassner's article, with their tables and plots."""

import hashlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from simnet_dist import __version__, progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import stream
from simnet_dist.dann.fit import fit
from simnet_dist.dann.model import Embedding
from simnet_dist.dann.options import ARTICLE_KERNELS, DannOptions
from simnet_dist.dann.training_data import Inputs
from simnet_dist.dann.trials import Trial, best_of
from simnet_dist.errors import DamagedDataError, InputError
from simnet_dist.method import model
from simnet_dist.method.charts import COLOURS, GREY
from simnet_dist.method.plots import new_figure, to_png
from simnet_dist.papers.dann_data import (
    BASELINES,
    NAMES,
    Part,
    Split,
    baseline_score,
    linear_score,
    load,
    score,
)
from simnet_dist.papers.results import markdown_table, write_results
from simnet_dist.store import files
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Table

Record = dict[str, Any]

_KERNELS = {
    "class": "Class",
    "original": "Original",
    "original+class": "Original+Class",
    "dpca": "DPCA",
    "equal-mix": "Equal mix",
}
_MARKERS = "osv^D"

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
    sets: tuple[str, ...] = NAMES,
) -> str:
    """Write results.json, results.md and the plots to `out`, and return the Markdown.

    Finished trials lie in `out`/trials, so an interrupted study goes on where it was.
    """
    splits = {name: load(data_dir, name) for name in sets}
    trials_url = files.join(out, "trials")
    results: dict[str, Any] = {"grid": "full" if full else "quick", "seed": seed, "sets": {}}
    for name, split in splits.items():
        progress.notify(f"Data set: {name}")
        plans = _plans(name, full)
        found = study_set(split, plans, seed, executor, trials_url)
        results["sets"][name] = {"published": PUBLISHED[name], **found}
        figure = plot_scores_by_size(name, results["sets"][name])
        files.write_bytes(files.join(out, f"dann-{name}.png"), to_png(figure))
    results["example"] = coloured_shells(out, seed, executor)
    return write_results(out, results, to_markdown(results))


def _options(**settings: Any) -> DannOptions:
    """Build options without validation: the sizes "article" and "narrow" are not public."""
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
    """A table whose inputs are all numeric, so that all are standardised, as in the article."""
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
    """Summarise a cell's restarts. The best is chosen on validation, never by its `test` score."""

    def test_score(trial: Trial) -> float:
        assert trial.network is not None
        assert trial.svm is not None
        points = Embedding(inputs, trial.network, None).embed(test.inputs)
        return score(test.labels, trial.svm.predict(points))

    best, restarts = best_of(trials), [test_score(trial) for trial in trials]
    assert best is not None
    return best.summary() | {"test": test_score(best), "test_by_restart": restarts}


def coloured_shells(out: str, seed: int, executor: Executor) -> dict[str, float]:
    """Map nested shells, annotated only by their colours, to linearly separable points."""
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
    figure = plot_shells(points[shown], mapped[shown], _SHELL_COLOURS[labels[shown]])
    files.write_bytes(files.join(out, "dann-example.png"), to_png(figure))
    return {"linear_before": before, "linear_after": after}


def to_markdown(results: Record) -> str:
    sets = results["sets"]

    def row(label: str, cell: Callable[[Record], str]) -> list[str]:
        return [label, *map(cell, sets.values())]

    def baseline(key: str) -> Callable[[Record], str]:
        return lambda found: _beside(found["baselines"][key], found["published"].get(key))

    def restarts(plan: str) -> Callable[[Record], str]:
        return lambda found: _describe(_chosen(found[plan]["cells"]))

    def kernel(key: str) -> Callable[[Record], str]:
        return lambda found: _describe(_chosen(_of_kernel(found, key)))

    article = [
        row("Linear SVM", baseline("linear")),
        row("RBF SVM", baseline("rbf")),
        row("Linear SVM after DANN", _article_dann),
    ]
    beyond = [
        row("Linear SVM, class weights", baseline("linear, weighted")),
        row("RBF SVM, class weights, tuned width", baseline("rbf, weighted")),
        row("DANN, default recipe", restarts("default")),
        row("DANN, default recipe, class weights", restarts("default, weighted")),
    ]
    plans = [plan for found in sets.values() for plan in found.values() if "trials" in plan]
    example = results["example"]
    paragraphs = [
        f"# DANN on Proben1 ({results['grid']} grid, seed {results['seed']})",
        "Scores are mean balanced accuracies on the test part. Every choice is made on validation.",
        "## The article's table\n\nPublished values are in brackets.",
        markdown_table(["", *sets], article),
        "## By kernel\n\nThe chosen restart, its output size, and the mean and range of restarts.",
        markdown_table(["", *sets], [row(label, kernel(key)) for key, label in _KERNELS.items()]),
        "## Beyond the article",
        markdown_table(["", *sets], beyond),
        f"Of {sum(plan['trials'] for plan in plans)} trials, "
        f"{sum(len(plan['failures']) for plan in plans)} diverged. On the coloured shells, a "
        f"linear SVM scores {example['linear_before']:.3f} before the DANN and "
        f"{example['linear_after']:.3f} after it.",
        "\n".join(f"![{name}](dann-{name}.png)" for name in (*sets, "example")),
    ]
    return "\n\n".join(paragraphs) + "\n"


def _of_kernel(results: Record, kernel: str) -> list[Record]:
    return [cell for cell in results["article"]["cells"] if cell["kernel"] == kernel]


def _chosen(cells: Iterable[Record]) -> Record | None:
    """The best on validation; among equals, the one with fewest outputs."""
    return max(cells, key=lambda cell: (cell["score"], -cell["n_components"]), default=None)


def _article_dann(results: Record) -> str:
    cell = _chosen(c for c in results["article"]["cells"] if c["kernel"] != "equal-mix")
    return _beside(cell["test"], results["published"]["dann"]) if cell else "diverged"


def _beside(measured: float, published: float | None) -> str:
    return f"{measured:.3f}" + ("" if published is None else f" ({published:.2f})")


def _describe(cell: Record | None) -> str:
    if cell is None:
        return "diverged"
    scores = cell["test_by_restart"]
    spread = f"{np.mean(scores):.3f} ({min(scores):.3f}–{max(scores):.3f})"
    return f"{cell['test']:.3f} at {cell['n_components']}; {spread}"


def plot_scores_by_size(name: str, results: Record) -> Figure:
    """Test score against output size for each kernel, with the two SVMs as level lines."""
    figure, axes = new_figure(size=(7.4, 3.8))

    def plot(cells: list[Record], **style: Any) -> None:
        axes.plot([c["n_components"] for c in cells], [c["test"] for c in cells], ms=4, **style)

    for (kernel, label), marker in zip(_KERNELS.items(), _MARKERS, strict=True):
        plot(_of_kernel(results, kernel), marker=marker, label=label)
    plot(results["default"]["cells"], marker="P", color=COLOURS[5], label="Class, default recipe")
    baselines, published = results["baselines"], results["published"]
    for key, label, line in (("linear", "Linear SVM", "-"), ("rbf", "RBF SVM", "--")):
        label = f"{label} (article: {published[key]:.2f})"
        axes.axhline(baselines[key], color="black", linestyle=line, linewidth=1, label=label)
    axes.axhline(published["dann"], color=GREY, linestyle=":", label="The article's best DANN")
    sizes = sorted({cell["n_components"] for cell in results["article"]["cells"]})
    axes.set(title=name, xlabel="Outputs", ylabel="Mean balanced accuracy on test", xscale="log")
    ticks = [size for size in (1, 2, 5, 10, 20, 50, 100) if size <= sizes[-1]]
    axes.set_xticks(ticks, map(str, ticks))
    axes.xaxis.set_minor_locator(NullLocator())
    figure.legend(loc="outside right center", frameon=False, fontsize=8)
    return figure


def plot_shells(before: np.ndarray, after: np.ndarray, colours: np.ndarray) -> Figure:
    figure, panels = new_figure(1, 2, size=(3.6, 3.3), subplot_kw={"projection": "3d"})
    for axes, points, title in zip(panels, (before, after), ("Input", "Output"), strict=True):
        axes.scatter(*points.T, c=colours, s=5, depthshade=False)
        axes.set(title=title, **{f"{a}label": f"{title} {i}" for i, a in enumerate("xyz", 1)})
        axes.tick_params(labelsize=7, pad=0)
        axes.locator_params(nbins=4)
        axes.set_box_aspect(None, zoom=0.8)
    return figure
