"""A new job is one folder and one entry of the command list."""

import json
import subprocess
import sys

import pytest

ROOM = {
    "__init__.py": "",
    "options.py": """
from simnet_dist.options import Options, option

class CountOptions(Options):
    times: int = option(1, "How often each row counts.", flag="--times N", ge=1)
""",
    "stage.py": """
import os

from simnet_dist.count.options import CountOptions
from simnet_dist.method.cost import Work
from simnet_dist.method.stage import Stage
from simnet_dist.store import files

def count_rows(context):
    total = context.table.n_rows * context.config.section(CountOptions).times
    files.write_bytes(context.url("count.txt"), b"%d" % total)
    return {"total": total}

STAGE = Stage(
    count_rows,
    lambda *_: Work(disk_bytes=7),
    lambda config, _: config.deciding(CountOptions),
    outputs=("count.txt",),
    version=int(os.environ.get("COUNT_VERSION", 1)),
)
""",
    "report.py": """
from simnet_dist.method.report import Section

def sentences(result, scored):
    yield f"The count comes to {result['total']}."

SECTION = Section(sentences, files={"count.txt": "the count"}, is_job=True)
""",
}
# The folder "rooms" stands in for the package's own.
PROGRAM = """
import simnet_dist
from simnet_dist.run.commands import COMMANDS, job

simnet_dist.__path__.append("rooms")
COMMANDS["count"] = job("Count the rows.", "count")

from simnet_dist.cli.main import main

main()
"""


@pytest.fixture
def count(tmp_path):
    """Runs `simnet count` with these flags, and returns all that it printed."""
    (room := tmp_path / "rooms" / "count").mkdir(parents=True)
    for name, text in ROOM.items():
        (room / name).write_text(text)
    (tmp_path / "table.csv").write_text("x,y\n1,a\n2,b\n4,a\n")

    def run(*flags, code=0):
        words = [sys.executable, "-c", PROGRAM, "count", "table.csv", "--out", "run", *flags]
        result = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == code, result.stderr
        return result.stdout + result.stderr

    return run


def test_a_new_room_has_its_flags_and_its_estimate(count):
    assert "How often each row counts. [1]" in count("--help")
    assert "count.times" in count("--times", "0", code=2)
    assert json.loads(count("--dry-run", "--json"))["stages"]["count"]["disk_bytes"] == 7


def test_a_new_room_is_run_reported_mended_and_outdated(count, tmp_path, monkeypatch):
    assert "The count comes to 6." in count("--times", "2")
    assert "The count comes to 6." in (tmp_path / "run" / "report.html").read_text()

    (tmp_path / "job.toml").write_text("[count]\ntimes = 2\n")
    (tmp_path / "run" / "count.txt").write_text("damaged")
    assert "Keeping the finished ingest" in count("--config", "job.toml")
    assert (tmp_path / "run" / "count.txt").read_text() == "6"

    monkeypatch.setenv("COUNT_VERSION", "2")
    assert "another times." in count(code=2)
