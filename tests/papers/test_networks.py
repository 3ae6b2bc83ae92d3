import json

import pytest

from simnet_dist import InputError
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.papers import networks, uci


def test_ten_intra_class_similarities_match_the_paper(data_dir):
    misses = [
        (problem.name, label)
        for problem in uci.problems(str(data_dir))
        for label, mean in networks.intra_class_similarities(problem).items()
        if round(mean, 3) != networks.PUBLISHED["intra_class"][problem.name][label]
    ]
    assert misses == [("Horse Colic-23", "Euthanized")]


@pytest.mark.deploy
def test_study_writes_its_tables_and_reproduces_raw_pima(data_dir, tmp_path):
    with ThreadExecutor(1) as executor:
        text = networks.reproduce(str(data_dir), str(tmp_path), executor, n_splits=1)
    assert "| Pima | 0.201 / 0.201 | 0.187 / 0.187 |" in text
    assert "0.640 / 0.634 ≠" in text
    results = json.loads((tmp_path / "results.json").read_text())
    assert len(results["problems"]["Audiology"]["errors"]["sim"]["LDA"]["random_splits"]) == 1
    assert (tmp_path / "similarities.png").read_bytes().startswith(b"\x89PNG")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match="no pima-indians-diabetes"):
        uci.problems(str(tmp_path))
