"""One random fault for each seed, after which a run must end in the undisturbed run's results.

    python -m tests.deploy.campaign 0-199 [further flags for simnet]

A seed picks a stage, a call that the driver or a worker makes to the run folder in that stage, and
what happens there: the process is killed, the call fails, or a chunk is damaged. The command may
then fail once, with a message. Odd seeds pass --parts. Failed cases keep their folders.

`update` and `predict` count as stages too, and start from a finished run. They cannot compute its
chunks again, so there it is enough that damage is reported, and gives no wrong prediction.

To be cheap, all cases share two Dask workers, and a driver until it is killed, and new processes
are forked with the libraries loaded.
"""

import argparse
import json
import logging
import multiprocessing.forkserver
import random
import shutil
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from functools import cache
from itertools import chain
from pathlib import Path

import dask.config
import pandas as pd
from distributed import LocalCluster

from simnet_dist.method.run_folder import FIRST, LAST
from simnet_dist.run.commands import COMMANDS, all_stages, stage_named
from tests.deploy import faults
from tests.deploy.support import PATIENCE, QUICK_SETTINGS, write_table
from tests.run.commands import digests

PRELOADED = [
    faults.__name__,
    "distributed",
    "simnet_dist.run.pipeline",
    *(stage_named(stage).run.__module__ for stage in all_stages()),
]
# A stage that `run` lacks has a command of its own name.
IN_A_RUN = (FIRST, *COMMANDS["run"].stages, LAST, "between")
FLAGS = {"run": ["--matrix=always", "--dtype=uint8"], "match": ["--treatment=label"]}
ON_A_RUN = ("update", "predict")
SCORES = "scores.parquet"
KILLED = "killed"
ON_LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
# They hold times, or say what was resumed.
RECORDS = ("work", "run.json", "metrics.json", "report.html", ".lock")


class Driver:
    """A process that runs commands, and is replaced when it dies."""

    def __init__(self):
        self._pool = None

    def __call__(self, *arguments):
        self._pool = self._pool or ProcessPoolExecutor(
            1, multiprocessing.get_context("forkserver"), faults.watch, ("driver",)
        )
        try:
            return self._pool.submit(faults.run_command, list(map(str, arguments))).result(PATIENCE)
        except BrokenProcessPool:
            self.close()
            return KILLED, ""
        except TimeoutError:
            self.close()
            raise

    def close(self):
        if self._pool:
            for process in self._pool._processes.values():
                process.kill()
            self._pool.shutdown()
        self._pool = None


