"""The tables and plots of the DANN study."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from simnet_dist.report.style import COLOURS, GREY, new_figure

Record = dict[str, Any]

_KERNELS = {
    "class": "Class",
    "original": "Original",
    "original+class": "Original+Class",
    "dpca": "DPCA",
    "equal-mix": "Equal mix",
}
_MARKERS = "osv^D"


def scores_by_size(name: str, results: Record) -> Figure:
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


def shells(before: np.ndarray, after: np.ndarray, colours: np.ndarray) -> Figure:
    figure, panels = new_figure(1, 2, size=(3.6, 3.3), subplot_kw={"projection": "3d"})
    for axes, points, title in zip(panels, (before, after), ("Input", "Output"), strict=True):
        axes.scatter(*points.T, c=colours, s=5, depthshade=False)
        axes.set(title=title, **{f"{a}label": f"{title} {i}" for i, a in enumerate("xyz", 1)})
        axes.tick_params(labelsize=7, pad=0)
        axes.locator_params(nbins=4)
        axes.set_box_aspect(None, zoom=0.8)
    return figure


def markdown(results: Record) -> str:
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
        _table(["", *sets], article),
        "## By kernel\n\nThe chosen restart, its output size, and the mean and range of restarts.",
        _table(["", *sets], [row(label, kernel(key)) for key, label in _KERNELS.items()]),
        "## Beyond the article",
        _table(["", *sets], beyond),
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


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
