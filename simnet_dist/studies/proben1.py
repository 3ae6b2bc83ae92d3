"""Thyroid, mushroom and gene from Lutz Prechelt's Proben1, in the FANN library's edition."""

import gzip
from typing import NamedTuple

import numpy as np

from simnet_dist.errors import InputError
from simnet_dist.store import files

NAMES = ("thyroid", "mushroom", "gene")


class Part(NamedTuple):
    inputs: np.ndarray
    labels: np.ndarray


class Split(NamedTuple):
    training: Part
    validation: Part
    test: Part


def load(data_dir: str, name: str) -> Split:
    """The `.train` file, then the two halves of the `.test` file; the first is rounded up."""
    inputs, labels = _read(data_dir, f"{name}.test")
    half = -(-len(labels) // 2)
    validation, test = Part(inputs[:half], labels[:half]), Part(inputs[half:], labels[half:])
    return Split(_read(data_dir, f"{name}.train"), validation, test)


def _read(data_dir: str, name: str) -> Part:
    folders = (files.join(data_dir, "proben1"), data_dir)
    urls = (files.join(folder, name + suffix) for folder in folders for suffix in (".gz", ""))
    url = next(filter(files.exists, urls), None)
    if url is None:
        raise InputError(
            f"There is no {name} or {name}.gz in {folders[0]}. Copy it from the datasets folder "
            "of the FANN library, github.com/libfann/fann."
        )
    content = files.read_bytes(url)
    try:
        words = (gzip.decompress(content) if url.endswith(".gz") else content).split()
        n_rows, n_inputs, n_classes = map(int, words[:3])
        rows = np.array(words[3:], float).reshape(n_rows, n_inputs + n_classes)
    except (ValueError, EOFError, gzip.BadGzipFile) as error:
        raise InputError(f"{url} is not a whole FANN data file. Copy it again.") from error
    return Part(rows[:, :n_inputs], rows[:, n_inputs:].argmax(axis=1))
