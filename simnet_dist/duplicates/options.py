"""Options of the search for duplicates."""

from typing import Annotated, Literal

from pydantic import Field

from simnet_dist.options import Options, option


class DuplicateOptions(Options):
    radius: Literal["auto"] | Annotated[float, Field(ge=0, le=1)] = option(
        "auto",
        "Link rows within this Gower distance, or learn from the table what duplicates are like.",
        flag="--radius R|auto",
    )
    source: str | None = option(
        None,
        "The column that says which table a row came from. By default each TABLE is a source.",
        flag="--source COLUMN",
    )
