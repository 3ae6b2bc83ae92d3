"""Find the groups of a sample with mixture models, and judge whether it has any.

Numbers follow Student's t, with one correlation matrix for all groups, and levels are multinomial.
Each start is a task of its own. One score compares what all of them find.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simnet_dist.cluster.features import LEAST_ROWS, SAMPLE_ROWS, Features
from simnet_dist.cluster.mixture_kernels import add_distances, standardise
from simnet_dist.compute.tasks import stream

MOST_GROUPS = 20  # beyond this, clusters tile the table, and are no longer groups
# Each start says whether numbers may be correlated within groups, and how lenient merges are.
# No one setting always wins.
_STARTS = ((True, 0.5), (False, 0.5), (True, 1.0), (True, 0.0), (False, 1.0), (True, 0.5))
_WORK = 900_000  # rows × groups × numbers, over the starts for one band of k

_DEGREES_OF_FREEDOM = 8.0  # of Student's t: outliers need no group of their own
_POOLING = 0.3  # a group's variance borrows the pooled one for this share of a mean group's rows
# What the entropy of a row's group costs (BIC: 0, ICL: 1), and a parameter (both: 0.5 log n).
# Whether there are groups at all is a question of gaps, so overlap counts for more there.
_TO_RANK, _TO_EXIST = (0.25, 0.4), (0.5, 0.25)
_EVIDENT = 0.05  # nats a row, which a poor model of one group can give away
_LUCK = 8.0  # nats in all, which the best of many starts gains on a small table by chance
# No model is exact, so ever finer groups gain a little. This share of the best gain is the price
# of each nat that it takes to name a row's group.
_PRICE = 0.2
# One cut explains all of a yes/no column, and 2/π of a bell curve. This makes both worth the same.
_LEVEL_SCALE = (4 / np.pi) ** 0.5
_PROBED = 8  # whatever k is asked for, up to so many groups are looked for


class Start(NamedTuple):
    low: int
    high: int
    number: int


class Mixture(NamedTuple):
    shares: np.ndarray  # (groups, rows)
    score: float  # to rank mixtures by, in nats a row
    evidence: float  # to compare with that of one group


def plan_starts(features: Features, k: tuple[int, int], effort: float) -> list[Start]:
    """Each descends through a band of k. The first is the one group that all must beat."""
    if not len(features.x):
        return []
    low, high = modelled_range(features, k)
    found = [Start(1, 1, 0)]
    while high >= max(low, 2):
        bottom = max(low, 2, high // 2 + 1)
        work = max(features.n_rows, SAMPLE_ROWS // 2) * high * (features.n_numbers + 4)
        starts = max(1, round(effort * min(max(_WORK // work, 2), len(_STARTS))))
        found += [Start(bottom, high, number) for number in range(starts)]
        high = bottom - 1
    return found


def modelled_range(features: Features, k: tuple[int, int]) -> tuple[int, int]:
    """The numbers of groups to try. Where k is too many, half the most serve to fit a distance."""
    low, high = k
    most = max(1, min(MOST_GROUPS, features.n_rows // LEAST_ROWS))
    return (low, min(high, most)) if low <= most else (min(most, MOST_GROUPS // 2),) * 2


def descend(features: Features, seed: int, start: Start) -> list[Mixture]:
    """Start with too many groups, and merge the closest: EM alone leaves small groups unfound.

    All but the first two starts weigh the columns at random, so that no one column leads them all.
    """
    generator = stream(seed, "mixture", *start)
    is_correlated, leniency = _STARTS[start.number % len(_STARTS)]
    x = features.x - features.means * features.has
    if start.number >= 2:
        x *= generator.random(features.owner.max() + 1, np.float32)[features.owner, None]
    shares = _k_means(x, start.high + (2 + start.high // 2) * (start.high > 1), generator, 8)
    shares = _em(features, shares, is_correlated, 8)
    found: list[Mixture] = []
    while True:
        if len(shares) <= start.high:
            shares = _em(features, shares, is_correlated, 25 if not found else 12)
            found.append(_score(features, shares))
        if len(shares) <= start.low:
            return found
        merged = _merge_closest(features, shares, is_correlated, leniency)
        shares = _em(features, merged, is_correlated, 2)


def _k_means(x: np.ndarray, k: int, generator: np.random.Generator, steps: int) -> np.ndarray:
    """From the greedy k-means++."""
    squares, near, chosen = (x * x).sum(axis=0), np.full(x.shape[1], 1e9), []
    for _ in range(k):
        tried = generator.choice(len(near), 3, p=near / near.sum())
        after = np.clip(squares[tried, None] + squares - 2 * x[:, tried].T @ x, 1e-9, near)
        best = after.sum(axis=1).argmin()
        near = after[best]
        chosen.append(tried[best])
    centres = x[:, chosen].T
    for _ in range(steps):
        labels = (x.T @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
        shares = (labels == np.arange(k)[:, None]).astype(np.float32)
        centres = shares @ x.T / (shares.sum(axis=1)[:, None] + 1e-6)
    return shares


def softmax(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shares down each column, and the logarithm of what they were divided by."""
    top = logits.max(axis=0)
    shares = np.exp(np.maximum(logits - top, -30))  # smaller ones would be slow subnormals
    totals = shares.sum(axis=0)
    return shares / totals, top + np.log(totals)


