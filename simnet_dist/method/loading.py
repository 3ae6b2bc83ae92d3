"""Find a saved model, and load it alone or inside its estimator."""

import ast
import os
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.method.model import MANIFEST, Model, load_part, read_manifest
from simnet_dist.method.run_folder import latest_run
from simnet_dist.store import files
from simnet_dist.table.schema import resolve_function

_PACKAGE = Path(__file__).parents[1]
_FIRST_PARTS = ("network", "clusters")  # in this order, before any other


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
    model, saved = _open(path, part, trust)
    estimator = _estimator(saved)
    vars(estimator).update(saved["inputs"], _model=model)
    return estimator


def load_model(path: str, part: str | None = None, *, trust: bool) -> Any:
    """Load the model that `load` would, without its estimator."""
    return _open(path, part, trust)[0]


def load_models(path: str, *, trust: bool) -> list[Any]:
    """Load the model of each part, the default one first."""
    return [load_model(path, part, trust=trust) for part in _class_names(find_model(path))]


def find_model(path: str | os.PathLike[str]) -> str:
    """Find the model folder that a path means. Of scheduled runs, take the latest one's."""
    url = latest_run(files.absolute(path))
    for candidate in (url, files.join(url, "model")):
        if files.exists(files.join(candidate, MANIFEST)):
            return candidate
    raise InputError(
        f"There is no model in {url}. Give a folder that save() wrote, or that of a finished "
        "simnet run, cluster, train or embed."
    )


def _open(path: str | os.PathLike[str], part: str | None, trust: bool) -> tuple[Model, Any]:
    """Load one part's model, and return it with all that was saved in that part."""
    run = latest_run(files.absolute(path))
    url = find_model(run)
    names = _class_names(url)
    part = next(iter(names)) if part is None else part
    if part not in names:
        raise InputError(
            f"The model in {url} has no part {quote(part)}. {suggest(part, list(names))}"
        )
    kind = _model_class(names[part])
    url, part = kind.locate(run, url, part)
    saved = load_part(url, part, trust=trust)
    return kind.from_state(saved["state"]), saved


def _class_names(url: str) -> dict[str, str]:
    """Name the estimator of each part, the default part first."""
    parts = read_manifest(url)["parts"]
    return {part: parts[part]["class"] for part in (*_FIRST_PARTS, *parts) if part in parts}


@cache
def _exports() -> dict[str, str]:
    """Map each public name to its room, by the package's stub. Nothing is imported."""
    stub = ast.parse((_PACKAGE / "__init__.pyi").read_text())
    lines = [line for line in stub.body if isinstance(line, ast.ImportFrom)]
    return {each.name: str(line.module).split(".")[0] for line in lines for each in line.names}


def _model_class(estimator: str) -> type[Model]:
    """Find the model that an estimator of this name holds, in the `model.py` of its room."""
    room = _exports().get(estimator)
    if room and (_PACKAGE / room / "model.py").exists():
        for value in vars(import_module(f"simnet_dist.{room}.model")).values():
            if isinstance(value, type) and estimator in vars(value).get("estimators", ()):
                return value
    raise InputError(f"Cannot load a {quote(estimator)}. Upgrade simnet-dist.")


def _estimator(saved: dict[str, Any]) -> Any:
    """Build the unfitted estimator. Only a class that holds a model is ever called."""
    name = saved["class"]
    _model_class(name)
    room = import_module(f"simnet_dist.{_exports()[name]}.estimator")
    return getattr(room, name)(**_parameter(saved["params"]))


def _parameter(saved: Any) -> Any:
    """Restore the estimators and functions in a saved parameter."""
    if not isinstance(saved, dict):
        return saved
    if "@estimator" in saved:
        return _estimator(saved["@estimator"])
    if "@function" in saved:
        return resolve_function(saved["@function"])
    return {key: _parameter(item) for key, item in saved.items()}
