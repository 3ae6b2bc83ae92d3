"""Fill the cache of kernels by running the commands on an invented table."""

import os
import sys
import tempfile
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numba.extending import is_jitted

from simnet_dist.compute.kernel_cache import FAMILIES
from simnet_dist.errors import SimnetError, SimnetWarning
from simnet_dist.run.compile_ahead import Wanted, start_compiling
from simnet_dist.run.config import load_config
from simnet_dist.run.pipeline import run_pipeline

_FEW_ROWS, _MANY_ROWS = 300, 2200  # many get a tree in `match`
_TEXTS = {"name": "text", "title": "words", "tags": "set"}
_PLAIN = {"read.ignore": [*_TEXTS]}
_WITH_TEXTS = {"read.types": _TEXTS}
_WORDS = {"read.types": {"title": "words"}, "read.ignore": ["x", "y", "kind", "name", "tags"]}
_STORED = _PLAIN | {"matrix.mode": "always", "compute.memory": "500MB"}  # for several tiles
_MATRIX_TYPES = ("float32", "uint16", "uint8")

Rehearsal = tuple[str, int, dict[str, Any]]  # a command, its rows and its settings
_SEARCHES: list[Rehearsal] = [
    ("neighbors", _FEW_ROWS, _WITH_TEXTS | {"neighbors.algorithm": "brute"}),
    ("neighbors", _FEW_ROWS, _WITH_TEXTS | {"neighbors.algorithm": "tree"}),
    ("neighbors", _MANY_ROWS, _PLAIN | {"neighbors.algorithm": "tree"}),
    ("match", _MANY_ROWS, _PLAIN | {"match.treatment": "class"}),
]
_REHEARSALS: list[Rehearsal] = [
    *_SEARCHES,
    # Weights so far apart need integers of 64 bits, as many columns do.
    *((name, rows, own | {"read.weights": {"x": 1e-4}}) for name, rows, own in _SEARCHES),
    ("neighbors", _FEW_ROWS, _WORDS | {"neighbors.algorithm": "tree"}),
    ("run", _FEW_ROWS, _STORED | {"target": "class", "matrix.dtype": "uint8"}),
    *(("matrix", _MANY_ROWS, _STORED | {"matrix.dtype": dtype}) for dtype in _MATRIX_TYPES),
    ("cluster", _FEW_ROWS, _PLAIN | {"clusters.k": 8, "clusters.method": "pam"}),
    ("embed", _FEW_ROWS, _PLAIN | {"target": "class", "dann.training": "pairs"}),
    ("impute", _MANY_ROWS, _PLAIN),
    ("outliers", _FEW_ROWS, _PLAIN),
    ("duplicates", _MANY_ROWS, {"read.types": {"name": "text", "title": "text"}}),
]


def rehearse() -> Wanted:
    """Run the commands, and return the kernels that this process has called."""
    table = _invented_table()
    with tempfile.TemporaryDirectory(prefix="simnet-") as name, warnings.catch_warnings():
        warnings.simplefilter("ignore", SimnetWarning)
        for number, (command, n_rows, settings) in enumerate(_REHEARSALS):
            table[:n_rows].to_parquet(path := Path(name, f"{number}.parquet"))
            places = {"table": str(path), "out": str(path.with_suffix(""))}
            one_thread = {"compute.cluster": "threads", "compute.workers": 1}
            run_pipeline(load_config(None, places | one_thread | settings), command)
    return [
        (f"{module}.{attribute}".removeprefix("simnet_dist."), signature)
        for module in [*sys.modules]
        if module.startswith("simnet_dist.")
        for attribute, value in vars(sys.modules[module]).items()
        if is_jitted(value) and value.__module__ == module
        for signature in value.signatures
    ]


def compile_for_families(wanted: Wanted) -> None:
    """Compile for each family of processors. Nothing is run, so this one need not be of them."""
    with ExitStack() as stack:
        processes = {}
        for family in FAMILIES:
            environment = os.environ | {"NUMBA_CPU_NAME": family, "NUMBA_CPU_FEATURES": ""}
            processes[family] = stack.enter_context(start_compiling(wanted, environment, None))
            stack.callback(processes[family].terminate)
        for family, process in processes.items():
            if process.wait():
                raise SimnetError(f"Cannot compile for {family}. Leave out --portable.")


def _invented_table() -> pd.DataFrame:
    random = np.random.default_rng(0)
    x, y, z = random.normal(size=(3, _MANY_ROWS))
    words = ["".join(letters) for letters in random.choice([*"aeikmnorst"], (500, 6))]
    picked = random.choice(words, (_MANY_ROWS, 4))
    table = pd.DataFrame(
        {
            "x": x,
            "y": x * x + y / 4,
            "kind": np.where(x + z > 0, "high", "low"),
            "name": [" ".join(row[:2]) for row in picked],
            "title": [" ".join(row[1:]) for row in picked],
            "tags": [sorted({word[0] for word in row}) for row in picked],
        }
    )
    table = table.mask(random.random(table.shape) < 0.05)
    return table.assign(**{"class": np.where(x + y > 0, "yes", "no")})
