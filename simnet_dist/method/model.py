"""The base of all models, and the folders in which they are saved.

A folder has `model.json` and, beside it, files that are named after their content. It has named
parts, each one model with the name and parameters of its estimator. `model.json` is replaced
last, so a failed save leaves the earlier model whole, on object stores too.
"""

import hashlib
import io
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simnet_dist.errors import DamagedDataError, InputError, quote
from simnet_dist.method import migrate
from simnet_dist.store import files
from simnet_dist.store.parquet import read_parquet
from simnet_dist.store.version import FORMAT_VERSION, check_format, format_stamp
from simnet_dist.table import schema_file
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Table

MANIFEST = "model.json"
OWN_PART = "estimator"  # the only part of what an estimator saves; a run has one for each stage
_PAYLOAD = re.compile(r"[0-9a-f]{24}\.(parquet|toml|json)")


class Model:
    """All that a method's `fit` learns. Subclasses are dataclasses in their room's `model.py`."""

    estimators: ClassVar[tuple[str, ...]]  # the public classes that hold it; runs name the first

    def columns(self, rows: Table) -> dict[str, Any]:
        """Compute the result columns of encoded rows. A model that predicts nothing has none."""
        return {}

    def state(self) -> dict[str, Any]:
        """Return what is saved: JSON values, tuples, NumPy arrays and schemas."""
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)

    def parameters(self, options: Any, seed: int) -> dict[str, Any]:
        """Translate a run's options into the parameters of an estimator that fits the same."""
        raise NotImplementedError(f"No run saves a {type(self).__name__}.")

    def save(
        self,
        url: str,
        parameters: Mapping[str, Any],
        *,
        part: str = OWN_PART,
        estimator: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        state: Mapping[str, Any] | None = None,
    ) -> None:
        """Write a folder from which `load` makes an estimator with these `parameters`.

        `inputs` are its `n_features_in_` and `feature_names_in_`. `state` replaces the usual one.
        """
        described = {"class": estimator or self.estimators[0], "params": parameters}
        fitted = {"inputs": inputs or {}, "state": state or self.state()}
        save_parts(url, {part: described | fitted})

    @classmethod
    def load(cls, url: str, *, trust: bool) -> Self | None:
        """Load the model of this class from a model folder, if it has one."""
        for part, saved in read_manifest(url)["parts"].items():
            if saved["class"] in cls.estimators:
                return cls.from_state(load_part(url, part, trust=trust)["state"])
        return None

    @classmethod
    def locate(cls, run: str, url: str, part: str) -> tuple[str, str]:
        """Choose the folder and part to load, where a `run` keeps a fuller copy than `url`."""
        return url, part


def compared_cells(schema: Schema, values: np.ndarray) -> np.ndarray:
    """Blank the columns of weight 0, such as outcomes, in encoded rows that are to be saved."""
    if schema.similarity is not None:  # a function of whole rows reads every column
        return values
    is_used = np.repeat([column.weight > 0 for column in schema.inputs], np.diff(schema.offsets))
    return values if is_used.all() else np.where(is_used, values, np.nan)


def save_parts(url: str, parts: Mapping[str, Any]) -> None:
    """Save states made of JSON values, tuples, NumPy arrays and schemas."""
    payload: dict[str, bytes] = {}
    packed = {name: _pack(state, payload) for name, state in parts.items()}
    _commit(url, packed, payload)


def merge_models(url: str, sources: list[str]) -> None:
    """Make one model from the parts of several, without importing any user's function."""
    parts: dict[str, Any] = {}
    payload: dict[str, bytes] = {}
    for source in sources:
        manifest = read_manifest(source)
        parts |= manifest["parts"]
        payload |= {name: _read_payload(source, name) for name in manifest["files"]}
    _commit(url, parts, payload)


def read_manifest(url: str) -> dict[str, Any]:
    """Read and check `model.json`. Every reader of a model folder comes through here."""
    location = files.join(url, MANIFEST)
    manifest = files.read_json(location)
    check_format(manifest, location)
    if manifest.get("checksum") != _checksum(manifest.get("parts")):
        raise DamagedDataError(f"{location} fails its checksum. Train or save the model again.")
    return manifest


