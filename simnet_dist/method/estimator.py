"""What all estimators share: an executor, input checks, index labels and saving."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import date
from operator import attrgetter
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from simnet_dist.compute.devices import checked_device
from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.errors import InputError, SimnetError, in_python_terms, quote
from simnet_dist.store import files
from simnet_dist.table.frames import is_polars
from simnet_dist.table.read import encode
from simnet_dist.table.records import as_table
from simnet_dist.table.schema import import_name, resolve_function
from simnet_dist.table.table import Table

# These say where an estimator runs, not what it computes, so they are never saved.
_PLACEMENT = ("client", "work_dir", "n_jobs", "device")
_INPUTS = ("n_features_in_", "feature_names_in_")


class _FittedAttribute(property):
    name = ""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = self.name or name  # an alias keeps the first name

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if estimator is not None and "_model" not in vars(estimator):
            raise NotFittedError(  # also an AttributeError
                f"This {type(estimator).__name__} has no {self.name} yet. Call fit first."
            )
        return super().__get__(estimator, owner)


def fitted(source: str | Callable[[Any], Any]) -> Any:
    """Declare a fitted attribute: the model's attribute of this name, or a method's result."""
    return _FittedAttribute(attrgetter(f"_model.{source}") if isinstance(source, str) else source)


class Estimator(BaseEstimator):
    """Subclasses take `client`, `work_dir` and `n_jobs`. All that `fit` learns is in `_model`."""

    client: Any
    work_dir: Any
    n_jobs: int | None
    _model: Any
    _index: pd.Index | None  # of the fitted frame, if results name its rows; never saved

    @fitted
    def notices_(self) -> tuple[str, ...]:
        """What was decided, and what was warned of, when the fitted table was read."""
        schema = self.schema_  # type: ignore[attr-defined,unused-ignore]
        return tuple(map(in_python_terms, (*schema.notices, *schema.warnings)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted estimator to a folder or URL that `simnet_dist.load` reads.

        Parameters
        ----------
        path : path or URL

        Examples
        --------
        >>> Gower().fit(people).save("people-model")
        """
        check_is_fitted(self)
        self._save(path)

    def _save(self, path: str | os.PathLike[str], state: Any = None) -> None:
        inputs = {name: getattr(self, name) for name in _INPUTS if hasattr(self, name)}
        url, name = files.absolute(path), type(self).__name__
        self._model.save(url, self._described_params(), estimator=name, inputs=inputs, state=state)

    def _saved_params(self) -> dict[str, Any]:
        return {k: v for k, v in self.get_params(deep=False).items() if k not in _PLACEMENT}

    def _described_params(self) -> dict[str, Any]:
        return {name: _describe_param(value) for name, value in self._saved_params().items()}

    def _executor(self) -> AbstractContextManager[Executor]:
        return executor_for(self.client, self.n_jobs, self.work_dir, getattr(self, "metric", self))

    def _checked(self, X: Any, *, reset: bool, y: Any = None, others: Iterable[Any] = ()) -> Any:
        """Check `X`, and with `reset` record its columns, less those that `y` and `others` name."""
        if reset:
            for name in (*_INPUTS, "_model"):
                self.__dict__.pop(name, None)
            self._was_polars = is_polars(X)
        else:
            check_is_fitted(self)
        X = as_input(X, self)
        if (names := column_names(X)) is None:
            if isinstance(X, np.ndarray):
                validate_data(self, X, reset=reset, skip_check_array=True)
        elif reset:
            roles = [name for name in (y, *others) if isinstance(name, str)]
            names = [name for name in names if name not in roles]
            self.n_features_in_ = len(names)
            if all(isinstance(name, str) for name in names):
                self.feature_names_in_ = np.array(names, dtype=object)
        return X

    @contextmanager
    def _encoded(self, X: Any) -> Iterator[tuple[Table, Executor]]:
        """Encode checked rows by the fitted schema. They last as long as the executor."""
        with self._executor() as executor:
            yield encode(X, self._model.schema, executor), executor

    def _fitted_index(self, name: str) -> dict[str, pd.Index | None]:
        """Give `with_labels` the fitted frame's index, which a loaded estimator does not know."""
        return {name: self._index} if hasattr(self, "_index") else {}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_clone__(self) -> Self:
        detached = object.__new__(type(self))
        detached.__dict__ = {**vars(self), "client": None}  # a connection cannot be copied
        twin = BaseEstimator.__sklearn_clone__(detached)
        twin.client = self.client
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "client": None}


