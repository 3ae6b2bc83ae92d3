"""A seeded register of invented people, some entered several times and with slips.

Names follow a power law, a postcode decides its town, and some people share a surname and an
address. The column `entity` is the truth. Tests use this too.
"""

import numpy as np
import pandas as pd

_SYLLABLES = np.array(
    [c + v + end for c in "bdfghklmnprstvw" for v in "aeiou" for end in ("", *"nrls")]
)


def people(n_rows, seed=0, *, copies=0.6, slips=0.12, missing=0.05, full_name=False):
    """`copies` is the mean number of further rows for a person; the others are chances per cell."""
    random = np.random.default_rng(seed)
    entity = np.repeat(np.arange(n_rows), random.geometric(1 / (1 + copies), n_rows))[:n_rows]
    n_people = entity[-1] + 1

    def words(n_words, n_syllables, size, power=1.0):
        parts = random.choice(_SYLLABLES, (n_syllables, n_words))
        odds = (np.arange(n_words) + 3.0) ** -power
        known = np.array(list(map("".join, parts.T.tolist())), object)
        return known[random.choice(n_words, size, p=odds / odds.sum())]

    home = np.arange(n_people) - (random.random(n_people) < 0.02) * (np.arange(n_people) > 0)
    n_postcodes = max(20, n_people // 30)
    postcode = random.integers(n_postcodes, size=n_people)[home]
    born = np.datetime64("1930-01-01") + random.integers(27_000, size=n_people)
    numbers = random.integers(1, 200, n_people).astype(str).astype(object)
    truth = {
        "given_name": words(3000, 2, n_people),
        "surname": words(60_000, 3, n_people, 0.8)[home],
        "street": (numbers + " " + words(20_000, 2, n_people, 0.6) + " road")[home],
        "postcode": random.integers(10_000, 100_000, n_postcodes).astype(str)[postcode],
        "town": words(n_postcodes // 4, 3, n_postcodes)[postcode],
        "born": born.astype(str),
        "sex": random.choice(["female", "male"], n_people),
        "phone": random.integers(10**8, 10**9, n_people).astype(str),
    }
    columns = {}
    for name, values in truth.items():
        cells = values.astype(object)[entity]
        for row in np.flatnonzero(random.random(n_rows) < slips * (name != "sex")):
            cells[row] = _mistyped(cells[row], random)
        is_replaced = random.random(n_rows) < slips / 4
        cells[is_replaced] = random.choice(cells, is_replaced.sum())
        cells[random.random(n_rows) < missing] = None
        columns[name] = cells
    frame = pd.DataFrame(columns)
    if full_name:
        frame["full_name"] = frame["given_name"].str.cat(frame["surname"], sep=" ", na_rep="")
    return frame.assign(entity=entity).iloc[random.permutation(n_rows)].reset_index(drop=True)


def _mistyped(text, random):
    place, kind = random.integers(len(text) - 1), random.integers(4)
    other = text[random.integers(len(text))]
    a, b = text[place : place + 2]
    return text[:place] + (b + a, b, other + b, a + other + b)[kind] + text[place + 2 :]


def pairwise_scores(groups, truth, sources=None):
    """Precision, recall and F1 over all pairs of rows, or over those from different `sources`."""

    def n_equal(*labels):
        sizes = pd.DataFrame(dict(enumerate(map(np.asarray, labels)))).value_counts().to_numpy()
        return (sizes * (sizes - 1) // 2).sum()

    def n_pairs(*labels):
        return n_equal(*labels) - (0 if sources is None else n_equal(*labels, sources))

    right, found, wanted = n_pairs(groups, truth), n_pairs(groups), n_pairs(truth)
    return right / max(found, 1), right / max(wanted, 1), 2 * right / max(found + wanted, 1)
