"""The type `words`, with levels and spelt out, against a reference that shares none of its code."""

import base64
import math
import re
from collections import Counter

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from simnet_dist import (
    Gower,
    GowerImputer,
    KMedoids,
    SimilarityNetworkClassifier,
    load,
    match,
    outlier_scores,
)
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.distance import word_index
from simnet_dist.distance.columns import WordColumn
from simnet_dist.distance.fitting import fit_table
from simnet_dist.distance.metric import Metric, not_for_gpus
from simnet_dist.errors import SimnetWarning
from simnet_dist.table import texts
from simnet_dist.table.column import Column
from simnet_dist.table.encoding import Recoder
from simnet_dist.table.options import TableOptions
from simnet_dist.table.schema import Schema
from simnet_dist.table.words import features
from tests.run.commands import THREADS, simnet

WORDS = {"title": "words"}


@pytest.fixture(params=["levels", "spelt out"])
def storage(request, monkeypatch):
    if request.param == "spelt out":
        monkeypatch.setattr(texts, "MOST_LISTED", 5)
    return request.param


def products(n_rows, seed):
    stock = np.random.default_rng(0)
    words = [
        "".join(stock.choice(list("abcdefgHIJKñ12"), stock.integers(1, 8))) for _ in range(900)
    ]
    random, odds = np.random.default_rng(seed), 1 / np.arange(3, 903)
    picks = random.choice(words, (n_rows, 6), p=odds / odds.sum())
    titles = [", ".join(row[: random.integers(2, 7)]) for row in picks]
    frame = pd.DataFrame({"title": titles, "price": random.random(n_rows)})
    frame.loc[:1, "price"] = 0.0, 1.0
    frame.loc[2::19, "title"] = None
    return frame


def naive_features(title):
    words = re.findall(r"\w+", title.lower().replace("ñ", "n"))
    return {(w,) for w in words} | {f" {w} "[i : i + 3] for w in words for i in range(len(w))}


def naive(queries, fitted):
    titles = set(fitted["title"].dropna())
    counts = Counter(feature for title in titles for feature in naive_features(title))

    def weight(features):
        seen = (counts[f] if counts[f] >= 5 else 2.5 for f in features)
        return sum(round(16 * (1 + math.log((1 + len(titles)) / (1 + n))) ** 2) for n in seen)

    def distance(a, b):
        parts = [abs(a[1] - b[1])]
        if isinstance(a[0], str) and isinstance(b[0], str):
            ours, theirs = naive_features(a[0]), naive_features(b[0])
            parts.append(1 - weight(ours & theirs) / math.sqrt(weight(ours) * weight(theirs)))
        return sum(parts) / len(parts)

    return np.array([[distance(a, b) for b in fitted.to_numpy()] for a in queries.to_numpy()])


def test_fitted_and_unseen_titles_are_at_their_weighted_overlap(storage, tmp_path):
    fitted, new = products(80, 0), products(12, 1)
    gower, wanted = Gower(types=WORDS), naive(new, fitted)
    square = gower.fit_transform(fitted)
    assert (gower.schema_.inputs[0].levels is None) == (storage == "spelt out")
    np.testing.assert_allclose(square[:15], naive(fitted[:15], fitted), atol=1e-6)
    np.testing.assert_array_equal(square, square.T)
    gower.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_allclose(loaded.transform(new), wanted, atol=1e-6)
    np.testing.assert_allclose(loaded.transform(new.iloc[3].to_dict()), wanted[3:4], atol=1e-6)
    parts = gower.explain(new, fitted[:12]).sum(axis=1)
    np.testing.assert_allclose(parts, wanted.diagonal(), atol=1e-6)


@pytest.mark.parametrize(
    ("a", "b", "are_same"),
    [
        ("Technische Universiteit Delft", "Delft, TECHNISCHE universiteit", True),
        ("Zoë O'Neil KX-450", "kx450 oneil zoe", True),
        ("北京大学", "大学 北京", True),
        ("?!", "?!", True),
        ("?!", "***", False),
        ("किताब", "कताब", False),
    ],
)
def test_order_case_accents_and_punctuation_are_ignored(a, b, are_same):
    gower = Gower(types=WORDS).fit(pd.DataFrame({"title": [a, "other"]}))
    assert (gower.transform({"title": b})[0, 0] == 0) == are_same


def test_a_rare_word_counts_for_more_than_common_ones():
    towns = ["Delft", "Eindhoven", "Twente", "Gent", "Leuven", "Aken", "Luik", "Breda", "Venlo"]
    names = [f"Technische Universiteit {town} {n}" for town in towns for n in "ABCD"]
    gower = Gower(types=WORDS).fit(pd.DataFrame({"title": [*names, "Delft"]}))
    distances = gower.transform({"title": "Technische Universiteit Delft"})[0]
    assert distances[-1] < distances[4:-1].min()


