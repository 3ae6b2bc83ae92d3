"""The steps of a command, with the fingerprints that decide whether their work is current."""

from dataclasses import dataclass, field
from typing import Any, cast

from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError
from simnet_dist.gower.matrix.options import MatrixOptions
from simnet_dist.method.options import Source
from simnet_dist.method.run_folder import FIRST, RunFolder, StageRecord
from simnet_dist.method.stage import hash_of
from simnet_dist.run.commands import COMMANDS, stage_named
from simnet_dist.run.config import RunConfig
from simnet_dist.table.schema_file import declared_by, job_gaps, schema_target
from simnet_dist.table.source_files import (
    MOST_WHOLE_BYTES,
    PREFIX,
    fingerprint,
    fingerprint_by_ranges,
    source_bytes,
)


@dataclass(frozen=True)
class Step:
    """A stage, with the fingerprints and parameters of one run."""

    name: str
    # Its own fingerprint, and that of each stage that it builds on.
    fingerprints: dict[str, str]
    parameters: dict[str, Any] = field(default_factory=dict)


def stage_names(config: RunConfig, command: str) -> list[str]:
    """List the stages to plan: all but LAST, whose work depends on what the folder then holds."""
    names = COMMANDS[command].stages
    possible = [n for n in names if config.target is not None or not stage_named(n).needs_target]
    if not possible:
        raise InputError("Name the column to predict with --target.")
    if config.test is not None and config.target is None:
        raise InputError("A --test table is for scoring predictions. Name the --target too.")
    return [FIRST, *possible]


def for_command(config: RunConfig, command: str) -> RunConfig:
    """The settings with what the schema file and the command itself add."""
    implied = {
        section: getattr(config, section).model_copy(update=settings)
        for section, settings in COMMANDS[command].settings.items()
    }
    given = config.read.model_fields_set
    defaults = {k: v for k, v in COMMANDS[command].defaults.items() if k not in given}
    if COMMANDS[command].is_job:
        defaults["gaps"] = job_gaps(declared_by(config.read, None))
    if defaults:
        implied["read"] = config.read.model_copy(update=defaults)
    target = config.target or schema_target(config.read)
    config = config.model_copy(update={"target": target, **implied})
    for name in COMMANDS[command].stages:
        config = cast(RunConfig, stage_named(name).implies(config))
    return config


def sources(config: RunConfig, command: str) -> dict[str, Source]:
    """The tables that the command reads, by the stage that reads each."""
    keys = {name: stage_named(name).reads for name in stage_names(config, command)}
    found = {name: getattr(config, key) for name, key in keys.items() if key}
    return {name: source for name, source in found.items() if source is not None}


def presumed_contents(config: RunConfig, command: str, folder: RunFolder) -> dict[str, str]:
    """Fingerprint the small `sources`. For large ones, presume what the folder has recorded."""

    def presume(name: str, source: Source) -> str:
        if source_bytes(source) <= MOST_WHOLE_BYTES:
            return fingerprint(source)
        earlier = folder.stages[name].parameters if name in folder.stages else {}
        recorded = earlier.get(str(stage_named(name).reads)) or PREFIX
        is_usable = recorded.startswith(PREFIX) or recorded == fingerprint(source)
        return recorded if is_usable else PREFIX

    return {name: presume(name, source) for name, source in sources(config, command).items()}


def confirmed(
    presumed: dict[str, str], config: RunConfig, command: str, executor: Executor
) -> dict[str, str]:
    """`presumed_contents`, with the tables that are hashed by ranges read now."""
    return presumed | {
        name: fingerprint_by_ranges(source, executor)
        for name, source in sources(config, command).items()
        if presumed[name].startswith(PREFIX)
    }


def plan_steps(
    config: RunConfig, command: str, folder: RunFolder, contents: dict[str, str]
) -> dict[str, Step]:
    """Plan the command's stages. `contents` are the fingerprints of the `sources`."""
    _, *names = stage_names(config, command)
    steps = {FIRST: _step(FIRST, config, {}, contents[FIRST])}
    if "clusters" in names and "matrix" not in names:
        steps |= _finished_matrix(config, folder, steps)
    for name in names:
        steps[name] = _step(name, config, steps, contents.get(name))
    return steps


def _finished_matrix(
    config: RunConfig, folder: RunFolder, steps: dict[str, Step]
) -> dict[str, Step]:
    """Plan the folder's matrix of this table as it was run, so that it is verified and mended."""
    record = folder.stages.get("matrix")
    if not (record and record.state == "done" and record.arrays):
        return {}
    as_run = config.model_copy(update={"matrix": MatrixOptions.recorded(record.parameters)})
    step = _step("matrix", as_run, steps, None)
    is_wanted = config.section(MatrixOptions).mode != "never"
    return {"matrix": step} if is_wanted and step.fingerprints == record.fingerprints else {}


def wrote_nothing(name: str, record: StageRecord) -> bool:
    """Whether a stage ended by deciding against its outputs."""
    return record.state == "done" and not record.arrays and bool(stage_named(name).switches)


def _step(name: str, config: RunConfig, steps: dict[str, Step], content: str | None) -> Step:
    stage = stage_named(name)
    earlier = {each: step.parameters for each, step in steps.items()}
    parameters = stage.parameters(config, earlier) | {"version": stage.version}
    if stage.reads:
        parameters[stage.reads] = content
    upstream = {need: steps[need].fingerprints[need] for need in stage.needs if need in steps}
    deciding = {key: value for key, value in parameters.items() if key not in stage.switches}
    return Step(name, upstream | {name: hash_of([upstream, deciding])}, parameters)
