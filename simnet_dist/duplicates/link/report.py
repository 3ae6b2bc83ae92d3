"""What links add to the summary and the report."""

from collections.abc import Iterator

from simnet_dist.duplicates.report import caveats
from simnet_dist.method.charts import histogram
from simnet_dist.method.report import Result, Section, count


def _sentences(result: Result, scored: str) -> Iterator[str]:
    first, second = result["sources"]
    if not result["links"]:
        yield "No row of one table is the same thing as a row of the other."
    else:
        yield (
            f"{count(result['links'], 'link')}: {first['linked']:,} of the first table's "
            f"{count(first['rows'], 'row')} have a partner, and {second['linked']:,} of the "
            f"second's {second['rows']:,}."
        )
        ours, theirs = (
            "several partners" if s["repeats"] else "one partner" for s in (second, first)
        )
        yield (
            f"A row of either table can have {ours}."
            if ours == theirs
            else f"A row of the first table can have {ours}, and a row of the second {theirs}."
        )
    yield from caveats(result)


SECTION = Section(
    _sentences,
    "Links",
    {
        "links.parquet": "the pairs of rows that are the same thing",
        "doubtful.csv": "pairs to review",
    },
    lambda result: {"links": histogram(result["histogram"])},
    is_job=True,
)