def test_long_notes_are_compared_by_a_sample_of_all_their_words():
    words = [f"w{n * 7919 % 100_003}" for n in range(12_000)]
    notes = [words[:4000], words[:4000][::-1], words[2000:6000], words[8000:]]
    distances = Gower(types=WORDS).fit_transform(pd.DataFrame({"title": map(" ".join, notes)}))[0]
    assert distances[1] == 0 < distances[2] < distances[3]


def test_a_cell_too_long_to_spell_out_is_cut_and_told_of(monkeypatch):
    monkeypatch.setattr(texts, "MOST_LISTED", 5)
    frame = products(20, 0)
    frame.loc[:1, "title"] = "é" * 400 + " a", "é" * 400 + " b"
    with pytest.warns(SimnetWarning, match="'title'.*only the first 504 bytes"):
        assert Gower(types=WORDS).fit_transform(frame[["title"]])[0, 1] == 0


def test_match_compares_titles_but_not_persons_names():
    titles = products(60, 0)["title"].dropna().drop_duplicates() + " in a box"
    a = pd.DataFrame({"title": titles, "owner": [f"Ann N{n}" for n in range(len(titles))]})
    b = a.assign(title=[" ".join(title.split()[::-1]) for title in titles], owner=a["owner"] + "x")
    with pytest.warns(SimnetWarning, match="(?s)'title' is compared by its words.*'owner' is left"):
        pairs = match(a, b[::-1])
    assert list(pairs["match_label"]) == list(a.index)


def test_a_gpu_refuses_it_by_name():
    assert "'title' is words" in not_for_gpus(Schema((Column("title", "words"),)))


def shop(n_rows, seed):
    """Two columns of words, with copies, ties and missing cells, beside a number."""
    frame = products(n_rows, seed).assign(
        maker=products(n_rows, seed + 9)["title"].to_numpy()[::-1]
    )
    frame.iloc[5::7] = frame.iloc[4::7][: len(frame.iloc[5::7])].to_numpy()
    return frame


@pytest.mark.parametrize(
    ("weights", "gaps"),
    [
        ({"maker": 0, "price": 0}, "skip"),
        ({"title": 3, "price": 0.3}, "expected"),
        ({"title": 3}, "skip"),
    ],
)
def test_the_index_finds_what_comparing_all_pairs_finds(storage, weights, gaps, monkeypatch):
    monkeypatch.setattr(word_index, "SEGMENT_ROWS", 500)
    fitted, new = shop(900, 0), pd.concat([shop(40, 1), shop(900, 0)[:40]])
    options = {"types": {**WORDS, "maker": "words"}, "weights": weights, "gaps": gaps}
    brute, indexed = (Gower(**options, algorithm=way).fit(fitted) for way in ("brute", "tree"))
    for queries, k in ((None, 1), (new, 6), (new[1:2], 200)):
        np.testing.assert_equal(indexed.kneighbors(queries, k), brute.kneighbors(queries, k))
    for queries, radius in ((None, 0.3), (new, 0.95)):
        found, wanted = (g.radius_neighbors(queries, radius) for g in (indexed, brute))
        np.testing.assert_equal(list(map(list, found)), list(map(list, wanted)))


def test_the_index_compares_few_pairs(monkeypatch):
    frame, compared = products(4000, 0)[["title"]].dropna(), []
    gower = Gower(types=WORDS).fit(frame)
    paired, against = WordColumn.distances, WordColumn.against

    def count_pairs(column, cosines, a, b):
        compared.append(len(a))
        return paired(column, cosines, a, b)

    def count_all(column, b):
        compare = against(column, b)
        return lambda a: compared.append(len(a) * len(b)) or compare(a)

    monkeypatch.setattr(WordColumn, "distances", count_pairs)
    monkeypatch.setattr(WordColumn, "against", count_all)
    gower.kneighbors(n_neighbors=3)
    assert 0 < sum(compared) < len(frame) ** 2 / 20


@pytest.mark.deploy
def test_workers_spell_out_and_search_as_one_process_does(client, tmp_path):
    n_rows = texts.MOST_LISTED + 20_000
    frame = pd.DataFrame({"title": [f"part {n * 7919 % 1_000_003:x} é" for n in range(n_rows)]})
    remote = Gower(types=WORDS, client=client, work_dir=tmp_path).fit(dd.from_pandas(frame, 3))
    local, new = Gower(types=WORDS, algorithm="brute").fit(frame), frame[::400] + "s"
    assert remote.schema_ == local.schema_
    assert remote.schema_.inputs[0].levels is None
    np.testing.assert_equal(remote.kneighbors(new, 2), local.kneighbors(new, 2))