class Float32Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
    """A mixin for estimators whose `transform` gives distances or similarities."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def as_input(X: Any, estimator: Estimator | None = None) -> Any:
    """Check an array as scikit-learn does. Frames and paths are checked when they are read."""
    X = as_table(X)
    if column_names(X) is not None or isinstance(X, Table) or _is_location(X):
        return X
    if isinstance(X, pd.Series):
        raise InputError(
            "X is a Series, but must be a table. Pass a frame, such as df.iloc[[3]] for one "
            "row, or a dictionary."
        )
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
        X = np.array(X, dtype=object)  # NumPy would turn the numbers into text
    return check_array(X, dtype=None, ensure_all_finite=False, estimator=estimator, input_name="X")


def column_names(X: Any) -> Any:
    """List the columns of any kind of frame. Other inputs give None."""
    return getattr(X, "column_names", getattr(X, "columns", None))


@contextmanager
def executor_for(
    client: Any, n_jobs: int | None, work_dir: Any, metric: Any = None
) -> Iterator[Executor]:
    """Open the executor that these public parameters ask for, on the metric's device."""
    if isinstance(client, Executor):  # one that is open already
        yield client
        return
    try:
        device = checked_device(getattr(metric, "device", "cpu"))
        with _open_executor(
            client, n_jobs, work_dir and files.absolute(work_dir), device
        ) as opened:
            yield opened
    except SimnetError as error:
        error.args = (in_python_terms(str(error)),)
        raise


def _open_executor(client: Any, n_jobs: int | None, work_dir: Any, device: Any) -> Executor:
    if client is None:
        return ThreadExecutor(n_jobs, work_dir, device=device)
    from simnet_dist.compute.dask_executor import DaskExecutor

    return DaskExecutor(client, work_dir, device=device)


def _is_location(X: Any) -> bool:
    locations = X if isinstance(X, list | tuple) and X else [X]
    return all(isinstance(location, str | os.PathLike) for location in locations)


def _describe_param(value: Any) -> Any:
    """Turn a parameter into data that can be saved."""
    if isinstance(value, Estimator):
        return {"@estimator": {"class": type(value).__name__, "params": value._described_params()}}
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, date | np.datetime64):
        return str(value)
    if isinstance(value, BaseEstimator | str | bytes):
        return value
    if callable(value):
        return {"@function": _name_to_save(value)}
    if hasattr(value, "items"):  # a mapping or a pandas Series
        return {_describe_param(key): _describe_param(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_describe_param, value))
    if isinstance(value, Iterable) and not isinstance(value, np.ndarray):
        return list(map(_describe_param, value))
    return value


def _name_to_save(function: Callable[..., Any]) -> str:
    name = import_name(function)
    if resolve_function(name) != function:  # a wrapper or a bound method borrows another's name
        raise InputError(
            f"Cannot save the function {quote(name)}, because importing that name gives another "
            "one. Call it from a plain function at the top level of a module, and pass that."
        )
    return name


def own_index(X: Any) -> pd.Index | None:
    """Return the index of a pandas frame, unless its labels are just the positions."""
    if isinstance(X, pd.DataFrame) and not X.index.equals(pd.RangeIndex(len(X))):
        return X.index
    return None


def labels_at(index: pd.Index | None, positions: ArrayLike) -> pd.Index:
    """Look up the labels of these rows. Without an index, the positions are the labels."""
    positions = np.asarray(positions, np.int64)
    return pd.Index(positions) if index is None else index.take(positions)


def with_labels(result: pd.DataFrame, **indexes: pd.Index | None) -> pd.DataFrame:
    """Add `NAME_label` for each named column of positions, if any table has an `own_index`.

    The position -1 has a missing label.
    """
    if all(index is None for index in indexes.values()):
        return result
    added = {}
    for name, index in indexes.items():
        positions = result[name].to_numpy()
        labels = labels_at(index, positions).to_flat_index()
        if (is_absent := positions < 0).any():  # as floats, long integer labels would be rounded
            labels = labels.astype(object).where(~is_absent, None)
        added[f"{name}_label"] = labels
    return result.assign(**added)
