"""Bad input gets one clear message before any heavy work, and overwrites nothing."""

import json
import shutil

import pytest

from benchmarks.synthetic import write_table
from simnet_dist.store.lock import locked
from tests.run.commands import digests, refusal, simnet


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (None, [], "bad.csv"),
        ("", [], "empty"),
        ("a,b\n", [], "no data rows"),
        ("size,colour\n1,red\n2,blue\n", ["--target", "color"], "Did you mean 'colour'"),
        ("size,colour\n1,red\n2,blue\n1,red\n2,blue\n", ["-k", 3], "2 distinct rows"),
        ("size,colour\n1,red\n2,red\n3,red\n", ["--target", "colour"], "one class"),
        pytest.param(
            "size,name\n" + "".join(f"{n},N{n}\n" for n in range(150)),
            ["--target", "name"],
            "like an identifier",
            id="identifier",
        ),
    ],
)
def test_bad_input_leaves_a_finished_run_alone_even_with_force(
    folder, tmp_path, content, flags, message
):
    if content is not None:
        (tmp_path / "bad.csv").write_text(content)
    before = digests(folder)
    assert message in refusal("run", tmp_path / "bad.csv", *flags, "--out", folder, "--force")
    assert digests(folder) == before


def test_a_matrix_that_will_not_fit_the_disk(tmp_path):
    n_rows = int((shutil.disk_usage(tmp_path).free * 1.5 / 4) ** 0.5)
    (tmp_path / "long.csv").write_text("x,y\n" + "1.5,a\n2.5,b\n" * (n_rows // 2))
    assert "has room for" in refusal("matrix", tmp_path / "long.csv", "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_folder_of_another_run(folder, run_arguments, tmp_path):
    before = digests(folder)
    other = write_table(tmp_path / "other.csv", 500, seed=3)
    assert "another table" in refusal("run", other, *run_arguments[2:], "--out", folder)
    assert "another k" in refusal(*run_arguments, "-k", 4, "--out", folder)
    assert digests(folder) == before


def test_a_file_that_no_run_wrote_survives_force(run_arguments, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert "report.html" in refusal(*run_arguments, "--out", tmp_path, "--force")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_folder_from_a_newer_format(folder, run_arguments):
    (folder / "run.json").write_text(json.dumps({"format_version": 99, "simnet_dist": "9.0"}))
    assert "Upgrade" in refusal(*run_arguments, "--out", folder, "--force")
    assert "Upgrade" in refusal("status", folder)


def test_two_runs_on_one_folder(folder, run_arguments):
    with locked(str(folder)):
        assert "Another run" in refusal(*run_arguments, "--out", folder)
    simnet(*run_arguments, "--out", folder)


def test_a_test_label_that_training_never_saw(run_arguments, table, tmp_path):
    (tmp_path / "test.csv").write_text(table.read_text().replace(",yes\n", ",Yes.\n"))
    flags = ["--test", tmp_path / "test.csv", "--out", tmp_path / "run"]
    assert "'Yes.'" in refusal(*run_arguments, *flags)


def test_predict_replaces_only_its_own_output(finished, table, tmp_path):
    out = tmp_path / "out.csv"
    out.write_text("mine")
    assert "--force" in refusal("predict", finished, table, "--out", out)
    assert "is the input" in refusal("predict", finished, table, "--out", table, "--force")
    assert out.read_text() == "mine"
    simnet("predict", finished, table, "--out", out, "--force")
    simnet("predict", finished, table, "--out", out)


def test_predict_names_absent_columns_and_leaves_nothing(finished, tmp_path):
    (tmp_path / "new.csv").write_text("x0,x1\n1,2\n")
    assert "'x2'" in refusal("predict", finished, tmp_path / "new.csv", "--out", tmp_path / "o.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["new.csv"]


def test_a_misspelt_command_gets_a_suggestion():
    assert "Did you mean 'neighbors'?" in refusal("neighbours", "table.csv")


def test_a_schema_given_as_the_configuration(finished, table, tmp_path):
    flags = ["--config", finished / "schema.toml", "--out", tmp_path / "run"]
    assert "Pass it as --schema" in refusal("cluster", table, *flags)
