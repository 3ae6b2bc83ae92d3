"""Gower on a GPU, beside all of this machine's cores, PyTorch and Faiss's GPU index.

Run `python -m benchmarks.gpu [--toy]`. Times are on the wall clock, after a call that compiles.
Every peer's results are checked against ours. `--toy` is small enough for the simulator
(NUMBA_ENABLE_CUDASIM=1), where it shows that the script works and its figures mean nothing.
"""

import argparse
import sys
import time
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np

from benchmarks import datasets
from benchmarks.harness import best_time, data_dir, print_table
from simnet_dist import Gower, KMedoids
from simnet_dist.compute.devices import on_device, own_gpu
from simnet_dist.compute.executor import ThreadExecutor, thread_count
from simnet_dist.compute.tasks import spans
from simnet_dist.distance.cuda import plan as choice
from simnet_dist.distance.layout import new_keys, split_keys
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError
from simnet_dist.store.arrays import BLOCK_ROWS, MemoryArray

K = 10
TOLERANCE = 2e-6  # the peers round in float32


@dataclass
class Sizes:
    rows: int = 10**6
    peer_queries: int = 2**15  # the slower searches take only the first rows as queries
    tile: tuple = (2**13, 2**16)
    clustered_rows: int = 10**7
    clusters: int = 1000


TOY = Sizes(rows=24, peer_queries=8, tile=(8, 16), clustered_rows=24, clusters=3)


def like_adult(n_rows):
    """Adult's rows drawn at random. Two numbers are jittered, or most rows would have copies."""
    generator = np.random.default_rng(0)
    adult = datasets.adult(data_dir()).drop(columns="income")
    adult = adult.astype(dict.fromkeys(adult.select_dtypes(exclude="number"), "category"))
    frame = adult.iloc[generator.integers(len(adult), size=n_rows)].reset_index(drop=True)
    return frame.assign(
        age=frame["age"] + generator.random(n_rows),
        fnlwgt=frame["fnlwgt"] * generator.uniform(0.9, 1.1, n_rows),
    )


def timed(work, repeats=1):
    return best_time(work, repeats, time.perf_counter)


