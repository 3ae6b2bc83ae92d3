"""No bar runs backwards: in a log, on a terminal or in Prefect."""

import re
import threading
from collections import defaultdict
from contextvars import copy_context

import numpy as np
import pytest

from simnet_dist import SimilarityNetworkClassifier, progress
from simnet_dist.cli import display
from simnet_dist.flows import tasks

BARS = {"Reading": [50], "Reading (2)": [25, 75], "Reading (3)": [10], "Reading (4)": [20, 40]}


def read(*percents):
    for percent in percents:
        progress.emit(progress.Progress("Reading", percent, 100, "rows"))


def repeat_a_label():
    """A whole pass, one that is given up, and two that overlap."""
    read(0, 50, 100, 0, 25, 75, 0, 10)
    other = threading.Thread(target=copy_context().run, args=(read, 0, 20, 40, 100))
    other.start()
    other.join()
    read(100)


@pytest.fixture(autouse=True)
def _at_once(monkeypatch):
    for name in ("_SECONDS_BEFORE_A_BAR", "_SECONDS_BETWEEN_LOG_LINES"):
        monkeypatch.setattr(display, name, 0)
    for name in ("_SECONDS_BEFORE_A_BAR", "_SECONDS_BETWEEN_UPDATES"):
        monkeypatch.setattr(tasks, name, 0)


def test_a_log_numbers_the_passes_that_repeat_a_label(capsys):
    with display.showing_progress():
        repeat_a_label()
    shown = defaultdict(list)
    for name, percent in re.findall(r"(.*): (\d+)%", capsys.readouterr().err):
        shown[name].append(int(percent))
    assert shown == BARS


def test_a_terminal_has_a_bar_for_each_pass(monkeypatch):
    shown = defaultdict(list)

    def update(bars, line, completed, pace):
        [name] = (task.description for task in bars.tasks if task.id == line)
        shown[name].append(completed)

    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setattr("rich.progress.Progress.update", update)
    with display.showing_progress():
        repeat_a_label()
    assert shown == BARS


def test_prefect_has_an_artifact_for_the_stage_and_for_each_pass(monkeypatch):
    shown = defaultdict(list)

    def create(percent, key, description):
        shown[description].append(percent)
        return description

    monkeypatch.setattr(tasks, "task", lambda **_: lambda function: function)
    monkeypatch.setattr(tasks, "create_progress_artifact", create)
    monkeypatch.setattr(tasks, "update_progress_artifact", lambda at, p, _: shown[at].append(p))
    tasks.run_stage("ingest", repeat_a_label)
    assert shown == {"ingest": [0, 100]} | {f"ingest: {n}": [*own, 100] for n, own in BARS.items()}


@pytest.mark.parametrize("sizes", [[3], [1, 12, 1, 1, 30, 2, 1, 9]])
def test_any_number_of_rounds_is_one_rising_pass(sizes):
    rounds = progress.Rounds("Tuning", "trials", 3)
    with progress.listening((events := []).append):
        results = [list(rounds.count(range(size), size)) for size in sizes]
        rounds.finish()
    assert results == [list(range(size)) for size in sizes]
    assert (events[0].share, events[-1].share, events[-1].done) == (0, 1, sum(sizes))
    assert (np.diff([event.share for event in events]) > 0).all()


def test_tuning_is_one_rising_pass():
    X = np.random.default_rng(0).normal(size=(60, 3))
    with progress.listening((events := []).append):
        SimilarityNetworkClassifier(random_state=0, n_jobs=1).fit(X, X[:, 0] > X[:, 1])
    shares = [e.share for e in events if getattr(e, "label", "") == "Tuning the network"]
    assert len(shares) > 12  # several rounds
    assert shares == sorted(set(shares))
    assert shares[-1] == 1
