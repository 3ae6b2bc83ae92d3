"""Each call goes to the GPU only if it is large enough to repay the way there."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from simnet_dist.distance.prepared import PreparedRows

# Pairs times slots: under a millisecond on one core. A medoid search makes thousands of calls
# that a core finishes sooner than Python could launch them.
LEAST_WORK = 2**23


class EitherDevice:
    """`PreparedRows` that are prepared for a device when a call first needs it."""

    def __init__(
        self, on_cpu: Callable[[], PreparedRows], on_gpu: Callable[[], PreparedRows], n_cells: int
    ) -> None:
        self._for_cpu, self._for_gpu, self._n_cells = on_cpu, on_gpu, n_cells

    def distances(self, a: np.ndarray, out: np.ndarray | None = None, **options: Any) -> np.ndarray:
        return self._chosen(a).distances(a, out, **options)

    def nearest(self, a: np.ndarray, **options: Any) -> tuple[np.ndarray, np.ndarray]:
        return self._chosen(a).nearest(a, **options)

    def top_k(self, a: np.ndarray, keys: np.ndarray, **options: Any) -> None:
        self._chosen(a).top_k(a, keys, **options)

    def _chosen(self, a: np.ndarray) -> PreparedRows:
        return self._on_gpu if len(a) * self._n_cells >= LEAST_WORK else self._on_cpu

    @cached_property
    def _on_cpu(self) -> PreparedRows:
        return self._for_cpu()

    @cached_property
    def _on_gpu(self) -> PreparedRows:
        return self._for_gpu()
