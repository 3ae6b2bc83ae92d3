import subprocess
import sys

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

import simnet_dist
from simnet_dist import InputError, KMedoids, load
from simnet_dist.method.model import save_parts


@pytest.mark.parametrize(
    ("estimator", "attribute"),
    [
        ("KMedoids", "inertia_"),
        ("CLARA", "n_clusters_"),
        ("Gower", "notices_"),
        ("GowerImputer", "weights_"),
        ("DANN", "classes_"),
        ("SimilarityNetworkRegressor", "metric_"),
    ],
)
def test_an_unfitted_attribute_says_to_fit(estimator, attribute):
    unfitted = getattr(simnet_dist, estimator)()
    assert not hasattr(unfitted, attribute)
    with pytest.raises(NotFittedError, match=f"{estimator} has no {attribute} yet. Call fit first"):
        getattr(unfitted, attribute)


@pytest.mark.parametrize("name", ["Newer", "plots", "InputError", "sweep_linear_svm"])
def test_only_a_known_estimator_is_loaded(name, tmp_path):
    save_parts(str(tmp_path), {"estimator": {"class": name, "params": {}, "state": {}}})
    with pytest.raises(InputError, match=f"Cannot load a '{name}'. Upgrade"):
        load(tmp_path)


@pytest.mark.slow
def test_a_model_loads_without_scikit_learn(tmp_path):
    KMedoids(2, n_jobs=1).fit(np.arange(12.0).reshape(6, 2)).save(tmp_path)
    script = (
        "import sys; from simnet_dist.method.loading import load_model;"
        "print(len(load_model(sys.argv[1], trust=False).indices), 'sklearn' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert printed.split() == ["2", "False"]


@pytest.mark.slow
def test_loading_starts_no_thread_that_could_abort_the_process_as_it_ends(tmp_path):
    KMedoids(2, n_jobs=1).fit(np.arange(12.0).reshape(6, 2)).save(tmp_path)
    script = (
        "import sys, psutil; from simnet_dist.method.loading import load_model;"
        "count = psutil.Process().num_threads; before = count();"
        "load_model(sys.argv[1], trust=False); print(count() - before)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "0\n"
