"""Model folders: `model.json`, and beside it files that are named after their content.

A model has named parts, each the state of one estimator. `model.json` is replaced last, so a
failed save leaves the earlier model whole, on object stores too.
"""

import hashlib
import io
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simnet_dist.errors import DamagedDataError, InputError
from simnet_dist.store import files
from simnet_dist.store.version import FORMAT_VERSION, check_format, format_stamp
from simnet_dist.table import schema_file
from simnet_dist.table.schema import Schema

MANIFEST = "model.json"
_PAYLOAD = re.compile(r"[0-9a-f]{24}\.(parquet|toml|json)")


def compared_cells(schema: Schema, values: np.ndarray) -> np.ndarray:
    """Encoded rows to save: a column of weight 0, such as an outcome, is left empty."""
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
    location = files.join(url, MANIFEST)
    manifest = files.read_json(location)
    check_format(manifest, location)
    if manifest.get("checksum") != _checksum(manifest.get("parts")):
        raise DamagedDataError(f"{location} fails its checksum. Train or save the model again.")
    return manifest


def load_part(url: str, name: str) -> Any:
    return _unpack(read_manifest(url)["parts"][name], url)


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
        column = pq.ParquetFile(io.BytesIO(_read_payload(url, value["$array"]))).read()["value"]
        dtype = np.dtype(value["dtype"])
        flat = column.to_pylist() if dtype.kind in "OU" else column.to_numpy()
        return np.array(flat, dtype=dtype).reshape(value["shape"])
    if "$schema" in value:
        named = value["$schema"].items()
        return schema_file.from_files({name: _read_payload(url, file) for name, file in named})
    return {key: _unpack(item, url) for key, item in value.items()}
