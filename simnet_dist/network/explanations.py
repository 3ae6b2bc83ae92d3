"""Why a row got its label: the prototypes that pushed most for it and against it."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from simnet_dist.linear.heads import LinearHead
from simnet_dist.linear.losses import predicted_classes
from simnet_dist.network.similarity import Neurons
from simnet_dist.store.output import free_name

if TYPE_CHECKING:
    from simnet_dist.network.model import NetworkModel

_AGREEMENT = 0.1  # two cells agree up to this distance
_MOST_NAMED_COLUMNS = 8
_MOST_SPELLED_COLUMNS = 100
_CELLS_AT_ONCE = 2**20
_CLEARANCE = 1e-3  # from a singular matrix
_ROLES = {"for": 1, "against": -1}


@dataclass(frozen=True, eq=False)
class Explainer:
    """Splits a decision value exactly into an intercept and one contribution per prototype.

    Coefficient times similarity would do so too, but prototypes overlap, so those terms are huge,
    cancel, and are led by the same few for every row. The terms here are those of the same model
    on centred and whitened similarities. Symmetric (Löwdin) whitening removes the overlap while
    changing each prototype's feature least, so the large terms are those of nearby prototypes.
    """

    model: "NetworkModel"
    neurons: Neurons
    head: LinearHead

    def lines(self, values: np.ndarray, top: int | None) -> pd.DataFrame:
        """For each row: its prototypes for and against, the rest, and the intercept."""
        n_prototypes = len(self.neurons.prototypes)
        top = min(top or n_prototypes, n_prototypes)
        step = max(_CELLS_AT_ONCE // max(n_prototypes, top * values.shape[1]), 1)
        firsts = range(0, len(values), step)
        parts = [self._lines(values[first : first + step], top, first) for first in firsts]
        return pd.concat(parts, ignore_index=True)

    def frame(self, values: np.ndarray, top: int | None) -> pd.DataFrame:
        """`lines`, with each prototype's row number, label and values."""
        lines = self.lines(values, top)
        neurons = lines.pop("neuron").to_numpy()
        known: dict[str, Any] = {"prototype": self._prototypes.index}
        known |= {name: self.known[name] for name in ("label", "id") if name in self.known}
        taken = [*lines, *known, *self._prototypes]
        clashes = {n: free_name(n, taken) for n in self._prototypes if n in (*lines, *known)}
        cells = self._prototypes.rename(columns=clashes).reset_index(drop=True)
        about = pd.concat([pd.DataFrame(known), cells], axis=1).convert_dtypes()
        shown = about.reindex(neurons).reset_index(drop=True)
        return pd.concat([lines.drop(columns="rank"), shown], axis=1)

    def columns(self, values: np.ndarray, top: int) -> dict[str, pa.Array]:
        """`lines` side by side, one row for each of `values`, with types that never vary."""
        lines = self.lines(values, top)
        rest = {role: lines[lines["role"] == role] for role in ("intercept", "others")}
        columns = {"decision": pa.array(rest["others"]["decision"])}
        columns |= {role: pa.array(part["contribution"]) for role, part in rest.items()}
        about = {
            "row": pa.array(self._prototypes.index),
            **{name: pa.array(cells) for name, cells in self.known.items()},
            "values": pa.array(_spelled_out(self._prototypes, self.model.importances)),
        }
        for role in _ROLES:
            for rank in range(top):
                found = lines[(lines["role"] == role) & (lines["rank"] == rank)]
                found = found.set_index("row").reindex(range(len(values)))
                neurons = pa.array(found["neuron"], pa.int64(), from_pandas=True)
                parts = {name: column.take(neurons) for name, column in about.items()}
                for name in ("contribution", "similarity"):
                    parts[name] = pa.array(found[name], pa.float64(), from_pandas=True)
                for name in ("agrees", "differs"):
                    texts = [", ".join(n) if isinstance(n, list) else None for n in found[name]]
                    parts[name] = pa.array(texts, pa.string())
                columns |= {f"{role}_{rank + 1}_{name}": part for name, part in parts.items()}
        return columns

    @cached_property
    def _prototypes(self) -> pd.DataFrame:
        return self.model.prototypes

    @cached_property
    def known(self) -> dict[str, np.ndarray]:
        """The prototypes' `id` and `label`, where the model has them."""
        ids, classes = self.model.prototype_ids, self.model.prototype_classes
        found = {} if ids is None else {"id": ids}
        return found if classes is None else found | {"label": self.model.classes[classes]}

    @cached_property
    def _roots(self) -> tuple[np.ndarray, np.ndarray]:
        """The square root of the prototypes' own similarity matrix, and its inverse."""
        kernel = self.neurons(self.neurons.prototypes).astype(float)
        sizes, axes = np.linalg.eigh(kernel)
        roots = np.sqrt(np.abs(sizes) + _CLEARANCE * max(1 - kernel.mean(), 0.01))
        return (axes * roots) @ axes.T, (axes / roots) @ axes.T

    def _lines(self, values: np.ndarray, top: int, first_row: int) -> pd.DataFrame:
        features = self.neurons(values)
        decisions = self.head.decide(features)
        predicted = predicted_classes(decisions)
        coefficients, intercepts = self.head.coefficients, self.head.intercept
        if len(intercepts) == 1:  # the first class's decision value is minus the second's
            coefficients, intercepts, decisions = (
                np.hstack([-part, part]) for part in (coefficients, intercepts, decisions)
            )
        usual = self.model.usual_similarities
        baselines = intercepts + usual @ coefficients
        root, inverse_root = self._roots
        pushes = ((features - usual) @ inverse_root) * (root @ coefficients).T[predicted]
        others = pushes.sum(axis=1)
        parts = []
        for role, sign in _ROLES.items():
            ranked = np.argsort(-sign * pushes, axis=1, kind="stable")[:, :top]
            rows, ranks = np.nonzero(sign * np.take_along_axis(pushes, ranked, axis=1) > 0)
            neurons = ranked[rows, ranks]
            others -= np.bincount(rows, pushes[rows, neurons], len(values))
            agrees, differs = self._compare(values[rows], neurons)
            found = {"contribution": pushes[rows, neurons], "similarity": features[rows, neurons]}
            found |= {"agrees": agrees, "differs": differs, "neuron": neurons, "rank": ranks}
            parts.append(pd.DataFrame({"row": rows, "role": role, **found}))
        for role, amounts in (("others", others), ("intercept", baselines[predicted])):
            rest = {"role": role, "contribution": amounts, "neuron": -1, "rank": 0}
            parts.append(pd.DataFrame({"row": np.arange(len(values)), **rest}))
        lines = pd.concat(parts).sort_values("row", kind="stable")
        rows = lines["row"].to_numpy()
        lines.insert(1, "prediction", self.model.classes[predicted[rows]])
        lines.insert(2, "decision", decisions[rows, predicted[rows]])
        return lines.assign(row=rows + first_row)

    def _compare(self, values: np.ndarray, neurons: np.ndarray) -> tuple[pd.Series, pd.Series]:
        """The columns on which each pair agrees and differs, the weightiest first."""
        distances, weights = self.neurons.metric.parts(values, self.neurons.prototypes[neurons])
        is_close = distances <= _AGREEMENT
        return self._names(weights * is_close), self._names(weights * distances * ~is_close)

    def _names(self, strengths: np.ndarray) -> pd.Series:
        order = np.argsort(-strengths, axis=1, kind="stable")[:, :_MOST_NAMED_COLUMNS]
        names = np.array(self._prototypes.columns, dtype=object)[order].tolist()
        counts = (strengths > 0).sum(axis=1)
        return pd.Series([row[:n] for row, n in zip(names, counts, strict=True)], dtype=object)


def _spelled_out(frame: pd.DataFrame, importances: np.ndarray) -> list[str]:
    """Of a wide table, the most important columns: the text is repeated for every row."""
    kept = np.sort(np.argsort(-importances, kind="stable")[:_MOST_SPELLED_COLUMNS])
    frame, more = frame.iloc[:, kept], "; …" * (len(kept) < len(importances))
    cells = frame.astype(object).where(frame.notna(), "").to_numpy()
    return ["; ".join(map("{}={}".format, frame.columns, row)) + more for row in cells]
