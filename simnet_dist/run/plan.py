"""The steps of a command, with the fingerprints that decide whether their work is current.

One rule covers all releases. A finished stage that differs from today's only in its version, or in
settings that were left at their defaults, is kept under its own fingerprint and is never computed
further. `--force` plans as if for an empty folder, and so refits it.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, cast

from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError
from simnet_dist.gower.matrix.options import MatrixOptions
from simnet_dist.method.migrate import upgrade_digest
from simnet_dist.method.options import Source
from simnet_dist.method.run_folder import FIRST, RunFolder, StageRecord
from simnet_dist.method.stage import hash_of
from simnet_dist.run.commands import COMMANDS, stage_named
from simnet_dist.run.config import RunConfig
from simnet_dist.table.schema_file import declared_by, job_gaps, schema_target
from simnet_dist.table.source_files import MOST_DRIVER_BYTES, fingerprint, source_bytes

NOT_HASHED = ""


@dataclass(frozen=True)
class Step:
    """A stage, with the fingerprints and parameters of one run."""

    name: str
    # Its own fingerprint, and that of each stage that it builds on.
    fingerprints: dict[str, str]
    parameters: dict[str, Any] = field(default_factory=dict)
    defaults: list[str] = field(default_factory=list)  # the parameters that the user did not choose
    # For a result that is kept from another release: each parameter that today's would change.
    superseded: dict[str, Any] | None = None


def stage_names(config: RunConfig, command: str) -> list[str]:
    """List the stages to plan: all but LAST, whose work depends on what the folder then holds."""
    names = [name for name in COMMANDS[command].stages if stage_named(name).is_wanted(config)]
    possible = [n for n in names if config.target is not None or not stage_named(n).needs_target]
    if not possible:
        raise InputError("Name the column to predict with --target.")
    if config.test is not None and config.target is None:
        raise InputError("A --test table is for scoring predictions. Name the --target too.")
    return [FIRST, *possible]


def for_command(config: RunConfig, command: str) -> RunConfig:
    """Add the settings that the schema file and the command itself imply."""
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
    """List the tables that the command reads, by the stage that reads each."""
    keys = {name: stage_named(name).reads for name in stage_names(config, command)}
    found = {name: getattr(config, key) for name, key in keys.items() if key}
    return {name: source for name, source in found.items() if source is not None}


def open_folder(url: str, config: RunConfig, command: str) -> RunFolder:
    """Read a run's record, in order to compare it with this command and its input."""
    folder = RunFolder.read(url)
    for name, source in sources(config, command).items():
        if recorded := _recorded_content(folder, name):
            key = str(stage_named(name).reads)
            folder.stages[name].parameters[key] = upgrade_digest(recorded, source)
    return folder


def _recorded_content(folder: RunFolder, name: str) -> str:
    parameters = folder.stages[name].parameters if name in folder.stages else {}
    return parameters.get(str(stage_named(name).reads)) or NOT_HASHED


def is_large(source: Source) -> bool:
    """Whether a table is left for the workers to hash."""
    return source_bytes(source) > MOST_DRIVER_BYTES


def presumed_contents(config: RunConfig, command: str, folder: RunFolder) -> dict[str, str]:
    """Fingerprint the small `sources`. For large ones, presume what the folder has recorded."""
    return {
        name: _recorded_content(folder, name) if is_large(source) else fingerprint(source)
        for name, source in sources(config, command).items()
    }


def hash_sources(config: RunConfig, command: str, executor: Executor) -> dict[str, str]:
    """Fingerprint all `sources`."""
    return {name: fingerprint(each, executor) for name, each in sources(config, command).items()}


def plan_steps(
    config: RunConfig, command: str, folder: RunFolder, contents: dict[str, str], *, force: bool
) -> dict[str, Step]:
    """Plan the command's stages. `contents` are the fingerprints of the `sources`."""
    names = stage_names(config, command)
    if not force and (added := set(inner_stages(names)) - folder.stages.keys()):
        # Results that another release made without such a stage are kept without it.
        users = [name for name in names if added.intersection(stage_named(name).needs)]
        if all(map(folder.is_done, users)):
            older = [name for name in names if name not in added]
            steps = _plan(older, config, folder, contents, force=False)
            are_kept = all(folder.stages[n].fingerprints == steps[n].fingerprints for n in users)
            if are_kept and any(steps[name].superseded is not None for name in users):
                return steps
    return _plan(names, config, folder, contents, force=force)


