"""What can be refused before any heavy work, and before anything is overwritten."""

import numpy as np

from simnet_dist import progress
from simnet_dist.cluster.options import ClusterOptions
from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.compute.outputs import recommend_parts
from simnet_dist.errors import InputError
from simnet_dist.method.run_folder import FIRST, LAST, MANIFEST, RunFolder
from simnet_dist.run.commands import stage_named
from simnet_dist.run.config import RunConfig
from simnet_dist.run.destination import check_destination
from simnet_dist.run.estimate import check_limits
from simnet_dist.run.plan import Step, changed_choices, is_same_request, wrote_nothing
from simnet_dist.store import files
from simnet_dist.table.read import preview
from simnet_dist.table.reading import SAMPLE_ROWS
from simnet_dist.table.table import Table

SCHEMA = "schema.toml"


def outdated_stages(folder: RunFolder, steps: dict[str, Step]) -> list[str]:
    """List the recorded stages that other input or settings made."""
    planned = {name: step.fingerprints[name] for name, step in steps.items()}
    return [
        name
        for name, record in folder.stages.items()
        if any(planned.get(stage, value) != value for stage, value in record.fingerprints.items())
    ]


def uses_own_schema(folder: RunFolder, config: RunConfig) -> bool:
    return config.read.schema_file == folder.path(SCHEMA)


def check_outside_inputs(config: RunConfig, stages: list[str]) -> None:
    """Refuse a run folder whose results the same command would read the next time."""
    outputs = [name for stage in (*stages, LAST) for name in stage_named(stage).outputs]
    inputs = config.table, config.test, config.query, config.section(ClusterOptions).distances
    check_destination(config.out, inputs, [MANIFEST, "work", *outputs])


def check_folder(
    folder: RunFolder, steps: dict[str, Step], config: RunConfig, *, force: bool
) -> None:
    folder.refuse_half_updated()
    outputs = [name for stage in (*steps, LAST) for name in stage_named(stage).outputs]
    own_schema = uses_own_schema(folder, config)
    folder.check_free(["work", "model", *outputs, *([] if own_schema else [SCHEMA])])
    _check_inputs_are_safe(folder, config)
    schema_url = folder.path(SCHEMA)
    is_shown = not own_schema and files.exists(schema_url)
    if is_shown and files.digest(schema_url) not in folder.schema_digests:
        raise InputError(
            f"{schema_url} has been edited. Apply it with --schema {schema_url} --force, "
            "or delete it to get the fitted one back."
        )
    at_risk = [
        name
        for name in outdated_stages(folder, steps)
        # What another release left unfinished starts again.
        if _holds_work(name, folder)
        and not (name in steps and is_same_request(folder.stages[name], steps[name]))
    ]
    if at_risk and not force:
        keeps_old = any(step.superseded is not None for step in steps.values())
        others = ", and those that another release made" if keeps_old else ""
        changed = next(name for name in at_risk if name in steps or name == at_risk[-1])
        raise InputError(
            f"{folder.url} holds a different run: {_difference(changed, folder, steps)}. "
            f"Choose another --out, or pass --force to replace its {', '.join(at_risk)} "
            f"results{others}."
        )


def check_input(config: RunConfig, command: str, steps: dict[str, Step], folder: RunFolder) -> None:
    """Check the first rows of the input, and the limits for its estimated size."""
    if steps[FIRST].superseded is not None:  # today's rules for reading do not apply to it
        return
    first_rows, n_rows = preview(config.table, config.read, config.target)
    if first_rows.n_rows == n_rows:
        with ThreadExecutor(1) as executor:
            for name in steps:
                stage_named(name).check(first_rows, config, executor)
    finished = _finished(folder, steps)
    check_limits(config, command, list(steps), finished, first_rows, n_rows, warn=True)
    outputs = (entry for name in steps.keys() - finished for entry in stage_named(name).outputs)
    if not config.parts and any(entry.endswith(".parquet") for entry in outputs):
        recommend_parts(n_rows)


def check_table(
    table: Table, config: RunConfig, command: str, steps: dict[str, Step], executor: Executor
) -> dict[str, list[str]]:
    """Repeat the checks on the whole table, and return each stage's warnings."""
    warnings: dict[str, list[str]] = {}
    for name in (name for name, step in steps.items() if step.superseded is None):
        with progress.keeping_warnings() as warnings[name]:
            stage_named(name).check(table, config, executor)
    finished = _finished(RunFolder.read(config.out), steps)
    check_limits(
        config, command, list(steps), finished, table, table.n_rows, warn=_hid_classes(table)
    )
    return warnings


def _hid_classes(table: Table) -> bool:
    """Whether the first rows show under half of the classes, as in a file sorted by them."""
    target = table.schema.target
    if table.target is None or target is None or table.n_rows <= SAMPLE_ROWS:
        return False
    return 2 * len(np.unique(table.target.read(0, SAMPLE_ROWS))) < len(target.levels or ())


def _finished(folder: RunFolder, steps: dict[str, Step]) -> list[str]:
    done = filter(folder.is_done, steps)
    return [name for name in done if folder.stages[name].fingerprints == steps[name].fingerprints]


def _holds_work(name: str, folder: RunFolder) -> bool:
    record = folder.stages[name]
    if name == LAST or record.state == "refused":
        return False
    if stage_named(name).prepares_rows:  # worth keeping only for what was built on them
        return any(
            _holds_work(n, folder) for n in folder.stages if not stage_named(n).prepares_rows
        )
    return not wrote_nothing(name, record)


def _difference(name: str, folder: RunFolder, steps: dict[str, Step]) -> str:
    keys = changed_choices(folder.stages[name], steps[name]) if name in steps else []
    return f"it was made with another {' and '.join(keys) or 'input'}"


def _check_inputs_are_safe(folder: RunFolder, config: RunConfig) -> None:
    for source in (config.table, config.test, config.query):
        for url in [source] if isinstance(source, str) else source or []:
            if any(files.is_within(url, folder.path(name)) for name in folder.entries):
                raise InputError(
                    f"{url} is a result in {folder.url}, which this run may replace. "
                    "Choose another --out."
                )
