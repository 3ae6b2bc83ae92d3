"""The layer of S-neurons as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from simnet_dist.compute.seeds import resolve_seed
from simnet_dist.estimators.gower import declared_schema
from simnet_dist.estimators.layer_base import LayerEstimator, read_labelled
from simnet_dist.ingest.tables import fit_table
from simnet_dist.network.settings import Settings
from simnet_dist.network.training import Training
from simnet_dist.rows.table import Table


class SimilarityLayer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, LayerEstimator):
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
    scaling : {"given", "rank", "auto"}, default="given"
    gaps : {"skip", "level"}, default="skip"
    sharpness : float or "auto", default=0.0
        These five are as for `SimilarityNetworkClassifier`. Learned weights, the selectors
        "per_class" and "glvq", and any "auto" need `y`.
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
    """

    def __init__(
        self,
        metric: Any = None,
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
        work_dir: Any = None,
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
        """Pick the prototypes among the rows of a frame, an array, a Dask frame or a file."""
        settings = self._settings()
        X = self._checked(X, reset=True, y=y)
        with self._executor() as executor:
            labels = None
            if settings.needs_labels or isinstance(y, str):
                table, labels = read_labelled(X, y, declared_schema(self.metric, X), executor)
            else:
                table = fit_table(X, declared_schema(self.metric, X), executor)
            seed = resolve_seed(self.random_state)
            self._fit_layer(Training.prepare(table, labels, seed, executor), settings)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """float32 similarities of shape (rows, prototypes)."""
        return self._apply(self._checked(X, reset=False), np.asarray)

    def _settings(self) -> Settings:
        names = ("n_prototypes", "selector", "column_weights", "scaling", "gaps", "sharpness")
        given = {name: getattr(self, name) for name in names}
        is_tuned = "auto" in given.values() or self.column_weights == "evidence"
        return Settings.resolve("paper", C="auto" if is_tuned else None, **given)

    @property
    def _n_features_out(self) -> int:
        return len(self.prototype_indices_)

    def _output_columns(self, rows: Table) -> dict[str, Any]:
        features = self._neurons(rows)(rows.values.read(0, rows.n_rows))
        return dict(zip(self.get_feature_names_out(), features.T, strict=True))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
