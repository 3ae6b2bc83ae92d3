"""Linking two tables, and duplicates among several sources, as users call them."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from simnet_dist import InputError, SimnetWarning, find_duplicates, link
from tests.run.commands import THREADS, read_json, refusal, simnet

N_SHARED = 90


@pytest.fixture(scope="module")
def shops():
    """Two catalogues. Row i of the first is row i + 20 of the second, for the first N_SHARED."""
    random = np.random.default_rng(0)
    stock = ["".join(random.choice(list("abdeiklmnorstu"), 6)) for _ in range(150)]
    things = [
        [*random.choice(stock, 4, replace=False), f"kx-{n * 7919 % 9973}"] for n in range(140)
    ]
    ours = pd.DataFrame({"id": range(120), "title": map(" ".join, things[20:])})
    ours["shelf"] = random.choice(["low", "high"], 120)
    names = [" ".join(words[::-1]).upper().replace("-", "") for words in things[:110]]
    return ours, pd.DataFrame({"id": range(500, 610), "product_name": names})


@pytest.fixture
def files(shops, tmp_path):
    (tmp_path / "threads.toml").write_text(THREADS)
    paths = [tmp_path / "ours.csv", tmp_path / "theirs.parquet"]
    shops[0].to_csv(paths[0], index=False)
    shops[1].to_parquet(paths[1])
    return *paths, "--config", tmp_path / "threads.toml", "--out", tmp_path / "run"


def pairs_of(links):
    return list(zip(links["row"], links["match"], strict=True))


TRUE_PAIRS = [(row, row + 20) for row in range(N_SHARED)]


def test_columns_of_other_names_are_paired_as_told_or_by_their_words(shops):
    ours, theirs = shops
    links = link(ours, theirs.set_index(theirs["id"] * 2), columns={"title": "product_name"})
    assert pairs_of(links) == TRUE_PAIRS
    assert list(links["match_label"]) == list(2 * (links["match"] + 500))
    assert links["probability"].between(0.5, 1).all()
    assert links.attrs["repeats"] == [False, False]
    with pytest.warns(SimnetWarning, match="paired: 'title' with 'product_name'"):
        assert pairs_of(link(ours, theirs)) == TRUE_PAIRS


def test_a_row_may_have_several_partners(shops):
    ours, theirs = shops
    twice = pd.concat([theirs, theirs.assign(product_name=theirs["product_name"] + " NEW")])
    links = link(ours, twice.drop(columns="id"), columns={"title": "product_name"})
    assert pairs_of(links) == sorted([*TRUE_PAIRS, *((a, b + 110) for a, b in TRUE_PAIRS)])


@pytest.mark.parametrize(
    ("columns", "problem"),
    [
        ({"product_name": "title"}, "'product_name' is not in .*table 1"),
        ({"title": "product_name", "shelf": "product_name"}, "paired twice"),
        (["title"], "must map names"),
    ],
)
def test_bad_pairs_are_refused(shops, columns, problem):
    with pytest.raises(InputError, match=problem):
        link(*shops, columns=columns)


@pytest.mark.slow
def test_the_command_links_with_ids_and_reports(files, tmp_path):
    assert "two tables" in refusal("link", *files[1:])
    told = simnet("link", *files, "--pair", "title=product_name").stdout
    links = pd.read_parquet(tmp_path / "run" / "links.parquet")
    assert pairs_of(links) == TRUE_PAIRS
    assert list(links["match_id"] - links["id"]) == [520] * N_SHARED
    assert "90 of the first table's 120 rows" in " ".join(told.split())
    assert "theirs.parquet" in (tmp_path / "run" / "report.html").read_text()


@pytest.mark.slow
def test_several_files_are_sources_and_each_row_names_its_own(shops, files, tmp_path):
    shops[1].rename(columns={"product_name": "title"}).to_parquet(files[1])
    simnet("duplicates", *files)
    found = pd.read_parquet(tmp_path / "run" / "duplicates.parquet")
    assert list(found["file"]) == [str(files[0])] * 120 + [str(files[1])] * 110
    assert list(found["file_row"]) == [*range(120), *range(110)]
    assert list(found["group"][140:]) == list(range(N_SHARED))
    assert list(find_duplicates(list(files[:2]))) == list(found["group"])
    sources = read_json(tmp_path / "run" / "metrics.json")["duplicates"]["sources"]
    assert [source["repeats"] for source in sources] == [False, False]


@pytest.mark.slow
def test_a_column_names_the_sources(shops, files, tmp_path):
    ours, theirs = shops[0][["title"]], shops[1]["product_name"].to_frame("title")
    both = pd.concat([ours.assign(shop=7), theirs.assign(shop=8)])
    groups = find_duplicates(both, source="shop")
    assert list(groups[140:]) == list(range(N_SHARED))
    both.to_csv(files[0], index=False)
    simnet("duplicates", files[0], *files[2:], "--source", "shop")
    found = pd.read_parquet(tmp_path / "run" / "duplicates.parquet")
    assert list(found["group"]) == list(groups)
    assert list(found["shop"]) == list(both["shop"].astype(str))
    with pytest.raises(InputError, match="'store' is not in"):
        find_duplicates(both, source="store")


@pytest.mark.deploy
def test_workers_link_as_one_process_does(shops, client, tmp_path):
    lazy = [dd.from_pandas(frame, 2) for frame in shops]
    links = link(*lazy, client=client, work_dir=tmp_path)
    pd.testing.assert_frame_equal(links, link(*shops))
