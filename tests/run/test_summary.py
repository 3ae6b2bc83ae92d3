"""The summary and the report of stored runs, whose metrics lack what later releases added."""

import shutil
import subprocess
import sys

import pytest

import simnet_dist
from simnet_dist.run.page import render_report
from simnet_dist.run.summary import Summary
from tests.method.released import FORMAT_1
from tests.run.commands import simnet

FORMAT_2 = FORMAT_1.with_name("format-2")
OVERVIEW = {"similarities", "heat_map", "map"}


@pytest.mark.parametrize(
    ("stored", "own_plots"),
    [
        (FORMAT_1 / "run", {"importances", "dann_outputs", "dann_C"}),
        (FORMAT_1 / "neighbors", {"neighbors"}),
        (FORMAT_2 / "train", {"importances"}),
        (FORMAT_2 / "nightly", {"importances", "predictions", "curve_1", "dann_outputs"}),
    ],
)
def test_a_stored_run_has_its_plots_on_its_page(stored, own_plots):
    figures = simnet_dist.plots(stored)
    assert OVERVIEW | own_plots <= set(figures)
    assert render_report(Summary.read(str(stored))).count("<svg ") == len(figures)


def test_a_run_of_format_1_is_reported_after_an_update(tmp_path):
    run = shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    header, first, *_ = (FORMAT_1 / "table.csv").read_text().splitlines()
    (tmp_path / "new.csv").write_text(f"{header}\n{first.replace('s000', 's999')}\n")
    simnet("update", run, tmp_path / "new.csv")
    page = (run / "report.html").read_text()
    assert "1 more row came" in page
    assert page.count("<svg ") == len(simnet_dist.plots(run))


def test_the_page_is_drawn_without_matplotlib():
    program = """
import sys
from simnet_dist.run.page import Summary, render_report
print("<svg " in render_report(Summary.read(sys.argv[1])), "matplotlib" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", program, FORMAT_2 / "nightly"])
    assert printed.split() == [b"True", b"False"]


def test_the_terminal_summary_loads_neither_matplotlib_nor_jinja():
    program = """
import sys
from simnet_dist.run.commands import COMMANDS
from simnet_dist.run.summary import section_of, text_summary
[section_of(stage) for command in COMMANDS.values() for stage in command.stages]
print(text_summary(sys.argv[1]), {"matplotlib", "jinja2"} & set(sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", program, FORMAT_2 / "nightly"])
    assert b"It was cut into" in printed
    assert printed.strip().endswith(b"set()")
