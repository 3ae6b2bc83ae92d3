"""Seeded tables with every column type, and the naive distances for them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from simnet_dist import Gower
from tests.distance import naive

LEVELS = ["none", "low", "mid", "high", "top"]
_LABELS = [f"t{number}" for number in range(40)]

# Name: how the column is declared, and how a value is drawn.
KINDS = {
    "number": ({"kind": "numeric"}, lambda g: g.normal(1e6, 3)),
    "tails": ({"kind": "numeric", "scale": "quantile"}, lambda g: _heavy_tailed(g)),
    "ranked": ({"kind": "numeric", "scale": "rank"}, lambda g: float(g.integers(9) ** 3)),
    "constant": ({"kind": "numeric"}, lambda g: 2.5),
    "ratio": ({"kind": "logratio"}, lambda g: g.lognormal(0, 4)),
    "colour": ({"kind": "categorical"}, lambda g: f"c{g.integers(4)}"),
    "code": ({"kind": "categorical"}, lambda g: f"k{g.integers(60)}"),
    "flag": ({"kind": "binary"}, lambda g: bool(g.integers(2))),
    "symptom": ({"kind": "asymmetric_binary"}, lambda g: bool(g.random() < 0.3)),
    "grade": ({"kind": "ordinal", "levels": LEVELS}, lambda g: LEVELS[g.integers(1, 5)]),
    "tied": (
        {"kind": "ordinal", "levels": LEVELS, "scale": "podani"},
        lambda g: LEVELS[g.choice([0, 1, 1, 1, 3, 4])],
    ),
    "hour": ({"kind": "circular", "period": 24}, lambda g: g.uniform(-30, 60)),
    "tags": ({"kind": "set"}, lambda g: [t for t in _LABELS if g.random() < 0.04]),
}


def _heavy_tailed(generator):
    """Some values lie close together, and millions of ranges from the rest."""
    return generator.random() + (generator.random() < 0.03) * generator.choice([-3e6, 40, 5e6])


@dataclass
class Sample:
    frame: pd.DataFrame
    weights: dict

    def gower(self, **options):
        declared = {name: KINDS[name][0] for name in self.frame}

        def of(key):
            return {name: column[key] for name, column in declared.items() if key in column}

        return Gower(
            types=of("kind"),
            levels=of("levels"),
            periods=of("period"),
            scales=of("scale"),
            weights=self.weights,
            **{"n_jobs": 1, **options},
        )

    def expected(self, queries=None, gaps="skip"):
        rules = [naive.column_rule(self.frame[name], **KINDS[name][0]) for name in self.frame]
        rows = [(self.frame if side is None else side).to_numpy() for side in (queries, None)]
        return naive.matrix(*rows, rules, [self.weights.get(name, 1) for name in self.frame], gaps)


def mixed(n_rows, seed=0, names=tuple(KINDS), gaps=0.1, weights=None):
    generator = np.random.default_rng(seed)
    columns = {}
    for name in names:
        cells = [KINDS[name][1](generator) for _ in range(n_rows)]
        share = gaps * generator.integers(2) if len(names) > 3 else gaps  # some stay complete
        columns[name] = pd.Series(
            [None if generator.random() < share else c for c in cells], dtype=object
        )
    return Sample(pd.DataFrame(columns), weights or {})


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6, equal_nan=True)


def assert_same_bits(actual, expected):
    assert actual.dtype == expected.dtype == np.float32
    np.testing.assert_array_equal(actual, expected)
