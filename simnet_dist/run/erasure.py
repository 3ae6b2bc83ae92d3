"""Clear a staged run of what only removed rows brought: levels, numbers and remarks on cells."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import or_
from typing import Any

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.errors import quote
from simnet_dist.method import model
from simnet_dist.method.results import read_schema, write_schema
from simnet_dist.method.run_folder import FIRST, RunFolder
from simnet_dist.run.fitted_numbers import LostNumbers, find_lost
from simnet_dist.run.ingest import shown_levels, shown_range
from simnet_dist.store import files
from simnet_dist.table.column import Column
from simnet_dist.table.encoding import label_bits
from simnet_dist.table.levels import UNUSED, Levels
from simnet_dist.table.schema import Schema
from simnet_dist.table.schema_file import SCHEMA, from_toml, to_toml
from simnet_dist.table.table import Rows, Table
from simnet_dist.table.types import type_of, width_of

_QUOTED = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
_START_OF_A_LEVEL = 20  # a cluster's name may shorten it

Levelled = list[tuple[slice, int, bool]]  # a column's slots, its level count, and if it is a set


@dataclass(frozen=True)
class _Eraser:
    gone: dict[str, set[str]]  # by column, the levels that no row has
    names: set[str]  # of the columns, quoted
    lost: dict[str, LostNumbers]

    def remarks(self, texts: Iterable[str]) -> list[str]:
        """Keep the remarks that quote no cell."""
        return [text for text in texts if self.names.issuperset(_QUOTED.findall(text))]

    def schema(self, schema: Schema) -> Schema:
        return replace(schema.map_columns(self._column), notices=(), warnings=())

    def _column(self, column: Column) -> Column:
        column = replace(column, reason="".join(self.remarks([column.reason])))
        if lost := self.lost.get(column.name):
            column = lost.without(column)
        if not (column.levels and (gone := self.gone.get(column.name))):
            return column
        levels = (UNUSED.format(c) if old in gone else old for c, old in enumerate(column.levels))
        return replace(column, levels=Levels(levels))

    def is_in(self, name: str) -> bool:
        starts = (level[:_START_OF_A_LEVEL] for gone in self.gone.values() for level in gone)
        name = name.casefold()
        return any(
            re.search(rf"(?<!\w){re.escape(start)}", name)
            and (len(start) == _START_OF_A_LEVEL or re.search(rf"{re.escape(start)}(?!\w)", name))
            for start in map(str.casefold, starts)
            if start in name
        )


def erase(
    staged: RunFolder, before: Table, table: Table, held: list[np.ndarray], executor: Executor
) -> None:
    """Replace the table's lost numbers, and the levels that no model's `held` rows have either."""
    names = {quote(column.name) for column in table.schema.all_columns}
    columns = (column for schema in _stored_schemas(staged) for column in schema.all_columns)
    lost = find_lost(columns, before, table, executor)
    eraser = _Eraser(_unused_levels(table, held, executor), names, lost)
    for name in files.list_files(staged.url):
        folder, _, last = staged.path(name).rpartition("/")
        if last == model.MANIFEST:
            _erase_in_model(folder, eraser)
        elif last == SCHEMA and name.startswith("work/"):
            write_schema(folder, eraser.schema(read_schema(folder)))
    fitted = read_schema(staged.path("work", FIRST))
    _erase_in_shown_schemas(staged, fitted, eraser)
    for stage in staged.stages:
        if files.exists(url := staged.path("work", stage, "metrics.json")):
            files.write_json(url, _erased_metrics(stage, files.read_json(url), fitted, eraser))
    for update in staged.updates:
        update["refit"] = eraser.remarks(update["refit"])


def _stored_schemas(staged: RunFolder) -> Iterator[Schema]:
    for name in files.list_files(staged.url):
        folder, _, last = staged.path(name).rpartition("/")
        if last == model.MANIFEST:
            for saved in _load_parts(folder).values():
                yield from (item for item in saved["state"].values() if isinstance(item, Schema))
        elif last == SCHEMA and name.startswith("work/"):
            yield read_schema(folder)


def _load_parts(url: str) -> dict[str, Any]:
    return {name: model.load_part(url, name) for name in model.read_manifest(url)["parts"]}


def _unused_levels(table: Table, held: list[np.ndarray], executor: Executor) -> dict[str, set[str]]:
    """Find them in the columns whose levels are names, and not steps of a scale."""
    columns = [
        (column, slice(slot, slot + width_of(column)))
        for column, slot in table.schema.input_slots
        if column.levels and (column.type in ("categorical", "set") or type_of(column).is_text)
    ]
    if not columns:
        return {}
    layout = [(slots, len(c.levels or ()), type_of(c).is_multivalued) for c, slots in columns]
    task = partial(_used_levels, layout)
    is_used = Table(table.schema, table.values).reduce_blocks(task, or_, executor)
    for values in held:
        is_used = is_used | task(Rows.of(None, values))
    by_column = np.split(is_used, np.cumsum([size for _, size, _ in layout])[:-1])
    return {
        column.name: {(column.levels or ())[code] for code in np.flatnonzero(~marks).tolist()}
        for (column, _), marks in zip(columns, by_column, strict=True)
    }


def _used_levels(layout: Levelled, rows: Rows) -> np.ndarray:
    found = []
    for slots, size, is_set in layout:
        cells = rows.values[~np.isnan(rows.values[:, slots.start]), slots]
        codes = np.flatnonzero(label_bits(cells).any(axis=0)) if is_set else cells[:, 0]
        found.append(np.bincount(codes.astype(np.int64), minlength=size)[:size] > 0)
    return np.concatenate(found)


def _erase_in_model(url: str, eraser: _Eraser) -> None:
    parts = _load_parts(url)
    for state in (saved["state"] for saved in parts.values()):
        state |= {key: eraser.schema(s) for key, s in state.items() if isinstance(s, Schema)}
    model.save_parts(url, parts)


def _erase_in_shown_schemas(staged: RunFolder, fitted: Schema, eraser: _Eraser) -> None:
    """Rewrite the schemas that users read. The edits that they have made to one stay."""
    names = [name for name in files.list_names(staged.url) if name.endswith(".toml")]
    declared = {n: files.read_bytes(staged.path(n)) for n in names if not n.startswith("schema-")}
    is_ours = SCHEMA in names and files.digest(staged.path(SCHEMA)) in staged.schema_digests
    if any(name.startswith("schema-") for name in names):
        write_schema(staged.url, fitted)
    if is_ours:
        del declared[SCHEMA]
        write_schema(staged.url, fitted)
        staged.schema_digests = [files.digest(staged.path(SCHEMA))]
    for name, content in declared.items():
        schema = from_toml(content, name)
        erased = eraser.schema(schema)
        files.write_bytes(
            staged.path(name), content if erased == schema else to_toml(erased).encode()
        )


def _erased_metrics(stage: str, metrics: dict[str, Any], fitted: Schema, eraser: _Eraser) -> Any:
    metrics["warnings"] = eraser.remarks(metrics.get("warnings", ()))
    if stage == FIRST:
        metrics |= {"notices": [], "warnings": []}  # some quote a number
        for described, column in zip(metrics["columns"], fitted.columns, strict=True):
            described["levels"] = shown_levels(column)
            if described["range"] and (lost := eraser.lost.get(column.name)):
                described["range"] = shown_range(replace(column, range=(lost.low, lost.high)))
            described["why"] = "".join(eraser.remarks([described["why"]]))
    if stage == "clusters":
        for card in (*metrics["clusters"], *(metrics.get("like") or {}).get("vanished", ())):
            if eraser.is_in(card.get("name") or ""):
                card["name"] = f"Cluster {card['cluster']}"
    return metrics
