"""Similarity learning on real tables, from a laptop to a cluster."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that `simnet --help` and Dask workers load only what they need.
_HOMES = {
    "CLARA": "estimators.kmedoids",
    "DANN": "estimators.dann",
    "Gower": "estimators.gower",
    "InputError": "errors",
    "KMedoids": "estimators.kmedoids",
    "SimilarityLayer": "estimators.layer",
    "SimilarityNetworkClassifier": "estimators.classifier",
    "SimnetError": "errors",
    "SimnetWarning": "errors",
    "compare_treatments": "estimators.comparison",
    "load": "estimators.loading",
    "plots": "report.plots",
    "sweep_linear_svm": "estimators.svm_sweep",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
