"""What lookalikes add to the summary and the report."""

from collections.abc import Iterator

from simnet_dist.method.charts import histogram
from simnet_dist.method.report import Result, Section, count
from simnet_dist.network.report import describe_importances, plot_importances


def _sentences(result: Result, scored: str) -> Iterator[str]:
    yield (
        f"A similarity network ranks {count(result['pool'], 'row')} of the pool by how much they "
        f"look like {count(result['seeds'], 'seed')}."
    )
    if result["seeds_in_pool"]:
        yield f"It leaves out {result['seeds_in_pool']:,} more that are seeds themselves."
    yield from describe_importances(result)
    first = result["best"][0]
    yield f"The best is row {first['row']}, with a score of {first['score']:.3f}."


SECTION = Section(
    _sentences,
    "Lookalikes",
    {
        "lookalikes.parquet": "the pool, best first, with the columns and seeds behind each pick",
        "best.csv": "the first of those, with their values",
        "scores.parquet": "each row's score, in the pool's order",
    },
    lambda result: {
        "lookalikes": histogram(result["histogram"]),
        "lookalike_importances": plot_importances(result),
    },
    is_job=True,
)
