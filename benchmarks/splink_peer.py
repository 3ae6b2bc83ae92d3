"""Splink on the linkage tables, with the blocking rules and comparisons that it needs by hand.

Everything is fitted without labels. Rows are then grouped at each of three match probabilities.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import splink.comparison_library as cl
from splink import DuckDBAPI, Linker, SettingsCreator, block_on


def _edits(name, *most):
    return cl.LevenshteinAtThresholds(name, most).configure(term_frequency_adjustments=True)


def _exact(name):
    return cl.ExactMatch(name).configure(term_frequency_adjustments=True)


def _febrl():
    comparisons = [cl.NameComparison(name) for name in ("given_name", "surname")]
    comparisons += [_edits(name, 1, 2) for name in ("date_of_birth", "soc_sec_id", "postcode")]
    comparisons += [_edits(name, 2, 4) for name in ("address_1", "address_2", "suburb")]
    comparisons += [_exact("street_number"), _exact("state")]
    rules = ["given_name", "surname", "date_of_birth", "soc_sec_id", "postcode", "address_1"]
    return comparisons, rules, ["soc_sec_id", "given_name surname date_of_birth"], rules[2:4]


def _historical():
    comparisons = [cl.NameComparison(name) for name in ("first_name", "surname")]
    comparisons += [_edits(name, 1, 2) for name in ("dob", "postcode_fake")]
    comparisons += [_exact(name) for name in ("birth_place", "occupation", "gender")]
    rules = ["first_name surname", "surname dob", "first_name dob", "postcode_fake"]
    rules += ["dob birth_place", "surname birth_place", "surname occupation"]
    rules += ["first_name birth_place"]
    sure = ["first_name surname dob", "surname postcode_fake", "dob postcode_fake"]
    return comparisons, rules, sure, ["first_name surname", "dob"]


def _restaurants():
    comparisons = [cl.JaroWinklerAtThresholds(name) for name in ("name", "addr")]
    comparisons += [_edits("phone", 2), _edits("city", 5), _exact("type")]
    return comparisons, ["name", "addr", "city", "type"], ["name"], ["name", "addr"]


def _people():
    comparisons = [cl.NameComparison(name) for name in ("given_name", "surname")]
    comparisons += [_edits(name, 1, 2) for name in ("street", "postcode", "born", "phone")]
    rules = ["phone", "surname born", "given_name born", "surname postcode", "street town"]
    rules += ["born postcode", "given_name street", "given_name postcode"]
    return [*comparisons, _exact("sex")], rules, ["phone born"], ["phone", "surname born"]


def _survey():
    comparisons = [_exact(name) for name in ("x0", "x1", "c2", "x3", "x4", "c5", "x6", "x7", "x9")]
    rules = ["name", "x0 x3", "x6 x9"]
    return [cl.NameComparison("name"), *comparisons], rules, ["name x0"], rules[:2]


_MODELS = {
    "survey": _survey,
    "people": _people,
    "febrl3": _febrl,
    "febrl4a": _febrl,
    "historical_50k": _historical,
    "fodors": _restaurants,
}


def splink_groups(frame, name, thresholds=(0.5, 0.9, 0.99)):
    comparisons, *lists = _MODELS[name]()
    rules, sure, training = ([block_on(*rule.split()) for rule in rules] for rules in lists)
    settings = SettingsCreator("dedupe_only", comparisons, rules)
    rows = DuckDBAPI().register(frame.assign(unique_id=np.arange(len(frame))))
    linker = Linker(rows, settings, log_level="ERROR")
    linker.training.estimate_probability_two_random_records_match(sure, recall=0.7)
    linker.training.estimate_u_using_random_sampling(max_pairs=2e6, seed=0)
    for rule in training:
        linker.training.estimate_parameters_using_expectation_maximisation(rule)
    pairs = linker.inference.predict(threshold_match_probability=0.1)
    cluster = linker.clustering.cluster_pairwise_predictions_at_threshold
    found = (cluster(pairs, least).as_pandas_dataframe() for least in thresholds)
    return [groups.sort_values("unique_id")["cluster_id"].to_numpy() for groups in found]


if __name__ == "__main__":  # TABLE OUT, for the invented people
    [groups] = splink_groups(pd.read_parquet(sys.argv[1]), "people", [0.9])
    pd.DataFrame({"group": groups}).to_parquet(Path(sys.argv[2], "duplicates.parquet"))
