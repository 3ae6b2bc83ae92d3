"""The type `words`, with levels and spelt out, against a reference that shares none of its code."""

import math
import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from simnet_dist import Gower, load
from simnet_dist.distance.metric import not_for_gpus
from simnet_dist.errors import SimnetWarning
from simnet_dist.table import texts
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema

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


def test_a_gpu_refuses_it_by_name():
    assert "'title' is words" in not_for_gpus(Schema((Column("title", "words"),)))
