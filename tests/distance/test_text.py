import numpy as np
import pandas as pd
import pytest

from simnet_dist import DANN, Gower, InputError, KMedoids, SimilarityNetworkClassifier, load
from simnet_dist.distance.fitting import fit_table
from simnet_dist.distance.metric import not_for_gpus
from simnet_dist.errors import SimnetWarning
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema

TEXT = {"name": "text"}


def edit_distance(a, b):
    costs = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        before, costs = costs, [i]
        for j, y in enumerate(b, 1):
            costs.append(min(before[j] + 1, costs[-1] + 1, before[j - 1] + (x != y)))
    return costs[-1] / max(len(a), len(b))


def words(n_rows, seed):
    random = np.random.default_rng(seed)
    names = ["".join(random.choice(list("abcD"), random.integers(1, 9))) for _ in range(n_rows)]
    frame = pd.DataFrame({"name": names, "size": random.random(n_rows)})
    frame.loc[:1, "size"] = 0.0, 1.0
    frame.loc[2::9, "name"] = None
    return frame


def naive(queries, fitted):
    def distance(a, b):
        parts = [abs(a[1] - b[1])]
        if isinstance(a[0], str) and isinstance(b[0], str):
            parts.append(edit_distance(a[0].lower(), b[0].lower()))
        return np.mean(parts)

    return np.array([[distance(a, b) for b in fitted.to_numpy()] for a in queries.to_numpy()])


def test_fitted_and_unseen_texts_are_at_their_edit_distance(tmp_path):
    fitted, new = words(60, 0), words(25, 1)
    gower = Gower(types=TEXT)
    np.testing.assert_allclose(gower.fit_transform(fitted), naive(fitted, fitted), atol=1e-6)
    gower.save(tmp_path / "model")
    for rows in (new, new[3:4]):
        found = load(tmp_path / "model").transform(rows)
        np.testing.assert_allclose(found, naive(rows, fitted), atol=1e-6)
    parts = gower.explain(new, fitted[:25]).sum(axis=1)
    np.testing.assert_allclose(parts, naive(new, fitted).diagonal(), atol=1e-6)


@pytest.mark.parametrize(
    ("a", "b", "distance"),
    [
        ("Zoë Müller", "ZOE MULLER", 0),
        ("Łódź Straße", "lodz strasse", 0),
        ("İzmir", "izmir", 0),
        ("kitten", "sitting", 3 / 7),
        ("01234", "1234", 1 / 5),
        ("서울", "서산", 1 / 2),
        ("がき", "かき", 1 / 2),
    ],
)
def test_case_and_accents_are_ignored_and_nothing_else(a, b, distance):
    gower = Gower(types=TEXT).fit(pd.DataFrame({"name": [a, "other"]}))
    assert gower.transform({"name": b})[0, 0] == pytest.approx(distance, abs=1e-6)


def test_every_search_finds_the_same_neighbours(client, tmp_path):
    fitted, new, gaps = words(300, 0), words(70, 1), "expected"
    wanted = Gower(types=TEXT, gaps=gaps).fit(fitted).transform(new)
    order = np.argsort(wanted, axis=1, kind="stable")[:, :4]
    for options in ({"algorithm": "brute"}, {"algorithm": "tree"}, {"client": client}):
        gower = Gower(types=TEXT, gaps=gaps, work_dir=tmp_path, **options).fit(fitted)
        distances, indices = gower.kneighbors(new, 4)
        np.testing.assert_array_equal(indices, order)
        np.testing.assert_array_equal(distances, np.take_along_axis(wanted, order, 1))


@pytest.mark.slow
def test_the_estimators_place_unseen_spellings(tmp_path):
    stems = ["harrington", "kowalczyk"] * 20
    frame = pd.DataFrame({"name": [f"{s}{'abcdefghij'[i // 4]}" for i, s in enumerate(stems)]})
    new, metric = pd.DataFrame({"name": ["Harington", "Kowalczuk"]}), Gower(types=TEXT)
    groups = KMedoids(2, metric=metric, random_state=0).fit(frame)
    assert groups.predict(new).tolist() == groups.labels_[:2].tolist()
    SimilarityNetworkClassifier(metric=metric, random_state=0).fit(frame, stems).save(tmp_path)
    network = load(tmp_path)
    assert network.predict(new).tolist() == stems[:2]
    assert len(network.explain(new))
    assert (network.contributions(new)["name"] > 0).all()
    assert DANN(2, metric=metric, random_state=0).fit(frame, stems).transform(new).shape == (2, 2)


def test_inference_leaves_free_text_out_and_names_the_type():
    frame = pd.DataFrame(
        {"note": [f"one of the notes, number {n}" for n in range(9)], "x": range(9)}
    )
    with pytest.warns(SimnetWarning, match="'note' is left out.*'text' compares"):
        assert [column.name for column in Gower().fit(frame).schema_.inputs] == ["x"]


def test_a_gpu_refuses_it_by_name():
    from simnet_dist.compute.executor import ThreadExecutor

    declared, executor = Schema((Column("name", "text"),)), ThreadExecutor(1)
    assert not_for_gpus(Schema((Column("name", "text", weight=0),))) is None
    executor.device = "cuda"
    with pytest.raises(InputError, match=r"'name' is text.*GPU"):
        fit_table(words(9, 0), declared, executor)
