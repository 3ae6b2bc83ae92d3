"""How an option is declared. Its check, flag, configuration key and reference follow from that."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from simnet_dist.errors import InputError, quote, suggest

_NAME = r"(password|passwd|secret|token|(secret|access|api|account)[_-]?key([_-]?id)?)"
_SECRET_NAME = re.compile(rf"{_NAME}$", re.IGNORECASE)
_SECRET_URL = re.compile(
    r"://[^/@\s]*:[^/\s]*@"  # a password
    rf"|://\S*[?&]([\w-]*(signature|credential|{_NAME})|sig|key)=",  # a signed query
    re.IGNORECASE,
)
_SECRET_TEXT = re.compile(
    rf"{_NAME}=[\"']?[^$`\"'\s]"  # unless a shell looks the value up
    r"|-----BEGIN [A-Z ]*PRIVATE KEY",
    re.IGNORECASE,
)


def option(
    default: Any,
    description: str,
    *,
    flag: str | None = None,
    commands: Sequence[str] = (),
    parameter: str | None = None,
    **limits: Any,
) -> Any:
    """A field of an `Options` class.

    `flag` is written as `--help` shows it, such as "--seed N". Every command that uses the
    option's section takes it, unless `commands` names them. `parameter` is the estimator's name
    for the option, where that is not the field's.
    """
    extra: Any = {"flag": flag, "commands": list(commands), "parameter": parameter}
    return Field(default, description=description, json_schema_extra=extra, **limits)


def declared(field: FieldInfo, what: str) -> Any:
    """The `flag`, `commands` or `parameter` that `option` was given."""
    extra = field.json_schema_extra
    return extra.get(what) if isinstance(extra, dict) else None


class Options(BaseModel):
    """A frozen, validated section of the settings."""

    model_config = ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True)

    @classmethod
    def dotted_fields(cls) -> Iterator[tuple[str, FieldInfo]]:
        """Each dotted key of a configuration file, with its field."""
        for name, field in cls.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, Options):
                section = field.annotation.dotted_fields()
                yield from ((f"{name}.{key}", inner) for key, inner in section)
            else:
                yield field.alias or name, field

    @classmethod
    def parameter_names(cls) -> dict[str, str]:
        """The estimator's name for each field."""
        return {name: declared(f, "parameter") or name for name, f in cls.model_fields.items()}

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> Self:
        """Check those of an estimator's parameters that are options."""
        names = cls.parameter_names()
        given = {field: _plain(parameters[n]) for field, n in names.items() if n in parameters}
        try:
            return cls.model_validate(given, strict=True)
        except ValidationError as error:
            problems = error.errors()
            if not problems[0]["loc"]:  # a rule about several options
                raise InputError(reasons(problems) + ".") from None
            field = str(problems[0]["loc"][0])
            related = [problem for problem in problems if problem["loc"][0] == field]
            raise InputError(explain(names[field], cls.model_fields[field], related)) from None


def explain(name: str, field: FieldInfo, problems: Sequence[Mapping[str, Any]]) -> str:
    """Why a value was refused. A union reports one problem for each of its members."""
    given = problems[0]["input"]
    value = given if isinstance(given, int | float) else quote(given)
    if all(problem["type"] == "literal_error" for problem in problems):
        return f"Unknown {name} {value}. {suggest(given, words(field.annotation))}"
    return f"Bad setting `{name}` {value}: {reasons(problems)}."


def words(annotation: Any) -> list[str]:
    """The literal words that a type allows."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [word for member in get_args(annotation) for word in words(member)]


def reasons(problems: Sequence[Mapping[str, Any]]) -> str:
    texts = (problem["msg"].removeprefix("Value error, ").rstrip(".") for problem in problems)
    texts = (text.partition(", unable to parse")[0] for text in texts)
    return "; or ".join(dict.fromkeys(texts))


def _plain(value: Any) -> Any:
    """Unwrap a NumPy scalar, as parameter searches pass them."""
    return value.item() if getattr(value, "shape", None) == () else value


def find_secret(settings: Mapping[str, Any]) -> str | None:
    """The dotted name of the first cluster setting that holds a credential."""
    for place, text in _texts(settings):
        if _SECRET_NAME.search(place) or _SECRET_URL.search(text) or _SECRET_TEXT.search(text):
            return place
    return None


def refuse_secret_urls(settings: Mapping[str, Any]) -> None:
    """Refuse a URL with a credential. Names are not checked: "token" may just be a column."""
    for place, text in _texts(settings):
        if _SECRET_URL.search(text):
            raise InputError(
                f"The URL in {place} holds a password or signature, which would be stored in "
                "clear text. Give a plain URL, and the credentials in the environment."
            )


def _texts(value: Any, place: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield place, value
    elif isinstance(value, Mapping):
        if "name" in value and "value" in value:  # how Kubernetes lists variables
            value = {str(value["name"]): value["value"]}
        for key, item in value.items():
            yield from _texts(item, f"{place}.{key}".lstrip("."))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, place)
