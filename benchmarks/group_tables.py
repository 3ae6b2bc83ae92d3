"""Tables whose groups are known: those that the defaults were tuned on, and others set aside.

No setting was chosen on the planted tables or on those of `set_aside`. Keep it so.
"""

import gzip
import json
from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.harness import data_dir

MOST_ROWS = 2_000
PLANTED_ROWS = 1_500
PLANTED_COUNTS = (3, 4, 6)  # a table of each kind for each number of groups
_BLANK_IS_MISSING = {"keep_default_na": False, "na_values": ""}


@dataclass
class Problem:
    name: str
    X: pd.DataFrame  # nominal columns are categories, and ordinal ones ordered categories
    truth: np.ndarray

    @property
    def k(self):
        return len(np.unique(self.truth))


def tuned_on():
    folder = data_dir() / "groups"
    for name, nominal in json.loads((folder / "categories.json").read_text()).items():
        dtypes = dict.fromkeys([*nominal, "group"], "category")
        X = pd.read_csv(folder / f"{name}.csv.gz", dtype=dtypes, **_BLANK_IS_MISSING)
        yield _public(name, X, X.pop("group"))


def households():
    """A customer table without known groups, and the three columns that segments should explain."""
    X = pd.read_csv(data_dir() / "groups" / "households.csv.gz", **_BLANK_IS_MISSING)
    outcomes = X[["spend", "recency_days"]].assign(redeemed=X["redeemed"] == "yes")
    return _words_as_categories(X.drop(columns=["household_id", "redeemed"])), outcomes


def set_aside():
    for name in ("soybean", "hepatitis", "mammographic", "credit_approval"):
        yield _public(name, *_from_manifest("small", name))
    X, vowel = _from_manifest("tables", "vowel")
    yield _public("vowel", X.drop(columns=["speaker", "sex"]), vowel)

    paths = [data_dir() / "uci" / f"audiology.standardized.{part}" for part in ("data", "test")]
    X = pd.concat(pd.read_csv(path, header=None, na_values="?") for path in paths)
    yield _public("audiology", X.iloc[:, :69].astype("category").add_prefix("sign"), X[70])

    bits, junction = _proben1("gene")
    bases = pd.DataFrame(np.array(list("abcd"))[(2 * bits[:, ::2] + bits[:, 1::2]).astype(int)])
    yield _public("gene", bases.astype("category").add_prefix("base"), junction)

    values, diagnosis = _proben1("thyroid")
    X = pd.DataFrame(values).add_prefix("input")
    X = X.apply(lambda x: _flag(x == 1) if x.isin([0, 1]).all() else x)
    yield _public("thyroid", _words_as_categories(X), diagnosis)


def _public(name, X, truth):
    """Shuffle the rows, since some files are sorted by class, and keep at most `MOST_ROWS`."""
    rows = np.random.default_rng(0).permutation(len(X))[:MOST_ROWS]
    return Problem(name, X.iloc[rows].reset_index(drop=True), pd.factorize(truth)[0][rows])


def _from_manifest(folder, name):
    entries = json.loads((data_dir() / folder / "manifest.json").read_text())["tables"]
    entry = next(entry for entry in entries if entry["name"] == name)
    dtypes = dict.fromkeys(entry["nominal"], "category")
    dtypes |= {n: pd.CategoricalDtype(order, True) for n, order in entry["ordinal"].items()}
    X = pd.read_csv(data_dir() / folder / entry["file"], dtype=dtypes, **_BLANK_IS_MISSING)
    return X, X.pop(entry["target"])


def _proben1(name):
    """The inputs and classes of a training file."""
    text = gzip.decompress((data_dir() / "proben1" / f"{name}.train.gz").read_bytes())
    numbers = np.array(text.split(), dtype=float)
    n_rows, n_inputs = numbers[:2].astype(int)
    rows = numbers[3:].reshape(n_rows, -1)
    return rows[:, :n_inputs], rows[:, n_inputs:].argmax(axis=1)


def _correlated(rng, group, k):
    """Eight numbers that share two factors within each group, and one category."""
    shared = rng.normal(size=(len(group), 2)) @ rng.normal(0, 0.8, (2, 8))
    numbers = rng.normal(0, 1, (k, 8))[group] + shared + rng.normal(0, 0.6, shared.shape)
    return pd.DataFrame(numbers).add_prefix("size").assign(line=_category(rng, group, k, 4))


def _heavy_tails(rng, group, k):
    """Three numbers with Student's noise of 2 degrees, three log-logistic, and two categories."""
    shape = len(group), 3
    changes = rng.normal(0, 2.5, (k, 3))[group] + rng.standard_t(2, shape)
    claims = np.exp(rng.normal(5, 1, (k, 3))[group] + rng.logistic(0, 0.4, shape))
    X = pd.DataFrame(changes).add_prefix("change").join(pd.DataFrame(claims).add_prefix("claim"))
    return X.assign(cover=_category(rng, group, k, 3), agent=_category(rng, group, k, 5))


def _counts(rng, group, k):
    """Ten Poisson counts, many of them zero, which rise together with each row's activity."""
    activity = rng.gamma(5, 1 / 5, (len(group), 1))
    rates = np.exp(rng.normal(0.3, 0.8, 10) + rng.normal(0, 0.8, (k, 10)))
    return pd.DataFrame(rng.poisson(rates[group] * activity)).add_prefix("visits")


def _many_flags(rng, group, k):
    """Forty flags, of which 16 depend on the group, and two numbers that do not."""
    chances = np.hstack([rng.beta(0.6, 1, (k, 16)), np.tile(rng.uniform(0.03, 0.5, 24), (k, 1))])
    X = pd.DataFrame(_flag(rng.random((len(group), 40)) < chances[group])).add_prefix("has")
    return X.assign(age=rng.integers(18, 80, len(group)), bill=rng.gamma(2, 30, len(group)))


def planted():
    kinds = {
        "correlated": _correlated,
        "heavy tails": _heavy_tails,
        "counts": _counts,
        "many flags": _many_flags,
    }
    for number, (name, draw) in enumerate(kinds.items()):
        for k in PLANTED_COUNTS:
            rng = np.random.default_rng([number, k])
            sizes = np.geomspace(1, 4, k)  # the largest group is four times the smallest
            group = rng.choice(k, PLANTED_ROWS, p=sizes / sizes.sum())
            yield Problem(f"{name}, {k}", _words_as_categories(draw(rng, group, k).round(3)), group)


def without_groups():
    """Three single clouds: six correlated numbers, two of them skewed, and unrelated categories."""
    for seed in range(3):
        rng, group = np.random.default_rng([99, seed]), np.zeros(PLANTED_ROWS, dtype=int)
        numbers = rng.normal(size=(len(group), 1)) * rng.uniform(0.3, 1.2, 6)
        numbers += rng.normal(size=numbers.shape)
        numbers[:, :2] = np.exp(4 + 0.7 * numbers[:, :2])
        X = pd.DataFrame(numbers.round(3)).add_prefix("size")
        X = X.assign(**{f"kind{levels}": _category(rng, group, 1, levels) for levels in (2, 3, 5)})
        yield Problem(f"no groups, seed {seed}", _words_as_categories(X), group)


def _category(rng, group, k, n_levels):
    """Draw a level for each row, by a softmax of its group's random preferences."""
    utility = rng.normal(size=(k, n_levels))[group] + rng.gumbel(size=(len(group), n_levels))
    return np.array(list("ABCDE"))[utility.argmax(axis=1)]


def _flag(is_set):
    return np.where(is_set, "yes", "no")


def _words_as_categories(X):
    return X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
