from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline

from simnet_dist import KMedoids


def test_weights_are_routed_through_cross_validation():
    frame = pd.DataFrame({"x": np.arange(12.0)})
    weights = np.where(frame["x"] % 6 == 5, 1000.0, 1.0)
    with sklearn.config_context(enable_metadata_routing=True):
        fits = cross_validate(
            make_pipeline(KMedoids(1).set_fit_request(sample_weight=True)),
            frame,
            cv=2,
            scoring=lambda *_: 0,
            params={"sample_weight": weights},
            return_estimator=True,
        )
    assert [list(fit[0].medoid_indices_) for fit in fits["estimator"]] == [[5], [5]]


@pytest.mark.skipif(not find_spec("sklearn.callback"), reason="needs callbacks in scikit-learn")
def test_a_clone_shares_the_client_and_the_callbacks():
    original = KMedoids(client=object())
    original._skl_callbacks = [object()]
    twin = clone(original)
    assert twin.client is original.client
    assert twin._skl_callbacks == original._skl_callbacks
