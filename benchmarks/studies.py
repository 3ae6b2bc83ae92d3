"""Observational studies for `benchmarks.match`, real and simulated, and propensity matching."""

import json

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp
from sklearn.linear_model import LogisticRegression

from benchmarks.harness import data_dir

OUTCOMES = ["Straight", "Curved", "Varying effect", "Noisy controls", "Yes or no"]
TUNING = ("lalonde", "nsw_cps", "nhefs")
# No setting was chosen on these. In each table, one value of a column marks the treated rows.
SET_ASIDE = {
    "small/bank_marketing": ("loan", "yes"),
    "small/heart_cleveland": ("exang", None),
    "small/titanic": ("sex", "female"),
    "tables/card_default": ("SEX", None),
    "tables/contraceptive": ("wife_working", None),
    "tables/german_credit": ("housing", "rent"),
    "tables/gss_wages": ("maritalcat", "Divorced"),
    "tables/insurance": ("smoker", "yes"),
}


def real_studies():
    """Yield each study's name and its two sides, without the outcome."""
    for name in TUNING:
        table = pd.read_csv(data_dir() / "jobs" / "studies" / f"{name}.csv.gz")
        is_treated = table.pop("treated") == 1
        yield name, *(table[side].drop(columns="outcome") for side in (is_treated, ~is_treated))
    for place, (column, value) in SET_ASIDE.items():
        folder, name = place.split("/")
        tables = json.loads((data_dir() / folder / "manifest.json").read_text())["tables"]
        entry = next(entry for entry in tables if entry["name"] == name)
        dtypes = dict.fromkeys([*entry["nominal"], *entry["ordinal"]], "category")
        dtypes |= dict.fromkeys(entry["numeric"], float)
        table = pd.read_csv(data_dir() / folder / entry["file"], dtype=dtypes)[list(dtypes)]
        table = table.drop(columns=[c for c in entry["nominal"] if table[c].nunique() > 50])
        value = value or table[column].value_counts().idxmin()
        is_treated = table.pop(column) == value
        yield f"{name}, {column} = {value}", table[is_treated], table[~is_treated]


def simulated(random, n_rows):
    """Return both sides of a study. The true effect on each of the `OUTCOMES` is 1."""
    age, log_income, score = random.normal(size=(3, n_rows))
    region, is_member = random.integers(5, size=n_rows), random.random(n_rows) < 0.4
    odds = 0.5 * age + 0.5 * log_income + 0.3 * (region == 0) + 0.4 * is_member - 2.4
    is_treated = random.random(n_rows) < 1 / (1 + np.exp(-odds))
    base, noise = age + log_income + 0.5 * score + is_member, random.normal(size=(5, n_rows))
    curves = 0.5 * age**2 + 0.5 * age * log_income + np.maximum(log_income, 0) * is_member
    chance = 0.8 / (1 + np.exp(1 - base)) + 0.1 * is_treated
    outcomes = (
        base + is_treated + noise[0],
        base + curves + is_treated + noise[1],
        base + is_treated * (1 + score + noise[2]) + noise[3],
        0.2 * base + is_treated + np.where(is_treated, 0.3, 2) * noise[4],  # reuse matters most
        10.0 * (random.random(n_rows) < chance),
    )
    table = pd.DataFrame({"age": 45 + 12 * age, "income": np.exp(10 + log_income), "score": score})
    table = table.assign(region=np.array(list("ABCDE"))[region], member=is_member)
    table = table.assign(**dict(zip(OUTCOMES, outcomes, strict=True)))
    return table[is_treated], table[~is_treated]


def by_propensity(a, b, C=1e4):
    """Match greedily on the logit of a main-effects model, highest first, as MatchIt does."""
    numbers = pd.get_dummies(pd.concat([a, b]), dtype=float)
    filled = np.hstack([numbers.fillna(numbers.mean()), numbers.isna()])
    filled = (filled - filled.mean(axis=0)) / np.maximum(filled.std(axis=0), 1e-9)
    is_treated = np.arange(len(filled)) < len(a)
    model = LogisticRegression(C=C, solver="newton-cholesky", tol=1e-8).fit(filled, is_treated)
    treated, controls = np.split(model.decision_function(filled), [len(a)])
    rows, matches = np.argsort(-treated), []
    for row in rows:
        matches.append(np.abs(controls - treated[row]).argmin())
        controls[matches[-1]] = np.inf
    return pd.DataFrame({"row": rows, "match": matches})


def balance_of(a, b, pairs):
    """The largest standardised difference, and the largest Kolmogorov-Smirnov distance."""
    numbers = pd.get_dummies(pd.concat([a, b]), dtype=float)
    treated, controls = numbers.iloc[pairs["row"]], numbers.iloc[len(a) + pairs["match"]]
    spread = numbers[: len(a)].std()
    gaps = (treated.mean() - controls.mean()).abs() / spread.where(spread > 0, numbers.std())
    shares = (
        ks_2samp(treated[name], controls[name], method="asymp", nan_policy="omit")
        for name in numbers
    )
    return gaps.max(), max(share.statistic for share in shares)
