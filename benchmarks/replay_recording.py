"""Record what a command asks of the driver and of each Dask task, for `benchmarks.replay`. Linux.

A step is one call of the executor with its tasks, and then what the driver does until the next.
Stages that would overlap are recorded in turn. All times are CPU time.
"""

import os
import pickle
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import cache, partial
from itertools import chain
from unittest import mock

_DASK_THREADS = ("IO loop", "Dask-Offload")  # the scheduler and the client
_NOT_THE_STORE = ("/proc/", "/sys/", "/dev/", sys.prefix, sys.base_prefix)
_ON_ANY_PATH = ("cli", "run/pipeline", "compute/", "table/table")
_N_TRIALS = 200

_files = Counter()
_tasks = []  # in a worker
_last_ended = [0.0]


@cache
def _count_files():
    def hook(event, arguments):
        if event in ("open", "os.remove"):
            _files["touched"] += not str(arguments[0]).startswith(_NOT_THE_STORE)

    sys.addaudithook(hook)


def _usage():
    """Of this process so far. Sockets do not count as bytes."""
    _count_files()
    with open("/proc/self/io", "rb") as file:
        n_bytes = sum(map(int, file.read().split()[1:4:2]))
    return Counter(seconds=time.process_time(), bytes=n_bytes, files=_files["touched"])


def _dask_seconds():
    threads = (t for t in threading.enumerate() if t.name.startswith(_DASK_THREADS) and t.ident)
    return sum(time.clock_gettime(time.pthread_getcpuclockid(t.ident)) for t in threads)


def _measured(step, number, function, item, *inputs):
    before = _usage()
    result = function(item, *inputs)
    task = dict(_usage() - before, returned=len(pickle.dumps(result)), inputs=len(inputs))
    # Since the task before, Dask has sent one result, and has received and unpickled this task.
    _tasks.append((number, step, task | {"overhead": before["seconds"] - _last_ended[0]}))
    _last_ended[0] = time.process_time()
    return result


def _hand_over():
    tasks, _tasks[:] = _tasks[:], []
    return tasks


async def _beat(dask_worker):
    for _ in range(_N_TRIALS):
        await dask_worker.heartbeat()


def _call_path():
    """The product's calls that led here. It names a step at any size of table."""
    frame, calls = sys._getframe(), []
    while frame := frame.f_back:
        _, is_ours, file = frame.f_code.co_filename.rpartition(f"{os.sep}simnet_dist{os.sep}")
        if is_ours and not file.startswith(_ON_ANY_PATH):
            calls.append(f"{file.removesuffix('.py')}:{frame.f_code.co_name}:{frame.f_lineno}")
    return " ".join(reversed(calls))


class _Recorder:
    """Its public methods stand in for the product's, which they get as their first argument."""

    def __init__(self):
        self.steps, self.n_tasks = [], 0
        self._stage, self._overlaps = "start", False
        self._inside = self._shared_out = None
        self._read = _usage() - Counter(seconds=_dask_seconds())
        self._begin("")

    def charge(self):
        """The driver's usage since the last call is the cost of tasks, or else serial."""
        before, self._read = self._read, _usage() - Counter(seconds=_dask_seconds())
        account = self._inside["submitting"] if self._inside else self.steps[-1]["serial"]
        account.update(self._read - before)

    def _begin(self, path):
        if self.steps:
            self.charge()
        step = {"stage": self._stage, "overlaps": self._overlaps, "path": path, "tasks": []}
        step |= {"number": len(self.steps), "serial": Counter(), "submitting": Counter()}
        self.steps.append(step)
        return step

    def stage(self, attempt, run, step):
        self._stage = step.name
        self._begin("")
        return attempt(run, step)

    def in_turn(self, _method, _threads, stages):
        self._overlaps = True
        for stage in stages.values():
            stage()
        self._overlaps = False

    def graph(self, method, *arguments, **options):
        results = method(*arguments, **options)
        return results if self._inside else self._followed(results, _call_path())

    def _followed(self, results, path):
        step, end = self._begin(path), object()
        step["shared_out"], self._shared_out = self._shared_out, None
        with closing(results):
            while True:
                self.charge()
                outer, self._inside = self._inside, step
                result = next(results, end)
                self.charge()
                self._inside = outer
                if result is end:
                    return
                yield result

    def submit(self, method, executor, function, item, name, *inputs):
        self._inside.setdefault("name", name)
        self.n_tasks += 1
        task = partial(_measured, self._inside["number"], self.n_tasks, function)
        return method(executor, task, item, name, *inputs)

    def runs(self, method, executor, items, n_rows, most):
        if n_rows > 1:  # else the items are no ranges of rows
            self._inside["ranges"] = n_rows, len(items), most
        yield from method(executor, items, n_rows, most)

    def share_out(self, function, by_block, executor):
        rows = (block[2].sum() if isinstance(block, tuple) else len(block) for block in by_block)
        self._shared_out = len(by_block), int(sum(rows))
        return function(by_block, executor)


def _standing_in(owner, name, wrapper):
    original = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *a, **k: wrapper(original, *a, **k))


def _record(client, costs, *command):
    from simnet_dist import cli
    from simnet_dist.compute import dask_executor, local_cluster
    from simnet_dist.run import pipeline as run
    from simnet_dist.table import sampling, statistics, table

    recorder = _Recorder()
    with ExitStack() as patches:
        for patch in [
            (local_cluster, "local_cluster", lambda *_: nullcontext(client)),
            (run.Run, "_attempt", recorder.stage),
            (run.StageThreads, "run", recorder.in_turn),
            (dask_executor.DaskExecutor, "_collect", recorder.graph),
            (dask_executor.DaskExecutor, "reduce_groups", recorder.graph),
            (dask_executor.DaskExecutor, "_submit", recorder.submit),
            (dask_executor.DaskExecutor, "_runs", recorder.runs),
            *((user, "share_out", recorder.share_out) for user in (sampling, statistics, table)),
        ]:
            patches.enter_context(_standing_in(*patch))
        cli.main([*map(str, command), "--workers=2", "--quiet"], standalone_mode=False)
    recorder.charge()
    for _, step, task in sorted(chain(*client.run(_hand_over).values())):
        recorder.steps[step]["tasks"].append(task)
    return {"steps": recorder.steps} | costs


@contextmanager
def recording():
    """Gives a function that runs a `simnet` command on two workers, which stay for the next."""
    from simnet_dist.compute.dask_executor import DaskExecutor
    from simnet_dist.compute.local_cluster import local_cluster

    with local_cluster(2, None) as client:
        # One at a time: with a worker for each task, the scheduler cannot bundle its messages.
        with DaskExecutor(client) as executor:
            before = _dask_seconds()
            for item in range(_N_TRIALS):
                list(executor.map(abs, [item]))
            between = _dask_seconds()
        client.run(_beat, workers=list(client.nthreads())[:1])
        costs = {"scheduling": between - before, "heartbeat": _dask_seconds() - between}
        yield partial(_record, client, {name: cost / _N_TRIALS for name, cost in costs.items()})
