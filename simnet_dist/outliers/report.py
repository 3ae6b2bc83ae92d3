"""What outliers add to the summary and the report."""

from collections.abc import Iterator

from simnet_dist.method.charts import histogram
from simnet_dist.method.report import Result, Section, count, listed


def _sentences(result: Result, scored: str) -> Iterator[str]:
    rows = count(result["rows"], "query row" if result["has_query"] else "row")
    measure = "distance to its closest record"
    if result["k"] is None:
        measure = "values, their combinations and its distance from other rows, from 0 to 1"
    elif result["k"] > 1:
        measure = f"mean distance to its {result['k']:,} nearest rows"
    yield f"Each of {rows} is scored by its {measure}."
    first = result["strangest"][0]
    if first["score"]:
        cause = f", mostly for its {listed(first['columns'])}" if first["columns"] else ""
        yield f"The strangest is row {first['row']}, at {first['score']:.3f}{cause}."
    if result["has_query"] and result["k"] == 1:
        yield f"Copies of a record: {result['copies']:,}."
    if result["unscored_rows"]:
        yield f"{result['unscored_rows']:,} can be compared with no row, and have no score."


SECTION = Section(
    _sentences,
    "Outliers",
    {"outliers.parquet": "each row's score", "strangest.csv": "the highest scores, in order"},
    lambda result: {"outliers": histogram(result["histogram"])},
    is_job=True,
)