def people_in_notes(n_rows):
    kinds = np.arange(n_rows) % 2
    things = np.array(["red garden hose reel", "laser printer toner black"])[kinds]
    notes = [f"{thing} zq{n:03}x" for n, thing in enumerate(things)]
    return pd.DataFrame({"title": notes, "size": np.arange(n_rows) % 7 / 7}), kinds


@pytest.mark.slow
def test_the_estimators_and_jobs_go_by_words(storage, tmp_path):
    (frame, kinds), metric = people_in_notes(60), Gower(types=WORDS, weights={"title": 9})
    new = pd.DataFrame({"title": ["Hose reel, garden", "Toner (laser)"], "size": 0.5})
    groups = KMedoids(2, metric=metric, random_state=0).fit(frame)
    assert groups.predict(new).tolist() == groups.labels_[:2].tolist()
    assert list(groups.cluster_centers_["title"]) == list(frame["title"][groups.medoid_indices_])
    network = SimilarityNetworkClassifier(metric, n_prototypes=4, random_state=0).fit(frame, kinds)
    assert network.predict(new).tolist() == [0, 1]
    assert (network.contributions(new)["title"] != 0).all()
    assert kinds[match(new, frame, metric)["match"]].tolist() == [0, 1]
    odd = pd.concat([frame, pd.DataFrame({"title": ["violin bow"], "size": 0.5})])
    assert outlier_scores(odd, metric).argmax() == len(frame)
    holed = frame.assign(size=kinds * 1.0)
    holed.loc[0, "size"], holed.loc[1, "title"] = np.nan, None
    filled = GowerImputer(metric=metric).set_output(transform="pandas").fit_transform(holed)
    assert filled["size"][0] < 0.5
    assert filled["title"][1] in set(frame["title"][kinds == 1])


def test_a_saved_model_has_only_its_own_rows_rare_words(storage, tmp_path):
    frame, _ = people_in_notes(60)
    groups = KMedoids(2, metric=Gower(types=WORDS), method="pam").fit(frame)
    groups.save(tmp_path)
    column = load(tmp_path).schema_.inputs[0]
    assert sum("zq" in level for level in column.levels or ()) == 2 * (storage == "levels")
    counted = np.frombuffer(base64.b64decode(column.rarity), "<i4")
    hashes = features(pa.array(["hose", *(f"zq{n:03}x" for n in range(60))]), parts=False).indices
    assert np.isin(hashes, counted).tolist() == [True] + [False] * 60


@pytest.mark.deploy
def test_a_run_is_reported_predicted_and_updated(storage, tmp_path):
    frame, kinds = people_in_notes(90)
    frame["kind"], run = np.array(["hose", "toner"])[kinds], tmp_path / "run"
    frame[:70].to_csv(old := tmp_path / "old.csv", index=False)
    frame[70:].to_csv(new := tmp_path / "new.csv", index=False)
    (config := tmp_path / "threads.toml").write_text(THREADS)
    table = (old, "--config", config, "--out", run, "--type", "title=words", "--target", "kind")
    simnet("neighbors", *table, "-k", 2)
    simnet("cluster", *table, "-k", 2)
    simnet("train", *table)
    simnet("predict", run, new, "--config", config, "--out", tmp_path / "scores.parquet")
    assert list(pd.read_parquet(tmp_path / "scores.parquet")["prediction"]) == list(frame.kind[70:])
    simnet("update", run, new, "--config", config)
    pairs = pd.read_parquet(run / "neighbors.parquet")
    assert len(pairs) == 180
    assert (kinds[pairs["row"]] == kinds[pairs["neighbor"]]).all()


def test_text_that_is_spelt_out_keeps_its_distances_and_moves_between_schemas(monkeypatch):
    frame, declared = products(40, 0), Schema((Column("title", "text"),))
    options = {"executor": ThreadExecutor(1), "read": TableOptions(infer_text=True)}
    listed = fit_table(frame, declared, **options)
    monkeypatch.setattr(texts, "MOST_LISTED", 5)
    spelt = fit_table(frame, declared, **options)
    assert spelt.schema.width > listed.schema.width
    (old, of_old), (new, of_new) = ((t.read().values, Metric(t.schema)) for t in (listed, spelt))
    np.testing.assert_array_equal(of_new.pairwise(new, new), of_old.pairwise(old, old))
    np.testing.assert_array_equal(of_new.paired(new, new[::-1]), of_old.paired(old, old[::-1]))
    np.testing.assert_array_equal(Recoder.between(listed.schema, spelt.schema)(old), new)


def test_the_search_for_duplicates_infers_words_for_names_of_several():
    names = {"firm": "Tool Works {} Ltd", "person": "Ann Lee{}", "day": "1{} March 1990"}
    frame = pd.DataFrame({name: map(form.format, range(9)) for name, form in names.items()})
    table = fit_table(frame, Schema(), ThreadExecutor(1), read=TableOptions(infer_text=True))
    assert [column.type for column in table.schema.inputs] == ["words", "text", "text"]
