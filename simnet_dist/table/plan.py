"""From a sample of rows to the schema by which all rows are parsed."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.options.table import TableOptions
from simnet_dist.table import conventions
from simnet_dist.table.cells import listed, value_text
from simnet_dist.table.frames import Batch
from simnet_dist.table.infer import (
    DECLARED,
    FREE_TEXT,
    IDENTIFIER,
    NEAR_IDENTIFIER,
    ROW_LABELS,
    has_id_name,
    has_letters,
    infer_as_text,
    infer_input,
    infer_target,
)
from simnet_dist.table.reading import Remarks
from simnet_dist.table.sample import ColumnSample
from simnet_dist.table.schema import Column, Schema
from simnet_dist.table.target import TargetKind
from simnet_dist.table.times import TIME_UNITS


@dataclass(frozen=True)
class Head:
    """The first rows of a source, and what its format says about them."""

    label: str
    batch: Batch
    untyped: Collection[str] = ()
    delimiter: str | None = None
    row_labels: Collection[str] = ()  # a stored frame's index
    with_more: Collection[str] = ()  # columns whose later rows can still be looked at

    def sample(self, column: Column, read: TableOptions) -> ColumnSample:
        known = (*column.missing, *column.not_missing)
        if extra := [m for m in map(value_text, read.missing) if m not in known]:
            column = replace(column, missing=(*column.missing, *extra))
        name = column.name
        is_untyped, has_more = name in self.untyped, name in self.with_more
        return ColumnSample(column, self.batch[name], is_untyped, has_more, read.infer_text)


def plan_fit(
    head: Head,
    names: Sequence[str],
    declared: Schema,
    read: TableOptions,
    remarks: Remarks,
    target_kind: TargetKind,
) -> Schema:
    """A type for every column. Levels and ranges are still to be found."""
    given = {column.name: column for column in declared.columns}
    roles = {declared.id_column: "the id column", declared.weight_column: "the row weights"}
    target_name = declared.target and declared.target.name
    columns, samples = {}, {}
    for name in (name for name in names if name != target_name):
        column = given.get(name, Column(name))
        if name in roles and column.type in (None, "ignore"):
            column = replace(column, type="ignore", reason=roles[name])
        if column.type == "ignore":
            columns[name] = replace(column, reason=column.reason or DECLARED)
        else:
            samples[name] = head.sample(column, read)
            if name in head.row_labels and name not in given:
                columns[name] = samples[name].typed("ignore", ROW_LABELS)
                continue
            is_unnamed = name == names[0] == "column_1" and "column_2" not in names
            columns[name] = infer_input(
                samples[name], may_leave_out=name not in given, is_unnamed=is_unnamed
            )
            if read.infer_text and column.type is None:
                columns[name] = infer_as_text(samples[name], columns[name])
    if all(column.type == "ignore" for column in columns.values()):
        columns |= _last_resort(samples, head.label)
    left_out = [columns[name] for name in samples if columns[name].type == "ignore"]
    typed = [(columns[name], s) for name, s in samples.items() if columns[name].type != "ignore"]
    if declared.target:
        sample = head.sample(declared.target, read)
        typed.append((infer_target(sample, target_kind), sample))
    typed = _settle_decimals(typed, head, declared, columns, read, is_new=False)
    typed = conventions.settle_date_orders(typed, read, is_new=False)
    typed = conventions.settle_missing_words(typed, remarks)
    columns |= {column.name: column for column, _ in typed}
    target = columns.pop(target_name) if target_name else None
    remarks.warnings += [text for _, sample in typed for text in sample.data_warnings]
    remarks.notices += [sample.notice for _, sample in typed if sample.notice]
    remarks.notices += [_left_out(column, samples[column.name]) for column in left_out]
    identifiers = [c.name for c in left_out if c.reason == IDENTIFIER]
    labels = (c.name for c in left_out if c.reason == ROW_LABELS)
    identifiers += [name for name in labels if (samples[name].counts == 1).all()]
    best_id = max(identifiers, key=has_id_name, default=None)
    id_column = declared.id_column or best_id
    return replace(declared, columns=tuple(columns.values()), target=target, id_column=id_column)


def _left_out(column: Column, sample: ColumnSample) -> str:
    notice = (
        f"Column {quote(column.name)} is left out ({column.reason}). Declare its type to use it"
    )
    is_identifier = column.reason in (IDENTIFIER, NEAR_IDENTIFIER)
    is_name = is_identifier and not has_id_name(column.name) and has_letters(sample)
    is_wordy = is_name or column.reason == FREE_TEXT
    return notice + (": 'text' compares names and addresses by spelling." if is_wordy else ".")


def _settle_decimals(
    typed: conventions.Typed,
    head: Head,
    schema: Schema,
    columns: dict[str, Column],
    read: TableOptions,
    *,
    is_new: bool,
) -> conventions.Typed:
    """Row weights are no input, but they are numbers too. Their mark is set in `columns`."""
    name = schema.weight_column
    if name is None or columns[name].type != "ignore":
        return conventions.settle_decimals(typed, read, head.delimiter, is_new=is_new)
    sample = head.sample(replace(columns[name], type="numeric"), read)
    with_weights = [*typed, (sample.column, sample)]
    *typed, (weights, _) = conventions.settle_decimals(
        with_weights, read, head.delimiter, is_new=is_new
    )
    columns[name] = replace(columns[name], decimal=weights.decimal)
    return typed


def _last_resort(samples: dict[str, ColumnSample], label: str) -> dict[str, Column]:
    """Where nothing else is left, even identifiers and free text are compared."""
    found = {
        name: infer_input(sample, may_leave_out=False)
        for name, sample in samples.items()
        if not sample.is_text or len(sample.text)
    }
    if all(column.type == "ignore" for column in found.values()):
        raise InputError(
            f"No column of {label} is left to compare rows by: each is empty, ignored or the "
            "target. Check the delimiter and the ignored columns."
        )
    return found


def columns_for_new_rows(
    fitted: Schema, names: Sequence[str], label: str, *, with_target: bool
) -> Schema:
    """The fitted schema without the roles that new rows lack. Absent inputs are an error."""
    present = set(names)
    target = fitted.target if with_target else None
    needed = [column.name for column in (*fitted.inputs, *filter(None, [target]))]
    if absent := [name for name in needed if name not in present]:
        spare = present - set(needed)
        hint = suggest(absent[0], sorted(spare)) if spare else ""
        if not hint.startswith("Did"):
            hint = "Add what is absent; a column may be empty."
        if "column_1" in spare and len(absent) == len(needed):
            hint = "It has no header: name its columns with --names."
        raise InputError(
            f"These columns were fitted but are not in {label}: {listed(absent, 20)}. {hint}"
        )
    weights = fitted.weight_column if with_target else None
    return replace(
        fitted,
        target=target,
        id_column=fitted.id_column if fitted.id_column in present else None,
        weight_column=weights if weights in present else None,
    )


def plan_like(head: Head, schema: Schema, read: TableOptions) -> Schema:
    """The fitted schema, adapted to the way in which the new rows are written."""
    samples = [head.sample(column, read) for column in schema.fields]
    typed = [(s.column, s) for s in samples if s.column.traits.is_measured]
    for _, sample in typed:
        _check_same_quantity(sample, head.label)
    adapted = {c.name: c for c in (*schema.columns, *(sample.column for sample in samples))}
    typed = _settle_decimals(typed, head, schema, adapted, read, is_new=True)
    typed = conventions.settle_date_orders(typed, read, is_new=True)
    adapted |= {column.name: column for column, _ in typed}
    return replace(
        schema,
        columns=tuple(adapted[column.name] for column in schema.columns),
        target=schema.target and adapted[schema.target.name],
    )


def _check_same_quantity(sample: ColumnSample, label: str) -> None:
    """Dates and durations are both parsed to seconds, so a mix-up would pass as a number."""
    column, dtype = sample.column, sample.dtype
    if not pa.types.is_temporal(dtype) or sample.cells.null_count == len(sample.cells):
        return
    has_dates = pa.types.is_timestamp(dtype) or pa.types.is_date(dtype)
    had_dates = column.traits.is_date or column.kind in (None, "date", "utc")
    if has_dates and not had_dates:
        found, fitted = "dates", "numbers"
    elif not has_dates and column.traits.is_date:
        found, fitted = "durations or times of day", "dates"
    elif column.unit and column.unit not in TIME_UNITS:
        found, fitted = "durations or times of day", f"numbers in {quote(column.unit)}"
    else:
        return
    raise InputError(
        f"Column {quote(column.name)} of {label} holds {found}, but it was fitted on {fitted}. "
        "Convert it, or check that it is the right column."
    )