def load_part(url: str, name: str, *, trust: bool = True) -> Any:
    """Load one part as it was saved. Without `trust`, refuse one that names a function."""
    saved = _unpack(read_manifest(url)["parts"][name], url)
    check_trust(saved, url, trust)
    if isinstance(saved, dict) and {"class", "params", "state"} <= saved.keys():
        migrate.upgrade_model(saved)
    return saved


def check_trust(saved: Any, url: str, trust: bool) -> None:
    if not trust and (functions := sorted(set(_function_names(saved)))):
        raise InputError(
            f"The model in {url} imports {', '.join(map(quote, functions))}, which runs code. "
            "If you trust it, pass trust=True (--trust on the command line)."
        )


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


def remove_model(url: str) -> None:
    files.remove(files.join(url, MANIFEST))
    _remove_payload(url, keep={})


def _commit(url: str, parts: dict[str, Any], payload: dict[str, bytes]) -> None:
    if files.is_file(url):
        raise InputError(f"{url} is a file. A model is a folder: give a new name.")
    for name, content in payload.items():
        files.write_bytes(files.join(url, name), content)
    manifest = {"files": sorted(payload), "checksum": _checksum(parts), "parts": parts}
    files.write_json(files.join(url, MANIFEST), format_stamp(FORMAT_VERSION) | manifest)
    _remove_payload(url, keep=payload)


def _remove_payload(url: str, keep: Mapping[str, bytes]) -> None:
    for name in files.list_names(url):
        if _PAYLOAD.fullmatch(name) and name not in keep:
            files.remove(files.join(url, name))


def _checksum(parts: Any) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _payload_name(content: bytes, suffix: str) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:24]}.{suffix}"


def _add_payload(content: bytes, suffix: str, payload: dict[str, bytes]) -> str:
    name = _payload_name(content, suffix)
    payload[name] = content
    return name


def _read_payload(url: str, name: str) -> bytes:
    location = files.join(url, name)
    is_present = _PAYLOAD.fullmatch(name) and files.exists(location)
    content = files.read_bytes(location) if is_present else b""
    if _payload_name(content, name.rpartition(".")[2]) != name:
        raise DamagedDataError(f"{location} is damaged or missing. Train or save the model again.")
    return content


def _pack(value: Any, payload: dict[str, bytes]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        buffer = io.BytesIO()
        flat = value.ravel()
        pq.write_table(pa.table({"value": flat.tolist() if flat.dtype == object else flat}), buffer)
        name = _add_payload(buffer.getvalue(), "parquet", payload)
        return {"$array": name, "dtype": value.dtype.str, "shape": list(value.shape)}
    if isinstance(value, Schema):
        named = schema_file.to_files(value).items()
        return {"$schema": {n: _add_payload(c, n.rpartition(".")[2], payload) for n, c in named}}
    if isinstance(value, list):
        return [_pack(item, payload) for item in value]
    if isinstance(value, tuple):
        return {"$tuple": [_pack(item, payload) for item in value]}
    if isinstance(value, Mapping):
        if all(type(key) is str and not key.startswith("$") for key in value):
            return {key: _pack(item, payload) for key, item in value.items()}
        return {"$pairs": [_pack(list(pair), payload) for pair in value.items()]}
    raise InputError(
        f"Cannot save a {type(value).__name__}: models hold only data, never pickles. "
        "Use one of the built-in choices, or store the estimator with a tool of your own."
    )


def _unpack(value: Any, url: str) -> Any:
    if isinstance(value, list):
        return [_unpack(item, url) for item in value]
    if not isinstance(value, dict):
        return value
    if "$float" in value:
        return float(value["$float"])
    if "$tuple" in value:
        return tuple(_unpack(value["$tuple"], url))
    if "$pairs" in value:
        return dict(_unpack(value["$pairs"], url))
    if "$array" in value:
        column = read_parquet(io.BytesIO(_read_payload(url, value["$array"])))["value"]
        dtype = np.dtype(value["dtype"])
        flat = column.to_pylist() if dtype.kind in "OU" else column.to_numpy()
        return np.array(flat, dtype=dtype).reshape(value["shape"])
    if "$schema" in value:
        named = value["$schema"].items()
        return schema_file.from_files({name: _read_payload(url, file) for name, file in named})
    return {key: _unpack(item, url) for key, item in value.items()}
