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
    from simnet_dist.errors import InputError, SimnetError, SimnetWarning
    from simnet_dist.estimators.classifier import SimilarityNetworkClassifier
    from simnet_dist.estimators.comparison import compare_treatments
    from simnet_dist.estimators.dann import DANN
    from simnet_dist.estimators.duplicates import find_duplicates
    from simnet_dist.estimators.gower import Gower
    from simnet_dist.estimators.imputer import GowerImputer
    from simnet_dist.estimators.kmedoids import CLARA, KMedoids
    from simnet_dist.estimators.layer import SimilarityLayer
    from simnet_dist.estimators.loading import load
    from simnet_dist.estimators.matching import match
    from simnet_dist.estimators.outliers import outlier_scores
    from simnet_dist.estimators.regressor import SimilarityNetworkRegressor
    from simnet_dist.estimators.svm_sweep import sweep_linear_svm
    from simnet_dist.report.plots import plots

else:
    # Imported on first use, so that `simnet --help` and Dask workers load only what they need.
    _HOMES = {
        "CLARA": "estimators.kmedoids",
        "DANN": "estimators.dann",
        "Gower": "estimators.gower",
        "GowerImputer": "estimators.imputer",
        "InputError": "errors",
        "KMedoids": "estimators.kmedoids",
        "SimilarityLayer": "estimators.layer",
        "SimilarityNetworkClassifier": "estimators.classifier",
        "SimilarityNetworkRegressor": "estimators.regressor",
        "SimnetError": "errors",
        "SimnetWarning": "errors",
        "compare_treatments": "estimators.comparison",
        "find_duplicates": "estimators.duplicates",
        "load": "estimators.loading",
        "match": "estimators.matching",
        "outlier_scores": "estimators.outliers",
        "plots": "report.plots",
        "sweep_linear_svm": "estimators.svm_sweep",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
