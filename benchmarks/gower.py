"""Gower distances, neighbours and the stored matrix against their peers, one thread each.

Run `python -m benchmarks.gower [--quick] [--plot FILE]`. Rates are million cells per CPU-second.
Our times include encoding the new rows from a pandas frame; the peers get theirs ready-made.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import faiss
import gower as python_gower  # the peer: under `python -m`, this file is benchmarks.gower
import numpy as np
import pandas as pd
import zarr
from zarr.codecs import Crc32cCodec

from benchmarks import datasets
from benchmarks.harness import best_time, data_dir, print_table
from simnet_dist import Gower
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.distance.fitting import fit_table
from simnet_dist.distance.matrix import write_matrix
from simnet_dist.distance.metric import Metric
from simnet_dist.method.charts import COLOURS, GREY
from simnet_dist.method.plots import new_figure, to_png
from simnet_dist.store.matrix import StoredMatrix, largest_error
from simnet_dist.table.schema import Schema

TOLERANCE = 2e-6  # the peers round in float32 too
OURS = "simnet-dist"
DAISY = """
paths <- commandArgs(TRUE)
rows <- read.csv(paths[1], stringsAsFactors = TRUE, na.strings = "")
cat(system.time(d <- cluster::daisy(rows, metric = "gower"))[["user.self"]])
writeBin(as.vector(as.matrix(d)), paths[2])
"""


@dataclass
class Result:
    work: str
    ours: float
    peer_name: str
    peer: float
    target: float

    def row(self):
        ratio = self.ours / self.peer
        verdict = "met" if ratio >= self.target else "MISSED"
        rates = (f"{self.ours:,.0f}", self.peer_name, f"{self.peer:,.1f}")
        return [
            self.work,
            *rates,
            f"{ratio:.2f}" if ratio < 10 else f"{ratio:.0f}",
            f"{self.target:g}: {verdict}",
        ]


def is_number(column):
    return pd.api.types.is_numeric_dtype(column)


def fitted_gower(frame, rows, **options):
    """Fitted on `rows`, with the whole frame's ranges, because Faiss needs values in [0, 1]."""
    types = {name: "numeric" if is_number(frame[name]) else "categorical" for name in frame}
    ranges = {n: (frame[n].min(), frame[n].max()) for n in frame if is_number(frame[n])}
    return Gower(types=types, ranges=ranges, gaps="skip", n_jobs=1, **options).fit(rows)


def for_faiss(frame):
    """Numbers scaled to [0, 1], categories as negative integers, and gaps as NaN."""
    columns = []
    for _, column in frame.items():
        if is_number(column):
            columns.append((column - column.min()) / (column.max() - column.min()))
        else:
            codes = pd.factorize(column)[0]
            columns.append(np.where(codes < 0, np.nan, -1 - codes))
    return np.ascontiguousarray(np.column_stack(columns), np.float32)


def check_equal(ours, theirs, work, tolerance=TOLERANCE):
    for start in range(0, len(ours), 500):
        part = slice(start, start + 500)
        if not np.allclose(ours[part], theirs[part], rtol=0, atol=tolerance, equal_nan=True):
            sys.exit(f"{work}: the results differ")


def transform(work, frame, n_new, target, weights=None):
    frame = frame.iloc[: 6 * n_new]
    new, encoded = frame.iloc[:n_new], for_faiss(frame)
    gower = fitted_gower(frame, frame.iloc[n_new:], weights=weights)
    gower.transform(new.iloc[:9])  # compiles
    seconds, ours = best_time(lambda: gower.transform(new), 7)

    def with_faiss(values):
        return faiss.pairwise_distances(values[:n_new], values[n_new:], faiss.METRIC_GOWER)

    peer_seconds, theirs = best_time(lambda: with_faiss(encoded), 1)
    if weights:  # Faiss has none, so it is timed without them and checked on repeated columns
        repeated = np.repeat(encoded, list(weights.values()), axis=1)
        theirs = faiss.pairwise_distances(repeated[:100], repeated[n_new:], faiss.METRIC_GOWER)
    check_equal(ours[: len(theirs)], theirs, work)
    return Result(work, ours.size / seconds / 1e6, "Faiss", ours.size / peer_seconds / 1e6, target)


def neighbours(frame, n_new):
    work, frame = "10 nearest neighbours, Adult", frame.iloc[: 6 * n_new]
    gower, encoded = fitted_gower(frame, frame.iloc[n_new:]), for_faiss(frame)
    index = faiss.IndexFlat(frame.shape[1], faiss.METRIC_GOWER)
    index.add(encoded[n_new:])
    seconds, (ours, _) = best_time(lambda: gower.kneighbors(frame.iloc[:n_new], 10), 7)
    peer_seconds, (theirs, _) = best_time(lambda: index.search(encoded[:n_new], 10), 1)
    check_equal(ours, theirs, work)
    cells = n_new * index.ntotal / 1e6
    return Result(work, cells / seconds, "Faiss IndexFlat", cells / peer_seconds, 25)


def stored_matrix(frame, dtype):
    """The two take turns, because memory that the system has never used is slower to write."""
    work, ours, theirs = f"Stored {dtype} matrix, {len(frame):,} rows", [], []
    with tempfile.TemporaryDirectory() as folder, ThreadExecutor(1) as executor:
        table = fit_table(frame, Schema(), executor)
        metric, url = Metric(table.schema), f"{folder}/matrix.zarr"
        values = table.values.read(0, table.n_rows)
        for _ in range(2):
            ours.append(
                best_time(partial(write_matrix, url, metric, table.values, dtype, executor), 1)[0]
            )
            last = StoredMatrix.open(url).read(slice(-200, None), slice(None))
            check_equal(
                last, metric.pairwise(values[-200:], values), work, largest_error(dtype) + 1e-7
            )
            tile = zarr.open_group(url, mode="r")["distance"].blocks[0, 0]
            shutil.rmtree(url)
            theirs.append(best_time(partial(write_with_zarr, url, len(frame), tile), 1)[0])
            shutil.rmtree(url)
    cells = len(frame) ** 2 / 1e6
    return Result(work, cells / min(ours), "zarr alone", cells / min(theirs), 0.5)


