import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import simnet_dist
from scripts import write_reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", ["README.md", pytest.param("docs/tutorial.md", marks=pytest.mark.deploy)]
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    """Blocks marked python or bash run in order; those marked sh set the project up."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    blocks = re.findall(r"^```(python|bash)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    assert blocks
    names = {}
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        else:
            result = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
            assert result.returncode == 0, result.stderr
            assert "Traceback" not in result.stderr


def test_the_reference_is_current():
    assert write_reference.PAGE.read_text() == write_reference.page(), "run: make reference"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def public_callables():
    for name in simnet_dist.__all__:
        item = getattr(simnet_dist, name)
        if inspect.isclass(item) and issubclass(item, Exception):
            continue
        methods = write_reference.own_methods(item) if inspect.isclass(item) else []
        yield from (item, *(getattr(item, method) for method in methods))


@pytest.mark.parametrize("item", list(public_callables()), ids=lambda item: item.__qualname__)
def test_a_docstring_has_every_parameter_and_an_example(item):
    """pytest runs the examples, in the files that `testpaths` in pyproject.toml lists."""
    text = inspect.getdoc(item)
    described = re.findall(r"\w+", text.partition("Parameters\n----------")[2])
    assert set(inspect.signature(item).parameters) - {"self"} <= set(described)
    assert ">>> " in text.partition("Examples\n--------")[2]
