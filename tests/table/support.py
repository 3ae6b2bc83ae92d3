"""Read a source and give its values back as plain Python, to compare with what was written."""

import pandas as pd

from simnet_dist import progress
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.table.column import Column
from simnet_dist.table.encoding import decode
from simnet_dist.table.options import TableOptions
from simnet_dist.table.read import encode, parse_table
from simnet_dist.table.schema import Schema


def read(source, *columns, target=None, id=None, weight=None, **reading):
    declared = Schema(columns, target and Column(target), id_column=id, weight_column=weight)
    with progress.listening(lambda event: None):
        return parse_table(source, declared, ThreadExecutor(1), read=TableOptions(**reading))


def read_new(source, fitted, *, with_target=False, **reading):
    with progress.listening(lambda event: None):
        options = {"read": TableOptions(**reading), "with_target": with_target}
        return encode(source, fitted.schema, ThreadExecutor(1), **options)


def encoded(table):
    return table.values.read(0, table.n_rows)


def values(table):
    frame = decode(table.schema, encoded(table))
    return {name: [None if pd.isna(v) is True else v for v in frame[name]] for name in frame}


def types(table):
    return {column.name: column.type for column in table.schema.columns}


def column(table, name):
    return next(column for column in table.schema.columns if column.name == name)


def said(table):
    return "\n".join((*table.schema.notices, *table.schema.warnings))