def inner_stages(names: Collection[str]) -> list[str]:
    """List those of the stages that another one builds on."""
    return [name for name in names if any(name in stage_named(other).needs for other in names)]


def _plan(
    names: list[str], config: RunConfig, folder: RunFolder, contents: dict[str, str], *, force: bool
) -> dict[str, Step]:
    def plan(name: str, config: RunConfig) -> Step:
        step = _step(name, config, steps, contents.get(name))
        return step if force else _as_finished(step, folder)

    steps: dict[str, Step] = {}
    for name in names:
        lacks_matrix = name == "clusters" and "matrix" not in names
        if lacks_matrix and (as_run := _with_matrix(config, folder)):
            # The folder's matrix of this table is planned as it was run, to verify and mend it.
            step = plan("matrix", as_run)
            if step.fingerprints == folder.stages["matrix"].fingerprints:
                steps["matrix"] = step
        steps[name] = plan(name, config)
    return steps


def _with_matrix(config: RunConfig, folder: RunFolder) -> RunConfig | None:
    """Return the settings with those of the folder's finished matrix, if it may be used."""
    is_stored = folder.is_done("matrix") and folder.stages["matrix"].arrays
    if not is_stored or config.section(MatrixOptions).mode == "never":
        return None
    options = MatrixOptions.recorded(folder.stages["matrix"].parameters)
    return config.model_copy(update={"matrix": options})


def _as_finished(step: Step, folder: RunFolder) -> Step:
    """Replace a step by the folder's result, if only the release sets the two apart."""
    record = folder.stages.get(step.name)
    if not (record and record.state == "done" and is_same_request(record, step)):
        return step
    if record.fingerprints == step.fingerprints:
        return step
    before, now = record.parameters, step.parameters
    defaults = set(record.defaults).difference(stage_named(step.name).switches)
    superseded = {key: before[key] for key in sorted(defaults) if before[key] != now.get(key)}
    return Step(step.name, record.fingerprints, before, record.defaults, superseded)


def is_same_request(record: StageRecord, step: Step) -> bool:
    """Whether a stage was run on the same earlier stages, and with the user's same choices."""
    upstream = (step.fingerprints.keys() | record.fingerprints.keys()) - {step.name}
    is_same_base = all(record.fingerprints.get(n) == step.fingerprints.get(n) for n in upstream)
    return is_same_base and not changed_choices(record, step)


def changed_choices(record: StageRecord, step: Step) -> list[str]:
    """List the parameters that differ, but for those that the user chose neither then nor now."""
    before = record.parameters
    unchosen = {key for key in step.defaults if key in record.defaults or key not in before}
    if not wrote_nothing(step.name, record):
        unchosen.update(stage_named(step.name).switches)
    differing = (key for key, value in step.parameters.items() if before.get(key) != value)
    return sorted(set(differing) - unchosen)


def describe_superseded(steps: dict[str, Step]) -> str | None:
    """Tell the user which results are kept from another release, and how today's would differ."""
    kept = {name: step.superseded for name, step in steps.items() if step.superseded is not None}
    if not kept:
        return None
    old = {key: value for each in kept.values() for key, value in each.items()}
    settings = {key.rpartition(".")[2] for key, _ in RunConfig.dotted_fields()}
    shown = [f"{key} = {json.dumps(value)}" for key, value in old.items() if key in settings]
    return (
        f"Another release made the results of {', '.join(kept)}"
        f"{', with ' + ' and '.join(shown) if shown else ''}. They are kept, though today's "
        "defaults and algorithms may give others. Pass --force to fit them anew."
    )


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
    usual = stage.parameters(RunConfig(table=config.table, out=config.out), {})
    defaults = [key for key, value in parameters.items() if usual.get(key) == value]
    fingerprints = upstream | {name: hash_of([upstream, deciding])}
    return Step(name, fingerprints, parameters, [*defaults, "version"])
