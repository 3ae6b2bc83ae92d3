"""Every feature through every interface, on a small, a long and a wide table, in CPU seconds.

python -m benchmarks.survey [FEATURE | INTERFACE | SHAPE]... [--limit SECONDS]

Each cell stands beside the feature's fastest peer, or else beside reading the input once. For a
command, both also start Python, import pandas and read the files.
"""

import argparse
import logging
import math
import os
import signal
import subprocess
import sys
import tempfile
import warnings
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import product
from pathlib import Path
from string import Formatter

import pandas as pd
import polars as pl
import psutil
from threadpoolctl import threadpool_limits

from benchmarks.harness import best_time, cpu_of_family, print_table
from benchmarks.survey_features import FEATURES, Part, faiss
from benchmarks.survey_tables import SHAPES, tables
from simnet_dist.run.config import load_config

INTERFACES = ("pandas", "polars", "dict", "command", "dask", "flow")
_READ = "import sys, pandas; [pandas.read_csv(path) for path in sys.argv[1:]]"
_QUICK = 0.5  # seconds, below which a cell is timed twice
_N_GAPS = 12


class TooSlow(BaseException):
    pass


@contextmanager
def cpu_limit(seconds):
    """Leave the block once it has taken so long."""

    def check(*_):
        if cpu_of_family() > end:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise TooSlow

    end = cpu_of_family() + seconds
    signal.signal(signal.SIGALRM, check)
    signal.setitimer(signal.ITIMER_REAL, 1, 1)
    try:
        yield
    except (TooSlow, Exception):  # DuckDB turns an interruption into an error of its own
        if cpu_of_family() <= end:
            raise
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def run(*command):
    with psutil.Popen([sys.executable, *map(str, command)], stderr=subprocess.PIPE) as process:
        try:
            errors = process.communicate()[1]
        except TooSlow:
            process.terminate()
            raise
    if process.returncode:
        sys.exit(errors.decode())


class Survey:
    """One table's cells. The method of an interface returns its work, or None if it has none."""

    def __init__(self, shape, folder, limit, client):
        self.frames, self.folder, self.limit, self.client = tables(shape), folder, limit, client
        self.results, self.peer = {}, cache(self._peer)

    def seconds(self, work, limit=math.inf, may_repeat=True):
        """Time some work. Beyond the limit, it counts as infinitely slow."""
        with cpu_limit(min(limit, self.limit)):
            seconds, result = best_time(work, 1, cpu_of_family)
            if seconds < _QUICK and may_repeat:
                seconds, result = best_time(work, 1, cpu_of_family)
            return seconds + (result.seconds if isinstance(result, Part) else 0)
        return math.inf

    def cell(self, name, interface):
        """Return our seconds, those of the other side, and its name."""
        if not (work := getattr(self, interface)(name)):
            return None
        if interface == "dict":
            read = partial(pd.DataFrame, [self.record(name)])
            return best_time(work, 20)[0], best_time(read, 20)[0], "reading"
        ours = self.seconds(work, may_repeat=interface not in ("command", "flow"))
        theirs, peer = self.peer(name)
        paths = [self.path(table) for table in FEATURES[name].tables.split()]
        if interface == "command":
            theirs += self.seconds(partial(run, "-c", _READ, *paths), may_repeat=False)
        elif interface == "flow" or not theirs:
            theirs += self.seconds(lambda: [pd.read_csv(path) for path in paths])
        return ours, theirs, peer

    def _peer(self, name):
        if not (peers := FEATURES[name].peers):
            return 0, "reading"
        best = math.inf, next(iter(peers))
        for peer, work in peers.items():
            best = min(best, (self.seconds(partial(work, *self.inputs(name)), best[0]), peer))
        return best if best[0] < math.inf else (self.limit, f"{next(iter(peers))} (stopped)")

    def inputs(self, name):
        return [self.frames[table] for table in FEATURES[name].tables.split()]

    def record(self, name):
        return self.frames["text" if name == "text" else "X"].iloc[0].to_dict()

    def path(self, name):
        """A table's file, or the output of a feature's command."""
        path = self.folder / (f"{name}.csv" if name in self.frames else f"{name}-out")
        if not path.exists():
            self.frames[name].to_csv(path, index=False) if path.suffix else self.command(name)()
        return path

    def result(self, name):
        return self.results[name] if name in self.results else self.pandas(name)()

    def python(self, name, convert=lambda frame: frame, **where):
        if not (feature := FEATURES[name]).call:
            return None
        models = [self.result(feature.model)] if feature.model else []
        return partial(feature.call, *models, *map(convert, self.inputs(name)), **where)

    def pandas(self, name):
        work = self.python(name, n_jobs=1)
        return work and (lambda: self.results.setdefault(name, work()))

    def polars(self, name):
        return self.python(name, pl.from_pandas, n_jobs=1)

    def dask(self, name):
        return self.python(name, client=self.client, work_dir=self.folder / "work")

    def dict(self, name):
        method = FEATURES[name].serve
        return method and partial(getattr(self.result(name), method), self.record(name))

    def command(self, name):
        if not (line := FEATURES[name].command):
            return None
        paths = {key: self.path(key) for _, key, _, _ in Formatter().parse(line) if key}
        out = self.folder / ("predictions.parquet" if name == "predict" else f"{name}-out")
        flags = [] if name in ("drift", "update") else ["--out", out, "--force"]
        words = [word.format(**paths) for word in line.split()]
        return partial(run, "-m", "simnet_dist", *words, *flags, "--quiet")

    def flow(self, name):
        from simnet_dist.flows import scheduled  # Prefect reads its settings when it is imported

        if not (flow := FEATURES[name].flow):
            return None
        work, out = getattr(scheduled, flow), str(self.folder / flow)
        if name == "predict":
            return partial(work, str(self.path("train")), str(self.path("X")), out)
        settings = {"table": self.path("X"), "clusters.k": 8, "matrix.mode": "never"}
        if name == "embed":
            settings = {"table": self.path("labelled"), "target": "label"}
        if name == "update":
            if not Path(out).exists():
                self.flow("clusters")()
            settings |= {"table": [self.path("X"), self.path("new")], "refit": "never"}
        return partial(work, load_config(None, settings | {"out": out}))


