"""Give a caller who passes Polars frames Polars frames back."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import pandas as pd
import pyarrow as pa

from simnet_dist.table.frames import is_polars, to_arrow
from simnet_dist.table.reading import Remarks, unique_names

Function = TypeVar("Function", bound=Callable[..., Any])
_TABLES = ("X", "a", "b", "seeds", "pool")


def polars_for_polars(function: Function) -> Function:
    """Convert the frames that `function` returns if one of its tables is a Polars frame.

    A method that is given no table follows the fitted one.
    """
    signature = inspect.signature(function)

    @wraps(function)
    def converting(*arguments: Any, **settings: Any) -> Any:
        result = function(*arguments, **settings)
        given = signature.bind(*arguments, **settings).arguments
        tables = [given[name] for name in _TABLES if given.get(name) is not None]
        was_polars = not tables and getattr(given.get("self"), "_was_polars", False)
        if not (was_polars or any(map(is_polars, tables))):
            return result
        return tuple(map(_as_polars, result)) if type(result) is tuple else _as_polars(result)

    return cast(Function, converting)


def _as_polars(result: Any) -> Any:
    """Convert a pandas frame. A named index becomes the first column, and `attrs` stay."""
    if not isinstance(result, pd.DataFrame):
        return result
    import polars as pl

    frame = result.reset_index(drop=not any(result.index.names), allow_duplicates=True)
    names = unique_names(list(map(str, frame.columns)), Remarks())
    columns = [
        _as_arrow(cells, name) for name, (_, cells) in zip(names, frame.items(), strict=True)
    ]
    converted: Any = pl.from_arrow(pa.table(columns, names))
    converted.attrs = result.attrs
    return converted


def _as_arrow(cells: pd.Series, name: str) -> pa.Array:
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # values of several types become text
        return to_arrow(cells, name)[0]
