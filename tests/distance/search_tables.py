"""Seeded tables to search, and the right answer from a whole matrix."""

from functools import cache

import numpy as np
import pandas as pd

from tests.distance.tables import KINDS, Sample, mixed

IN_KERNEL = [name for name in KINDS if name != "tags"]


def by_sorting(distances, k):
    indices = np.argsort(distances, axis=1, kind="stable")[:, :k]
    nearest = np.take_along_axis(distances, indices, axis=1)
    return nearest, np.where(np.isnan(nearest), -1, indices)


def grouped(n_rows, seed=0):
    generator = np.random.default_rng(seed)
    group = generator.integers(20, size=n_rows)
    numbers = generator.normal(size=(n_rows, 3)) + group[:, None] % [3, 5, 7]
    frame = pd.DataFrame(numbers, columns=list("xyz")).assign(kind=[f"k{g % 6}" for g in group])
    return frame.mask(generator.random(frame.shape) < 0.01)


def similar_initial(a, b):
    return np.where(a == b, 1, np.where(a.str[1] == b.str[1], 0.5, np.where(a < "k2", np.nan, 0)))


@cache
def _pool():
    return mixed(1500, gaps=0).frame


def random_case(seed):
    """Few columns, so that a box decides much, and a wrong bound loses a neighbour."""
    pool, chance = _pool(), np.random.default_rng(seed)
    names = list(KINDS)
    names = {names[seed % len(names)], *chance.choice(IN_KERNEL, chance.integers(4)).tolist()}
    names = sorted(names | ({"number"} if names == {"tags"} else set()))
    n_distinct, n_rows = chance.choice([5, 60, 1200], p=[0.2, 0.2, 0.6]), chance.integers(70, 1400)
    rows = pool.loc[chance.integers(n_distinct, size=n_rows), names].reset_index(drop=True)
    new = pool.loc[1200:1260, names].copy()
    for name, strange in {"number": 1e12, "tails": -1e200, "ratio": 1e-90, "colour": "new"}.items():
        if name in new:
            new.loc[::7, name] = strange
    shares = chance.choice([0, 0.03, 0.5], len(names))
    rows, new = (frame.mask(chance.random(frame.shape) < shares, None) for frame in (rows, new))
    weights = [{}, dict(zip(names, chance.uniform(0.2, 3, len(names)), strict=True))][seed % 2]
    if seed % 7 == 0:  # too far apart for 32 bits
        weights = {names[0]: 1e4}
    options = {"gaps": chance.choice(["skip", "expected"]).item()}
    if "code" in names and len(names) > 1 and chance.random() < 0.5:
        options["similarity"] = {"code": similar_initial}
    return Sample(rows, weights).gower(**options), rows, new, chance


def case_with_texts(seed):
    """Texts of up to three machine words, near and far apart, and new ones with unseen letters."""
    gower, rows, new, chance = random_case(13 * seed + (0, 5, 12)[seed % 3])
    sizes = (1, 9, 63, 64, 65, 150) if seed % 4 == 3 else (1, 2, 5, 9, 20, 31, 32, 33, 70)
    stems = ["".join(chance.choice(list("abcé日 "), size)) for size in sizes]
    types = dict([("name", "text"), ("title", "words"), ("note", "text")][: 1 + seed % 3])

    def with_texts(frame, letters):
        def draw():
            stem, at = chance.choice(stems).item(), chance.integers(140)
            return stem[:at] + chance.choice(letters) + stem[at + chance.integers(3) :]

        texts = pd.DataFrame({name: [draw() for _ in frame.index] for name in types}, frame.index)
        return frame.join(texts.mask(chance.random(texts.shape) < 0.1))

    weights = {name: 0.3 if name == "title" else 2 for name in types}
    gower.set_params(types=gower.types | types, weights=gower.weights | weights)
    return gower, with_texts(rows[:300], ["", "a", "bc"]), with_texts(new, ["", "a", "zq"]), chance
