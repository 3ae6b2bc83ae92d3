"""What imputing adds to the summary and the report."""

from collections.abc import Iterator

from simnet_dist.errors import quote
from simnet_dist.method.report import Result, Section, count


def _sentences(result: Result, scored: str) -> Iterator[str]:
    if not result["cells"]:
        yield "No cell is missing, so none was filled."
        return
    source = "by a model of its column, which starts from the nearest rows"
    if result["n_donors"]:
        source = f"from the {count(result['n_donors'], 'nearest row')}"
    yield (
        f"Filled: {count(result['cells'], 'cell')} in {count(len(result['columns']), 'column')}, "
        f"each {source} with a value there."
    )
    most = max(result["columns"], key=lambda column: column["cells"])
    yield f"{quote(most['name'])} lacked most: {most['cells'] / result['rows']:.1%} of its cells."
    if result["donor_rows"] < result["rows"]:
        yield f"The donors are a sample of {count(result['donor_rows'], 'row')}."


SECTION = Section(_sentences, "Filled cells", {"imputed.parquet": "the filled table"}, is_job=True)
