"""Run a command's stages, keeping whatever finished work is still current."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial

from simnet_dist import progress
from simnet_dist.cluster.names import keep_names, own_names
from simnet_dist.cluster.options import ClusterOptions
from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.errors import ClusterError, DamagedDataError, InputError
from simnet_dist.method import integrity
from simnet_dist.method.run_folder import FIRST, LAST, RunFolder, StageRecord
from simnet_dist.method.stage import Metrics, StageContext, hash_of, with_warnings
from simnet_dist.run import checks
from simnet_dist.run.commands import all_stages, stage_named
from simnet_dist.run.config import RunConfig
from simnet_dist.run.estimate import overlapping_stages
from simnet_dist.run.executors import has_spare_core, open_executor, runs_on_threads
from simnet_dist.run.plan import (
    NOT_HASHED,
    Step,
    describe_superseded,
    for_command,
    hash_sources,
    is_large,
    open_folder,
    plan_steps,
    presumed_contents,
    sources,
    stage_names,
    wrote_nothing,
)
from simnet_dist.run.snapshots import snapshots
from simnet_dist.store import files
from simnet_dist.store.lock import locked
from simnet_dist.table.source_files import pinned_versions

_STOP_SECONDS = 5.0

StageRunner = Callable[[str, Callable[[], None]], object]


class StageThreads:
    """Run stages at once, on daemon threads: Ctrl-C reaches only the main thread."""

    def __init__(self) -> None:
        self._running: set[str] = set()

    def run(self, stages: Mapping[str, Callable[[], object]]) -> None:
        """Wait for all, so that a failure costs no other stage its work, and raise the first."""
        errors: dict[str, BaseException] = {}

        def run(name: str) -> None:
            try:
                stages[name]()
            except BaseException as error:
                errors[name] = error
                if isinstance(error, Exception) and (others := self._running - errors.keys()):
                    rest = ", ".join(sorted(others))
                    progress.notify(f"The {name} stage failed. Finishing {rest}.")
            finally:
                self._running.remove(name)

        self._running.update(stages)
        for name in stages:
            threading.Thread(
                target=copy_context().run, args=(run, name), name=name, daemon=True
            ).start()
        self._wait(math.inf)
        if failed := [name for name in stages if name in errors]:
            raise errors[failed[0]]

    def wait_briefly(self) -> None:
        """Give interrupted stages time to finish the file that they are writing."""
        self._wait(_STOP_SECONDS)

    def _wait(self, seconds: float) -> None:
        # Ctrl-C in `Thread.join` marks a running thread as ended, and on Windows it ends no wait.
        deadline = time.monotonic() + seconds
        while self._running and time.monotonic() < deadline:
            time.sleep(0.05)


@dataclass(frozen=True)
class Outcome:
    folder: str
    metrics: Metrics
    stages_run: list[str]


@pinned_versions()
def run_pipeline(
    config: RunConfig,
    command: str = "run",
    *,
    force: bool = False,
    run_stage: StageRunner | None = None,
) -> Outcome:
    """Bring `config.out` up to date.

    `run_stage(name, work)` must call `work`, and may call it again after a failure. Stages that
    overlap call it from threads of their own.
    """
    with snapshots(config.tables, config.read, config.out, run_stage):
        return _run_pipeline(config, command, force, run_stage)


def _run_pipeline(
    config: RunConfig, command: str, force: bool, run_stage: StageRunner | None
) -> Outcome:
    config = for_command(config, command)
    steps = check_run(config, command, force=force)
    with (
        locked(config.out) as check_lock,
        tidied_on_interrupt(config.out) as threads,
        ExitStack() as resources,
        ExitStack() as compiling,
    ):
        folder = open_folder(config.out, config, command)  # another run may have ended meanwhile
        checks.check_folder(folder, steps, config, force=force)
        on_threads = runs_on_threads(config, command)
        if on_threads and has_spare_core(config.compute):
            from simnet_dist.run.compile_ahead import compiling_ahead  # a driver needs no numba

            compiling.enter_context(compiling_ahead(steps))
        run = Run(folder, config, resources, check_lock, on_threads, command, steps)
        run_stage = run_stage or (lambda _, work: work())
        if any(map(is_large, sources(config, command).values())):
            run_stage("fingerprint", partial(run.hash_input, force=force))
        if folder.updates:
            run_stage("verify", partial(run.check_appended, force=force))
        if remark := describe_superseded(run.steps):
            progress.warn(remark)
        run.run_all(run_stage, threads)
    stages_run = [name for name in (*run.steps, LAST) if name in run.stages_run]
    return Outcome(folder.url, files.read_json(folder.path("metrics.json")), stages_run)


def check_run(config: RunConfig, command: str, *, force: bool = False) -> dict[str, Step]:
    """Refuse what can be refused without writing anything, and plan the rest."""
    config = for_command(config, command)
    checks.check_outside_inputs(config, stage_names(config, command))
    folder = open_folder(config.out, config, command)
    contents = presumed_contents(config, command, folder)
    steps = plan_steps(config, command, folder, contents, force=force)
    checks.check_input(config, command, steps, folder)
    checks.check_folder(folder, steps, config, force=force)
    return steps


def fresh_steps(config: RunConfig, command: str = "run") -> dict[str, Step]:
    """Plan the command for an empty folder, without starting a cluster."""
    config = for_command(config, command)
    with ThreadExecutor() as threads:
        contents = hash_sources(config, command, threads)
    return plan_steps(config, command, RunFolder(config.out), contents, force=True)


@contextmanager
def tidied_on_interrupt(out: str) -> Iterator[StageThreads]:
    """Remove partial files after an interrupt. Enter it before the cluster, to outlast it."""
    threads = StageThreads()
    try:
        yield threads
    except BaseException as error:
        if not isinstance(error, Exception):
            threads.wait_briefly()
            if files.is_local(out):  # an object store shows no partial files, and may be slow
                RunFolder.read(out).remove_partial_files()
        raise


class Run:
    """Work in a locked folder. An update has no `command` and no `steps`."""

    def __init__(
        self,
        folder: RunFolder,
        config: RunConfig,
        resources: ExitStack,
        check_lock: Callable[[], None],
        prefer_threads: bool,
        command: str = "",
        steps: dict[str, Step] | None = None,
    ) -> None:
        self.folder, self.config, self.command, self.steps = folder, config, command, steps or {}
        self.resources, self.check_lock = resources, check_lock
        self._prefer_threads = prefer_threads
        self.stages_run: set[str] = set()
        self._check_warnings: dict[str, list[str]] = {}
        self._open_executor: Executor | None = None
        self._failed_executor: Executor | None = None
        self._together: list[str] = []
        self._lock = threading.RLock()  # for the folder's record, and for opening the executor
        self._has_failed = False

    @property
    def contents(self) -> dict[str, str]:
        """The fingerprints that the plan has for the tables to read."""
        keys = {name: str(stage_named(name).reads) for name in sources(self.config, self.command)}
        return {name: self.steps[name].parameters[key] for name, key in keys.items()}

    def hash_input(self, *, force: bool) -> None:
        """Plan and check again, if the workers find another input than the plan presumed."""
        folder, config, presumed = self.folder, self.config, self.contents
        folder.command = folder.command or self.command
        folder.claim(["work"])  # for the executor's scratch
        self.save()
        with self.connection() as executor:
            contents = hash_sources(config, self.command, executor)
        executor.clear_scratch()
        if contents != presumed:
            self.steps = plan_steps(config, self.command, folder, contents, force=force)
            checks.check_folder(folder, self.steps, config, force=force)
            if presumed[FIRST] != NOT_HASHED:  # the limits left out what seemed finished
                checks.check_input(config, self.command, self.steps, folder)

    def check_appended(self, *, force: bool) -> None:
        """Refuse to compute a stage again in a folder that has more rows than the input."""
        folder = self.folder

        def is_current(step: Step) -> bool:
            if not folder.is_done(step.name):
                return False
            record = folder.stages[step.name]
            with self.connection() as executor:
                is_sound = not integrity.find_damage(folder, record, executor)
            return is_sound and self._is_of_this_run(step, record)

        if not (stale := [name for name, step in self.steps.items() if not is_current(step)]):
            return
        if not force:
            raise InputError(
                f"{folder.url} holds appended rows, so its {stale[0]} stage cannot be computed "
                "from this table. Name all the files with another --out and --like this folder, "
                "or pass --force to drop the appended rows."
            )
        for name in reversed(all_stages()):
            self._discard(name)

    def report(self) -> None:
        """Bring the last stage up to date."""
        if self.folder.is_done("clusters"):
            keep_names(self.folder, self.config.section(ClusterOptions).names)
        finished = [name for name in self.folder.stages if self.folder.is_done(name)]
        if unchecked := [n for n in finished if self.steps and n not in (*self.steps, LAST)]:
            with self.connection() as executor:  # the report and `model/` copy from their work
                integrity.refuse_damage(self.folder, unchecked, executor, below="work/")
        fingerprints = {n: self.folder.stages[n].fingerprints[n] for n in finished if n != LAST}
        if names := own_names(self.folder):
            fingerprints["names"] = hash_of(names)
        self._attempt(Step(LAST, fingerprints))

    def run_all(self, run_stage: StageRunner, threads: StageThreads) -> None:
        folder = self.folder
        folder.command, folder.state, folder.error = self.command, "running", None
        folder.parameters = self.config.model_dump(mode="json", by_alias=True, exclude={"compute"})
        folder.claim(["work", "model"])
        self.save()
        try:
            folder.remove_leftovers()
            jobs = {
                name: partial(run_stage, name, partial(self._attempt, step))
                for name, step in self.steps.items()
            }
            for name, job in jobs.items():
                if name not in self._together:  # which the first stage decides
                    job()
            if self._together:
                threads.run({name: jobs[name] for name in self._together})
            run_stage(LAST, self.report)
        except BaseException as error:
            self._record_failure(error)
            raise
        folder.state = "done"
        self.save()

    def _record_failure(self, error: BaseException) -> None:
        with self._lock:
            self.folder.state = "failed"
            self.folder.error = files.without_secrets(str(error) or type(error).__name__)
            for name in self.folder.stages.keys() & self._together:
                if self.folder.stages[name].state == "running":
                    self.folder.stages[name].state = "failed"
            with suppress(Exception):  # the store itself may be what failed
                self.save()
            self._has_failed = True

    def _check_alive(self) -> None:
        """End a stage whose thread has outlived an interrupted run."""
        if self._has_failed:
            raise KeyboardInterrupt

    @contextmanager
    def connection(self) -> Iterator[Executor]:
        """Yield the run's one executor. After a fault of the cluster, connect anew."""
        with self._lock:
            self._check_alive()
            if self._open_executor in (None, self._failed_executor):
                self.resources.close()
                opened = open_executor(
                    self.config.compute,
                    self.folder.path("work", "scratch"),
                    prefer_threads=self._prefer_threads,
                )
                self._open_executor = self.resources.enter_context(opened)
            executor = self._open_executor
        assert executor
        try:
            yield executor
        except Exception as error:
            self._check_alive()
            if isinstance(error, ClusterError) and executor is self._open_executor:
                self._failed_executor = executor
            raise

    def save(self) -> None:
        with self._lock:
            self._check_alive()
            self.check_lock()
            self.folder.save()

    def _attempt(self, step: Step) -> None:
        with self.connection() as executor:
            planned = {name: each.parameters for name, each in self.steps.items()}
            context = StageContext(self.folder, step.name, self.config, executor, planned)
            if self._needs_running(step, executor):
                self._execute(step, context)
            if step.name == FIRST:
                self._adopt_table(context)
            if step.name not in self._together:  # those share it
                executor.clear_scratch()

    def _needs_running(self, step: Step, executor: Executor) -> bool:
        """Say whether a stage must run, and discard what it cannot resume."""
        record = self.folder.stages.get(step.name)
        if record is None or not self._is_of_this_run(step, record):
            self._discard(step.name)
        elif record.state == "done":
            return self._mend(step, record, executor)
        elif stage_named(step.name).prepares_rows:
            self._discard(step.name)
        return True

    def _is_of_this_run(self, step: Step, record: StageRecord) -> bool:
        if wrote_nothing(step.name, record) and record.parameters != step.parameters:
            return False
        return record.fingerprints == step.fingerprints and record.state != "refused"

    def _mend(self, step: Step, record: StageRecord, executor: Executor) -> bool:
        """Clear away what is damaged in a finished stage; say whether it must run again."""
        name, damaged = step.name, integrity.find_damage(self.folder, record, executor)
        if not damaged:
            if name != LAST:
                progress.notify(f"Keeping the finished {name} stage.")
                metrics = files.read_json(self.folder.path("work", name, "metrics.json"))
                for text in metrics.get("warnings", ()):
                    progress.warn(text)
            return False
        if step.superseded is not None:
            raise DamagedDataError(
                f"{self.folder.path(damaged[0])} is damaged or missing, and another release made "
                "it. Restore it from a copy, or pass --force to fit anew."
            )
        progress.warn(f"{self.folder.path(damaged[0])} is damaged or missing. Rebuilding it.")
        if stage_named(name).prepares_rows or not all("/c/" in path for path in damaged):
            self._discard(name)
        return True

    def _discard(self, name: str) -> None:
        """Remove a stage's results, once no record vouches for them. `model/` stays."""
        with self._lock:
            if name not in self.folder.stages:
                return
            # Until the results are gone, this keeps a later run from resuming them.
            self.folder.stages[name].state = "refused"
            if name != LAST:
                self._discard(LAST)
            self.save()
            self.folder.discard([*stage_named(name).outputs, *stage_named(name).update_outputs])
            files.remove(self.folder.path("work", name))
            del self.folder.stages[name]
            if name == FIRST:
                self.folder.updates = []

    def _execute(self, step: Step, context: StageContext) -> None:
        folder, name, stage = self.folder, step.name, stage_named(step.name)
        with self._lock:
            self._discard(LAST)
            earlier = folder.stages.get(name)
            record = StageRecord(step.fingerprints, step.parameters, defaults=step.defaults)
            folder.stages[name] = record
            folder.claim(stage.outputs)
            self.save()
        started = time.monotonic() - (earlier.seconds if earlier else 0)
        try:
            if name != LAST:
                progress.notify(f"Stage: {name}")
            with progress.keeping_warnings() as warnings:
                metrics = stage.run(context)
            metrics = with_warnings(metrics, self._check_warnings.get(name, []) + warnings)
            with self._lock:
                self._check_alive()
                folder.discard(n for n in stage.outputs if not files.exists(folder.path(n)))
                files.write_json(files.join(context.work_url, "metrics.json"), metrics)
                integrity.seal(folder, record, kept_paths(name), context.written)
            if earlier or context.executor.has_lost_workers():
                integrity.remove_partial_chunks(folder, record)
        except BaseException as error:
            record.state = "refused" if isinstance(error, InputError) else "failed"
            raise
        finally:
            record.seconds = round(time.monotonic() - started, 2)
        record.state = "done"
        self.save()
        self.stages_run.add(name)

    def _adopt_table(self, context: StageContext) -> None:
        """With the whole table read: finish the checks, and only then drop outdated results."""
        table, config, command = context.table, self.config, self.command
        self._check_warnings = checks.check_table(
            table, config, command, self.steps, context.executor
        )
        self._together = overlapping_stages(config, command, list(self.steps), table)
        for name in checks.outdated_stages(self.folder, self.steps):
            self._discard(name)
        if not checks.uses_own_schema(self.folder, config):
            self._show_schema(context)

    def _show_schema(self, context: StageContext) -> None:
        """Copy the fitted schema to where users read and edit it."""
        folder = self.folder
        names = [name for name in files.list_names(context.work_url) if name.startswith("schema")]
        folder.discard(n for n in folder.entries if n.startswith("schema") and n not in names)
        folder.claim(names)
        fitted = files.digest(files.join(context.work_url, checks.SCHEMA))
        # Until the copy is made, either version is ours and not an edit.
        folder.schema_digests = sorted({*folder.schema_digests, fitted})
        self.save()
        for name in names:
            files.write_bytes(
                folder.path(name), files.read_bytes(files.join(context.work_url, name))
            )
        folder.schema_digests = [fitted]


def kept_paths(name: str) -> list[str]:
    """List what later stages and users read of a stage's work."""
    stage, work = stage_named(name), f"work/{name}"
    if name == LAST:
        return [*stage.outputs, "model", work]
    kept = [work] if stage.prepares_rows else [f"{work}/metrics.json", f"{work}/model"]
    return [*stage.outputs, *kept]
