"""A saved model holds no level that its answers do not need."""

import numpy as np
import pandas as pd
import pytest

from simnet_dist import Gower, KMedoids, SimilarityNetworkClassifier, load
from simnet_dist.method.model import load_part, save_parts
from simnet_dist.run.predict import predict_table

pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.SimnetWarning")


@pytest.fixture
def people():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "email": [f"person{n % 57}@example.org" for n in range(60)],
            "name": [f"name-{random.bytes(4).hex()}" for _ in range(60)],
            "illness": random.choice(["gout", "Gout", "mumps"], 60),
            "town": random.choice(["Ely", "Bath", "York", "Ripon", "Wells"], 60),
            "debt": 7654321.0 - np.arange(60),
            "age": random.integers(18, 80, 60),
        }
    )


def test_saved_medoids_hold_only_their_own_texts(people, tmp_path):
    metric = Gower(types={"name": "text"}, weights={"illness": 0, "debt": 0})
    fitted = KMedoids(3, metric=metric, random_state=0, n_jobs=1).fit(people)
    fitted.save(tmp_path / "model")
    stored = b"".join(file.read_bytes() for file in (tmp_path / "model").iterdir()).decode("latin")
    held = {name for name in people["name"] if name in stored}
    assert held == set(people["name"][fitted.medoid_indices_])
    assert not any(value in stored for value in ("example.org", "gout", "Gout", "mumps", "7654321"))
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.transform(people), fitted.transform(people))
    assert loaded.profile(people).equals(fitted.profile(people))


def test_each_part_of_a_model_finds_the_levels_that_another_dropped(people, tmp_path):
    by_age = Gower(types={"name": "text"}, weights={"town": 0})
    network = SimilarityNetworkClassifier(metric=by_age, preset="paper", random_state=0, n_jobs=1)
    clusters = KMedoids(3, metric=Gower(types={"name": "text"}), random_state=0, n_jobs=1)
    parts = {}
    for name, estimator in {"network": network, "clusters": clusters}.items():
        estimator.fit(people, (people["age"] > 50).to_numpy()).save(tmp_path / name)
        parts[name] = load_part(str(tmp_path / name), "estimator")
    save_parts(str(tmp_path / "model"), parts)
    people.to_csv(tmp_path / "new.csv", index=False)
    predict_table(*(str(tmp_path / name) for name in ("model", "new.csv", "out.parquet")))
    found = pd.read_parquet(tmp_path / "out.parquet")
    np.testing.assert_array_equal(found["distance"], clusters.transform(people).min(axis=1))
    assert found["prediction"].tolist() == network.predict(people).tolist()
