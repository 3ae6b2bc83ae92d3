"""Figure 1 of the similarity-network study."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from simnet_dist.report.style import COLOURS, new_figure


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
