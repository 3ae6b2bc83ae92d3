import json

import numpy as np
import pytest

from simnet_dist.errors import DamagedDataError, InputError
from simnet_dist.method import model
from simnet_dist.store import files

STATE = {
    "plain": [1, 2.5, "é", None, True, (1, (2,))],
    "odd keys": {3: "a", "$array": float("inf")},
    "matrix": np.array([[1.5, np.nan]], dtype=np.float32),
    "labels": np.array(["a", "=b"], dtype=object),
    "words": np.array(["one", "three"]),
    "nothing": np.empty((0, 4), np.int64),
}


def test_a_state_comes_back_exactly(tmp_path):
    model.save_parts(str(tmp_path), {"estimator": STATE})
    loaded = model.load_part(str(tmp_path), "estimator")
    np.testing.assert_equal(loaded, STATE)
    assert [loaded[k].dtype for k in ("matrix", "words")] == [np.float32, STATE["words"].dtype]


def test_saving_again_replaces_our_files_and_leaves_others(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    model.save_parts(str(tmp_path), {"estimator": STATE})
    model.save_parts(str(tmp_path), {"estimator": {"a": 1}})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.json", "notes.txt"]


def test_a_refused_save_leaves_the_earlier_model(tmp_path):
    model.save_parts(str(tmp_path), {"estimator": STATE})
    with pytest.raises(InputError, match="never pickles"):
        model.save_parts(str(tmp_path), {"estimator": {"head": object()}})
    np.testing.assert_equal(model.load_part(str(tmp_path), "estimator"), STATE)


def test_changed_files_are_found(tmp_path):
    model.save_parts(str(tmp_path), {"estimator": STATE})
    next(tmp_path.glob("*.parquet")).write_bytes(b"PAR1")
    with pytest.raises(DamagedDataError, match="parquet"):
        model.load_part(str(tmp_path), "estimator")
    manifest = tmp_path / "model.json"
    manifest.write_text(manifest.read_text().replace("2.5", "2.6"))
    with pytest.raises(DamagedDataError, match="checksum"):
        model.read_manifest(str(tmp_path))


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "model.json").write_text(json.dumps({"format_version": 99, "simnet_dist": "9"}))
    with pytest.raises(InputError, match="Upgrade"):
        model.read_manifest(str(tmp_path))


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("read s3://key:secret@bucket/a.csv now", "read s3://bucket/a.csv now"),
        ("http://127.0.0.1/a.csv?X-Amz-Signature=abc", "http://127.0.0.1/a.csv"),
        ("s3://bucket/part-?.csv", "s3://bucket/part-?.csv"),
    ],
)
def test_secrets_are_dropped_from_urls(text, cleaned):
    assert files.without_secrets(text) == cleaned
