"""What `benchmarks.survey` runs: each feature's call, command, flow and peers.

A peer that would take minutes does a part of the work, and returns a `Part`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein
from sklearn.impute import KNNImputer
from sklearn.neural_network import MLPClassifier

import simnet_dist as sd
from benchmarks import boosting, groups, impute, lookalikes, outliers, studies
from benchmarks.gower import faiss, for_faiss
from benchmarks.harness import best_time
from benchmarks.splink_peer import splink_groups

_PEER_CELLS = 5e7


@dataclass
class Part:
    """What a peer's work on a sample says of the whole: the seconds to add to those it took."""

    seconds: float


def scaled(work, n_rows, row_cost):
    """Do `work(n)` for as many rows as are affordable."""
    n = int(np.clip(_PEER_CELLS // row_cost, 1, n_rows))
    return Part(best_time(partial(work, n), 1)[0] * (n_rows / n - 1))


def as_categories(X):
    return X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))


def faiss_search(X, among=None, k=11):
    rows = for_faiss(pd.concat([X, among]))
    index = faiss.IndexFlat(rows.shape[1], faiss.METRIC_GOWER)
    index.add(known := rows if among is None else rows[len(X) :])
    return scaled(lambda n: index.search(rows[:n], k), len(X), known.size)


def faiss_distances(new, X):
    rows = for_faiss(pd.concat([new, X]))
    distances = partial(faiss.pairwise_distances, xb=rows[len(new) :], metric=faiss.METRIC_GOWER)
    return scaled(lambda n: distances(rows[:n]), len(new), X.size)


def faiss_and_edits(X):
    names = X["name"].fillna("").tolist()
    edits = partial(process.cdist, choices=names, scorer=Levenshtein.normalized_distance)
    texts = scaled(lambda n: edits(names[:n]), len(X), 10 * len(X))
    return Part(texts.seconds + faiss_search(X.drop(columns="name")).seconds)


def booster(labelled):
    X = as_categories(labelled.drop(columns="label"))
    return boosting.hist_boosting(False, X, labelled["label"], X)[0]


def booster_predicts(labelled, X):
    fitting, model = best_time(partial(booster, labelled), 1)
    model.predict_proba(as_categories(X))
    return Part(-fitting)


def perceptron(labelled):
    inputs = outliers.features(labelled.drop(columns="label"))
    MLPClassifier(early_stopping=True, random_state=0).fit(inputs, labelled["label"] == "yes")


def boosted_columns(X):
    return scaled(partial(impute.boosted, as_categories(X)), X.shape[1], 40 * X.size)


def nearest_imputer(X):
    imputer = KNNImputer().fit(rows := np.hstack(groups.encode(as_categories(X))))
    return scaled(lambda n: imputer.transform(rows[:n]), len(X), len(X) * 10)


def shallow_boosting(few, many):
    both = as_categories(pd.concat([few, many]))
    lookalikes.METHODS["Shallow boosting"](both[: len(few)], both[len(few) :], None)


def splink(*frames):
    if frames[0].shape[1] > 20:  # its rules are written by hand, for a few columns
        return Part(np.inf)
    return splink_groups(pd.concat(frames, ignore_index=True), "survey", [0.9])


def searched(X, types=None, **where):
    (gower := sd.Gower(types=types, **where).fit(X)).kneighbors(n_neighbors=10)
    return gower


def measured(new, X, **where):
    (gower := sd.Gower(**where).fit(X)).transform(new)
    return gower


def filled(X, **where):
    (imputer := sd.GowerImputer(**where)).fit_transform(X)
    return imputer


def fitted(kind, *arguments, **settings):
    return lambda X, **where: kind(*arguments, random_state=0, **where).fit(X, **settings)


@dataclass
class Feature:
    tables: str  # the names of those that `call` and the peers get
    call: Callable | None  # also gets n_jobs or a client
    command: str | None  # {NAME} is a table's file, or the folder of that feature's command
    peers: dict[str, Callable]
    serve: str | None = None  # the method that takes one dict, of what `call` returns
    flow: str | None = None
    model: str | None = None  # the feature whose result `call` gets first


def predicted(model, _labelled, X, **where):
    model.set_params(**{"client": None} | where).predict_proba(X)
    return model.set_params(client=None, n_jobs=1)


FEATURES = {
    "distances": Feature("new X", measured, None, {"Faiss": faiss_distances}, "transform"),
    "neighbours": Feature("X", searched, "neighbors {X}", {"Faiss": faiss_search}, "kneighbors"),
    "text": Feature(
        "text",
        partial(searched, types={"name": "text"}),
        "neighbors {text} --type name=text",
        {"Faiss + RapidFuzz": faiss_and_edits},
        "kneighbors",
    ),
    "clusters": Feature(
        "X",
        fitted(sd.KMedoids, 8),
        "cluster {X} -k 8",
        {"k-means": lambda X: groups.one_hot_k_means(as_categories(X), 8)},
        "predict",
        "pipeline",
    ),
    "train": Feature(
        "labelled",
        fitted(sd.SimilarityNetworkClassifier, y="label"),
        "train {labelled} --target label",
        {"Boosting": booster},
    ),
    "predict": Feature(
        "labelled X",
        predicted,
        "predict {train} {X}",
        {"Boosting": booster_predicts},
        "predict_proba",
        "scoring",
        "train",
    ),
    "embed": Feature(
        "labelled",
        fitted(sd.DANN, y="label"),
        "embed {labelled} --target label",
        {"Perceptron": perceptron},
        "transform",
        "dann_sweep",
    ),
    "match": Feature(
        "few many", sd.match, "match {few} {many}", {"Propensity": studies.by_propensity}
    ),
    "impute": Feature(
        "X",
        filled,
        "impute {X}",
        {"KNNImputer": nearest_imputer, "LightGBM": boosted_columns},
        "transform",
    ),
    "duplicates": Feature(
        "named", sd.find_duplicates, "duplicates {named}", {"Faiss": faiss_search, "Splink": splink}
    ),
    "link": Feature(
        "left right", sd.link, "link {left} {right}", {"Faiss": faiss_search, "Splink": splink}
    ),
    "outliers": Feature("X", sd.outlier_scores, "outliers {X}", {"Forest": outliers.forest}),
    "lookalikes": Feature(
        "few many", sd.lookalikes, "lookalikes {few} {many}", {"Boosting": shallow_boosting}
    ),
    "drift": Feature("new", None, "drift {clusters} {new}", {}),
    "update": Feature("new", None, "update {clusters} {new}", {}, flow="pipeline"),
}
