"""Load a saved estimator or the model of a run."""

import os
from collections.abc import Iterator
from typing import Any

import simnet_dist
from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.method import model
from simnet_dist.method.estimator import Estimator
from simnet_dist.method.run_folder import latest_run
from simnet_dist.store import files
from simnet_dist.table.schema import Schema, resolve_function

_CLASSES = (
    *("CLARA", "DANN", "Gower", "GowerImputer", "KMedoids", "SimilarityLayer"),
    *("SimilarityNetworkClassifier", "SimilarityNetworkRegressor"),
)
_PREFERRED_PARTS = ("estimator", "network", "clusters", "dann")
COMPARABLES = "comparables"  # in a run folder: its network, saved with the learning rows


def load(path: str | os.PathLike[str], *, part: str | None = None, trust: bool = False) -> Any:
    """Load what `save` wrote, a run folder, or a run's `model` folder.

    Parameters
    ----------
    path
        A folder or fsspec URL. A run's network has its comparables; its `model` folder has none.
    part
        Which model of a run: "network", "clusters" or "dann". By default, the first of these
        that the run has.
    trust
        Allow importing the functions that the model names. Importing runs their module's code.

    Returns
    -------
    estimator
        Fitted, and of the class that was saved.

    Examples
    --------
    >>> KMedoids(2).fit(people).save("groups")
    >>> load("groups").n_clusters_
    2
    """
    folder = latest_run(files.absolute(path))
    url = find_model(folder)
    parts = _model_parts(url)
    if part is not None and part not in parts:
        raise InputError(f"The model in {url} has no part {quote(part)}. {suggest(part, parts)}")
    part = part or parts[0]
    if part == "network" and _has_same_network(whole := files.join(folder, COMPARABLES), url):
        url, part = whole, "estimator"
    described = model.load_part(url, part)
    check_trust(described, url, trust)
    return _build(described)


def check_trust(described: Any, url: str, trust: bool) -> None:
    if not trust and (functions := sorted(set(_function_names(described)))):
        raise InputError(
            f"The model in {url} imports {', '.join(map(quote, functions))}, which runs code. "
            "If you trust it, pass trust=True (--trust on the command line)."
        )


def load_models(path: str, *, trust: bool) -> list[Any]:
    """The model of each part, without its estimator."""
    return [load(path, part=part, trust=trust)._model for part in _model_parts(find_model(path))]


def find_model(path: str | os.PathLike[str]) -> str:
    """The model folder that a path means. In a folder of scheduled runs, the latest one's."""
    url = latest_run(files.absolute(path))
    for candidate in (url, files.join(url, "model")):
        if files.exists(files.join(candidate, model.MANIFEST)):
            return candidate
    raise InputError(
        f"There is no model in {url}. Give a folder that save() wrote, or that of a finished "
        "simnet run, cluster, train or embed."
    )


def _model_parts(url: str) -> list[str]:
    present = model.read_manifest(url)["parts"]
    return [name for name in _PREFERRED_PARTS if name in present]


def _has_same_network(whole: str, url: str) -> bool:
    """While a run trains again, its comparables are newer than its model."""
    from simnet_dist.network.model import ROW_KEYS  # other models need none of its imports

    if not files.exists(files.join(whole, model.MANIFEST)):
        return False
    state = model.read_manifest(url)["parts"]["network"]["state"]
    other = model.read_manifest(whole)["parts"].get("estimator", {}).get("state", {})
    return all(other.get(key) == state[key] for key in state.keys() - set(ROW_KEYS))


def _function_names(value: Any) -> Iterator[str]:
    if isinstance(value, Schema):
        functions = (value.similarity, *(column.similarity for column in value.columns))
        yield from map(str, filter(None, functions))
    elif isinstance(value, dict):
        if "@function" in value:
            yield value["@function"]
        yield from _function_names(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _function_names(item)


def _build(described: dict[str, Any]) -> Estimator:
    if described["class"] not in _CLASSES:
        raise InputError(f"Cannot load a {quote(described['class'])}. Upgrade simnet-dist.")
    estimator = getattr(simnet_dist, described["class"])(**_revive(described["params"]))
    if "state" in described:
        for name, value in described["inputs"].items():
            setattr(estimator, name, value)
        estimator._model = estimator._model_class.from_state(_revive(described["state"]))
    return estimator


def _revive(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if "@estimator" in value:
        return _build(value["@estimator"])
    if "@function" in value:
        return resolve_function(value["@function"])
    return {key: _revive(item) for key, item in value.items()}
