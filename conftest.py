"""The names that the docstrings' examples use."""

import pytest


@pytest.fixture(autouse=True)
def _example_names(request, doctest_namespace):
    if not isinstance(request.node, pytest.DoctestItem):
        return
    import pandas as pd

    import simnet_dist

    people = pd.DataFrame(
        {"age": [20, 21, 23, 26, 60, 64, 65, 70], "town": ["Ely"] * 4 + ["Rye"] * 4}
    )
    pets = pd.Series(["cat"] * 4 + ["dog"] * 4, name="pet")
    public = {name: getattr(simnet_dist, name) for name in simnet_dist.__all__}
    doctest_namespace.update(public, people=people, pets=pets)
    doctest_namespace["run_folder"] = request.config.rootpath / "tests/data/format-1/run"
    request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
