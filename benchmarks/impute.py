"""The imputer beside a LightGBM model for each column: errors, and CPU seconds.

python -m benchmarks.impute [tables] [further] [set-aside] [large]

The tables of `set-aside` played no part in choosing the method or its constants.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.harness import best_time, data_dir
from benchmarks.job_tables import print_scores, public_table
from simnet_dist import GowerImputer, SimnetWarning

PARTS = {
    "tables": "german_credit contraceptive hpc_jobs vowel card_default police_stops storm_status "
    "diamonds ames bike_sharing gss_wages insurance concrete",
    "further": "anneal california abalone sick kr_vs_kp segment credit_approval heart_cleveland "
    "hepatitis cylinder_bands mammographic titanic bank_marketing soybean",
    "set-aside": "athletes dermatology diabetes ecoli hawks households mushroom olive penguins "
    "votes zoo",
    "large": "diamonds card_default",
}


def holed_table(name, n_rows):
    """A table, and the same with 15% of its cells hidden."""
    if name in PARTS["set-aside"].split():
        frame = pd.read_csv(data_dir() / "groups" / f"{name}.csv.gz")
        frame = frame.drop(columns="group", errors="ignore")
        frame = frame.apply(lambda c: c.astype(float if c.dtype.kind in "if" else "category"))
    else:
        frame = public_table(name, n_rows)[0]
    frame, random = frame.loc[:, frame.nunique() > 1], np.random.default_rng(1)
    return frame, frame.mask(random.random(frame.shape) < 0.15)


def boosted(holed, n_columns=None):
    """Fill the first columns, or all, by LightGBM at its defaults, from the rows that have them."""
    from lightgbm import LGBMClassifier, LGBMRegressor

    filled, inputs = holed.copy(), holed.set_axis(range(holed.shape[1]), axis=1)
    for place, (name, cells) in enumerate(holed.iloc[:, :n_columns].items()):
        lacks, others = cells.isna(), inputs.drop(columns=place)
        model = (LGBMRegressor if cells.dtype == float else LGBMClassifier)(n_jobs=1, verbose=-1)
        if lacks.any():
            model.fit(others[~lacks], cells[~lacks].to_numpy())
            filled.loc[lacks, name] = model.predict(others[lacks])
    return filled


def ours(holed):
    return GowerImputer(n_jobs=1).fit_transform(holed)


def errors(frame, holed, filled):
    """Means over columns: the RMSE in standard deviations, and the share of wrong categories."""
    is_hidden, numbers = holed.isna() & frame.notna(), frame.select_dtypes("number")
    misses = ((filled[numbers.columns] - numbers) / numbers.std()).where(is_hidden)
    labels = [name for name in filled if name not in numbers]
    wrong = [(filled[name] != frame[name])[is_hidden[name]].mean() for name in labels]
    return np.sqrt((misses**2).mean()).mean(), np.nanmean(wrong) if wrong else np.nan


def compare(names, n_rows):
    rows = {}
    for name in names:
        frame, holed = holed_table(name, n_rows)
        runs = (best_time(partial(method, holed), repeats=1) for method in (ours, boosted))
        found = [(*errors(frame, holed, filled), seconds) for seconds, filled in runs]
        rows[name] = np.transpose(found).ravel()
    header = [f"{what}: ours" for what in ("Numbers", "Categories", "Seconds")]
    print_scores([cell for first in header for cell in (first, "LightGBM")], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    warnings.simplefilter("ignore", SimnetWarning)
    with threadpool_limits(1):  # idle threads would spin on the peer's clock
        ours(holed_table("diamonds", 10_000)[1])  # loads the kernels
        for part in parser.parse_args().parts:
            compare(PARTS[part].split(), 50_000 if part == "large" else 3000)


if __name__ == "__main__":
    main()
