"""Boosted trees on binned inputs, which correct the scores that they start from.

One score is a number, under squared loss. Several are the logits of classes, and share each tree.
Its splits are then chosen on a random projection of the gradients, so that many classes cost
little more than two (Iosipoi and Vakhrushev's SketchBoost).
"""

from typing import NamedTuple

import numpy as np

from simnet_dist.compute.jit import UNCOUNTED, kernel, subroutine

N_BINS = 64  # so that a split is one word, with a bit for each bin. Bin 0 is a missing value
_DEPTH = 5
_SPLITS = 2**_DEPTH - 1
_RATE = 0.1
_MOST_TREES, _PATIENCE = 300, 12
_HELD_EVERY = 5  # so many rows have one that is held out, to say when to stop
_ROW_SHARE, _INPUT_SHARE = 0.7, 0.5  # that a tree sees
_LEAST_ROWS = 5  # in a leaf
_SHRINKAGE = (10.0, 1.0)  # added to a leaf's curvature, for a number and for classes
_PROJECTIONS = 3


class Trees(NamedTuple):
    inputs: np.ndarray  # (trees, splits) in the order of a heap
    masks: np.ndarray  # the bins that go right
    leaves: np.ndarray  # (trees, leaves, scores)

    def correct(self, bins: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Add the trees to (rows, scores), given (inputs, rows) bins."""
        corrected = np.array(scores, np.float64, order="C")
        _add_trees(bins, self.inputs, self.masks, self.leaves, corrected)
        return corrected


def boost(
    bins: np.ndarray,
    is_nominal: np.ndarray,
    target: np.ndarray,
    start: np.ndarray,
    random: np.random.Generator,
) -> Trees:
    """Grow trees while held-out rows gain. The rows must be in random order."""
    (n_rows, n_scores), n_inputs = start.shape, len(bins)
    n_seen = max(min(n_inputs, 4), int(_INPUT_SHARE * n_inputs))
    scores, shrinkage = np.array(start, np.float64, order="C"), _SHRINKAGE[n_scores > 1]
    gradients, curvatures = np.empty((2, n_rows, n_scores))
    is_held = np.arange(n_rows) % _HELD_EVERY == 0
    learning, trees = np.flatnonzero(~is_held), list[tuple[np.ndarray, ...]]()
    losses = [_derive(scores, target, is_held, gradients, curvatures)]
    while len(trees) < min(_MOST_TREES, int(np.argmin(losses)) + _PATIENCE):
        rows = learning[random.random(len(learning)) < _ROW_SHARE]
        seen = random.permutation(n_inputs)[:n_seen]
        projection = np.eye(n_scores, 1 if n_scores <= 2 else _PROJECTIONS)
        if n_scores > _PROJECTIONS:
            projection = random.normal(size=projection.shape)
        sketch = _sketch(gradients, curvatures, projection, rows)
        splits = _grow(bins, is_nominal, seen, rows, sketch, shrinkage)
        leaves = _step(bins, *splits, is_held, gradients, curvatures, shrinkage, scores)
        trees.append((*splits, leaves))
        losses.append(_derive(scores, target, is_held, gradients, curvatures))
    kept = trees[: np.argmin(losses)]
    return Trees(
        np.array([tree[0] for tree in kept], np.int32).reshape(-1, _SPLITS),
        np.array([tree[1] for tree in kept], np.int64).reshape(-1, _SPLITS),
        np.array([tree[2] for tree in kept], np.float32).reshape(-1, _SPLITS + 1, n_scores),
    )


@kernel(**UNCOUNTED)
def _derive(
    scores: np.ndarray,
    target: np.ndarray,
    is_held: np.ndarray,
    gradients: np.ndarray,
    curvatures: np.ndarray,
) -> float:
    """Write the loss's negative gradients and its curvatures. Return the held rows' loss."""
    n_rows, n_scores = scores.shape
    loss = 0.0
    for row in range(n_rows):
        if n_scores == 1:
            gradients[row, 0], curvatures[row, 0] = target[row] - scores[row, 0], 1.0
        else:
            top, total = scores[row, 0], 0.0
            for k in range(n_scores):
                top = max(top, scores[row, k])
            for k in range(n_scores):
                gradients[row, k] = np.exp(np.float32(scores[row, k] - top))
                total += gradients[row, k]
            for k in range(n_scores):
                chance = gradients[row, k] / total
                gradients[row, k] = (k == target[row]) - chance
                curvatures[row, k] = chance * (1 - chance)
        if is_held[row]:  # for classes Brier's score, which a few confident errors do not decide
            for k in range(n_scores):
                loss += gradients[row, k] ** 2
    return loss


@kernel()
def _sketch(
    gradients: np.ndarray, curvatures: np.ndarray, projection: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Return for each of these rows its whole curvature, then its projected gradients."""
    sketch = np.zeros((len(rows), 1 + projection.shape[1]), np.float32)
    for place, row in enumerate(rows):
        for k in range(len(projection)):
            sketch[place, 0] += curvatures[row, k]
            for lane in range(projection.shape[1]):
                sketch[place, 1 + lane] += gradients[row, k] * projection[k, lane]
    return sketch


@kernel()
def _grow(
    bins: np.ndarray,
    is_nominal: np.ndarray,
    seen: np.ndarray,
    rows: np.ndarray,
    sketch: np.ndarray,
    shrinkage: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Choose a tree's splits, level by level. Return their inputs and masks."""
    inputs, masks = np.zeros(_SPLITS, np.int32), np.zeros(_SPLITS, np.int64)
    best = np.zeros(_SPLITS)
    nodes = np.zeros(len(rows), np.uint32)  # within the level
    sums = np.empty((2 ** (_DEPTH - 1) * N_BINS, 2 + _PROJECTIONS), np.float32)
    order, keys = np.empty(N_BINS, np.int64), np.empty(N_BINS)
    for depth in range(_DEPTH):
        first = 2**depth - 1
        for index in seen:
            cells = bins[index]
            sums[: (first + 1) * N_BINS] = 0
            for place in range(len(rows)):
                at = np.uint32(nodes[place] * N_BINS + cells[np.uint32(rows[place])])
                sums[at, 0] += 1
                sums[at, 1] += sketch[place, 0]
                sums[at, 2] += sketch[place, 1]
                if sketch.shape[1] > 2:
                    sums[at, 3] += sketch[place, 2]
                    sums[at, 4] += sketch[place, 3]
            for node in range(first + 1):
                own = sums[node * N_BINS : (node + 1) * N_BINS]
                gain, mask = _best_split(own, is_nominal[index], shrinkage, order, keys)
                if gain > best[first + node]:
                    best[first + node] = gain
                    inputs[first + node], masks[first + node] = index, mask
        for place, row in enumerate(rows):
            split = first + nodes[place]
            nodes[place] = 2 * nodes[place] + (masks[split] >> bins[inputs[split], row] & 1)
    return inputs, masks


@subroutine()
def _best_split(
    sums: np.ndarray, is_nominal: bool, shrinkage: float, order: np.ndarray, keys: np.ndarray
) -> tuple[float, int]:
    """Find the best mask for a node's sums by bin. `order` and `keys` are working space."""
    n_used, n, h, a, b, c = 0, 0.0, 0.0, 0.0, 0.0, 0.0
    for at in range(N_BINS):
        if sums[at, 0]:
            n, h = n + sums[at, 0], h + sums[at, 1]
            a, b, c = a + sums[at, 2], b + sums[at, 3], c + sums[at, 4]
            place = n_used
            key = sums[at, 2] / (sums[at, 1] + shrinkage) if is_nominal else at
            while place and keys[place - 1] > key:  # levels are ordered by their gradients
                order[place], keys[place] = order[place - 1], keys[place - 1]
                place -= 1
            order[place], keys[place] = at, key
            n_used += 1
    best, best_mask, whole = 0.0, 0, (a * a + b * b + c * c) / (h + shrinkage)
    # In a second pass, missing values join the high bins.
    for skipped in range(1 + (sums[0, 0] > 0 and not is_nominal)):
        ln, lh, la, lb, lc, mask = 0.0, 0.0, 0.0, 0.0, 0.0, 0
        for place in range(skipped, n_used):
            at = order[place]
            ln, lh = ln + sums[at, 0], lh + sums[at, 1]
            la, lb, lc = la + sums[at, 2], lb + sums[at, 3], lc + sums[at, 4]
            mask = mask | 1 << at if is_nominal else (2 << at) - 1 - skipped
            if n - ln < _LEAST_ROWS:
                break
            if ln >= _LEAST_ROWS:
                gain = (la * la + lb * lb + lc * lc) / (lh + shrinkage) - whole
                gain += ((a - la) ** 2 + (b - lb) ** 2 + (c - lc) ** 2) / (h - lh + shrinkage)
                if gain > best:
                    best, best_mask = gain, mask
                    if not sums[0, 0]:  # a missing value, should one come, goes with most rows
                        best_mask = mask & ~1 | (2 * ln > n)
    return best, best_mask


@kernel()
def _leaves(bins: np.ndarray, inputs: np.ndarray, masks: np.ndarray) -> np.ndarray:
    nodes = np.zeros(bins.shape[1], np.uint32)
    for _ in range(_DEPTH):
        for row in range(len(nodes)):
            node = nodes[row]
            nodes[row] = 2 * node + 1 + (masks[node] >> bins[np.uint32(inputs[node]), row] & 1)
    for row in range(len(nodes)):
        nodes[row] -= _SPLITS
    return nodes


@kernel()
def _step(
    bins: np.ndarray,
    inputs: np.ndarray,
    masks: np.ndarray,
    is_held: np.ndarray,
    gradients: np.ndarray,
    curvatures: np.ndarray,
    shrinkage: float,
    scores: np.ndarray,
) -> np.ndarray:
    """Give a tree's leaves a short Newton step, add them to the scores, and return them."""
    leaf_of, n_scores = _leaves(bins, inputs, masks), scores.shape[1]
    steps, totals = np.zeros((_SPLITS + 1, n_scores)), np.full((_SPLITS + 1, n_scores), shrinkage)
    for row, leaf in enumerate(leaf_of):
        if not is_held[row]:
            for k in range(n_scores):
                steps[leaf, k] += gradients[row, k]
                totals[leaf, k] += curvatures[row, k]
    for leaf in range(len(steps)):
        for k in range(n_scores):
            steps[leaf, k] *= _RATE / totals[leaf, k]
    for row, leaf in enumerate(leaf_of):
        for k in range(n_scores):
            scores[row, k] += steps[leaf, k]
    return steps


@kernel()
def _add_trees(
    bins: np.ndarray, inputs: np.ndarray, masks: np.ndarray, leaves: np.ndarray, scores: np.ndarray
) -> None:
    for tree in range(len(inputs)):
        for row, leaf in enumerate(_leaves(bins, inputs[tree], masks[tree])):
            for k in range(scores.shape[1]):
                scores[row, k] += leaves[tree, leaf, k]
