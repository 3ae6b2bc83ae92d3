"""What the neighbours add to the summary and the report."""

from collections.abc import Iterator

from simnet_dist.method.charts import Charts, histograms
from simnet_dist.method.report import Result, Section, count


def _sentences(neighbors: Result, scored: str) -> Iterator[str]:
    rows = count(neighbors["queries"], "query row" if neighbors["has_query"] else "row")
    yield f"Up to {count(neighbors['k'], 'neighbour')} are listed for each of {rows}."
    if neighbors["mean_nearest"] is not None:
        yield f"The nearest lies at a distance of {neighbors['mean_nearest']:.3f} on average."


def _plots(neighbors: Result) -> Charts:
    counts = {"rows": neighbors["nearest_histogram"]}
    return {"neighbors": histograms(counts, "Distance to the nearest neighbour", "rows")}


SECTION = Section(
    _sentences, "Neighbours", {"neighbors.parquet": "each row's nearest rows"}, _plots, rank=3
)