class Campaign:
    def __init__(self, folder, driver, scheduler, n_rows, stages, flags):
        self.folder, self.driver, self.stages, self.flags = folder, driver, stages, flags
        self.tables = write_tables(folder, n_rows)
        (config := folder / "quick.toml").write_text(QUICK_SETTINGS)
        self.config, self.scheduler = config, scheduler
        self.undisturbed = cache(self._undisturbed)

    def run(self, case, command):
        (name, *flags), run = command, case / "run"
        tables = self.tables.get(name, self.tables["run"])
        if name == "update":  # which keeps the form of the run's outputs
            arguments = [run, *tables, "--full"]
        elif name == "predict":
            arguments = [run, *tables, "--out", run / SCORES, *{"--parts"} & set(flags)]
        else:
            arguments = [*tables, "--config", self.config, *flags, "--out", run]
        return self.driver(name, *arguments, "--scheduler", self.scheduler)

    def begin(self, name, command):
        shutil.rmtree(case := self.folder / f"case-{name}", ignore_errors=True)
        case.mkdir()
        if command[0] in ON_A_RUN:
            finished = self.undisturbed(("run", *FLAGS["run"], *command[1:]))
            shutil.copytree(finished / "run", case / "run")
        return case

    def _undisturbed(self, command):
        case = self.begin("".join(command), command)
        code, messages = self.run(case, command)
        assert code == 0, messages
        return case

    def plan(self, seed):
        chance = random.Random(seed)
        stage = chance.choice(self.stages)
        name = "run" if stage in IN_A_RUN else stage
        command = (name, *FLAGS.get(name, ()), *["--parts"] * (seed % 2), *self.flags)
        calls = {
            log.stem: [
                number
                for number, names in enumerate(log.read_text().split())
                if stage in names or stage in ON_A_RUN
            ]
            for log in self.undisturbed(command).glob("*.stages")
        }
        # First the sort of call, such as worker-open, so that the rare sorts are hit too.
        sort = chance.choice(sorted(sort for sort in calls if calls[sort]))
        kind = faults.KINDS[seed % len(faults.KINDS)]
        where = {"stage": stage, "calls": sort, "number": chance.choice(calls[sort])}
        return {"seed": seed, "command": command, "kind": kind, **where}

    def check(self, plan):
        """Returns what was hit, and the first run's exit code."""
        case = self.begin(plan["seed"], command := plan["command"])
        (case / "plan.json").write_text(json.dumps(plan))
        first, messages = self.run(case, command)
        if first == 0 and plan["number"] and not (case / "struck").exists():
            # The number of calls varies a little with the worker that gets a task.
            return self.check(plan | {"number": plan["number"] * 9 // 10})
        hit = (case / "struck").read_text()
        killed = [KILLED if plan["calls"].startswith("driver") else 0]
        assert first in (killed if plan["kind"] == "kill" else [0, 1]), (hit, first, messages)
        assert "Traceback" not in messages, (hit, messages)
        may_stay_damaged = plan["kind"] == "damage" and plan["stage"] in ON_A_RUN
        if first != 0 or plan["kind"] == "damage":  # the run may never have read that chunk again
            code, messages = self.run(case, command)
            assert code == 0 or (may_stay_damaged and "damaged" in messages), (hit, messages)
        code, messages = self.driver("status", case / "run", "--verify")
        assert code == 0 or may_stay_damaged, (hit, messages)
        found, wanted = (results(c / "run") for c in (case, self.undisturbed(command)))
        if code != 0:
            found, wanted = ({n: r[n] for n in {SCORES} & found.keys()} for r in (found, wanted))
        different = [name for name in found | wanted if found.get(name) != wanted.get(name)]
        assert not different, (hit, different)
        shutil.rmtree(case, ignore_errors=True)
        return hit, first


def write_tables(folder, n_rows):
    """Write the tables of each command. The next export has lost, changed and gained rows."""
    rows = pd.read_csv(write_table(folder / "all.csv", n_rows + 100))
    rows.insert(0, "id", [f"R{number}" for number in rows.index])
    tables = {
        "table": rows[:n_rows],
        "export": rows.assign(size=rows["size"] + (rows.index % 97 == 0)).drop(rows.index[::89]),
        "some": rows[rows["label"] == "yes"][-200:],
    }
    for name, frame in tables.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    table, export, some = (folder / f"{name}.csv" for name in tables)
    pairs = dict.fromkeys(["lookalikes", "link"], (some, table))
    return {"run": [table], **pairs, **dict.fromkeys(ON_A_RUN, (export,))}


def results(run):
    found = {name: d for name, d in digests(run).items() if Path(name).parts[0] not in RECORDS}
    for table in run.glob("*.parquet"):  # by content, whatever its row groups or parts
        found = {name: d for name, d in found.items() if Path(name).parts[0] != table.name}
        found[table.name] = pd.read_parquet(table).to_csv()
    for name, stage in json.loads((run / "run.json").read_text())["stages"].items():
        found[f"checksummed by {name}"] = sorted([*stage["files"], *stage["arrays"]])
    metrics = pd.json_normalize(json.loads((run / "metrics.json").read_text()))
    return (
        found
        | metrics.filter(regex="^(?!.*(seconds|tiles_computed|trials_reused))").iloc[0].to_dict()
    )


def _seeds(text):
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("seeds", nargs="+", type=_seeds, help="such as 7, or 0-199")
    parser.add_argument("--rows", type=int, default=8300, help="two blocks by default")
    parser.add_argument("--stages", nargs="+", default=[*all_stages(), "between", *ON_A_RUN])
    options, flags = parser.parse_known_args()
    multiprocessing.set_forkserver_preload(PRELOADED)
    multiprocessing.forkserver.ensure_running()
    workers = {"multiprocessing-method": "forkserver", "preload": [faults.__name__]}
    folder, failed = Path(tempfile.mkdtemp(prefix="simnet-faults-")), []
    with (
        dask.config.set({f"distributed.worker.{key}": value for key, value in workers.items()}),
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1w"}),
        # A worker would log each injected failure. The command's own messages are checked.
        LocalCluster(
            n_workers=2, threads_per_worker=1, silence_logs=logging.CRITICAL, **ON_LOOPBACK
        ) as cluster,
        closing(Driver()) as driver,
    ):
        address = cluster.scheduler_address
        campaign = Campaign(folder, driver, address, options.rows, options.stages, flags)
        for seed in chain(*options.seeds):
            plan, started = campaign.plan(seed), time.monotonic()
            try:
                outcome = "passed; hit {}, first exit {}".format(*campaign.check(plan))
            except Exception:
                outcome = f"FAILED\n{traceback.format_exc()}"
                failed.append(seed)
            seconds = time.monotonic() - started
            print(f"{json.dumps(plan)} {seconds:.1f} s: {outcome}", flush=True)  # noqa: T201
    if failed:
        sys.exit(f"Seeds {failed} failed. Their folders are in {folder}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
