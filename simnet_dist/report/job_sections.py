"""What the jobs add to the summary."""

from collections.abc import Iterator

from simnet_dist.errors import quote
from simnet_dist.report.wording import Result, amount, count, listed

BALANCED = 0.1  # a standardised difference
_MOST_OUTCOMES = 5


def match(result: Result, scored: str) -> Iterator[str]:
    noun = "row" if result["has_two_tables"] else "treated row"
    yield (
        f"{result['treated'] - result['unmatched']:,} of {count(result['treated'], noun)} are "
        f"matched among {count(result['controls'], 'control')}, "
        f"in {count(result['pairs'], 'pair')}."
    )
    if not result["pairs"]:
        return
    yield f"Their mean distance is {result['total_distance'] / result['pairs']:.3g}."
    terms = [t for t in result["balance"] if t["compared"] and t["difference_after"] is not None]
    if terms:
        before = max(abs(term["difference_before"]) for term in terms)
        worst = max(terms, key=lambda term: abs(term["difference_after"]))
        yield (
            f"The largest standardised difference was {before:.2f}, and is now "
            f"{abs(worst['difference_after']):.2f}, in {listed([worst['column']])}."
        )
        if abs(worst["difference_after"]) > BALANCED:
            yield f"That is above the usual {BALANCED}: try more weight there, or a low caliper."
    outcomes = [t for t in result["balance"] if not t["compared"] and t["level"] != "(missing)"]
    for term in [t for t in outcomes if t.get("raw_difference_after") is not None][:_MOST_OUTCOMES]:
        name = quote(term["column"]) + (f": {quote(term['level'])}" if term["level"] else "")
        treated, control, difference = (
            amount(term[f"{figure}_after"], term["treated_after"])
            for figure in ("treated", "control", "raw_difference")
        )
        yield (
            f"After matching, the mean of {name} is {treated}, against {control} among the "
            f"controls: a difference of {difference} in its own units."
        )


def outliers(result: Result, scored: str) -> Iterator[str]:
    rows = count(result["rows"], "query row" if result["has_query"] else "row")
    measure = "distance to its closest record"
    if result["k"] > 1:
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


def impute(result: Result, scored: str) -> Iterator[str]:
    if not result["cells"]:
        yield "No cell is missing, so none was filled."
        return
    yield (
        f"Filled: {count(result['cells'], 'cell')} in {count(len(result['columns']), 'column')}, "
        f"each from the {count(result['n_donors'], 'nearest row')} with a value there."
    )
    most = max(result["columns"], key=lambda column: column["cells"])
    yield f"{quote(most['name'])} lacked most: {most['cells'] / result['rows']:.1%} of its cells."
    if result["donor_rows"] < result["rows"]:
        yield f"The donors are a sample of {count(result['donor_rows'], 'row')}."


def duplicates(result: Result, scored: str) -> Iterator[str]:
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
    if result["doubtful_pairs"]:
        yield f"For review: {count(result['doubtful_pairs'], 'doubtful pair')}."