def write_with_zarr(url, n_rows, tile):
    """The same chunks and checksums, from one tile that is ready in memory."""
    array = zarr.create_array(
        url,
        shape=(n_rows, n_rows),
        chunks=tile.shape,
        dtype=tile.dtype,
        compressors=[Crc32cCodec()],
        config={"write_empty_chunks": True},
    )
    for position in np.ndindex(array.cdata_shape):
        height, width = (n_rows - index * len(tile) for index in position)
        array.blocks[position] = tile[:height, :width]


def slow_peers(frame):
    """Their rates on a square matrix of complete rows, both halves counted."""
    frame = frame.dropna()
    ours = fitted_gower(frame, frame).transform(frame)
    plain = frame.astype({name: float if is_number(frame[name]) else object for name in frame})
    is_category = [not is_number(frame[name]) for name in frame]
    seconds, theirs = best_time(
        lambda: python_gower.gower_matrix(plain, cat_features=is_category), 1
    )
    check_equal(ours, theirs, "Python gower")
    rates = {"Python gower": ours.size / seconds / 1e6}
    if shutil.which("Rscript"):
        with tempfile.TemporaryDirectory() as folder:
            paths = [f"{folder}/rows.csv", f"{folder}/distances"]
            frame.to_csv(paths[0], index=False)
            done = subprocess.run(["Rscript", "-e", DAISY, *paths], capture_output=True, check=True)
            check_equal(ours, np.fromfile(paths[1]).reshape(ours.shape), "daisy")
        rates["R daisy"] = ours.size / float(done.stdout) / 1e6
    return rates


def memory_limit(frame, n_new, transform_rate):
    """Writing the results is the floor, and a new array costs page faults besides."""
    with ThreadExecutor(1) as executor:
        table = fit_table(frame.iloc[: 6 * n_new], Schema(), executor)
    values, metric = table.values.read(0, table.n_rows), Metric(table.schema)
    a, b = values[:n_new], values[n_new:]
    out = np.ones((len(a), len(b)), np.float32)

    works = (
        lambda: np.full(out.shape, 0.5, np.float32),
        lambda: metric.pairwise(a, b),
        lambda: out.fill(0.5),
        lambda: metric.prepare(b).distances(a, out),
    )
    turns = [[best_time(work, 1)[0] for work in works] for _ in range(9)]  # as the machine drifts
    fresh, in_fresh, reused, in_reused = out.size / np.min(turns, axis=0) / 1e6
    rows = [
        ("`Gower.transform`, new array", transform_rate, fresh),
        ("Kernel, new array", in_fresh, fresh),
        ("Kernel, reused array", in_reused, reused),
    ]
    return [
        [work, f"{ours:,.0f}", f"{fill:,.0f}", f"{ours / fill:.0%}"] for work, ours, fill in rows
    ]


def plot(rates, path):
    figure, axes = new_figure(size=(6.4, 2.4))
    names = sorted(rates, key=rates.get)
    colours = [COLOURS[0] if name == OURS else GREY for name in names]
    bars = axes.barh(names, [rates[name] for name in names], color=colours)
    axes.bar_label(
        bars, fmt=lambda rate: f"{rate:,.0f}" if rate > 100 else f"{rate:.1f}", padding=3
    )
    axes.set_xlabel("Million Gower distances per second (Adult, one thread)")
    axes.margins(x=0.1)
    Path(path).write_bytes(to_png(figure))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, to try the benchmark")
    parser.add_argument("--plot", metavar="FILE", help="write a PNG of the rates on Adult")
    arguments = parser.parse_args()
    n_new, n_stored, n_slow = (2000, 6000, 600) if arguments.quick else (4000, 30_000, 3000)
    faiss.omp_set_num_threads(1)
    adult = datasets.adult(data_dir()).drop(columns="income")
    census = datasets.census(data_dir()).drop(columns="income")
    with_gaps = adult.mask(np.random.default_rng(0).random(adult.shape) < 0.05)
    weights = {name: place for place, name in enumerate(adult, 1)}
    results = [
        transform("`transform`, Adult", adult, n_new, 25),
        transform("`transform`, 5% of every column missing", with_gaps, n_new, 15),
        transform("`transform`, Census-Income's 40 columns", census, n_new, 15),
        transform("`transform`, 14 different weights", adult, n_new, 15, weights),
        neighbours(adult, n_new),
        *(stored_matrix(adult.iloc[:n_stored], dtype) for dtype in ("float32", "uint8")),
    ]
    print(f"Million cells per CPU-second; {n_new:,} rows against {5 * n_new:,} others.\n")
    print_table(["Work", OURS, "Peer", "Its rate", "Ratio", "Target"], [r.row() for r in results])
    rates = {OURS: results[0].ours, "Faiss": results[0].peer, **slow_peers(adult.iloc[:n_slow])}
    rows = [[name, f"{rate:,.1f}", f"{rates[OURS] / rate:,.0f}"] for name, rate in rates.items()]
    print_table(["Adult", "Rate", f"{OURS} is faster by"], rows)
    shares = memory_limit(adult, n_new, rates[OURS])
    print_table(["Adult", "Rate", "Filling that memory", "Share of the limit"], shares)
    if arguments.plot:
        plot(rates, arguments.plot)


if __name__ == "__main__":
    main()
