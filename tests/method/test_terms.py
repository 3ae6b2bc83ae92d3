"""Python callers are told of parameters, and users of commands of flags."""

import ast
import re
from pathlib import Path

import pandas as pd
import pytest

import simnet_dist
from simnet_dist import Gower, InputError, SimnetWarning, outlier_scores
from simnet_dist.errors import in_python_terms
from tests.run.commands import simnet

MISFIT = "x,y\n" + "".join(f"{i}.5,{i % 3}\n" for i in range(40)) + "--type,1\n"


@pytest.mark.parametrize("call", [lambda path: Gower().fit(path), outlier_scores])
def test_an_error_names_the_parameter_and_keeps_the_users_text(call, write):
    with pytest.raises(InputError, match=r"'--type'.*Gower\(missing=") as raised:
        call(write(MISFIT))
    assert str(raised.value).count("--") == 1


def test_a_command_names_the_flag(write):
    assert "--missing" in simnet("inspect", write(MISFIT), code=2).stderr


def test_a_warning_names_the_parameter(write):
    content = pd.DataFrame({"town": ["Zürich", "Genève", "Köln"] * 9, "x": range(27)}).to_csv
    with pytest.warns(SimnetWarning, match=r"read_csv\(encoding=") as caught:
        fitted = Gower().fit(write(content(index=False).encode("cp1252")))
    assert not any("--" in text for text in (str(caught[0].message), *fitted.notices_))


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pass --type COLUMNS=categorical.", 'Pass Gower(types={column: "categorical"}).'),
        ("List it (--missing=-99).", "List it (Gower(missing={column: [-99]}))."),
        ("It's --decimal , or not", 'It\'s `decimal = ","` in a schema file or not'),
    ],
)
def test_a_flags_value_is_kept(message, expected):
    assert in_python_terms(message) == expected


ONLY_FOR_COMMANDS = ("options.py", "overlap.py", "databases/writing.py")


def test_every_flag_that_reading_mentions_has_a_parameter():
    package = Path(simnet_dist.__file__).parent
    nodes = (
        node
        for path in package.glob("table/**/*.py")
        if not any(map(path.match, ONLY_FOR_COMMANDS))
        for node in ast.walk(ast.parse(path.read_text()))
    )
    texts = [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]
    flags = {flag for text in texts for flag in re.findall(r"--[a-z][a-z-]+", text)}
    assert len(flags) > 10
    assert [flag for flag in flags if in_python_terms(flag) == flag] == []
