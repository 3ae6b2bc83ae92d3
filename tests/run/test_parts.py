import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from simnet_dist.compute import outputs
from simnet_dist.compute.dask_executor import DaskExecutor
from simnet_dist.compute.executor import ThreadExecutor
from tests.run.commands import assert_same_results, digests, read_json, refusal, simnet


def numbered(start, stop):
    return {"row": np.arange(start, stop)}


def write(url, executor, batch_of=numbered, n_rows=300_000):
    return outputs.write_output(str(url), batch_of, n_rows, executor, parts=True, label="Writing")


def test_parts_are_the_same_whoever_writes_them(client, tmp_path):
    with ThreadExecutor(1) as threads, DaskExecutor(client, tmp_path / "work") as workers:
        write(tmp_path / "a", threads)
        written = write(tmp_path / "b", workers)
    found = digests(tmp_path / "b")
    assert sorted(found) == [f"part-00000{number}.parquet" for number in range(3)]
    assert found == digests(tmp_path / "a")
    assert written == {str(tmp_path / "b" / name): digest for name, digest in found.items()}
    assert pd.read_parquet(tmp_path / "b")["row"].tolist() == list(range(300_000))
    assert pd.read_parquet(tmp_path / "b" / "part-000002.parquet")["row"][0] == 2 * 131_072


def test_some_of_the_parts_never_read_as_a_result(tmp_path):
    def failing(start, stop):
        if start > 280_000:
            raise OSError("the store has gone")
        return numbered(start, stop)

    with ThreadExecutor(1) as executor:
        with pytest.raises(OSError, match="gone"):
            write(tmp_path, executor, failing)
        with pytest.raises(pa.ArrowInvalid, match="unfinished"):
            pd.read_parquet(tmp_path)
        (tmp_path / "part-000000.parquet.0123abcd.partial").touch()
        assert outputs.holds_only_parts(str(tmp_path))
        write(tmp_path, executor, n_rows=10)
    assert list(digests(tmp_path)) == ["part-000000.parquet"]


def test_a_run_in_parts_has_the_same_rows_and_is_mended(run_arguments, finished, folder):
    command = [*run_arguments, "--out", folder, "--parts"]
    assert "another parts" in refusal(*command)
    assert simnet(*command, "--force").stderr.count("Keeping the finished") == 5
    assert_same_results(folder, finished)
    part = folder / "clusters.parquet" / "part-000000.parquet"
    content = part.read_bytes()
    simnet("status", folder, "--verify")
    part.write_bytes(content[:-9] + b"?" + content[-8:])
    assert (
        "clusters.parquet/part-000000.parquet"
        in simnet("status", folder, "--verify", code=1).output
    )
    assert simnet(*command).stderr.count("Keeping the finished") == 6
    assert part.read_bytes() == content


def test_neighbours_in_parts(table, tmp_path, monkeypatch):
    monkeypatch.setattr(outputs, "_MANY_ROWS", 1000)
    one, many = tmp_path / "one", tmp_path / "many"
    assert "--parts" in simnet("neighbors", table, "--out", one).stderr
    assert "--parts" not in simnet("neighbors", table, "--out", many, "--parts").stderr
    assert (many / "neighbors.parquet").is_dir()
    pd.testing.assert_frame_equal(*(pd.read_parquet(f / "neighbors.parquet") for f in (one, many)))
    assert read_json(one / "metrics.json") == read_json(many / "metrics.json")


def test_predictions_in_parts_replace_only_predictions(finished, table, tmp_path):
    command = ["predict", finished, table, "--out", out := tmp_path / "scores.parquet"]
    simnet(*command)
    expected = pd.read_parquet(out)
    for _ in ("over a file", "over parts"):
        simnet(*command, "--parts")
        assert list(digests(out)) == ["part-000000.parquet"]
    pd.testing.assert_frame_equal(pd.read_parquet(out), expected)
    assert "is the input" in refusal("predict", finished, out, "--out", out, "--parts")
    assert "End" in refusal(*command[:-1], tmp_path / "scores.csv", "--parts")
    shutil.copy(table, out / "mine.csv")
    assert "no prediction wrote" in refusal(*command, "--parts", "--force")
    assert len(digests(out)) == 2
