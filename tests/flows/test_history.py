import shutil
from pathlib import Path

import pytest

from simnet_dist.errors import InputError
from simnet_dist.flows.history import advance, prune
from simnet_dist.method.run_folder import latest_run

FIRST, SECOND = "a" * 32, "b" * 32
RUN = Path(__file__).parents[1] / "data" / "format-1" / "run"


def fill(folder):
    Path(folder).mkdir(exist_ok=True)


def fail(folder):
    fill(folder)
    raise OSError(folder)


def test_only_new_input_is_worked_on(tmp_path):
    first, has_worked = advance(str(tmp_path), FIRST, fill)
    assert has_worked
    assert advance(str(tmp_path), FIRST, fail) == (first, False)
    second, _ = advance(str(tmp_path), SECOND, fill)
    assert latest_run(str(tmp_path)) == second != first
    assert advance(str(tmp_path), FIRST, fill) == (first, True)  # the input was put back


def test_latest_stays_after_a_failure_and_the_next_try_resumes(tmp_path):
    good, _ = advance(str(tmp_path), FIRST, fill)
    with pytest.raises(OSError, match=SECOND[:12]) as failure:
        advance(str(tmp_path), SECOND, fail)
    assert latest_run(str(tmp_path)) == good
    earlier = Path(str(failure.value)).rename(tmp_path / f"20200101T000000Z-{SECOND[:12]}")
    assert advance(str(tmp_path), SECOND, fill) == (str(earlier), True)


def test_a_deleted_latest_folder_is_made_again(tmp_path):
    Path(advance(str(tmp_path), FIRST, fill)[0]).rmdir()
    folder, has_worked = advance(str(tmp_path), FIRST, fill)
    assert has_worked
    assert Path(folder).is_dir()


def test_runs_do_not_overlap(tmp_path):
    with pytest.raises(InputError, match="Another run"):
        advance(str(tmp_path), FIRST, lambda _: advance(str(tmp_path), SECOND, fill))


@pytest.mark.parametrize("name", ["latest", "run.json"])
def test_a_folder_in_other_use_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="not by a schedule"):
        advance(str(tmp_path), FIRST, fill)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_an_extended_folder_no_longer_stands_for_its_first_input(tmp_path):
    first, _ = advance(str(tmp_path), FIRST, fill)
    first = str(Path(first).rename(tmp_path / f"20200101T000000Z-{FIRST[:12]}"))
    (tmp_path / "latest").write_text(Path(first).name)
    assert advance(str(tmp_path), SECOND, fail, extend=lambda _: True) == (first, True)
    assert advance(str(tmp_path), SECOND, fail, extend=fail) == (first, False)
    assert advance(str(tmp_path), FIRST, fill)[0] != first


def test_pruning_spares_the_latest_run_and_all_that_is_not_ours(tmp_path):
    runs = [shutil.copytree(RUN, tmp_path / f"2020010{n}T000000Z-{FIRST[:12]}") for n in range(5)]
    (tmp_path / "latest").write_text(runs[0].name)
    theirs = [runs[1] / "notes.txt", runs[1] / "model" / "card.md", runs[1] / "schema.toml"]
    theirs += [
        tmp_path / "archive" / "run.json",
        tmp_path / f"20190101T000000Z-{SECOND[:12]}" / "x",
    ]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    assert prune(str(tmp_path), None) == []
    assert prune(str(tmp_path), 2) == [run.name for run in runs[3:0:-1]]
    assert [(run / "run.json").exists() for run in runs] == [True, False, False, False, True]
    assert not runs[2].exists()
    assert [path.read_text() for path in theirs] == ["mine"] * 5
    assert prune(str(tmp_path), 2) == []
