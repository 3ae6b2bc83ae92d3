"""Settings for reading a table."""

from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from simnet_dist.options.base import Options

Value = str | int | float | bool


class TableOptions(Options):
    # Pydantic has a method named `schema`.
    schema_file: str | None = Field(
        None, alias="schema", description="A schema.toml that declares the columns."
    )
    id: str | None = Field(None, description="The column to carry into the outputs as the id.")
    row_weight: str | None = Field(None, description="The column that holds row weights.")
    types: dict[str, str] = Field({}, description="Column types, by column name.")
    levels: dict[str, list[Value]] = Field(
        {}, description="The levels of ordinal columns, from low to high."
    )
    periods: dict[str, float] = Field({}, description="The periods of circular columns.")
    scales: dict[str, str] = Field({}, description="Scales by column: quantile, rank or podani.")
    weights: dict[str, float] = Field({}, description="Column weights, by column name.")
    balance_weights: bool = Field(False, description="Weight columns so that each counts equally.")
    gaps: Literal["skip", "expected"] | None = Field(
        None,
        description="Skip a column that either row lacks (the default), or count it at its "
        "expected distance.",
    )
    ignore: list[str] = Field([], description="Columns to leave out.")
    missing: list[Value] = Field([], description="More values that are gaps in every column.")
    missing_in: dict[str, list[Value]] = Field(
        {}, description="More values that are gaps, by column name."
    )
    mappings: dict[str, dict[str, Value]] = Field(
        {}, description="Values to replace as they are read, by column name."
    )
    delimiter: str | None = Field(
        None, description="One character, 'tab' or 'whitespace'. Detected by default."
    )
    header: bool | None = Field(
        None, description="Whether the first row names the columns. Detected by default."
    )
    names: list[str] | None = Field(None, description="Column names, for a file without a header.")
    skip_rows: int | None = Field(
        None, ge=0, description="Lines above the header to skip. Detected by default."
    )
    encoding: str | None = Field(None, description="The text encoding. Detected by default.")
    decimal: Literal[".", ","] | None = Field(
        None, description="The decimal mark. Detected by default."
    )
    date_format: str | None = Field(
        None, description="'dmy', 'mdy' or a strptime pattern. Detected by default."
    )
    sheet: str | None = Field(
        None, description="The sheet of a workbook. By default the first table."
    )
    keep_blank_rows: bool | None = Field(
        None, description="Whether a row of nothing but delimiters counts. Detected by default."
    )

    @field_validator("gaps")
    @classmethod
    def _default_is_no_choice(cls, gaps: Any, info: ValidationInfo) -> Any:
        """Saying "skip" outdates no run, unless there is a schema for it to override."""
        return None if gaps == "skip" and not info.data.get("schema_file") else gaps
