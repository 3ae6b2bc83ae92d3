"""Duplicates and linking beside Splink and a TF-IDF rule. Times are CPU seconds.

python -m benchmarks.duplicates [persons] [things] [set-aside] [million] [ten-million]
"""

import argparse
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction.text import TfidfVectorizer
from threadpoolctl import threadpool_limits

from benchmarks.harness import best_time, data_dir, print_table, watch
from benchmarks.people import pairwise_scores, people
from simnet_dist import SimnetWarning, find_duplicates

timed = partial(best_time, repeats=1)
THINGS = "abt_buy walmart_amazon walmart_amazon_dirty imdb_tmdb settlements cora"


def read(*names, folder="linkage"):
    paths = {name: data_dir() / folder / f"{name}.csv.gz" for name in names}
    options = {"dtype": str, "keep_default_na": False, "na_values": [""]}
    frames = [pd.read_csv(path, **options).assign(file=name) for name, path in paths.items()]
    frame = pd.concat(frames, ignore_index=True)
    return frame.rename(columns={"file": "source"}) if names[1:] else frame.drop(columns="file")


def persons():
    from benchmarks.splink_peer import splink_groups

    rows = []
    for names in (["febrl3"], ["historical_50k"], ["fodors", "zagats"], ["febrl4a", "febrl4b"]):
        frame = read(*names).drop(columns="source", errors="ignore")
        truth, cells = frame.pop("entity"), []
        for work in (partial(find_duplicates, frame), partial(splink_groups, frame, names[0])):
            seconds, found = timed(work)
            # Only Splink has several results, and the labels choose its best.
            scores = max(pairwise_scores(groups, truth)[::-1] for groups in np.atleast_2d(found))
            cells += ["{0:.3f} ({2:.3f}, {1:.3f})".format(*scores), f"{seconds:.1f}"]
        rows.append([" + ".join(names), f"{len(frame):,}", *cells])
    header = ["F1 (precision, recall): ours", "Seconds", "Splink", "Seconds"]
    print_table(["Table", "Rows", *header], rows)


def tfidf_groups(frame, sources):
    """Link whole rows by the cosine of their trigrams: one to one from 0.3, or else from 0.7."""
    texts = (
        frame.fillna("").agg(" ".join, axis=1).str.replace(r"(?<=\w)[-/.](?=\w)", "", regex=True)
    )
    options = {"sublinear_tf": True, "max_df": 0.1 if len(frame) > 5000 else 1.0}
    vectors = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3), **options).fit_transform(
        texts
    )
    least, blocks = 0.7 if sources is None else 0.3, []
    for start in range(0, len(frame), 1000):
        block = vectors[start : start + 1000] @ vectors.T
        blocks.append(block.multiply(block >= least))
    pairs = sparse.triu(sparse.vstack(blocks), 1).tocoo()
    if sources is None:
        return connected_components(pairs, directed=False)[1]
    groups, members = np.arange(len(frame)), [{source: i} for i, source in enumerate(sources)]
    for pair in np.argsort(-pairs.data):
        ours, theirs = groups[pairs.row[pair]], groups[pairs.col[pair]]
        if members[ours].keys().isdisjoint(members[theirs]):
            members[ours] |= members[theirs]
            groups[list(members[theirs].values())] = ours
    return groups


def beside_tfidf(tables):
    rows = []
    for name, frame in tables.items():
        truth, sources = frame["entity"], frame.get("source")
        frame, cells = frame.drop(columns="entity"), []
        for work in (
            partial(find_duplicates, frame, source=None if sources is None else "source"),
            partial(tfidf_groups, frame.drop(columns="source", errors="ignore"), sources),
        ):
            seconds, groups = timed(work)
            across = sources if sources is not None and sources.nunique() == 2 else None
            cells += [f"{pairwise_scores(groups, truth, across)[2]:.3f}", f"{seconds:.1f}"]
        rows.append([name, f"{len(frame):,}", *cells])
    print_table(["Table", "Rows", "F1: ours", "Seconds", "TF-IDF", "Seconds"], rows)


def things():
    beside_tfidf({name: read(name, folder="jobs/linkage") for name in THINGS.split()})


def set_aside():
    """Papers, on which nothing was tuned; then with half of their other values in the title."""
    papers, random = read("dblp", "acm"), np.random.default_rng(0)
    moved = papers.copy()
    for name in ("authors", "venue", "year"):
        is_moved = (random.random(len(moved)) < 0.5) & moved[name].notna()
        moved.loc[is_moved, "title"] += " " + moved.loc[is_moved, name]
        moved.loc[is_moved, name] = None
    tables = {"dblp + acm": papers, "with moved values": moved}
    blind = {f"{name}, no source": frame.drop(columns="source") for name, frame in tables.items()}
    beside_tfidf(tables | blind)


def enciphered(cells, seed):
    """Exchange letters for letters and digits for digits, which gives other people's values."""
    key, random = np.arange(256, dtype=np.uint8), np.random.default_rng(seed)
    for first, last in (b"az", b"09") if seed else ():
        random.shuffle(key[first : last + 1])
    cells = pa.array(cells.to_numpy(object), pa.large_string(), from_pandas=True)
    *head, content = cells.buffers()
    content = pa.py_buffer(key[np.frombuffer(content, np.uint8)])
    return pa.Array.from_buffers(cells.type, len(cells), [*head, content])


def write_people(folder, n_millions, frame):
    """Write the same million again and again, with other names, addresses and phones."""
    entity = frame.pop("entity").to_numpy()
    for seed in range(n_millions):
        columns = {n: enciphered(c, seed * (n not in ("born", "sex"))) for n, c in frame.items()}
        pq.write_table(pa.table(columns), folder / f"{seed:02}.parquet")
    return (entity + len(entity) * np.arange(n_millions)[:, None]).ravel()


def at_scale(n_millions, *peers):
    """Both sides read the same files, as whole commands."""
    with tempfile.TemporaryDirectory() as folder:
        (table := Path(folder, "people")).mkdir()
        truth, rows = write_people(table, n_millions, people(1_000_000)), []
        out = Path(folder, "out")
        commands = {"Ours": ["simnet_dist", "duplicates", table, "--out", out]}
        commands |= {name: ["benchmarks.splink_peer", table, out] for name in peers}
        for name, command in commands.items():
            usage = watch([sys.executable, "-m", *command])
            groups = pd.read_parquet(out / "duplicates.parquet")["group"]
            scores = pairwise_scores(groups, truth)
            spent = (usage.cpu_seconds, usage.seconds, usage.peak_mib)
            rows.append([name, *(f"{x:,.0f}" for x in spent), *(f"{x:.3f}" for x in scores)])
    header = ["CPU seconds", "Wall seconds", "Largest process, MiB", "Precision", "Recall", "F1"]
    print_table([f"{n_millions} million", *header], rows)


def main():
    named = {"persons": persons, "things": things, "set-aside": set_aside}
    named |= {"million": partial(at_scale, 1, "Splink"), "ten-million": partial(at_scale, 10)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(named)[:-1])
    warnings.simplefilter("ignore", SimnetWarning)
    with threadpool_limits(1):  # idle BLAS threads would spin on the peers' clock
        for name in parser.parse_args().parts:
            named[name]()


if __name__ == "__main__":
    main()
