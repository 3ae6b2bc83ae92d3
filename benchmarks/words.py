"""Nearest titles by the type `words`, beside TF-IDF of trigrams with scikit-learn.

python -m benchmarks.words [ROWS OF THE LARGE TABLE]
"""

import sys

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import NearestNeighbors

from benchmarks.harness import best_time, data_dir, print_table
from simnet_dist import Gower

TIMED_QUERIES = 4000  # of ours by brute force and of the peer, whose time is scaled to all rows


def read(name, column):
    frame = pd.read_csv(data_dir() / "jobs" / "linkage" / f"{name}.csv.gz", dtype=str)
    return frame.assign(title=frame[column]).dropna(subset="title")


def recombined(titles, n_rows):
    """Invent titles from the start of one real title and the end of another."""
    words = [title.split() for title in titles]
    pairs = np.random.default_rng(0).integers(len(words), size=(n_rows, 2))
    return pd.Series(" ".join(words[a][:4] + words[b][4:]) for a, b in pairs)


def ours(titles, algorithm="auto"):
    gower = Gower(types={"title": "words"}, algorithm=algorithm, n_jobs=1)
    gower.fit(pd.DataFrame({"title": titles}))
    return lambda queries, k: gower.kneighbors(pd.DataFrame({"title": queries}), k)[1]


def peer(titles):
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3), dtype=np.float32)
    search = NearestNeighbors(metric="cosine").fit(vectorizer.fit_transform(titles))
    return lambda queries, k: search.kneighbors(vectorizer.transform(queries), k)[1]


def seconds(fit, titles, k, n_queries):
    """CPU seconds to fit and to find every row's neighbours, from those of the first rows."""
    fitting, search = best_time(lambda: fit(titles), 1)
    searching, _ = best_time(lambda: search(titles[:n_queries], k), 1)
    return fitting + searching * len(titles) / n_queries


def speed(name, titles, k):
    n_queries = min(TIMED_QUERIES, 10**8 // len(titles))
    indexed = seconds(ours, titles, k, len(titles))
    brute = seconds(lambda rows: ours(rows, "brute"), titles, k, TIMED_QUERIES)
    other = seconds(peer, titles, k, n_queries)
    times = (f"{each:.3g}" for each in (indexed, brute, other, other / indexed))
    return name, f"{len(titles):,}", k, *times


def partners_found(name, column):
    """The share of one shop's products whose partner is their nearest in the other shop."""
    rows = read(name, column)
    a, b = sorted((side for _, side in rows.groupby("source")), key=len)
    a = a[a["entity"].isin(b["entity"])]
    nearest = (fit(b["title"])(a["title"], 1)[:, 0] for fit in (ours, peer))
    return name, *(f"{np.mean(b['entity'].to_numpy()[at] == a['entity']):.3f}" for at in nearest)


def main(n_large=100_000):
    titles = read("walmart_amazon", "title")["title"]
    ours(titles[:3000])(titles[:100], 2), ours(titles[:99], "brute")(titles[:9], 2)  # compile
    large = recombined(titles, n_large)
    header = "Titles", "Rows", "k", "`auto`, s", "`brute`, s", "TF-IDF, s", "TF-IDF ÷ `auto`"
    cases = ("Products", titles, 2), ("Products", titles, 10), ("Recombined", large, 10)
    print_table(header, (speed(*case) for case in cases))
    tables = ("abt_buy", "name"), ("walmart_amazon", "title")
    print_table(("Table", "`words`", "TF-IDF"), (partners_found(*table) for table in tables))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
