"""Reword a message for Python callers, who have parameters where a command has flags.

Messages are written once, with flags, since a worker cannot know who will read them.
"""

import re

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
    "--trust": "trust=True",
    "--memory": "the workers' memory_limit",
}
_QUOTED = r"""(?<!\w)'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_VALUE = (
    r"(?: COLUMNS?=|=| (?=(?:dmy|mdy|skip|expected|cpu|cuda|\d+)\b|[.,] ))([\w+-]+(?:\.\d+)?|[.,])"
)
_FLAG = re.compile(rf"{_QUOTED}|(?<![\w/-])(--[a-z][a-z-]*)(?:{_VALUE})?")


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
