"""A name with `[`, `*` or `?` stands for itself, and its neighbours are left alone."""

import io

import numpy as np
import pandas as pd
import pytest

from simnet_dist import KMedoids, load
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.errors import InputError
from simnet_dist.store import chunks, files
from simnet_dist.store.arrays import StoredArray
from simnet_dist.table.source_files import list_source
from tests.run.commands import simnet
from tests.store.support import contents, put

NAMES = ["run[1]", "run*", "run?", "run"]
NEIGHBOURS = {f"{run}/{name}": b"theirs" for run in ("run1", "run10") for name in ("a", "b/c")}


def fill(root, named):
    for name, content in named.items():
        put(f"{root}/{name}", content)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("root", ["local", "s3", "azurelike"], indirect=True)
def test_files_are_written_listed_and_removed_by_their_own_name(root, name):
    fill(root, NEIGHBOURS)
    folder = f"{root}/{name}"
    for file in ("a", "b/c", "b/[c]"):
        with files.writing(f"{folder}/{file}") as opened:
            opened.write(b"ours")
    assert files.list_names(folder) == ["a", "b"]
    assert (files.size(folder), files.read_bytes(f"{folder}/a")) == (12, b"ours")
    files.remove(f"{folder}/b/[c]")
    assert files.list_files(folder) == ["a", "b/c"]
    files.remove(folder)
    files.remove(folder)
    assert contents(root) == NEIGHBOURS
    assert files.list_names(root) == ["run1", "run10"]


@pytest.mark.parametrize("name", ["run[1]", "run*"])
@pytest.mark.parametrize("root", ["s3", "hdfslike"], indirect=True)
def test_a_new_array_replaces_only_its_own_chunks(root, name):
    fill(root, NEIGHBOURS)
    url = f"{root}/{name}/b"
    StoredArray.create(url, (4,), "int8").write(0, np.array([0, 0, 1, 2]))
    assert StoredArray.open(url).read(0, 4).tolist() == [0, 0, 1, 2]
    StoredArray.create(url, (4,), "int8")
    assert contents(root).keys() == {*NEIGHBOURS, f"{name}/b/zarr.json"}


def test_a_url_that_its_file_system_cuts_short_is_refused(tmp_path):
    put(f"{tmp_path}/run/a", b"theirs")
    url = f"hdfslike://{tmp_path}/run?1/run"
    for change in (files.remove, chunks.create_group, lambda url: files.write_bytes(url, b"")):
        with pytest.raises(InputError, match="Choose a name without"):
            change(url)
    assert contents(str(tmp_path)) == {"run/a": b"theirs"}


@pytest.mark.parametrize("root", ["s3", "hdfslike"], indirect=True)
def test_a_run_is_made_and_replaced_beside_the_run_that_its_name_would_match(root, table):
    theirs = dict.fromkeys((".lock", "table.zarr/values/c/0/0", "work/scratch/a"), b"theirs")
    fill(f"{root}/run1", theirs)
    out = f"{root}/run[1]"
    simnet("cluster", table, "-k", 2, "--out", out)
    simnet("cluster", table, "-k", 3, "--out", out, "--force")
    simnet("predict", out, table, "--out", f"{out}/labels.csv")
    assert contents(f"{root}/run1") == theirs
    ours = contents(out)
    assert pd.read_csv(io.BytesIO(ours["labels.csv"]))["cluster"].nunique() == 3
    hidden = [name for name in ours if name.startswith((".", "work/scratch"))]
    assert hidden == [".labels.csv.simnet"]  # the prediction's mark


def test_saving_again_leaves_the_model_that_the_name_would_match(s3):
    rows = pd.DataFrame({"x": np.arange(12.0) ** 2})
    first = KMedoids(2, random_state=0).fit(rows)
    first.save(f"{s3}/model1")
    theirs = contents(f"{s3}/model1")
    first.save(f"{s3}/model[1]")
    KMedoids(3, random_state=0).fit(rows + 1).save(f"{s3}/model[1]")
    assert contents(f"{s3}/model1") == theirs
    assert len(contents(f"{s3}/model[1]")) == len(theirs)
    assert load(f"{s3}/model[1]").n_clusters == 3


def test_a_work_dir_is_left_empty(s3):
    with ThreadExecutor(1, f"{s3}/work[1]") as executor:
        files.write_bytes(f"{executor.scratch_url()}/part", b"ours")
        assert contents(s3)
    assert not contents(s3)


@pytest.mark.parametrize("root", ["local", "s3"], indirect=True)
def test_a_pattern_of_tables_stays_in_the_folder_that_it_names(root):
    fill(root, {"data[1]/a.csv": b"x\n1\n", "data1/b.csv": b"x\n2\n", "data2/c.csv": b"x\n3\n"})

    def found(pattern):
        return [file.url.removeprefix(f"{root}/") for file in list_source(f"{root}/{pattern}")]

    assert found("data[1]/*.csv") == ["data[1]/a.csv"]
    assert found("data[12]/*.csv") == ["data1/b.csv", "data2/c.csv"]
    with pytest.raises(InputError, match="no table file"):
        found("data[1]/b.csv")
