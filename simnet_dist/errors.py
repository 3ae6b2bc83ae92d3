"""Error types, and the pieces from which their messages are made.

Messages are written once, with flags, since a worker cannot know who will read them.
"""

import difflib
import re
from collections.abc import Iterable
from importlib import import_module
from types import ModuleType

_LONGEST_QUOTE = 60

# Where a message gives the flag a value, that replaces the dots.
_PARAMETERS = {
    "--type": "Gower(types={column: ...})",
    "--ignore": 'Gower(types={column: "ignore"})',
    "--levels": "Gower(levels={column: [...]})",
    "--scale": "Gower(scales={column: ...})",
    "--weight": "Gower(weights={column: ...})",
    "--period": "Gower(periods={column: ...})",
    "--missing": "Gower(missing={column: [...]})",
    "--missing-in": "Gower(missing={column: [...]})",
    "--map": "Gower(mappings={column: {old: new}})",
    "--gaps": "Gower(gaps=...)",
    "--device": "Gower(device=...)",
    "--schema": "Gower(schema=...)",
    "--id": "`id` in a schema file",
    "--decimal": "`decimal = ...` in a schema file",
    "--date-format": "`date_format = ...` in a schema file",
    "--first-year": "`years` in a schema file",
    "--encoding": "pandas.read_csv(encoding=...)",
    "--delimiter": "pandas.read_csv(sep=...)",
    "--header": "pandas.read_csv(header=0)",
    "--no-header": "pandas.read_csv(header=None)",
    "--names": "pandas.read_csv(names=...)",
    "--skip-rows": "pandas.read_csv(skiprows=...)",
    "--skip-blank-rows": 'pandas.read_csv(...).dropna(how="all")',
    "--keep-blank-rows": "pandas.read_csv(...)",
    "--sheet": "pandas.read_excel(sheet_name=...)",
    "--target": "y",
    "--group": "groups",
    "--time": "time",
    "--split": "split=...",
    "--given-weights": "learn_weights=False",
    "--source": "source=...",
    "--pair": "columns={name: other}",
    "--replace": "replace=True",
    "--caliper": "caliper=...",
    "--trust": "trust=True",
    "--memory": "the workers' memory_limit",
}
_QUOTED = r"""(?<!\w)'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_WORDS = "dmy|mdy|skip|expected|cpu|cuda|random"
_VALUE = rf"(?: COLUMNS?=|=| (?=(?:{_WORDS}|\d+)\b|[.,] ))([\w+-]+(?:\.\d+)?|[.,])"
_FLAG = re.compile(rf"{_QUOTED}|(?<![\w/-])(--[a-z][a-z-]*)(?:{_VALUE})?")


class SimnetError(Exception):
    """A failure with a message meant for the user."""


class InputError(SimnetError, ValueError):
    """Bad data or settings. Trying again without a change cannot help."""


class EmptyTableError(InputError):
    """No row at all."""


class DamagedDataError(SimnetError):
    """Stored data is missing or fails its checksum."""


class ClusterError(SimnetError):
    """The cluster is unreachable, lost or unfit for the job."""


class DatabaseError(SimnetError):
    """A database is unreachable, lost or busy."""


class SimnetWarning(UserWarning):
    """Something about the data that may change the result."""


def is_store_error(error: BaseException) -> bool:
    """Whether an object store's client raised it. Those errors are not OSErrors."""
    packages = {kind.__module__.partition(".")[0] for kind in type(error).__mro__}
    return not packages.isdisjoint(("botocore", "aiobotocore", "aiohttp", "azure", "gcsfs"))


def shorten(value: object, longest: int = _LONGEST_QUOTE) -> str:
    """A user's value for display. Data outputs hold it whole."""
    text = str(value)
    return text if len(text) <= longest else text[:longest] + "…"


def quote(value: object) -> str:
    """Show a user's value in a message: shortened, with control characters escaped."""
    return repr(shorten(value))


def suggest(word: object, choices: Iterable[object]) -> str:
    """A sentence that offers the choice nearest to a misspelt word, or lists the choices."""
    names = {str(choice).lower(): str(choice) for choice in choices}
    if close := difflib.get_close_matches(str(word).lower(), names, n=1):
        return f"Did you mean {quote(names[close[0]])}?"
    shown = ", ".join(quote(name) for name in list(names.values())[:12])
    return f"Choose from {shown}{', …' if len(names) > 12 else '.'}"


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or name the extra that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the '{extra}' extra. Install simnet-dist[{extra}], for example "
            f"with pip install '.[{extra}]' in a clone."
        ) from error


def in_python_terms(message: str) -> str:
    """Replace each flag by the parameter that does the same. Quoted text is the user's own."""
    return _FLAG.sub(_parameter, message)


def _parameter(found: re.Match[str]) -> str:
    flag, value = found.groups()
    if flag not in _PARAMETERS:
        return found[0]
    if value is None:
        return _PARAMETERS[flag]
    is_number = re.fullmatch(r"[+-]?\d+(\.\d+)?", value)
    return _PARAMETERS[flag].replace("...", value if is_number else f'"{value}"')
