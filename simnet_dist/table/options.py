"""Settings for reading a table."""

from typing import Any, Literal

from pydantic import field_validator

from simnet_dist.options import Options, option

Value = str | int | float | bool
ALL_NUMBERS = "*"  # as a key of `scales`
_SPLITTING = ("run", "train", "embed", "inspect")


class TableOptions(Options):
    # Pydantic has a method named `schema`.
    schema_file: str | None = option(
        None, "A schema.toml that declares the columns.", flag="--schema FILE", alias="schema"
    )
    sql: str | None = option(
        None, "The query, or the name of the table, to read from a database.", flag="--sql QUERY"
    )
    id: str | None = option(
        None, "The column to carry into the outputs as the id.", flag="--id COLUMN"
    )
    row_weight: str | None = option(
        None, "The column that holds row weights.", flag="--row-weight COLUMN"
    )
    group: str | None = option(
        None,
        "The column of the entity, such as a customer, whose rows stay on one side of every split. "
        "By default a repeating id.",
        flag="--group COLUMN",
        commands=_SPLITTING,
    )
    time: str | None = option(
        None,
        "The column whose latest rows are held out. By default a date that orders the rows.",
        flag="--time COLUMN",
        commands=_SPLITTING,
    )
    split: Literal["auto", "random"] = option(
        "auto",
        "Split as the model will be used, or at random whatever the entities, copies and dates.",
        flag="--split",
        commands=_SPLITTING,
    )
    types: dict[str, str] = option(
        {}, "Column types by name, such as zip=categorical.", flag="--type COLUMNS=TYPE"
    )
    infer_text: bool = option(
        False,
        "Give the type text, or words if they have several, to undeclared columns of names, codes, "
        "written dates and whole numbers. The default for duplicates and link.",
    )
    infer_words: bool = option(
        False,
        "Give the type words to undeclared titles and notes, rather than leave them out. The "
        "default for match.",
    )
    stack: bool = option(
        False,
        "Read several tables as several sources, whose columns may differ. The default for "
        "duplicates and link.",
    )
    pairs: dict[str, str] = option(
        {},
        "A column of the first table, and its name in the second.",
        flag="--pair COLUMN=NAME",
        commands=("link",),
    )
    find_pairs: bool = option(
        False, "Pair the other columns of two tables by their contents. The default for link."
    )
    levels: dict[str, list[Value]] = option(
        {}, "The levels of ordinal columns, from low to high.", flag="--levels COLUMNS=A,B,C"
    )
    periods: dict[str, float] = option(
        {}, "The periods of circular columns.", flag="--period COLUMNS=N"
    )
    scales: dict[str, str] = option(
        {},
        "Scales by column: log, quantile, rank or podani. One without columns is for all numbers.",
        flag="--scale [COLUMNS=]SCALE",
    )
    weights: dict[str, float] = option(
        {}, "Column weights, by column name.", flag="--weight COLUMNS=N"
    )
    balance_weights: bool = option(
        False, "Weight columns so that each counts equally.", flag="--balance-weights"
    )
    gaps: Literal["skip", "expected"] | None = option(
        None,
        "Skip a column that either row lacks, or count it at its expected distance. The default is "
        "expected for neighbours, clusters by the method auto and the jobs, and otherwise skip.",
        flag="--gaps",
    )
    ignore: list[str] = option([], "Columns to leave out.", flag="--ignore COLUMNS")
    outcomes: list[str] = option(
        [], "Columns to describe for each cluster, and never to compare.", flag="--outcomes COLUMNS"
    )
    missing: list[Value] = option(
        [], "More values that are gaps in every column.", flag="--missing VALUE"
    )
    missing_in: dict[str, list[Value]] = option(
        {}, "More values that are gaps, by column name.", flag="--missing-in COLUMNS=A,B"
    )
    mappings: dict[str, dict[str, Value]] = option(
        {}, "Values to replace as they are read, by column name.", flag="--map COLUMN=OLD->NEW"
    )
    delimiter: str | None = option(
        None, "One character, 'tab' or 'whitespace'. Detected by default.", flag="--delimiter CHAR"
    )
    header: bool | None = option(
        None,
        "Whether the first row names the columns. Detected by default.",
        flag="--header/--no-header",
    )
    names: list[str] | None = option(
        None, "Column names, for a file without a header.", flag="--names A,B,C"
    )
    skip_rows: int | None = option(
        None, "Lines above the header to skip. Detected by default.", flag="--skip-rows N", ge=0
    )
    encoding: str | None = option(
        None, "The text encoding. Detected by default.", flag="--encoding NAME"
    )
    decimal: Literal[".", ","] | None = option(
        None, "The decimal mark. Detected by default.", flag="--decimal"
    )
    date_format: str | None = option(
        None,
        "'dmy', 'mdy' or a strptime pattern. Detected by default.",
        flag="--date-format FORMAT",
    )
    first_year: int | None = option(
        None,
        "The first year that two digits can mean: with 1930, 30 is 1930 and 29 is 2029.",
        flag="--first-year YEAR",
        ge=1000,
        le=2100,
    )
    sheet: str | None = option(
        None, "The sheet of a workbook. By default the first table.", flag="--sheet NAME"
    )
    keep_blank_rows: bool | None = option(
        None,
        "Whether a row of nothing but delimiters counts. Detected by default.",
        flag="--keep-blank-rows/--skip-blank-rows",
    )

    @field_validator("scales", mode="before")
    @classmethod
    def _one_scale_for_all(cls, value: Any) -> Any:
        return {ALL_NUMBERS: value} if isinstance(value, str) else value