def exhaustive(schema, values, queries, device):
    """The distances of each query's nearest rows, in the batches that `kneighbors` takes."""
    metric, table = Metric(schema), MemoryArray(values)

    def search(batch):
        keys = new_keys(batch.stop - batch.start, K)
        for prepared in metric.prepare_range(table, slice(0, len(values))):
            prepared.top_k(queries[batch], keys)
        return split_keys(np.sort(keys))[0]

    with ThreadExecutor(device=device) as executor:
        size = BLOCK_ROWS if device == "cuda" else -(-len(queries) // executor.n_threads)
        return np.vstack(list(executor.map(search, spans(len(queries), size))))


def scaled(schema, values):
    """As the peers take rows: numbers in [0, 1], categories negative, and NaN where missing."""
    columns = [
        (cells - c.range[0]) / (c.range[1] - c.range[0] or 1) if c.range else -1 - cells
        for c, cells in zip(schema.inputs, values.T, strict=True)
    ]
    return np.column_stack(columns).astype(np.float32)


def with_torch(rows, is_simulated):
    import torch

    if not (is_simulated or torch.cuda.is_available()):
        return None
    device = "cpu" if is_simulated else "cuda"
    columns = torch.from_numpy(rows.T.copy()).to(device)
    has_missing = np.isnan(rows).any(axis=0)

    def nearest(queries):
        total = torch.zeros(queries.shape[1], len(rows), device=device)
        count = torch.full_like(total, float((~has_missing).sum()))
        for ours, theirs, is_gapped in zip(queries, columns, has_missing, strict=True):
            distances = (ours[:, None] - theirs).abs_().clamp_(max=1)
            if is_gapped:
                count += ~distances.isnan()
                distances.nan_to_num_(0)
            total += distances
        return total.div_(count).topk(K, largest=False).values

    def search(queries):
        batches = torch.from_numpy(queries.T.copy()).to(device).split(256, dim=1)
        return torch.cat([nearest(batch) for batch in batches]).cpu().numpy()

    return search


def with_faiss(rows, is_simulated):
    import faiss

    if not hasattr(faiss, "METRIC_GOWER") or not (is_simulated or faiss.get_num_gpus()):
        return None
    index = faiss.IndexFlat(rows.shape[1], faiss.METRIC_GOWER)
    if not is_simulated:
        index = faiss.index_cpu_to_all_gpus(index, ngpu=1)
    index.add(rows)
    return lambda queries: index.search(queries, K)[0]


def neighbours(frame, gower, sizes, is_simulated):
    schema, values, few = gower.schema_, gower._model.values.data, sizes.peer_queries
    rates = {}

    def measure(name, search, queries, tolerance=0, expected=None):
        search(queries[:8])
        seconds, distances = timed(lambda: search(queries))
        if expected is not None and not np.allclose(distances[:few], expected, 0, tolerance):
            sys.exit(f"{name}: the results differ")
        rates[name] = len(queries) * len(values) / seconds
        return distances[:few]

    ours = measure("GPU", lambda q: exhaustive(schema, values, q, "cuda"), values)
    measure("GPU, `kneighbors` from a frame", lambda q: gower.kneighbors(q, K)[0], frame, 0, ours)
    cores = f"Our CPU kernel, {thread_count(None)} cores"
    measure(cores, lambda q: exhaustive(schema, values, q, "cpu"), values[:few], 0, ours)
    rows = scaled(schema, values)
    for name, module, build in [("PyTorch", "torch", with_torch), ("Faiss", "faiss", with_faiss)]:
        if search := find_spec(module) and build(rows, is_simulated):
            measure(name, search, rows[:few], TOLERANCE, ours)
        else:
            print(f"{name} is left out: no build of it with Gower on a GPU is installed.\n")
    print_table(
        [f"Exhaustive top-{K} of {len(values):,} rows", "Billion pairs a second", "GPU ÷ this"],
        [[name, f"{r / 1e9:.3g}", f"{rates['GPU'] / r:.3g}"] for name, r in rates.items()],
    )


def tiles(gower, sizes, n_tiles):
    from numba.cuda.cudadrv.driver import device_memset

    from simnet_dist.distance.cuda.streams import Stream

    (height, width), values = sizes.tile, gower._model.values.data
    with on_device("cuda"):
        prepared = next(Metric(gower.schema_).prepare_range(MemoryArray(values), slice(0, width)))
    streams = Stream(), Stream()  # not the shared ones, which would keep buffers of this size

    def rate(start):
        def run():
            for stream in streams * (n_tiles // 2):
                stream.finish()
                start(stream)
            for stream in streams:
                stream.finish()

        return n_tiles * height * width / timed(run, 3)[0]

    def fill(stream):
        cells = stream.empty("cells", height * width, np.float32)
        device_memset(cells, 0, 4 * height * width, stream.handle)

    ours, filling = rate(lambda s: prepared.start_tile(s, values[:height], np.nan)), rate(fill)
    out = np.empty((height, width), np.float32)
    copied = out.size / timed(lambda: prepared.distances(values[:height], out), 3)[0]
    named = {"Filling the memory": filling, "Left on the device": ours, "Copied back": copied}
    print_table(
        [f"Tiles of {height:,} × {width:,}", "Billion cells a second", "Share of filling"],
        [[name, f"{r / 1e9:.3g}", f"{r / filling:.3g}"] for name, r in named.items()],
    )


def medoids(sizes):
    frame, rows, labels = like_adult(sizes.clustered_rows), [], []
    for name, device in [("GPU", "cuda"), (f"{thread_count(None)} cores", "cpu")]:
        model = KMedoids(sizes.clusters, metric=Gower(device=device), random_state=0)
        model.fit(frame[: 20 * sizes.clusters])
        rows.append([name, f"{timed(lambda m=model: m.fit(frame))[0]:.1f}"])
        labels.append(model.labels_)
    if not np.array_equal(*labels):
        sys.exit("KMedoids: the results differ")
    print_table([f"`KMedoids`, k = {sizes.clusters:,}, {len(frame):,} rows", "Seconds"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toy", action="store_true")
    sizes = TOY if parser.parse_args().toy else Sizes()
    try:
        own_gpu("cuda")
    except InputError as error:
        sys.exit(str(error))
    from numba import cuda

    is_simulated = cuda.config.ENABLE_CUDASIM
    if is_simulated and sizes is not TOY:
        sys.exit("The simulator is too slow for these sizes. Pass --toy.")
    print("Simulator: the figures mean nothing." if is_simulated else cuda.gpus[0].name, end="\n\n")
    if sizes is TOY:
        choice.LEAST_WORK = 0
    frame = like_adult(sizes.rows)
    numbers = frame.select_dtypes("number")
    types = {name: "numeric" if name in numbers else "categorical" for name in frame}
    gower = Gower(types=types, gaps="skip", device="cuda").fit(frame)
    neighbours(frame, gower, sizes, is_simulated)
    tiles(gower, sizes, 2 if sizes is TOY else 40)
    medoids(sizes)


if __name__ == "__main__":
    main()
