"""The similarity network as a scikit-learn classifier."""

import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin

from simnet_dist.estimators.base import fitted
from simnet_dist.estimators.gower import Gower
from simnet_dist.estimators.supervised import NetworkEstimator
from simnet_dist.ingest.tables import ingest_like
from simnet_dist.linear import losses
from simnet_dist.network.fit import fit
from simnet_dist.network.model import NetworkModel
from simnet_dist.options.network import ExplanationOptions


class SimilarityNetworkClassifier(ClassifierMixin, NetworkEstimator):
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
        Up to 2,000. The preset "auto" starts from 300 to 600, and takes more if they help.
    selector : str or clusterer, optional
        "spanning" (the rows that the others represent least), "pam", "pam_rows" (PAM on rows of
        the similarity matrix), "per_class" (PAM in each class), "glvq", "random", or a clusterer
        that has `medoid_indices_` when fitted.
    column_weights : {"auto", "given", "information", "evidence"}, optional
        Keep the metric's weights, multiply them by each column's mutual information with the
        labels, or refine those by the Bayesian evidence of the fitted network.
    scaling : {"auto", "given", "rank", "learned"}, optional
        "rank" compares numbers by rank, unless you gave them a scale or range. "learned" learns
        the whole metric: the weights, a monotone warp of each number, which levels are alike and
        what a missing value is like. It takes the place of `column_weights` and `gaps`, so "auto"
        tries it only if those are left open.
    gaps : {"skip", "level"}, optional
        Whether a missing category is skipped or is a level of its own.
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
    metric_ : Gower
        The learned metric, fitted. It serves as the `metric` of any other estimator.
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
    notices_ : tuple of str
        What was decided, and what was warned of, when the table was read.

    Examples
    --------
    >>> network = SimilarityNetworkClassifier(preset="paper").fit(people, pets)
    >>> network.score(people, pets)
    1.0
    """

    _model: NetworkModel
    _model_class = NetworkModel

    classes_: np.ndarray = fitted("classes")
    column_curves_: dict[str, pd.DataFrame] | None = fitted("column_curves")

    def __init__(
        self,
        metric: Gower | None = None,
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
        class_weight: str | Mapping[Any, float] | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        client: Any = None,
        work_dir: str | os.PathLike[str] | None = None,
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
        """Learn from the rows that have a label.

        Parameters
        ----------
        X : table
            A frame, an array, a Dask frame or a file.
        y : array or str
            The labels, or the name of their column in `X`.

        Returns
        -------
        self

        Examples
        --------
        >>> SimilarityNetworkClassifier(preset="paper").fit(people, pets).classes_.tolist()
        ['cat', 'dog']
        """
        return self._fit(fit, X, y, self._options(preset=self.preset), is_labelled=True)

    def decision_function(self, X: Any) -> np.ndarray:
        """Score each row for each class.

        Parameters
        ----------
        X : table
            Rows with the fitted columns.

        Returns
        -------
        ndarray of shape (rows, classes)
            With two classes, the second one's column alone.

        Examples
        --------
        >>> network = SimilarityNetworkClassifier(preset="paper").fit(people, pets)
        >>> network.decision_function(people).shape
        (8,)
        """
        decisions = self._apply(self._checked(X, reset=False), self._model.head.decide)
        return decisions[:, 0] if decisions.shape[1] == 1 else decisions

    def predict_proba(self, X: Any) -> np.ndarray:
        """Estimate the probability of each class.

        Parameters
        ----------
        X : table
            Rows with the fitted columns.

        Returns
        -------
        ndarray of shape (rows, classes)
            In the order of `classes_`.

        Examples
        --------
        >>> network = SimilarityNetworkClassifier(preset="paper").fit(people, pets)
        >>> network.predict_proba(people[:1]).round(2)
        array([[1., 0.]])
        """
        return self._apply(self._checked(X, reset=False), self._model.head.probabilities)

    def predict(self, X: Any) -> np.ndarray:
        """Give each row its most probable label.

        Parameters
        ----------
        X : table
            Rows with the fitted columns.

        Returns
        -------
        ndarray of shape (rows,)

        Examples
        --------
        >>> network = SimilarityNetworkClassifier(preset="paper").fit(people, pets)
        >>> network.predict(people[3:5]).tolist()
        ['cat', 'dog']
        """
        decisions = self._apply(self._checked(X, reset=False), self._model.head.decide)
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
            and its values. Where a frame has an index of its own, `row_label` and
            `prototype_label` give those rows' labels in it.

        Examples
        --------
        >>> network = SimilarityNetworkClassifier(preset="paper").fit(people, pets)
        >>> network.explain(people[:1])["role"].tolist()[-2:]
        ['others', 'intercept']
        """
        X = self._checked(X, reset=False)
        top = ExplanationOptions.from_parameters({"top": top}).top
        with self._executor() as executor:
            rows = ingest_like(X, self.schema_, executor)
            lines = self._model.explainer(rows).frame(rows.read().values, top)
        return self._with_labels(lines, X, "prototype")

    def _saved_params(self) -> dict[str, Any]:
        if hasattr(self, "_model"):
            self._model.head.state()  # a foreign classifier refuses here, with the remedy
        return super()._saved_params()
