"""Clusters that last: `--like`, names, stability and the table of segments."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV

from simnet_dist import KMedoids, load
from tests.run.commands import digests, read_json, refusal, simnet
from tests.run.customers import as_json, customers, saved

OUTCOMES = ["--outcomes", "spend,churn"]


def cluster(frame, out, *flags):
    table = saved(frame, out.with_suffix(".csv"))
    return as_json("cluster", table, "--out", out, *flags)["clusters"]


def labels(folder):
    return pd.read_parquet(folder / "clusters.parquet")["cluster"].to_numpy()


def names(metrics):
    return {card["cluster"]: card["name"] for card in metrics["clusters"]}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    out = tmp_path_factory.mktemp("like") / "first"
    return out, cluster(customers(600), out, "-k", 3, "--cluster-name", "1=Regulars", *OUTCOMES)


def test_rows_keep_their_cluster_where_a_fresh_fit_would_not(data_dir, tmp_path):
    frame = pd.read_csv(data_dir / "tables" / "card_default.csv.gz")[:3030]
    cluster(frame[:3000], tmp_path / "a", "-k", 12)
    reordered = frame[::-1]
    like = cluster(reordered, tmp_path / "b", "--like", tmp_path / "a", "--seed", 1)["like"]
    kept = np.mean(labels(tmp_path / "b")[:29:-1] == labels(tmp_path / "a"))
    assert kept >= 0.97
    assert (like["kept"], like["matched_by"]) == (pytest.approx(kept), "values")
    assert (
        np.mean(
            KMedoids(12, random_state=1).fit(reordered).labels_[:29:-1] == labels(tmp_path / "a")
        )
        < 0.5
    )


def test_a_number_is_never_given_to_another_group(first, tmp_path):
    (earlier, before), old = first, customers(600)
    gone = int(labels(earlier)[old["plan"] == "basic"][0])
    frame = pd.concat([customers(200, 600, groups=[3]), old[old["plan"] != "basic"]])
    after = cluster(frame, tmp_path / "b", "--like", earlier, *OUTCOMES)
    assert after["like"]["new"] == [3]
    assert after["like"]["vanished"] == [{"cluster": gone, "name": names(before)[gone]}]
    assert {n: name for n, name in names(after).items() if n != 3}.items() < names(before).items()
    assert set(labels(tmp_path / "b")[:200]) == {3}
    model = load(tmp_path / "b")
    assert model.predict(frame).tolist() == labels(tmp_path / "b").tolist()
    assert pd.read_csv(tmp_path / "b" / "medoids.csv")["cluster"].tolist() == [*names(after)]
    assert read_json(tmp_path / "b" / "model" / "model.json")["format_version"] == 3
    assert cluster(old, tmp_path / "c", "--like", tmp_path / "b", *OUTCOMES)["like"]["new"] == [4]


def test_the_table_of_moves_lists_who_moved(first, tmp_path):
    frame = customers(600)
    frame.iloc[:40, 1:] = frame.iloc[40:80, 1:].to_numpy()
    like = cluster(frame[::-1], tmp_path / "b", "--like", first[0], *OUTCOMES)["like"]
    before, after = (pd.read_parquet(f / "clusters.parquet") for f in (first[0], tmp_path / "b"))
    both = after.merge(before[["customer", "cluster"]], on="customer", suffixes=("", "_before"))
    moved = both.rename(columns={"cluster_before": "before"}).query("before != cluster")
    found = pd.read_parquet(tmp_path / "b" / "moves.parquet")
    assert 10 < len(found) == sum(flow["rows"] for flow in like["flows"])
    assert found.to_dict("list") == moved[["row", "before", "cluster", "customer"]].to_dict("list")


@pytest.mark.parametrize("k", [2, 5])
def test_another_k_keeps_the_numbers_that_it_can(k, first, tmp_path):
    after = cluster(customers(600), tmp_path / "b", "--like", first[0], "-k", k, *OUTCOMES)
    assert len(set(names(after)) & {0, 1, 2}) == min(k, 3)
    assert len(names(after)) == k


def test_like_needs_another_folder_with_clusters(first, tmp_path):
    command = ["cluster", first[0].with_suffix(".csv"), "--out", first[0], "--like"]
    assert "Change --out" in refusal(*command, first[0])
    assert "no model" in refusal(*command, tmp_path)


def test_a_name_is_changed_without_clustering_again(tmp_path):
    frame, out = customers(200), tmp_path / "a"
    automatic = names(cluster(frame, out, "-k", 3, *OUTCOMES))
    plans = frame["plan"].groupby(labels(out)).first()
    assert all(plans[number] in name for number, name in automatic.items())
    before = digests(out / "work" / "clusters")
    cluster(frame, out, "-k", 3, "--cluster-name", "2=Big, loyal", *OUTCOMES)
    assert names(cluster(frame, out, "-k", 3, *OUTCOMES)) == automatic | {2: "Big, loyal"}
    assert names(cluster(frame, out, "-k", 3, "--cluster-name", "2=", *OUTCOMES)) == automatic
    assert digests(out / "work" / "clusters").items() >= before.items()


def test_segments_have_each_cluster_s_means_and_outcomes_do_not_shape_them(first, tmp_path):
    frame, (out, metrics) = customers(600), first
    cells = {column["name"]: column["cells"] for column in metrics["segments"]["columns"]}
    groups = frame.groupby(labels(out))
    for name in ("spend", "age"):
        means = [*groups[name].mean(), frame[name].mean()]
        assert [cell["value"] for cell in cells[name]] == pytest.approx(means)
        differences = (np.array(means) - means[-1]) / frame[name].std(ddof=0)
        assert [cell["difference"] for cell in cells[name]] == pytest.approx(differences)
    churned = (frame["churn"] == "yes").groupby(labels(out)).mean().tolist()
    assert [cell["share"] for cell in cells["churn"][:3]] == pytest.approx(churned)
    cluster(frame.drop(columns=["spend", "churn"]), tmp_path / "b", "-k", 3)
    assert labels(tmp_path / "b").tolist() == labels(out).tolist()


def test_real_groups_are_stable_and_noise_is_called_so(first, tmp_path):
    assert first[1]["stability"]["groups"] == "clear"
    assert min(card["stability"] for card in first[1]["clusters"]) > 0.9
    random = np.random.default_rng(0)
    numbers = pd.DataFrame(random.random((400, 5)), columns=list("abcde"))
    coins = numbers.assign(a=numbers["a"] > 0.5, b=numbers["b"] > 0.5)  # stable, yet no groups
    for name, frame in {"numbers": numbers, "coins": coins}.items():
        table = saved(frame, tmp_path / f"{name}.csv")
        assert (
            "no natural groups"
            in simnet("cluster", table, "-k", 4, "--out", tmp_path / name).stdout
        )


def test_a_range_bounds_the_choice_of_k(tmp_path):
    frame = customers(200).drop(columns=["churn", "city"])
    assert cluster(frame, tmp_path / "fitted", "-k", "4:6")["k"] == 4
    curve = cluster(frame, tmp_path / "a", "-k", "4:6", "--given-weights")["curve"]
    assert [point["k"] for point in curve] == [4, 5, 6]
    assert KMedoids("2:5", random_state=0).fit(frame[["age", "plan"]]).n_clusters_ == 3
    assert "3:12" in refusal("cluster", tmp_path / "a.csv", "--out", tmp_path / "b", "-k", "6:4")


def test_a_search_can_score_clusters():
    frame = customers(150)[["age", "visits", "plan"]]
    search = GridSearchCV(KMedoids(random_state=0), {"n_clusters": [1, 3]}, cv=2).fit(frame)
    assert search.best_params_ == {"n_clusters": 3}
    nearest = search.transform(frame[:9]).min(axis=1)
    assert search.score(frame[:9]) == pytest.approx(-nearest.sum())
