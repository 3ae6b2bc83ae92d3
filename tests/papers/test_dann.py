import gzip
import json

import numpy as np
import pytest

from simnet_dist import InputError
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.compute.options import ComputeOptions
from simnet_dist.papers import dann
from simnet_dist.papers import dann_data as proben1
from simnet_dist.papers.run import run_study
from tests.dann.tables import rings


def write_fann(path, n_rows, seed):
    X, y = rings(n_rows, seed=seed)
    rows = np.column_stack([X, np.eye(3)[y]])
    path.write_bytes(gzip.compress(f"{n_rows} 2 3\n{' '.join(map(str, rows.ravel()))}\n".encode()))


def modification_times(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_the_study_on_an_invented_set_resumes_and_writes_its_results(tmp_path, monkeypatch):
    monkeypatch.setitem(dann._QUICK_GRIDS, "gene", ((1, 2), 2))
    write_fann(tmp_path / "gene.train.gz", 150, 0)
    write_fann(tmp_path / "gene.test.gz", 121, 1)
    out = tmp_path / "out"
    with ThreadExecutor(1) as executor:
        markdown = dann.reproduce(str(tmp_path), str(out), executor, sets=("gene",))
        monkeypatch.setattr(dann, "coloured_shells", lambda *_: results["example"])
        stored = modification_times(out / "trials")
        results = json.loads((out / "results.json").read_text())
        assert dann.reproduce(str(tmp_path), str(out), executor, sets=("gene",)) == markdown
    assert len(stored) > 0
    assert modification_times(out / "trials") == stored
    found = results["sets"]["gene"]
    assert found["baselines"]["linear"] < 0.7 < 0.95 < found["baselines"]["rbf"]
    assert f"| RBF SVM | {found['baselines']['rbf']:.3f} (0.94) |" in markdown
    assert max(cell["test"] for cell in found["default"]["cells"]) > 0.95
    assert results["example"]["linear_before"] < 0.7 < 0.98 < results["example"]["linear_after"]
    assert {path.name for path in out.glob("*.png")} == {"dann-gene.png", "dann-example.png"}


def test_the_splits(data_dir):
    counts = [np.bincount(part.labels).tolist() for part in proben1.load(str(data_dir), "gene")]
    assert counts == [[376, 379, 833], [205, 194, 395], [181, 192, 420]]


@pytest.mark.parametrize(
    ("study", "name", "words"), [("dann", "thyriod", "thyroid"), ("networks", "gene", "Leave it")]
)
def test_a_wrong_set_is_refused(tmp_path, study, name, words):
    with pytest.raises(InputError, match=words):
        run_study(study, str(tmp_path), str(tmp_path), compute=ComputeOptions(), sets=(name,))


def test_missing_and_cut_files(tmp_path):
    with pytest.raises(InputError, match="FANN library"):
        proben1.load(str(tmp_path), "gene")
    (tmp_path / "gene.test").write_text("2 1 1\n0.5 1\n")
    with pytest.raises(InputError, match="not a whole FANN data file"):
        proben1.load(str(tmp_path), "gene")