def start_services(interfaces, folder, stack):
    """Start Prefect's server and two Dask workers if they are needed. Return the client."""
    if "flow" in interfaces:
        os.environ["PREFECT_HOME"] = str(folder / "prefect")
        from simnet_dist.flows.server import prefect_api

        stack.enter_context(prefect_api())
        logging.disable(logging.WARNING)
    if "dask" in interfaces:
        from simnet_dist.compute.local_cluster import local_cluster

        return stack.enter_context(local_cluster(2, None))
    return None


def shown(cell, limit):
    if cell is None:
        return ""
    ours, theirs, peer = cell
    more, ours = "> " * (ours == math.inf), limit if ours == math.inf else ours
    time = f"{rounded(ours * 1000)} ms" if ours < 0.1 else f"{more}{rounded(ours)} s"
    return f"{time}, {more}{rounded(ours / theirs)} × {peer}"


def rounded(number):
    return f"{float(f'{number:.2g}'):,g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=[[], *FEATURES, *INTERFACES, *SHAPES])
    parser.add_argument("--limit", type=float, default=30, help="CPU seconds for a cell")
    arguments = parser.parse_args()
    features, interfaces, shapes = (
        [name for name in known if name in arguments.names] or list(known)
        for known in (FEATURES, INTERFACES, SHAPES)
    )
    faiss.omp_set_num_threads(1)
    limit, cells = arguments.limit, {}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        client = start_services(interfaces, folder, stack)
        warming = Survey("small", folder, math.inf, client)  # loads the kernels
        for name in features:
            if FEATURES[name].call:
                warming.result(name)
                if client:
                    warming.dask(name)()
        for shape in shapes:
            (folder / shape).mkdir()
            survey = Survey(shape, folder / shape, limit, client)
            for name, interface in product(features, interfaces):
                if cell := survey.cell(name, interface):
                    cells[name, interface, shape] = cell
                    print(name, interface, shape, shown(cell, limit), file=sys.stderr)
    for interface in interfaces:
        rows = (
            [n, *(shown(cells.get((n, interface, s)), limit) for s in shapes)] for n in features
        )
        print_table([interface.title(), *shapes], [row for row in rows if any(row[1:])])
    lost = {key: min(ours, limit) - theirs for key, (ours, theirs, _) in cells.items()}
    worst = sorted(lost, key=lost.get, reverse=True)[:_N_GAPS]
    gaps = [[*key, shown(cells[key], limit)] for key in worst]
    print_table(["Most seconds lost", "Interface", "Table", "Ours"], gaps)


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        main()
