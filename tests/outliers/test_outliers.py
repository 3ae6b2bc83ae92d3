from functools import partial

import numpy as np
import pandas as pd
import pytest

from simnet_dist import Gower, InputError, outlier_scores
from simnet_dist.distance.ties import Shuffle
from tests.method.tables import staff, with_ids
from tests.run.commands import read_json, refusal, simnet


@pytest.fixture
def frame():
    frame = staff(300, missing=0.02)
    frame.loc[17] = [30, 35.0, "junior", "Wye", 41.0]  # each value is common, but not together
    return frame


def from_own_copy(frame):
    """What each row's own missing values add to its distances."""
    gower = Gower(gaps="expected").fit(frame)
    return gower.explain(frame, frame).sum(axis=1).to_numpy()


@pytest.mark.parametrize("plain", [{"n_neighbors": 10}, {"learn_weights": False}])
def test_a_plain_score_is_the_mean_distance_to_the_nearest_rows(frame, plain):
    distances = Gower(gaps="expected").fit_transform(frame)
    np.fill_diagonal(distances, np.inf)
    wanted = np.sort(distances)[:, :10].mean(axis=1) - from_own_copy(frame)
    np.testing.assert_allclose(outlier_scores(frame, **plain), wanted, atol=1e-6)
    parts = outlier_scores(frame.set_axis(frame.index + 5), by_column=True, **plain)
    np.testing.assert_allclose(parts.sum(axis=1), wanted, atol=1e-6)
    assert parts.loc[22].idxmax() == "site"


def test_against_a_reference_it_is_the_distance_to_the_closest_record(frame):
    made_up = pd.concat([staff(40, seed=1), frame.dropna()[:3]])
    scores = outlier_scores(made_up, reference=frame)
    wanted = Gower(gaps="expected").fit(frame).transform(made_up).min(axis=1)
    np.testing.assert_array_equal(scores, wanted)
    assert np.flatnonzero(scores == 0).tolist() == [40, 41, 42]


def test_a_cluster_gives_the_same_bits(frame, client, tmp_path):
    frame = pd.concat([frame, staff(17_000, seed=1)])
    for n_neighbors in (None, 10):
        score = partial(outlier_scores, frame, None, n_neighbors, by_column=True)
        found = score(client=client, work_dir=tmp_path)
        pd.testing.assert_frame_equal(found, score(), check_exact=True)
    distances = Gower(gaps="expected").fit(frame).kneighbors(n_neighbors=10)[0]
    wanted = distances.mean(axis=1) - from_own_copy(frame)
    np.testing.assert_allclose(found.sum(axis=1), wanted, atol=1e-6)


def test_each_row_draws_its_own_winner_of_a_tie():
    """After its copy, a query is equally near three rows. Each differs in another column."""
    real = pd.DataFrame([*np.eye(3, dtype=int), [1, 1, 1], [0, 0, 0]], columns=list("abc"))
    score = partial(outlier_scores, real.iloc[[4] * 3000], n_neighbors=2, reference=real)
    assert (score(as_frame=True)["nearest"] == 4).all()
    first, other = (score(by_column=True, random_state=s).idxmax(axis=1) for s in (0, 1))
    np.testing.assert_allclose(first.value_counts(), [1000] * 3, rtol=0.1)
    assert (first != other).mean() == pytest.approx(2 / 3, abs=0.05)


def test_the_first_rows_do_not_win_a_long_tie():
    """Each real row differs from the query in one column: the first 100 in `a`, and so on."""
    real = pd.DataFrame(np.eye(3, dtype=int).repeat(100, axis=0), columns=list("abc"))
    parts = outlier_scores(real[:1] * 0, n_neighbors=60, reference=real, by_column=True)
    np.testing.assert_allclose(parts.iloc[0], 1 / 9, atol=0.05)


@pytest.mark.parametrize("n_rows", [5, 8192, 3 * 8192 + 7])
def test_a_shuffle_keeps_blocks_together(n_rows):
    rows = Shuffle(n_rows, seed=0).rows_at(np.arange(n_rows))
    assert sorted(rows) == list(range(n_rows)) != rows.tolist()
    assert all(np.ptp(rows[start:][:8192] // 8192) == 0 for start in range(0, n_rows, 8192))


def test_small_tables(frame):
    three = pd.DataFrame({"x": [0, 1, 4]})
    assert outlier_scores(three, learn_weights=False).tolist() == [0.625, 0.5, 0.875]
    assert outlier_scores(three).argmax() == 2
    assert np.ptp(outlier_scores(three[:2])) == 0
    with pytest.raises(InputError, match="one row"):
        outlier_scores(pd.DataFrame({"x": [1]}))
    with pytest.raises(InputError, match="10 neighbours among 3 other rows"):
        outlier_scores(frame[:4], n_neighbors=10)


def test_the_command(frame, tmp_path):
    table, out = tmp_path / "staff.csv", tmp_path / "out"
    with_ids(frame).to_csv(table, index=False)
    assert "The strangest is row" in simnet("outliers", table, "--out", out).stdout
    found, ranked = pd.read_parquet(out / "outliers.parquet"), pd.read_csv(out / "strangest.csv")
    np.testing.assert_array_equal(found["score"], outlier_scores(frame))
    assert list(found["columns"][17]) == ["site"]
    assert found["nearest_staff_id"].tolist() == [f"e{row}" for row in found["nearest"]]
    assert ranked["row"].tolist() == np.argsort(-found["score"], kind="stable").tolist()
    assert ranked.set_index("staff_id").loc["e17", "site"] == "Wye"
    assert f"<td>{ranked['staff_id'][0]}</td>" in (out / "report.html").read_text()
    assert "another gaps" in refusal("outliers", table, "--out", out, "--gaps", "skip")
    simnet("outliers", table, "--out", tmp_path / "plain", "--given-weights")
    found = pd.read_parquet(tmp_path / "plain" / "outliers.parquet")
    np.testing.assert_array_equal(found["score"], outlier_scores(frame, n_neighbors=10))


def test_the_command_counts_copies_of_records(frame, tmp_path):
    with_ids(frame).to_csv(tmp_path / "real.csv", index=False)
    made_up = pd.concat([staff(40, seed=1), frame[frame["site"].isna()][:1], frame.dropna()[1:3]])
    with_ids(made_up, "m").to_csv(query := tmp_path / "made-up.csv", index=False)
    simnet("outliers", tmp_path / "real.csv", "--query", query, "--out", tmp_path / "out")
    assert read_json(tmp_path / "out" / "metrics.json")["outliers"]["copies"] == 3
    last = pd.read_parquet(tmp_path / "out" / "outliers.parquet").iloc[-1]
    assert [last["staff_id"], last["nearest_staff_id"]] == ["m42", f"e{frame.dropna().index[2]}"]
