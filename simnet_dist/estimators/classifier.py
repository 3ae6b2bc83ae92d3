"""The similarity network as a scikit-learn classifier."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin

from simnet_dist.compute.seeds import resolve_seed
from simnet_dist.errors import InputError
from simnet_dist.estimators.gower import declared_schema
from simnet_dist.estimators.layer_base import LayerEstimator, read_labelled
from simnet_dist.estimators.medoid_inputs import check_count
from simnet_dist.ingest.tables import ingest_like
from simnet_dist.linear import losses
from simnet_dist.linear.heads import LinearHead
from simnet_dist.network import effects
from simnet_dist.network.explanations import Explainer
from simnet_dist.network.other_heads import RbfHead
from simnet_dist.network.readout import Head
from simnet_dist.network.settings import Settings
from simnet_dist.network.training import Training, check_row_limit
from simnet_dist.network.work import warn_if_long
from simnet_dist.rows.table import Table

_EXPLAINED_IN_FILES = 2  # prototypes for, and as many against


class SimilarityNetworkClassifier(ClassifierMixin, LayerEstimator):
    """Classify rows by their similarities to prototype rows.

    After Belanche, "Learning in Networks of Similarity Processing Neurons". A parameter that is
    None follows the preset, and "auto" has it chosen on validation folds of the learning rows.

    Parameters
    ----------
    metric : Gower, optional
        Column types, weights and your own similarity functions. By default, all is inferred.
    preset : {"auto", "paper"}, default="auto"
        "paper" is PAM on plain Gower distances, with 5% of the rows as prototypes and no penalty.
    n_prototypes : int or "auto", optional
        Neither preset uses more than 600; you may ask for up to 2,000.
    selector : str or clusterer, optional
        "spanning" (the rows that the others represent least), "pam", "pam_rows" (PAM on rows of
        the similarity matrix), "per_class" (PAM in each class), "glvq", "random", or a clusterer
        that has `medoid_indices_` when fitted.
    column_weights : {"auto", "given", "information", "evidence"}, optional
        Keep the metric's weights, multiply them by each column's mutual information with the
        labels, or refine those by the Bayesian evidence of the fitted network.
    scaling : {"auto", "given", "rank"}, optional
        Whether numbers without a scale or range of your own are compared by rank.
    gaps : {"skip", "level"}, optional
        Whether a gap in a categorical column is skipped or is a level of its own.
    sharpness : float or "auto", optional
        0 gives the similarity 1 - d, and a model that is additive in the columns. A value s above
        0 gives exp(-s * d / mean d), which can learn interactions.
    head : str or classifier, default="logistic"
        "logistic" (multinomial for more than two classes), "lda", "linear_svm", "rbf_svm" (up to
        20,000 rows) or any scikit-learn classifier.
    C : float or "auto", optional
        The inverse strength of the head's penalty.
    class_weight : "balanced" or dict, optional
    random_state : int, optional
    n_jobs : int, optional
        Threads. None is all cores.
    client : distributed.Client, optional
        Run on this Dask cluster.
    work_dir : str, optional
        A folder or URL for temporary arrays, which every worker can reach.

    Attributes
    ----------
    classes_ : ndarray
    prototypes_ : DataFrame
        The prototypes in your own values, indexed by row number.
    prototype_indices_ : ndarray
    coef_, intercept_ : ndarray
        Of a linear head: one row per decision value, one column per prototype.
    column_weights_ : Series
    column_importances_ : Series
        Each column's share of how far the probabilities move when one column is shuffled.
    column_curves_ : dict of DataFrame, or None
        Where the model is additive, each column's part of the decision values by its value.
    settings_ : dict
        The settings in use, with every "auto" decided.
    validation_ : list of dict
        The settings that were tried, each with its validation log loss.
    schema_ : Schema
    """

    classes_: np.ndarray
    _head: Head
    _usual_similarities: np.ndarray
    _importances: np.ndarray
    _curves: list[effects.Curve] | None

    def __init__(
        self,
        metric: Any = None,
        preset: str = "auto",
        *,
        n_prototypes: int | str | None = None,
        selector: Any = None,
        column_weights: str | None = None,
        scaling: str | None = None,
        gaps: str | None = None,
        sharpness: float | str | None = None,
        head: Any = "logistic",
        C: float | str | None = None,
        class_weight: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        client: Any = None,
        work_dir: Any = None,
    ) -> None:
        self.metric = metric
        self.preset = preset
        self.n_prototypes = n_prototypes
        self.selector = selector
        self.column_weights = column_weights
        self.scaling = scaling
        self.gaps = gaps
        self.sharpness = sharpness
        self.head = head
        self.C = C
        self.class_weight = class_weight
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.client = client
        self.work_dir = work_dir

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from a frame, an array, a Dask frame or a file.

        `y` holds the labels, or is the name of their column in `X`. Rows without one are left out.
        """
        settings = self._settings()
        X = self._checked(X, reset=True, y=y)
        with self._executor() as executor:
            table, labels = read_labelled(X, y, declared_schema(self.metric, X), executor)
            n_rows = int(labels.counts.sum())
            check_row_limit(settings.head, n_rows)
            warn_if_long(settings, n_rows, table.schema.width, len(labels.names))
            labels, seed = labels.weighted(self.class_weight), resolve_seed(self.random_state)
            return self._fit(Training.prepare(table, labels, seed, executor))

    def decision_function(self, X: Any) -> np.ndarray:
        """One value per row and class. With two classes, the second one's alone."""
        decisions = self._apply(self._checked(X, reset=False), self._head.decide)
        return decisions[:, 0] if decisions.shape[1] == 1 else decisions

    def predict_proba(self, X: Any) -> np.ndarray:
        """One probability per row and class, in the order of `classes_`."""
        return self._apply(self._checked(X, reset=False), self._head.probabilities)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label of each row."""
        decisions = self._apply(self._checked(X, reset=False), self._head.decide)
        return self.classes_[losses.predicted_classes(decisions)]

    def explain(self, X: Any, top: int | None = 3) -> pd.DataFrame:
        """The prototypes that pushed most for and against each row's predicted class.

        Parameters
        ----------
        X
            The rows to explain.
        top
            Prototypes to list on each side. None lists all.

        Returns
        -------
        DataFrame
            Several lines for each `row`, whose `contribution` adds up to the `decision` value of
            the `prediction`. A line's `role` is "for", "against", "others" (the prototypes not
            listed) or "intercept". A prototype's line has its `similarity` to the row, the
            columns on which it `agrees` and `differs`, its row number as `prototype`, its `label`
            and its values.
        """
        X = self._checked(X, reset=False)
        if top is not None:
            check_count("top", top, 1)
        with self._executor() as executor:
            rows = ingest_like(X, self.schema_, executor)
            return self._explainer(rows).frame(rows.values.read(0, rows.n_rows), top)

    @property
    def coef_(self) -> np.ndarray:
        return self._linear_attribute("coefficients").T

    @property
    def intercept_(self) -> np.ndarray:
        return self._linear_attribute("intercept")

    @property
    def column_importances_(self) -> pd.Series:
        return pd.Series(self._importances, self.column_weights_.index)

    @property
    def column_curves_(self) -> dict[str, pd.DataFrame] | None:
        if self._curves is None:
            return None
        return effects.curve_frames(self.schema_, self._curves, self.classes_)

    def _linear_attribute(self, name: str) -> np.ndarray:
        if not isinstance(self._head, LinearHead):
            raise AttributeError(f"Only a linear head has {name}.")
        return getattr(self._head, name)

    def _settings(self) -> Settings:
        names = ("n_prototypes", "selector", "column_weights", "scaling", "gaps", "sharpness")
        given = {name: getattr(self, name) for name in (*names, "head", "C")}
        return Settings.resolve(self.preset, **given)

    def _fit(self, training: Training) -> Self:
        assert training.labels is not None
        settings = self._settings()
        layer, design = self._fit_layer(training, settings)
        self.classes_ = training.labels.names
        self._head, self._usual_similarities = training.fit_head(settings, layer, design)
        fitted = (self.schema_, layer.neurons, self._head, training.sample)
        self._importances = effects.importances(*fitted, training.seed)
        self._curves = effects.curves(*fitted)
        return self

    def _explainer(self, rows: Table) -> Explainer:
        if not isinstance(self._head, LinearHead):
            raise InputError(
                "Only a linear head's decision splits by prototype. To get explanations, train "
                "with the head 'logistic', 'lda' or 'linear_svm'."
            )
        model = (self._neurons(rows), self._head, self._usual_similarities, self.classes_)
        labels = self.classes_[self._prototype_classes]
        return Explainer(*model, self.prototypes_, labels, self._prototype_ids, self._importances)

    def _output_columns(self, rows: Table) -> dict[str, Any]:
        features = self._neurons(rows)(rows.values.read(0, rows.n_rows))
        probabilities = self._head.probabilities(features)
        names = (f"probability_{label}" for label in self.classes_)
        prediction = self.classes_[probabilities.argmax(axis=1)]
        return {"prediction": prediction, **dict(zip(names, probabilities.T, strict=True))}

    def _explanation_columns(self, rows: Table) -> dict[str, Any]:
        return self._explainer(rows).columns(rows.values.read(0, rows.n_rows), _EXPLAINED_IN_FILES)

    def _saved_params(self) -> dict[str, Any]:
        if hasattr(self, "_head"):
            self._head.state()  # a foreign classifier refuses here, with the remedy
        return super()._saved_params()

    def _state(self) -> dict[str, Any]:
        return {
            **super()._state(),
            "classes": self.classes_,
            "linear_head" if isinstance(self._head, LinearHead) else "rbf_head": self._head.state(),
            "usual_similarities": self._usual_similarities,
            "importances": self._importances,
            "curves": self._curves,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self.classes_ = state["classes"]
        is_linear = "linear_head" in state
        self._head = (
            LinearHead(**state["linear_head"]) if is_linear else RbfHead(**state["rbf_head"])
        )
        self._usual_similarities = state["usual_similarities"]
        self._importances, self._curves = state["importances"], state["curves"]
