"""What an embedding adds to the summary and the report."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from simnet_dist.method.charts import (
    COLOURS,
    MARKERS,
    Axis,
    Chart,
    Charts,
    Intervals,
    Line,
    Mark,
    Rule,
)
from simnet_dist.method.report import Result, Section, amount, count, listed, with_interval


def _sentences(dann: Result, scored: str) -> Iterator[str]:
    chosen = dann["chosen"]
    best = f"The best of {count(dann['trials'], 'DANN trial')}"
    maps = f"maps each row to {count(chosen['n_components'], 'number')}"
    if chosen["kernel"] == "linear":
        yield f"{best} was not clearly as good as a linear model on the inputs."
        yield f"That model is used instead, and {maps}."
    else:
        yield f"{best} {maps}, with the {chosen['kernel']} kernel."
    if scores := dann.get("held_out"):
        yield from _describe_scores(scores, scored, dann["measure"] == "accuracy")
    if errors := dann.get("gower"):
        yield (
            f"Their distances differ from Gower's by about {errors['rms_error']:.3f}, "
            f"where the mean distance is {errors['mean_distance']:.3f}."
        )
    if dann["trials_failed"]:
        yield f"{count(dann['trials_failed'], 'trial')} diverged."


def _describe_scores(scores: Result, scored: str, is_unweighted: bool) -> Iterator[str]:
    on_inputs = scores["on_inputs"]
    if "rmse" in scores:
        yield (
            f"A linear regression on them has an RMSE of "
            f"{with_interval(scores, 'rmse', is_first=True)} on {scored}s, "
            f"and one on the inputs {amount(on_inputs['rmse'])}."
        )
        return
    other = f", and one on the inputs for {on_inputs['accuracy']:.1%}" if on_inputs else ""
    accuracy = with_interval(scores, "accuracy", ".1%", is_first=True)
    yield f"A linear SVM on them is right for {accuracy} of {scored}s{other}."
    if is_unweighted and (unused := scores["never_predicted"]):
        which = listed(unused) if len(unused) <= 3 else "several of the classes"
        yield (
            f'It never predicts {which}; the setting dann.class_weight = "balanced" gives up '
            "accuracy to find rare classes."
        )


def _plots(dann: Result) -> Charts:
    charts = {"dann_outputs": _plot_by_size(dann)}
    if dann["C_values"]:
        charts["dann_C"] = _plot_by_cost(dann)
    return charts


def _plot_by_size(dann: Result) -> Chart:
    measure = dann["selected_by"]
    marks: list[Mark] = []
    for (kernel, cells), colour, marker in zip(_by_kernel(dann), COLOURS, MARKERS, strict=False):
        sizes = [cell["n_components"] for cell in cells]
        low, high = ([end(cell["restarts"]) for cell in cells] for end in (min, max))
        line = Line(sizes, [cell[measure] for cell in cells], colour, marker=marker, name=kernel)
        marks += [Intervals(sizes, low, high, colour), line]
    if linear := dann.get("linear"):
        marks.append(Rule(y=linear[measure], dash="--", name="linear, on the inputs"))
    x, y = Axis("Outputs", form="integer"), Axis(_score_name(dann))
    return Chart(x, y, marks, legend_title="Kernel")


def _plot_by_cost(dann: Result) -> Chart:
    places, lines = np.log10(dann["C_values"]), []
    for (kernel, cells), colour, marker in zip(_by_kernel(dann), COLOURS, MARKERS, strict=False):
        best = max(cells, key=lambda cell: cell["score"])
        name = f"{kernel}, {best['n_components']}"
        lines.append(Line(places, best["scores_by_C"], colour, marker=marker, name=name))
    ticks = {float(np.log10(cost)): f"{cost:g}" for cost in sorted(dann["C_values"])}
    x, y = Axis("C of the linear SVM", ticks=ticks), Axis(_score_name(dann))
    return Chart(x, y, lines, legend_title="Kernel, outputs")


def _score_name(dann: Result) -> str:
    is_accuracy = dann["measure"] == "accuracy"
    return f"Validation {'accuracy' if is_accuracy else dann['selected_by']}"


def _by_kernel(dann: Result) -> list[tuple[str, list[Result]]]:
    cells = sorted(dann["sweep"], key=lambda cell: (cell["kernel"], cell["n_components"]))
    return [(kernel, list(group)) for kernel, group in groupby(cells, lambda c: c["kernel"])]


SECTION = Section(
    _sentences,
    "Embedding",
    {"embedding.parquet": "each row's coordinates"},
    _plots,
    rank=4,
    is_scored=True,
    public_keys={"kernel", "measure"},
)
