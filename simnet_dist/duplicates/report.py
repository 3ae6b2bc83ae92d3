"""What duplicates add to the summary and the report."""

from collections.abc import Iterator

from simnet_dist.method.charts import histogram
from simnet_dist.method.report import Result, Section, count


def _sentences(result: Result, scored: str) -> Iterator[str]:
    if n_repeats := result["rows"] - result["groups"]:
        yield (
            f"The rows describe {count(result['groups'], 'thing')}. That leaves "
            f"{count(n_repeats, 'duplicate')}, in {count(result['repeated_groups'], 'group')} of "
            f"up to {result['largest']:,} rows."
        )
    else:
        yield "No row is a duplicate of another."
    if result["reach"] is not None and result["needed_bits"] is not None:
        yield (
            f"A link needs {result['needed_bits']:.1f} bits of evidence, and 95% of the links lie "
            f"within a distance of {result['reach']:.2f}."
        )
    if repeating := [source["name"] for source in result["sources"] if source["repeats"]]:
        n_sources = count(len(result["sources"]), "source")
        yield f"Of {n_sources}, {len(repeating):,} can repeat a thing."
    elif result["sources"]:
        yield f"Each of the {count(len(result['sources']), 'source')} lists a thing once."
    yield from caveats(result)


def caveats(result: Result) -> Iterator[str]:
    if not result["is_clear"]:
        yield "Duplicates could not be told from similar rows, so only certain links were made."
    if result["doubtful_pairs"]:
        yield f"For review: {count(result['doubtful_pairs'], 'doubtful pair')}."


SECTION = Section(
    _sentences,
    "Duplicates",
    {"duplicates.parquet": "each row's group", "doubtful.csv": "pairs to review"},
    lambda result: {"duplicates": histogram(result["histogram"])},
    is_job=True,
)
