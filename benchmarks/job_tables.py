"""The public tables on which imputing and outlier scores are measured."""

import json

import numpy as np
import pandas as pd

from benchmarks.harness import data_dir, print_table


def public_table(name, n_rows):
    """Up to `n_rows` shuffled rows of a table, and apart from them their target."""
    folder, entry = next(
        (folder, entry)
        for folder in (data_dir() / part for part in ("tables", "extra", "small"))
        for entry in json.loads((folder / "manifest.json").read_text())["tables"]
        if entry["name"] == name
    )
    dtypes = dict.fromkeys(entry["numeric"], float) | dict.fromkeys(entry["nominal"], "category")
    dtypes |= {n: pd.CategoricalDtype(order, True) for n, order in entry["ordinal"].items()}
    table = pd.read_csv(folder / entry["file"], dtype=dtypes, keep_default_na=False, na_values="")
    table = table.iloc[np.random.default_rng(0).permutation(len(table))[:n_rows]]
    table = table.reset_index(drop=True)
    return table[list(dtypes)], table[entry["target"]]


def print_scores(header, rows):
    """Print a row of scores for each table, and their means."""
    rows = rows | {"Mean": np.nanmean(list(rows.values()), axis=0)}
    cells = [[name, *(f"{x:.3f}" if x == x else "" for x in row)] for name, row in rows.items()]
    print_table(["Table", *header], cells)
