from pathlib import Path

import pytest

from simnet_dist.errors import InputError
from simnet_dist.flows.history import advance
from simnet_dist.store.run_folder import latest_run

FIRST, SECOND = "a" * 32, "b" * 32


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
