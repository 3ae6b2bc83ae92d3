"""Each outcome's effect on the treated, with an interval that respects pairs and reuse.

The effect is the mean, over the treated rows, of a row's outcome less that of its controls. Its
variance is that of those differences, plus the covariance of the rows that share a control. The
interval also reaches over the bias that the remaining imbalance may cause.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from simnet_dist.distance.pruned import spread_over
from simnet_dist.matching.balance import Balance, moments, plain
from simnet_dist.matching.sides import CONTROL, TREATED
from simnet_dist.matching.terms import Term, packed, values_of

N_SUMS = 5
_LEVEL = 0.95
_MOST_REGRESSED, _MOST_REGRESSED_CELLS, _RIDGE_ROWS = 2**14, 2**22, 5


def compare_outcomes(
    outcomes: list[Term], confounders: list[Term], places: np.ndarray, a: np.ndarray, b: np.ndarray
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Compare each pair's treated row, at its place in `a`, with its control in `b`.

    Returns for each outcome the number of treated rows, their mean, their mean difference, its
    bias and the squares about it; and each pair's share and difference. A pair counts if both of
    its rows have the outcome.
    """
    sums, terms = np.zeros((len(outcomes), N_SUMS)), packed(outcomes)
    by_pair: dict[str, np.ndarray] = {}
    for i in range(len(outcomes)):
        treated, control = (values_of(terms[i : i + 1], rows)[0] for rows in (a, b))
        treated = treated[places]
        is_known = ~np.isnan(treated - control)
        counts = np.bincount(places, is_known)
        shares = is_known / np.maximum(counts, 1)[places]
        differences = np.where(is_known, treated - control, 0)
        by_pair |= {f"share {i}": shares, f"difference {i}": differences}
        if len(by_row := np.bincount(places, shares * differences)[counts > 0]):
            mean = np.average(treated[is_known], weights=shares[is_known])
            pairs = np.flatnonzero(is_known)
            bias = _bias(
                Balance(confounders), a[places[pairs]], b[pairs], shares[pairs], control[pairs]
            )
            sums[i] = len(by_row), mean, by_row.mean(), bias, by_row.var() * len(by_row)
    return sums, by_pair


def _bias(
    balance: Balance, a: np.ndarray, b: np.ndarray, shares: np.ndarray, outcome: np.ndarray
) -> float:
    """Predict the pairs' mean difference without treatment, by a ridge regression on controls."""
    from scipy.sparse.linalg import lsqr

    if not balance.terms:
        return 0.0
    means, variances = moments(np.array([balance.sums(side, shares) for side in (a, b)]))
    sample = spread_over(len(b), min(_MOST_REGRESSED, _MOST_REGRESSED_CELLS // len(balance.terms)))
    with np.errstate(invalid="ignore", divide="ignore"):
        factors = 1 / np.sqrt(variances.mean(axis=0))
        cells = (values_of(packed(balance.terms), b[sample]).T - means[CONTROL]) * factors
        gaps = (means[TREATED] - means[CONTROL]) * factors
    cells, gaps = (np.where(np.isfinite(x), x, 0) for x in (cells, gaps))
    centred = outcome[sample] - outcome[sample].mean()
    return float(gaps @ lsqr(cells, centred, _RIDGE_ROWS**0.5, atol=1e-4, iter_lim=100)[0])


def join_outcomes(parts: np.ndarray) -> np.ndarray:
    """Join the parts' sums from `compare_outcomes`."""
    counts, n_rows = parts[..., 0], parts[..., 0].sum(axis=0)
    means = (counts[..., None] * parts[..., 1:4]).sum(axis=0) / np.maximum(n_rows, 1)[:, None]
    squares = parts[..., 4] + counts * (parts[..., 2] - means[:, 1]) ** 2
    return np.column_stack([n_rows, means, squares.sum(axis=0)])


def reuse_sums(sums: np.ndarray, control: np.ndarray, uses: pa.Table) -> np.ndarray:
    """Sum over some controls, of which `uses` has every pair, numbered in `control`.

    Each outcome gets the products of the residuals of rows that share a control, and the second
    and fourth powers of the controls' weights.
    """
    found = np.zeros((len(sums), 3))
    for i, (n_rows, _, effect, *_) in enumerate(sums):
        shares = uses[f"share {i}"].to_numpy()
        residuals = shares * (uses[f"difference {i}"].to_numpy() - effect)
        weights = np.bincount(control, shares)
        products = np.bincount(control, residuals) ** 2 - np.bincount(control, residuals**2)
        # A control of much weight pulls the effect its way, which shrinks its residuals.
        products = products / np.maximum(1 - weights / max(n_rows, 1), 0.01) ** 2
        found[i] = products.sum(), (weights**2).sum(), (weights**4).sum()
    return found


def describe_effects(
    outcomes: list[Term], sums: np.ndarray, reuse: np.ndarray
) -> list[dict[str, Any]]:
    from scipy.special import stdtrit

    effects = []
    for term, (n, mean, effect, bias, squares), (products, second, fourth) in zip(
        outcomes, sums, reuse, strict=True
    ):
        with np.errstate(invalid="ignore", divide="ignore"):
            error = np.sqrt(squares / (n - 1) / n + max(products, 0) / n**2)
            # Where a few controls carry the weight, only they tell how much controls vary.
            margin = error * stdtrit(min(n, second**2 / fourth) - 1, (1 + _LEVEL) / 2)
        effect, mean = (effect, mean + term.origin) if n else (np.nan, np.nan)
        low, high = effect - margin - max(bias, 0), effect + margin - min(bias, 0)
        figures = {"effect": effect, "low": low, "high": high}
        figures |= {"standard_error": error, "treated": mean, "control": mean - effect}
        effects.append(
            {"outcome": term.column.name, "level": term.level}
            | {name: plain(figure) for name, figure in figures.items()}
            | {"rows": int(n)}
        )
    return effects
