"""Similarity learning on real tables, from a laptop to a cluster."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

__all__ = [
    "CLARA",
    "DANN",
    "Gower",
    "GowerImputer",
    "InputError",
    "KMedoids",
    "SimilarityLayer",
    "SimilarityNetworkClassifier",
    "SimilarityNetworkRegressor",
    "SimnetError",
    "SimnetWarning",
    "compare_treatments",
    "find_duplicates",
    "load",
    "match",
    "outlier_scores",
    "plots",
    "sweep_linear_svm",
]

if TYPE_CHECKING:
    from simnet_dist.cluster.estimator import CLARA, KMedoids
    from simnet_dist.dann.estimator import DANN, sweep_linear_svm
    from simnet_dist.duplicates.estimator import find_duplicates
    from simnet_dist.errors import InputError, SimnetError, SimnetWarning
    from simnet_dist.gower.estimator import Gower
    from simnet_dist.impute.estimator import GowerImputer
    from simnet_dist.matching.estimator import match
    from simnet_dist.method.loading import load
    from simnet_dist.network.estimator import (
        SimilarityLayer,
        SimilarityNetworkClassifier,
        SimilarityNetworkRegressor,
        compare_treatments,
    )
    from simnet_dist.outliers.estimator import outlier_scores
    from simnet_dist.run.page import plots

else:
    # Imported on first use, so that `simnet --help` and Dask workers load only what they need.
    _HOMES = {
        "CLARA": "cluster.estimator",
        "DANN": "dann.estimator",
        "Gower": "gower.estimator",
        "GowerImputer": "impute.estimator",
        "InputError": "errors",
        "KMedoids": "cluster.estimator",
        "SimilarityLayer": "network.estimator",
        "SimilarityNetworkClassifier": "network.estimator",
        "SimilarityNetworkRegressor": "network.estimator",
        "SimnetError": "errors",
        "SimnetWarning": "errors",
        "compare_treatments": "network.estimator",
        "find_duplicates": "duplicates.estimator",
        "load": "method.loading",
        "match": "matching.estimator",
        "outlier_scores": "outliers.estimator",
        "plots": "run.page",
        "sweep_linear_svm": "dann.estimator",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