def _em(f: Features, shares: np.ndarray, is_correlated: bool, steps: int) -> np.ndarray:
    row_weights, last = np.ones_like(shares), -np.inf
    for _ in range(steps):
        logits, row_weights = _em_step(f, shares, row_weights, is_correlated)
        shares, likelihoods = softmax(logits)
        before, last = last, likelihoods.sum() / f.n_rows
        if abs(last - before) < 3e-4:
            break
    return shares


def _em_step(
    f: Features, shares: np.ndarray, row_weights: np.ndarray, is_correlated: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's log-likelihood in each group, and its `row_weights`, which is low for an outlier.

    Levels are multinomial. Numbers follow Student's t, with one correlation matrix for all groups.
    """
    p, (firsts, category) = f.n_numbers, f.categories
    counts = f.x[p:] @ shares.T + 2 * f.means[p:]
    logits = np.log(counts / np.add.reduceat(counts, firsts)[category]).T @ f.x[p:]
    logits += np.log(shares.sum(axis=1, keepdims=True) / f.n_rows + 1e-9)
    if not p:
        return logits, row_weights
    distances, volumes = _mahalanobis(f, shares, shares * row_weights, is_correlated)
    distances += _DEGREES_OF_FREEDOM
    freedom = _DEGREES_OF_FREEDOM + f.n_known[1]
    volumes += freedom * np.log(distances / _DEGREES_OF_FREEDOM)
    return logits - volumes / 2, freedom / distances


def _mahalanobis(
    f: Features, shares: np.ndarray, weights: np.ndarray, is_correlated: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the numbers, and give each row's squared distance and log-determinant in each group."""
    (k, n), p = shares.shape, f.n_numbers
    x, has, products = f.x[:p], f.has[:p], np.zeros((p, p))
    z, variances = np.empty((k, p, n), np.float32), np.empty((k, p), np.float32)
    settings = _POOLING * n / k, is_correlated
    standardise(x, has, f.rounding, shares, weights, *settings, variances, z, products)
    rounding, volumes = f.rounding.T / variances, np.log(variances) @ has
    if not is_correlated:
        return rounding @ has + np.einsum("gjn,gjn->gn", z, z), volumes
    norms = np.sqrt(np.maximum(f.n_known[0], products.diagonal()))
    correlation = (products + products.T) / norms / norms[:, None] * (0.98 - min(0.5, p / n / 2))
    correlation.flat[:: p + 1] = 1
    rounding *= np.linalg.inv(correlation).diagonal()
    distances, by_row = rounding @ has, np.empty_like(has)
    add_distances(z, has, np.linalg.cholesky(correlation).astype(np.float32), by_row, distances)
    volumes += (np.log(by_row) * has).sum(axis=0)
    return distances, volumes


def moments_within(f: Features, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The features' means by group, and their covariance within groups."""
    means = f.x @ shares.T / (f.has @ shares.T + 1e-3)
    residuals, known = (f.x - means @ shares) * f.has, f.has.mean(axis=1)
    doubt = means @ (np.diag(shares.sum(axis=1)) - shares @ shares.T) @ means.T
    covariance = (residuals @ residuals.T + doubt * np.outer(known, known)).astype(float) / f.n_rows
    covariance[np.diag_indices(f.n_numbers)] += f.rounding[:, 0] + 0.02
    return means, covariance


def _merge_closest(
    f: Features, shares: np.ndarray, is_correlated: bool, leniency: float
) -> np.ndarray:
    """Join the two groups that lose least by it. An indicator's own step is not a wide gap.

    `leniency`, from 0 to 1, credits the nats saved in naming a group, and so spares small ones.
    """
    means, covariance = moments_within(f, shares)
    means = means * np.sqrt(f.has.mean(axis=1, keepdims=True))
    covariance += np.diag(0.2 * (np.arange(len(means)) >= f.n_numbers))
    covariance = covariance if is_correlated else np.diag(covariance.diagonal())
    inner = means.T @ np.linalg.solve(covariance, means)
    apart = np.maximum(inner.diagonal()[:, None] + inner.diagonal() - 2 * inner, 0)
    sizes = shares.mean(axis=1, dtype=float) + 1e-9
    both = sizes[:, None] + sizes
    part = sizes / both
    naming = -part * np.log(part) - part.T * np.log(part.T)
    costs = both * (np.log1p(part * part.T * apart) / 2 - leniency * naming)
    np.fill_diagonal(costs, np.inf)
    a, b = divmod(int(costs.argmin()), len(shares))
    return np.vstack([np.delete(shares, [a, b], axis=0), shares[a] + shares[b]])


def _score(f: Features, shares: np.ndarray) -> Mixture:
    """Any groups by one measure, whichever model found them."""
    row_weights = np.ones_like(shares)
    for _ in range(3):
        logits, row_weights = _em_step(f, shares, row_weights, True)
    entropy = -(shares * np.log(shares + 1e-30)).sum(dtype=float) / f.n_rows
    # A variance is partly pooled, so it is half a parameter.
    parameters = len(shares) * (len(f.x) + f.n_numbers / 2 - len(f.categories[0]) + 1)
    costs = entropy, parameters * np.log(f.n_rows) / f.n_rows
    of_numbers, of_levels = _dependence(f, shares)
    fit = (shares * logits).sum(dtype=float) / f.n_rows + entropy + of_numbers
    score, evidence = fit - np.dot(_TO_RANK, costs), fit + of_levels - np.dot(_TO_EXIST, costs)
    return Mixture(shares, float(score), float(evidence))


def _dependence(f: Features, shares: np.ndarray) -> tuple[float, float]:
    """What the categories tell, within groups, of the numbers and of each other, in nats a row.

    A mixture gets this for nothing, so it gains nothing by splitting each species by sex.
    """
    p, (firsts, category) = f.n_numbers, f.categories
    if not len(firsts):
        return 0.0, 0.0
    means, covariance = moments_within(f, shares)
    covariance += np.diag(LEAST_ROWS / f.n_rows * (np.arange(len(means)) >= p))
    parts = covariance[:p, :p], covariance[p:, p:], covariance
    of_numbers, of_levels, of_all = (np.linalg.slogdet(part)[1] for part in parts)
    has, seen = f.has[p:][firsts], f.level_pairs
    expected = sum(
        np.outer(mean, mean) * ((has * share) @ has.T)[category][:, category]
        for mean, share in zip(means[p:].T, shares, strict=True)
    )
    cells = seen * np.log((seen + 1e-6) / (expected + 1e-6)) - seen + expected
    pairs = np.add.reduceat(np.add.reduceat(cells, firsts, axis=0), firsts, axis=1)
    freedom = np.bincount(category) - 1
    links = np.triu(np.maximum(pairs - np.outer(freedom, freedom), 0), 1) / f.n_rows
    return (of_numbers + of_levels - of_all) / 2, _heaviest_tree(links + links.T)


def _heaviest_tree(links: np.ndarray) -> float:
    """The weight of the maximum spanning tree, by Prim's method. SciPy's is slow to import."""
    total, best, is_outside = 0.0, links[0], np.arange(len(links)) > 0
    while is_outside.any():
        joined = np.where(is_outside, best, -1).argmax()
        total += best[joined]
        best, is_outside[joined] = np.maximum(best, links[joined]), False
    return total


def has_groups(features: Features, mixtures: Sequence[Mixture], seed: int) -> bool:
    """Whether some k beats one group. Where those asked for do not, others may."""
    bar = mixtures[0].evidence + max(_EVIDENT, _LUCK / features.n_rows)
    if any(mixture.evidence > bar for mixture in mixtures):
        return True
    most = min(_PROBED, features.n_rows // LEAST_ROWS)
    if set(range(2, most + 1)) <= {len(mixture.shares) for mixture in mixtures}:
        return False
    return any(m.evidence > bar for m in descend(features, seed, Start(2, most, 0)))


def choose(mixtures: Sequence[Mixture], one: Mixture) -> np.ndarray:
    gains = np.array([mixture.score - one.score for mixture in mixtures])
    sizes = [mixture.shares.mean(axis=1) + 1e-9 for mixture in mixtures]
    naming = np.array([-size @ np.log(size) for size in sizes])  # so a rare group is nearly free
    is_choice = len({len(size) for size in sizes}) > 1
    best = max(gains.max(), 0)
    price = is_choice * _PRICE * best * min(best, 1) ** 0.5  # less where all groups are faint
    return mixtures[int(np.argmax(gains - price * naming))].shares


def segments(f: Features, k: int, seed: int) -> np.ndarray:
    """Without groups, the cut that explains the most variance."""
    x = f.x - f.means * f.has
    x[f.n_numbers :] *= _LEVEL_SCALE
    cuts = [_k_means(x, k, stream(seed, "segments", start), 25) for start in range(len(_STARTS))]
    return max(cuts, key=lambda cut: ((x @ cut.T) ** 2 / (cut.sum(axis=1) + 1e-6)).sum())
