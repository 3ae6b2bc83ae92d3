"""The layer of S-neurons as a scikit-learn transformer."""

import os
from typing import Any, Self

import numpy as np

from simnet_dist.estimators.base import Float32Transformer
from simnet_dist.estimators.gower import Gower
from simnet_dist.estimators.layer_base import LayerEstimator
from simnet_dist.network.fit import fit_layer
from simnet_dist.network.model import LayerModel


class SimilarityLayer(Float32Transformer, LayerEstimator):
    """Represent each row by its similarities to a few prototype rows.

    The defaults give the first layer of Belanche's "Learning in Networks of Similarity Processing
    Neurons". A pair with nothing to compare has the similarity of a full mismatch.

    Parameters
    ----------
    metric : Gower, optional
        Column types, weights and your own similarity functions. By default, all is inferred.
    n_prototypes : int or "auto", optional
        By default 5% of the rows, from 2 to 600.
    selector : str or clusterer, default="pam"
    column_weights : {"given", "information", "evidence", "auto"}, default="given"
    scaling : {"given", "rank", "learned", "auto"}, default="given"
    gaps : {"skip", "level"}, default="skip"
    sharpness : float or "auto", default=0.0
        These five are as for `SimilarityNetworkClassifier`. Learned weights or scales, the
        selectors "per_class" and "glvq", and any "auto" need `y`.
    random_state : int, optional
    n_jobs : int, optional
        Threads. None is all cores.
    client : distributed.Client, optional
        Run on this Dask cluster.
    work_dir : str, optional
        A folder or URL for temporary arrays, which every worker can reach.

    Attributes
    ----------
    prototypes_ : DataFrame
        The prototypes in your own values, indexed by row number.
    prototype_indices_ : ndarray
    column_weights_ : Series
    settings_ : dict
        The settings in use, with every "auto" decided.
    validation_ : list of dict
        The settings that were tried, each with its validation log loss.
    schema_ : Schema
    notices_ : tuple of str
        What was decided, and what was warned of, when the table was read.

    Examples
    --------
    >>> SimilarityLayer(n_prototypes=2).fit_transform(people).shape
    (8, 2)
    """

    _model_class = LayerModel

    def __init__(
        self,
        metric: Gower | None = None,
        n_prototypes: int | str | None = None,
        *,
        selector: Any = "pam",
        column_weights: str = "given",
        scaling: str = "given",
        gaps: str = "skip",
        sharpness: float | str = 0.0,
        random_state: Any = None,
        n_jobs: int | None = None,
        client: Any = None,
        work_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self.metric = metric
        self.n_prototypes = n_prototypes
        self.selector = selector
        self.column_weights = column_weights
        self.scaling = scaling
        self.gaps = gaps
        self.sharpness = sharpness
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.client = client
        self.work_dir = work_dir

    def fit(self, X: Any, y: Any = None) -> Self:
        """Pick the prototypes.

        Parameters
        ----------
        X : table
            A frame, an array, a Dask frame or a file.
        y : array or str, optional
            The labels, or the name of their column in `X`.

        Returns
        -------
        self

        Examples
        --------
        >>> SimilarityLayer().fit(people).prototypes_["town"].tolist()
        ['Ely', 'Rye']
        """
        options = self._options(preset="paper").resolved()
        if options.needs_validation:
            options = self._options(preset="paper", C="auto").resolved()
        is_labelled = options.needs_labels or isinstance(y, str)
        return self._fit(fit_layer, X, y, options, is_labelled=is_labelled)

    def transform(self, X: Any) -> np.ndarray:
        """Compare rows with the prototypes.

        Parameters
        ----------
        X : table
            Rows with the fitted columns.

        Returns
        -------
        float32 ndarray of shape (rows, prototypes)

        Examples
        --------
        >>> SimilarityLayer().fit(people).transform(people[:3]).shape
        (3, 2)
        """
        return self._apply(self._checked(X, reset=False), np.asarray)

    @property
    def _n_features_out(self) -> int:
        return len(self.prototype_indices_)
