import numpy as np
import pandas as pd
import pytest

from simnet_dist import DANN, SimilarityNetworkClassifier, SimnetWarning, progress

FRAME = pd.DataFrame({"x": np.arange(600.0), "y": np.arange(600) // 2})
QUICK = {"n_components": 2, "n_restarts": 1, "max_strips": 1, "random_state": 0}


@pytest.mark.parametrize(("X", "y"), [(FRAME, "y"), (FRAME[["x"]], FRAME["y"])])
def test_a_classifier_reads_classes_however_they_are_given(X, y):
    classifier = SimilarityNetworkClassifier(preset="paper", head="lda", n_prototypes=3)
    with pytest.warns(SimnetWarning, match="300 different numbers"):
        assert classifier.fit(X, y).classes_.tolist() == list(range(300))


def test_a_dann_says_which_reading_applied():
    with pytest.warns(SimnetWarning, match="300 different whole numbers of y are read as classes"):
        assert len(DANN(**QUICK).fit(FRAME[["x"]], FRAME["y"]).classes_) == 300
    events = []
    with progress.listening(events.append):
        assert not hasattr(DANN(**QUICK).fit(FRAME, "y"), "classes_")
    assert any("read as measurements" in getattr(event, "text", "") for event in events)
