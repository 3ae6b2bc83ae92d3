"""k-medoids as scikit-learn estimators."""

from typing import Any, ClassVar

from simnet_dist.estimators.medoid_base import MedoidEstimator


class KMedoids(MedoidEstimator):
    """Cluster rows around medoids: real rows that minimise the summed distance to them.

    Parameters
    ----------
    n_clusters : int or str, default=8
        "auto" chooses from 2 to 20 by silhouette, and "3:12" within those bounds.
    metric : None, Gower, str or callable, default=None
        None infers a Gower distance from the columns. Or a `Gower`, whose settings are fitted
        on these rows; "precomputed"; a scikit-learn metric name; or a function of two vectors.
    method : {"auto", "pam", "fasterpam", "clara"}, default="auto"
        "auto" is FasterPAM on small tables and a near-linear search on large ones. "pam" and
        "fasterpam" compare all pairs of rows in every pass. "clara" is the textbook method.
        Unless the metric sets `gaps`, "auto" counts a missing value at its column's mean distance,
        and the others skip it.
    init : {"auto", "build", "random", "heuristic", "k-medoids++"}, default="auto"
        The first medoids. "auto" is "build" for PAM and CLARA, and otherwise "random".
    max_iter : int, optional
        The most passes of PAM or FasterPAM. By default they run until no swap gains.
    effort : float, default=1.0
        Trades time for loss, through more starts, samples and rounds.
    min_coverage : float or "auto", default="auto"
        The share of its inputs that a row needs to become a medoid; 0 lets any row, as in the
        textbook. "auto" counts a row's missing values against it instead, where the rows that it
        would serve have them. With metrics other than Gower's it is 0.6, or the median row's
        coverage if that is lower.
    random_state : int, optional
        The same seed gives the same medoids on any number of workers.
    n_jobs : int, optional
        Threads, when there is no client. None is all cores.
    client : distributed.Client, optional
        Run on this Dask cluster.
    work_dir : path or URL, optional
        For temporary arrays. With a client, every worker must be able to reach it.

    Attributes
    ----------
    medoid_indices_ : ndarray of shape (n_clusters_,)
        The medoids' row numbers, in the order of their clusters.
    medoid_row_labels_ : pandas.Index
        Their labels in the fitted frame's index, for `.loc`. They are not saved.
    cluster_centers_ : DataFrame, ndarray or None
        The medoids' values. None with a precomputed matrix.
    labels_ : ndarray of shape (n_rows,)
        Each row's cluster. The model in a run folder has none: see `clusters.parquet`.
    inertia_ : float
        The weighted sum of the distances to the nearest medoid.
    n_clusters_ : int
    n_iter_ : int
        Passes or rounds of the search.
    silhouette_curve_ : DataFrame or None
        With "auto": `k`, `silhouette`, its interval `low` to `high`, and `mean_distance`.
    schema_ : Schema
        With the Gower metric, the fitted column types and ranges.
    notices_ : tuple of str
        What was decided, and what was warned of, when the table was read.

    Examples
    --------
    >>> KMedoids(n_clusters=2, random_state=0).fit(people).cluster_centers_["town"].tolist()
    ['Ely', 'Rye']
    """

    def __init__(
        self,
        n_clusters: int | str = 8,
        *,
        metric: Any = None,
        method: str = "auto",
        init: str = "auto",
        max_iter: int | None = None,
        effort: float = 1.0,
        min_coverage: float | str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        client: Any = None,
        work_dir: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.method = method
        self.init = init
        self.max_iter = max_iter
        self.effort = effort
        self.min_coverage = min_coverage
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.client = client
        self.work_dir = work_dir


class CLARA(MedoidEstimator):
    """Textbook CLARA: PAM on small samples in parallel, keeping the medoids that serve all best.

    Only sampled rows can become medoids, so `KMedoids` reaches a much lower loss.

    Parameters
    ----------
    n_clusters, metric, max_iter, min_coverage, random_state, n_jobs, client, work_dir
        As for `KMedoids`.
    init : {"build", "random", "heuristic", "k-medoids++"}, default="build"
        PAM's first medoids in each sample.
    n_sampling : int, optional
        Rows per sample. The default is 40 + 2 × `n_clusters`.
    n_sampling_iter : int, default=5
        The number of samples.

    Attributes
    ----------
    medoid_indices_, cluster_centers_, labels_, inertia_, n_clusters_, n_iter_
        As for `KMedoids`, and so are `medoid_row_labels_`, `silhouette_curve_` and `schema_`.

    Examples
    --------
    >>> CLARA(n_clusters=2, n_sampling=6, random_state=0).fit_predict(people).tolist()
    [0, 0, 0, 0, 1, 1, 1, 1]
    """

    _fixed_options: ClassVar = {"method": "clara"}

    def __init__(
        self,
        n_clusters: int | str = 8,
        *,
        metric: Any = None,
        init: str = "build",
        max_iter: int | None = None,
        n_sampling: int | None = None,
        n_sampling_iter: int = 5,
        min_coverage: float | str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        client: Any = None,
        work_dir: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.init = init
        self.max_iter = max_iter
        self.n_sampling = n_sampling
        self.n_sampling_iter = n_sampling_iter
        self.min_coverage = min_coverage
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.client = client
        self.work_dir = work_dir
