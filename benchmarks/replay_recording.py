"""Record what a command asks of the driver and of each Dask task, for `benchmarks.replay`. Linux.

A step is one call of the executor with its tasks, and then what the driver does until the next.
Stages that would overlap are recorded in turn. All times are CPU time. The driver's calls are
counted too: they show what grows with the rows, where a few milliseconds cannot.
"""

import cProfile
import os
import pickle
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, nullcontext
from functools import cache, partial
from itertools import chain
from operator import itemgetter
from unittest import mock

import numpy as np

from benchmarks.harness import best_time
from benchmarks.slots import slots
from simnet_dist.compute.cut import Cut
from simnet_dist.store.arrays import BLOCK_ROWS

_DASK_THREADS = ("IO loop", "Dask-Offload")  # the scheduler and the client
_NOT_THE_STORE = ("/proc/", "/sys/", "/dev/", sys.prefix, sys.base_prefix)
_ON_ANY_PATH = ("cli", "run/pipeline", "compute/", "table/table")
_N_TRIALS, _N_WORKERS_TRIED = 128, 32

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


@cache
def _counting_seconds():
    """What it costs to count a call."""

    def calls():
        for _ in range(20_000):
            abs(0)

    return (best_time(lambda: cProfile.Profile().runcall(calls))[0] - best_time(calls)[0]) / 20_000


def _dask_seconds():
    threads = (t for t in threading.enumerate() if t.name.startswith(_DASK_THREADS) and t.ident)
    return sum(time.clock_gettime(time.pthread_getcpuclockid(t.ident)) for t in threads)


def _measured(step, number, n_sent, function, item, *inputs):
    before = _usage()
    result = function(item, *inputs)
    task = dict(_usage() - before, returned=len(pickle.dumps(result)), inputs=len(inputs))
    # Since the task before, Dask has sent one result, and has received and unpickled this task.
    task |= {"overhead": before["seconds"] - _last_ended[0], "sent": n_sent}
    _tasks.append(((number, time.time()), step, task))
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
        self.steps, self.n_batches = [], 0
        self._stage, self._overlaps = "start", False
        self._inside = None
        self._per_call = _counting_seconds()
        self._restart()
        self._begin("")

    def _restart(self):
        self._read = _usage() - Counter(seconds=_dask_seconds())
        self.profile = cProfile.Profile()
        self.profile.enable()

    def charge(self):
        """The driver's usage since the last call is the cost of tasks, or else serial."""
        self.profile.disable()
        used = _usage() - Counter(seconds=_dask_seconds()) - self._read
        n_calls = sum(entry.callcount for entry in self.profile.getstats())
        account = self._inside["submitting"] if self._inside else self.steps[-1]["serial"]
        account.update(used - Counter(seconds=n_calls * self._per_call), calls=n_calls)
        self._restart()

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
        cut = next((each for each in arguments if isinstance(each, Cut)), None)
        facts = _ranges(cut, options["total"]) if cut and options.get("unit") == "rows" else {}
        return results if self._inside else self._followed(results, _call_path(), facts)

    def _followed(self, results, path, facts):
        step, end = self._begin(path), object()
        step |= facts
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

    def submit(self, method, executor, function, items, name, *inputs):
        from distributed.protocol.pickle import dumps

        self._inside.setdefault("name", name)
        self.n_batches += 1
        self.charge()
        n_sent = len(dumps(function)) + len(dumps(items[0]))
        self.profile.disable()
        self._restart()
        task = partial(_measured, self._inside["number"], self.n_batches, n_sent, function)
        return method(executor, task, items, name, *inputs)


def _ranges(cut, n_rows):
    """What the executor cuts a pass by. A pass that fetches a sample also has its extent."""
    items, group_size = cut._items, cut._group_size
    most = cut._most if cut._most < group_size else None
    facts = {"ranges": (n_rows, len(items), most, len(items) // max(group_size, 1))}
    if len(items) and isinstance(items[0], np.ndarray):  # row numbers
        rows = np.concatenate(items)
        facts["sample"] = len(np.unique(rows // BLOCK_ROWS)), len(rows)
    return facts


def _standing_in(owner, name, wrapper):
    original = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *a, **k: wrapper(original, *a, **k))


def record_on(client, *command):
    from simnet_dist import cli
    from simnet_dist.compute import dask_executor, local_cluster
    from simnet_dist.run import pipeline as run

    recorder = _Recorder()
    with ExitStack() as patches:
        for patch in [
            (local_cluster, "local_cluster", lambda *_: nullcontext(client)),
            (run.Run, "_attempt", recorder.stage),
            (run.StageThreads, "run", recorder.in_turn),
            (dask_executor.DaskExecutor, "_collect", recorder.graph),
            (dask_executor.DaskExecutor, "reduce_groups", recorder.graph),
            (dask_executor.DaskExecutor, "_submit", recorder.submit),
        ]:
            patches.enter_context(_standing_in(*patch))
        cli.main([*map(str, command), "--workers=2", "--quiet"], standalone_mode=False)
    recorder.charge()
    recorder.profile.disable()
    for _, step, task in sorted(chain(*client.run(_hand_over).values()), key=itemgetter(0)):
        recorder.steps[step]["tasks"].append(task)
    return {"steps": recorder.steps}


def scheduler_costs():
    """Seconds of the client's and scheduler's threads, with a worker for each task."""
    from simnet_dist.compute.dask_executor import DaskExecutor

    def cost(work):
        before = _dask_seconds()
        work()
        return (_dask_seconds() - before) / _N_TRIALS

    def passes(n_tasks):
        for _ in range(_N_TRIALS // n_tasks):
            list(executor.map(abs, range(n_tasks)))

    with slots(_N_WORKERS_TRIED) as client, DaskExecutor(client) as executor:
        passes(_N_TRIALS)  # opens the connections
        return {
            "scheduling": cost(lambda: passes(_N_WORKERS_TRIED)),
            "alone": cost(lambda: passes(1)),
            "heartbeat": cost(lambda: client.run(_beat, workers=list(client.nthreads())[:1])),
        }
