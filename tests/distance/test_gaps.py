"""Gaps that count at their column's mean distance."""

import tomllib

import numpy as np
import pandas as pd
import pytest
import zarr

from simnet_dist import DANN, Gower, InputError, KMedoids, SimilarityNetworkClassifier, load
from simnet_dist.distance.metric import Metric
from simnet_dist.method.results import read_schema
from simnet_dist.table import schema_file
from tests.distance import naive
from tests.distance.functions import near_in_size, same_initial
from tests.distance.tables import KINDS, assert_close, assert_same_bits, mixed
from tests.run.commands import QUICK, THREADS, refusal, simnet


def test_a_gap_counts_at_the_mean_of_the_pairs_that_have_values():
    frame = pd.DataFrame({"x": [0, 1, 4, None], "kind": ["a", "a", "b", "a"]})
    gower = Gower(gaps="expected", weights={"x": 3})
    mean = (1 / 4 + 1 + 3 / 4) / 3
    assert_close(gower.fit_transform(frame)[3], [3 * mean / 4] * 2 + [(3 * mean + 1) / 4, 0])
    # As a new row, it is not known to be the fitted one.
    assert_close(gower.transform(frame)[3, 3], 3 * mean / 4)
    assert_close(gower.explain(3, 2), [[3 * mean / 4, 1 / 4]])


@pytest.mark.parametrize("name", KINDS)
def test_each_type_equals_the_naive_loops(name):
    sample = mixed(70, names=dict.fromkeys((name, "colour")), gaps=0.25)
    found = sample.gower(gaps="expected").fit(sample.frame).transform(sample.frame)
    assert_close(found, sample.expected(gaps="expected"))


@pytest.mark.parametrize("weights", [{}, {"symptom": 2.5, "tags": 0.3, "hour": 0}, {"code": 1e5}])
def test_every_way_to_a_distance_gives_the_naive_one(weights):
    sample = mixed(70, seed=len(weights), gaps=0.3, weights=weights)
    new = sample.frame.mask(np.random.default_rng(0).random(sample.frame.shape) < 0.2, None)
    gower = sample.gower(gaps="expected").fit(sample.frame)
    found = gower.transform(new)
    assert_close(found, sample.expected(new, gaps="expected"))
    assert_close(gower.explain(new, 5).sum(axis=1), found[:, 5])
    assert_same_bits(gower.kneighbors(new, 3)[0], np.sort(found, axis=1)[:, :3])
    metric, values = Metric(gower.schema_), gower._model.values.data
    square = metric.pairwise(values, values)
    assert_same_bits(square, square.T)
    assert_same_bits(metric.pairwise(values, values[7:8])[:, 0], square[7])
    assert_same_bits(metric.paired(values, values[7:8]), square[7])


def test_a_table_without_gaps_keeps_its_distances():
    sample = mixed(70, gaps=0)
    expected = sample.gower(gaps="expected").fit_transform(sample.frame)
    assert_same_bits(expected, sample.gower().fit_transform(sample.frame))


def test_a_blank_in_a_rare_symptom_is_no_mismatch_and_joint_absence_no_gap():
    frame = pd.DataFrame({"rash": [True] + [False] * 98 + [None], "kind": ["a", "b"] * 50})
    distances = Gower(gaps="expected", types={"rash": "asymmetric_binary"}).fit_transform(frame)
    assert distances[1, 2:4].tolist() == [1, 0]
    assert distances[99, 1] == pytest.approx((2 / 99) / (1 + 2 / 99))


def test_a_users_column_function_has_a_mean_too():
    frame = pd.DataFrame({"word": ["ab", "ac", "b", None, "c"], "x": [0, None, 2, 3, 4]})
    rules = [lambda a, b: float(a[0] != b[0]), naive.column_rule(frame["x"], "numeric")]
    gower = Gower(gaps="expected", similarity={"word": same_initial}, weights={"word": 2})
    expected = naive.matrix(*[frame.to_numpy()] * 2, rules, [2, 1], "expected")
    assert_close(gower.fit(frame).transform(frame), expected)


def test_means_of_a_long_table_are_close_even_for_a_sparse_column():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.random((70_000, 2)), columns=["full", "sparse"])
    frame.loc[frame.index % 100 > 0, "sparse"] = None
    schemas = [Gower(gaps="expected", n_jobs=n).fit(frame).schema_ for n in (1, 2)]
    assert schemas[0] == schemas[1]
    assert [c.expected[0] for c in schemas[0].inputs] == pytest.approx([1 / 3] * 2, abs=0.015)


def test_balanced_weights_are_those_of_the_values():
    sample = mixed(70, gaps=0.3)
    weights = [
        [
            c.weight
            for c in sample.gower(balance_weights=True, gaps=g).fit(sample.frame).schema_.inputs
        ]
        for g in ("skip", "expected")
    ]
    assert weights[0] == weights[1]


