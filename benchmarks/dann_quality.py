"""What `DANN` achieves with its defaults, on rows that it has not seen.

python -m benchmarks.dann_quality [--quick] [proben1] [classes] [gower]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform
from sklearn.datasets import load_digits
from sklearn.decomposition import KernelPCA
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import LinearSVC

from benchmarks.datasets import adult
from benchmarks.harness import data_dir, print_table
from simnet_dist import DANN, Gower
from simnet_dist.papers import dann_data as proben1
from simnet_dist.papers.dann_data import score


def on_proben1(quick):
    table = []
    for name in proben1.NAMES:
        training, validation, test = proben1.load(str(data_dir()), name)
        scores = []
        for seed in range(2 if quick else 8):
            model = DANN(n_restarts=1, random_state=seed)
            model.fit(*training, X_val=validation.inputs, y_val=validation.labels)
            scores.append(score(test.labels, model.predict(test.inputs)))
        figures = (f"{figure(scores):.4f}" for figure in (np.mean, min, max))
        table.append([name, model.n_components_, *figures])
    print_table([f"Test score, {len(scores)} restarts", "Outputs", "Mean", "Least", "Most"], table)


def audiology():
    """The 69 inputs and 24 diagnoses of all 226 rows."""
    paths = (data_dir() / "uci" / f"audiology.standardized.{part}" for part in ("data", "test"))
    frame = pd.concat(
        [pd.read_csv(p, header=None, na_values="?") for p in paths], ignore_index=True
    )
    return frame.iloc[:, :69].add_prefix("c"), frame[70].to_numpy(str)


def split_predictions(X, y, learning, test, seed):
    """A linear SVM on the inputs with C tuned by cross-validation, and two on the embedding."""
    numbers = pd.get_dummies(X, dummy_na=True).to_numpy(float)
    folds = KFold(5, shuffle=True, random_state=seed)
    search = GridSearchCV(LinearSVC(dual=False), {"C": [0.01, 0.1, 1, 10, 100]}, cv=folds)
    on_inputs = make_pipeline(MinMaxScaler(), search).fit(numbers[learning], y[learning])
    on_embedding = make_pipeline(DANN(random_state=seed), LinearSVC(dual=False))
    on_embedding.fit(X.iloc[learning], y[learning])
    models = on_embedding, on_embedding[0]
    return [on_inputs.predict(numbers[test]), *(model.predict(X.iloc[test]) for model in models)]


def with_many_classes(quick):
    digits = load_digits(as_frame=True)
    table = []
    for name, (X, y), first_seed, n_splits in (
        ("Audiology", audiology(), 100, 2 if quick else 20),
        ("Digits", (digits.data, digits.target.to_numpy()), 0, 1 if quick else 8),
    ):
        y = np.unique(y, return_inverse=True)[1]
        scores = []
        for seed in range(first_seed, first_seed + n_splits):
            learning, test = train_test_split(np.arange(len(y)), test_size=0.25, random_state=seed)
            predictions = split_predictions(X, y, learning, test, seed)
            scores.append([[np.mean(p == y[test]), score(y[test], p)] for p in predictions])
        for kind, found in zip(
            ("accuracy", "mean balanced accuracy"), np.transpose(scores), strict=True
        ):
            gains = [
                f"{(s - found[0]).mean():+.3f} ± {(s - found[0]).std() / n_splits**0.5:.3f}"
                for s in found[1:]
            ]
            table.append([f"{name}, {n_splits} splits, {kind}", f"{found[0].mean():.3f}", *gains])
    print_table(["", "Linear SVM on inputs", "`LinearSVC` on embedding", "`DANN.predict`"], table)


def against_mds(quick):
    """Classical MDS is kernel PCA on −½ d², and its `transform` is Gower's formula for new rows."""
    training = adult(data_dir()).drop(columns="income").head(2000 if quick else None)
    held_out = adult(data_dir(), "test").drop(columns="income").head(2000)
    gower = Gower().fit(training)
    landmarks = training.head(1000 if quick else 4000)
    fitted = Gower(ranges={c.name: c.range for c in gower.schema_.inputs if c.type == "numeric"})

    def distances(rows, columns):
        return fitted.fit(columns).transform(rows).astype(float)

    mds = KernelPCA(8, kernel="precomputed", eigen_solver="arpack", random_state=0)
    mds.fit(-(distances(landmarks, landmarks) ** 2) / 2)
    embeddings = {
        f"Classical MDS, {len(landmarks):,} rows": mds.transform(
            -(distances(held_out, landmarks) ** 2) / 2
        )
    }
    for rows in (landmarks, training):
        model = DANN(8, kernel="gower", metric=fitted, random_state=0).fit(rows)
        embeddings[f"DANN, {len(rows):,} rows"] = model.transform(held_out)
    wanted = squareform(distances(held_out, held_out), checks=False)
    table = [[name, f"{np.mean((pdist(e) - wanted) ** 2):.6f}"] for name, e in embeddings.items()]
    print_table(["Adult, 8 dimensions", "Mean squared error of held-out distances"], table)


if __name__ == "__main__":
    parts = {"proben1": on_proben1, "classes": with_many_classes, "gower": against_mds}
    warnings.filterwarnings("ignore", message="Liblinear failed to converge|The number of unique")
    for part in [word for word in sys.argv[1:] if word != "--quick"] or parts:
        parts[part]("--quick" in sys.argv)
