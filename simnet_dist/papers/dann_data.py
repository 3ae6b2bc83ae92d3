"""The data sets of Lassner's article, and the SVMs on their inputs that it compares with."""

import gzip
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from simnet_dist.errors import InputError
from simnet_dist.linear.sweep import (
    COSTS,
    choose_svm,
    confusion_matrix,
    fit_svms,
    mean_balanced_accuracy,
)
from simnet_dist.store import files
from simnet_dist.table.table import Rows

NAMES = ("thyroid", "mushroom", "gene")

BASELINES = ("linear", "linear, weighted", "rbf", "rbf, weighted")
_TUNED_WIDTHS = (0.1, 0.3, 1.0)  # times 1 / inputs, which is the unweighted baseline's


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


def score(labels: np.ndarray, predicted: np.ndarray) -> float:
    n_classes = int(max(labels.max(), predicted.max())) + 1
    return mean_balanced_accuracy(confusion_matrix(labels, predicted, n_classes))


def baseline_score(split: Split, baseline: str) -> float:
    """The test score of one of BASELINES."""
    scaler = StandardScaler().fit(split.training.inputs)
    scaled = Split(*(Part(scaler.transform(part.inputs), part.labels) for part in split))
    class_weight = "balanced" if baseline.endswith("weighted") else None
    if baseline.startswith("linear"):
        return linear_score(scaled, class_weight)
    _, gamma, model = max(_rbf_models(scaled, class_weight), key=lambda found: found[0])
    kernel = rbf_kernel(scaled.test.inputs, scaled.training.inputs, gamma)
    return score(scaled.test.labels, model.predict(kernel))


def linear_score(split: Split, class_weight: str | None = None) -> float:
    training, validation, test = (Rows.of(values=X, target=y) for X, y in split)
    return choose_svm(fit_svms(training, class_weight=class_weight), validation)[0].score(test)


def _rbf_models(split: Split, class_weight: str | None) -> Iterator[tuple[float, float, SVC]]:
    inputs, labels = split.training
    for width in _TUNED_WIDTHS if class_weight else (1.0,):
        gamma = width / inputs.shape[1]
        kernel = rbf_kernel(inputs, gamma=gamma)
        to_validation = rbf_kernel(split.validation.inputs, inputs, gamma)
        for cost in COSTS:
            model = SVC(C=cost, kernel="precomputed", class_weight=class_weight, cache_size=64)
            predicted = model.fit(kernel, labels).predict(to_validation)
            yield score(split.validation.labels, predicted), gamma, model