def test_what_cannot_be_meant_is_refused(tmp_path):
    frame = pd.DataFrame({"size": [1, 2, 4], "word": list("aab")})
    with pytest.raises(InputError, match="'skip' or 'expected', not 'mean'"):
        Gower(gaps="mean").fit(frame)
    with pytest.raises(InputError, match="whole rows"):
        Gower(gaps="expected", similarity=near_in_size).fit(frame)
    frame.to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "s.toml").write_text('gaps = "mean"')
    assert "s.toml, gaps" in refusal("inspect", tmp_path / "t.csv", "--schema", tmp_path / "s.toml")


@pytest.fixture
def patients():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "dose": generator.lognormal(0, 2, 240).round(3),
            "age": generator.integers(20, 80, 240),
            "ward": generator.choice(list("abc"), 240),
        }
    )
    labels = np.where((frame["dose"] > 1) ^ (generator.random(240) < 0.05), "ill", "well")
    return frame.mask(generator.random(frame.shape) < 0.15).assign(label=labels)


def test_the_means_are_saved_and_a_schema_file_asks_for_them(patients, tmp_path):
    frame = patients.drop(columns="label")
    gower = Gower(gaps="expected").fit(frame)
    gower.save(tmp_path / "model")
    assert_same_bits(load(tmp_path / "model").transform(frame), gower.transform(frame))
    table, schema = tmp_path / "t.csv", tmp_path / "s.toml"
    frame.to_csv(table, index=False)
    simnet("inspect", table, "--gaps", "expected", "--out", schema)
    assert_same_bits(Gower(schema=schema).fit(table).transform(frame), gower.transform(frame))
    for given in (schema, gower.schema_):
        skipping = Gower(schema=given, gaps="skip").fit_transform(frame)
        assert_same_bits(skipping, Gower().fit_transform(frame))
    simnet("inspect", table, "--schema", schema, "--gaps", "skip", "--out", tmp_path / "skip.toml")
    assert tomllib.loads((tmp_path / "skip.toml").read_text())["gaps"] == "skip"
    written = schema_file.to_files(Gower().fit(frame).schema_).values()
    assert not any(b"gaps =" in content for content in written)  # a default is no choice


def test_medoids_are_measured_with_expected_gaps(patients):
    frame, metric = patients.drop(columns="label"), Gower(gaps="expected")
    model = KMedoids(3, metric=metric, learn_weights=False, random_state=0).fit(frame)
    distances = metric.fit_transform(frame)[:, model.medoid_indices_]
    assert model.inertia_ == pytest.approx(distances.min(axis=1).sum())


def test_a_classifier_refits_the_means_of_the_columns_that_it_ranks(patients, tmp_path):
    frame, y = patients.drop(columns="label"), patients["label"]
    settings = {"scaling": "rank", "column_weights": "evidence", "sharpness": 0, "n_prototypes": 30}
    model = SimilarityNetworkClassifier(metric=Gower(gaps="expected"), random_state=0, **settings)
    dose = model.fit(frame, y).schema_.inputs[0]
    places = np.interp(frame["dose"], *dose.knots)
    mean, _ = naive.mean_terms(places, lambda a, b: abs(a - b))
    assert dose.weight > 1
    assert dose.expected[0] == pytest.approx(mean, abs=1e-6)
    model.save(tmp_path / "model")
    assert (load(tmp_path / "model").predict_proba(frame) == model.predict_proba(frame)).all()
    assert model.score(frame, y) > 0.8


def test_an_embedding_aims_at_the_expected_distances(patients):
    frame = patients.drop(columns="label")
    pairs = np.triu_indices(len(frame), 1)
    wanted = Gower(gaps="expected").fit_transform(frame)[pairs]

    def fit(gaps):
        model = DANN(3, kernel="gower", metric=Gower(gaps=gaps), random_state=0)
        points = model.fit(frame).transform(frame)
        return np.corrcoef(np.linalg.norm(points[pairs[0]] - points[pairs[1]], axis=1), wanted)[
            0, 1
        ]

    assert fit("expected") > fit("skip")


def test_a_run_stores_the_matrix_and_refits_on_its_learning_rows(patients, tmp_path):
    table, config, out = tmp_path / "t.csv", tmp_path / "quick.toml", tmp_path / "run"
    patients.to_csv(table, index=False)
    config.write_text(QUICK + THREADS)
    flags = "--target", "label", "--gaps", "expected", "--given-weights"
    simnet("run", table, *flags, "--config", config, "--out", out)
    expected = Gower(gaps="expected").fit_transform(patients.drop(columns="label"))
    assert_same_bits(zarr.open_group(out / "matrix.zarr", mode="r")["distance"][:], expected)
    learning = read_schema(str(out / "work/split/learning"))
    rows = zarr.open_group(out / "work/split/learning.zarr", mode="r")["origin"][:]
    wards = zarr.open_group(out / "table.zarr", mode="r")["values"][:][rows, 2]
    mean, _ = naive.mean_terms(wards.tolist(), lambda a, b: a != b)
    assert learning.inputs[2].expected[0] == pytest.approx(mean, abs=1e-7)
    assert learning.inputs[2].expected != read_schema(str(out)).inputs[2].expected
