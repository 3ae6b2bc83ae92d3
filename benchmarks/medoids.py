"""k-medoids against its peers: `python -m benchmarks.medoids [PART ...] [--quick]`.

Times are CPU seconds on one thread, except in `workers`, which needs two idle cores. Ours include
reading the frame. One function of this file, on Faiss's distances, scores every set of medoids.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import faiss
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks import datasets, synthetic
from benchmarks.gower import for_faiss
from benchmarks.harness import best_time, data_dir, print_table
from simnet_dist import CLARA, KMedoids
from simnet_dist.cluster.choice import exact_silhouette
from simnet_dist.cluster.fit import find_medoids
from simnet_dist.cluster.fit import fit as fit_medoids
from simnet_dist.cluster.options import MedoidOptions
from simnet_dist.cluster.problem import MedoidProblem, Partition
from simnet_dist.compute.dask_executor import DaskExecutor
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.distance.fitting import fit_table
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema

SEEDS = (0, 1, 2)
# Its CLARA takes neither gaps nor a matrix, so it gets row numbers and looks distances up.
EXTRA_CLARA = """
import json, sys, time
import numpy as np
from sklearn_extra.cluster import CLARA
matrix = np.asarray(np.load(sys.argv[1], mmap_mode="r"))
rows = np.arange(len(matrix), dtype=float)[:, None]
model = CLARA(int(sys.argv[2]), metric=lambda a, b: matrix[int(a[0]), int(b[0])], random_state=0)
start = time.process_time()
centers = model.fit(rows).cluster_centers_
print(json.dumps([time.process_time() - start, centers[:, 0].astype(int).tolist()]))
"""
R_PAM = """
arguments <- commandArgs(TRUE)
rows <- read.csv(arguments[1], stringsAsFactors = TRUE, na.strings = "")
used <- system.time(found <- cluster::pam(cluster::daisy(rows, "gower"), as.integer(arguments[2])))
cat(used[["user.self"]] + used[["sys.self"]], found$id.med - 1)
"""


def faiss_gower(a, b, _n_jobs=None):
    return faiss.pairwise_distances(a, b, metric=faiss.METRIC_GOWER)


def loss_of(rows, medoids):
    return float(faiss_gower(rows, rows[np.asarray(medoids)]).min(axis=1).sum(dtype=np.float64))


def estimator_medoids(frame, k, seed, model=KMedoids, **settings):
    settings |= {"learn_weights": False} if model is KMedoids else {}  # the peers' distance
    return model(k, random_state=seed, n_jobs=1, **settings).fit(frame).medoid_indices_


def near_linear_medoids(frame, k, seed):
    with ThreadExecutor(1) as executor:
        table = fit_table(frame, Schema(), executor)
        return find_medoids(table, MedoidOptions(k=k, full_pass_rows=0), executor, seed=seed)


def one_batch_medoids(rows, k):
    from onebatch import OneBatchPAM

    return OneBatchPAM(k, distance=faiss_gower, random_state=0).fit(rows).medoid_indices_


def adult_inputs(n_rows):
    return datasets.adult(data_dir()).drop(columns="income")[:n_rows]


def adult(options):
    import kmedoids

    frame = adult_inputs(4_000 if options.quick else 20_000)
    rows = for_faiss(frame)
    matrix_seconds, matrix = best_time(lambda: faiss_gower(rows, rows), 1)
    print(
        f"Adult, {len(frame):,} rows. Ours: the worst loss and mean time of {len(SEEDS)} seeds.\n"
    )
    table = []
    for k in (10, 100) if options.quick else (10, 100, 1000):
        # The transpose of a symmetric matrix is the Fortran order that kmedoids needs.
        seconds, found = best_time(
            lambda k=k: kmedoids.fasterpam(matrix.T, k, random_state=0, n_cpu=1), 1
        )
        runs = {"Faiss matrix + `kmedoids` FasterPAM": [(matrix_seconds + seconds, found.medoids)]}
        ours = {
            "`KMedoids(learn_weights=False)`": estimator_medoids,
            "The near-linear search alone": near_linear_medoids,
        }
        if k <= 100:
            ours["Textbook `CLARA`"] = lambda *arguments: estimator_medoids(*arguments, CLARA)
            runs["Faiss + OneBatchPAM"] = [best_time(lambda k=k: one_batch_medoids(rows, k), 1)]
            if options.extra_python:
                name = "scikit-learn-extra `CLARA`, given the matrix"
                runs[name] = [extra_clara(options.extra_python, matrix, k)]
        for name, fit in ours.items():
            runs[name] = [best_time(lambda f=fit, k=k, s=s: f(frame, k, s), 1) for s in SEEDS]
        table += compare(rows, k, runs)
    print_table(HEADER, table)


def census(options):
    parts = [datasets.census(data_dir(), part) for part in ("data", "test")]
    frame = pd.concat(parts, ignore_index=True).drop(columns="income")
    frame = frame[:8_000] if options.quick else frame
    rows = for_faiss(frame)
    print(f"Census-Income, {len(frame):,} rows.\n")
    runs = {
        "Faiss + OneBatchPAM": [best_time(lambda: one_batch_medoids(rows, 100), 1)],
        "`KMedoids(learn_weights=False)`": [best_time(lambda: estimator_medoids(frame, 100, 0), 1)],
    }
    print_table(HEADER, compare(rows, 100, runs))


def r_pam(options):
    if not shutil.which("Rscript"):
        print("R is not installed, so `pam` is left out.\n")
        return
    frame, k = adult_inputs(500 if options.quick else 3_000), 20
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder) / "adult.csv", index=False)
        seconds, *medoids = output_of("Rscript", "-e", R_PAM, path, k).split()
    print(f"Adult, {len(frame):,} rows.\n")
    runs = {
        "R `daisy` + `pam`": [(float(seconds), list(map(int, medoids)))],
        '`KMedoids(method="pam")`': [
            best_time(lambda: estimator_medoids(frame, k, 0, method="pam", min_coverage=0), 1)
        ],
    }
    print_table(HEADER, compare(for_faiss(frame), k, runs))


def workers(options):
    """The same work on a stored table, with one and with two Dask worker processes."""
    from distributed import Client, LocalCluster

    n_rows, n_scored, k = (30_000, 5_000, 20) if options.quick else (2_000_000, 65_536, 100)
    local = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with tempfile.TemporaryDirectory() as folder:
        large, small = (stored_table(f"{folder}/{size}", size) for size in (n_rows, n_scored))
        jobs = {
            f"Default search, {n_rows:,} rows, k = {k}": partial(searched_loss, large, k),
            f"Exact silhouette, {n_scored:,} rows": partial(mean_silhouette, small, k),
        }
        runs = {name: [] for name in jobs}
        for n_workers in (1, 2):
            with (
                LocalCluster(n_workers=n_workers, **local) as cluster,
                Client(cluster) as client,
                DaskExecutor(client, folder) as executor,
            ):
                client.run(warm_up)
                for name, job in jobs.items():
                    runs[name].append(best_time(partial(job, executor), 3, time.perf_counter))
    table = []
    for name, ((one, alone), (two, spread)) in runs.items():
        assert alone == spread, name
        table.append([name, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f} ×"])
    print_table(["On Dask, equal results", "One worker, s", "Two workers, s", "Speed-up"], table)


def stored_table(stem, n_rows):
    path = synthetic.write_table(f"{stem}.csv", n_rows)
    declared = Schema((Column("label", "ignore"),))
    with ThreadExecutor() as executor:
        return fit_table(path, declared, executor, url=f"{stem}.zarr")


def searched_loss(source, k, executor):
    return fit_medoids(source, MedoidOptions(k=k), executor, seed=0).loss


def mean_silhouette(source, k, executor):
    problem = MedoidProblem.create(source, None, executor)
    medoids = problem.table.take(np.arange(k) * source.n_rows // k, executor)
    return exact_silhouette(Partition.assign(problem, medoids, executor), executor).mean


HEADER = ["k", "Method", "Loss", "Loss, ratio to the first", "Seconds", "Time, ratio to the first"]


def compare(rows, k, runs):
    """`runs` has (seconds, medoids) pairs for each method, the reference first."""
    scored = {
        name: (max(loss_of(rows, medoids) for _, medoids in each), np.mean([s for s, _ in each]))
        for name, each in runs.items()
    }
    first_loss, first_seconds = next(iter(scored.values()))
    return [
        [
            k,
            name,
            f"{loss:,.1f}",
            f"{loss / first_loss:.4f}",
            f"{s:.2f}",
            f"{s / first_seconds:.3f}",
        ]
        for name, (loss, s) in scored.items()
    ]


def extra_clara(python, matrix, k):
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "matrix.npy", matrix)
        return json.loads(output_of(python, "-c", EXTRA_CLARA, path, k))


def output_of(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout


def warm_up():
    """Compile or load every kernel, so that no timing includes that."""
    frame = adult_inputs(3_500)
    for method in ("auto", "clara"):
        model = KMedoids(3, method=method, learn_weights=False, random_state=0, n_jobs=1).fit(frame)
    model.silhouette(frame)


def main():
    parts = {part.__name__: part for part in (adult, census, r_pam, workers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}")
    parser.add_argument("--quick", action="store_true", help="small sizes, to try the script")
    parser.add_argument("--extra-python", help="a Python in which sklearn_extra imports")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    faiss.omp_set_num_threads(1)
    with threadpool_limits(1):
        warm_up()
        for name in options.parts or parts:
            parts[name](options)


if __name__ == "__main__":
    main()
