import numpy as np
import pandas as pd
import pytest
import zarr
from scipy.spatial.distance import pdist, squareform
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from simnet_dist import Gower, load
from simnet_dist.dann import trials
from tests.dann.tables import mixed
from tests.run.commands import THREADS, read_json, refusal, simnet


@pytest.fixture
def table(tmp_path):
    frame, labels = mixed(500)
    frame.assign(key=[f"r{i}" for i in range(500)], label=labels).to_csv(
        tmp_path / "t.csv", index=False
    )
    return tmp_path / "t.csv"


def arguments(table, *words, settings=""):
    config = table.with_name("config.toml")
    config.write_text(f"{THREADS}[read]\nid = 'key'\n[dann]\nmax_strips = 3\n{settings}")
    return "embed", table, "--out", table.with_name("run"), "--config", config, *words


def embed(table, *words, settings=""):
    simnet(*arguments(table, *words, settings=settings))
    out = table.with_name("run")
    return read_json(out / "metrics.json")["dann"], pd.read_parquet(out / "embedding.parquet")


def test_with_a_target_it_chooses_on_validation_and_predict_agrees(table):
    metrics, embedding = embed(table, "--target", "label")
    cells = [(cell["kernel"], cell["n_components"]) for cell in metrics["sweep"]]
    assert {("class", 2), ("class", 5), ("dpca", 2), ("dpca", 5)} <= set(cells)
    best = max(max(cell["scores_by_C"]) for cell in metrics["sweep"])
    assert metrics["chosen"]["score"] in (best, metrics["linear"]["score"])
    assert metrics["training_rows"] + metrics["validation_rows"] == 400
    assert metrics["held_out"]["rows"] == 100
    assert metrics["held_out"]["accuracy"] > 0.9

    simnet("predict", table.with_name("run"), table, "--out", table.with_name("new.parquet"))
    predicted, frame = pd.read_parquet(table.with_name("new.parquet")), pd.read_csv(table)
    pd.testing.assert_frame_equal(predicted[embedding.columns], embedding)
    assert list(embedding["key"]) == list(frame["key"])
    assert (predicted["prediction"] == frame["label"]).mean() > 0.9
    points = load(table.with_name("run")).transform(frame)
    np.testing.assert_allclose(points, embedding.filter(like="dann"), atol=1e-6)


def test_without_a_target_it_keeps_gower_distances(table):
    metrics, embedding = embed(table)
    wanted = Gower().fit_transform(pd.read_csv(table).drop(columns="key"))
    errors = pdist(embedding.filter(like="dann")) - squareform(wanted, checks=False)
    assert (metrics["chosen"]["kernel"], metrics["chosen"]["n_components"]) == ("gower", 8)
    assert metrics["gower"]["rms_error"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-3)
    assert metrics["gower"]["rms_error"] < 0.25 * metrics["gower"]["mean_distance"]
    assert metrics["gower"]["correlation"] > 0.9


def test_a_stored_matrix_gives_the_targets_of_the_learning_rows(table):
    stored = table.with_name("stored")
    simnet("matrix", table, "--out", stored, "--id", "key", "--ignore", "label")
    _, embedding = embed(
        table, "--target", "label", "--components", 8, settings=f"targets = '{stored}/matrix.zarr'"
    )
    wanted = squareform(
        Gower().fit_transform(pd.read_csv(table).drop(columns=["key", "label"])), checks=False
    )
    assert np.abs(pdist(embedding.filter(like="dann")) - wanted).mean() < 0.2 * wanted.mean()


def test_a_numeric_target_is_an_annotation(table):
    metrics, embedding = embed(table, "--target", "size")
    assert (metrics["selected_by"], metrics["sweep"][0]["kernel"]) == ("loss", "class")
    assert len(embedding) == 500


def held_out_rows(table):
    return zarr.open(table.with_name("run") / "work/split/held-out.zarr/origin")[:]


def test_a_curved_numeric_target_is_linear_in_the_embedding(table):
    x = np.random.default_rng(0).normal(size=(1500, 3))
    y = 1e6 + 100 * np.abs(x[:, 0]) + 20 * x[:, 1]
    pd.DataFrame(x).add_prefix("x").assign(key=range(1500), y=y).to_csv(table, index=False)
    metrics, embedding = embed(table, "--target", "y")
    is_held = np.isin(np.arange(1500), held_out_rows(table))
    found = metrics["held_out"]
    for scores, inputs in ((found, embedding.filter(like="dann")), (found["on_inputs"], x)):
        line = LinearRegression().fit(inputs[~is_held], y[~is_held])
        assert scores["r2"] == pytest.approx(line.score(inputs[is_held], y[is_held]), abs=0.005)
    assert found["rmse"] < 0.4 * found["on_inputs"]["rmse"]


@pytest.mark.parametrize(("n_classes", "n_inputs"), [(2, 40), (3, 40), (2, 400)])
def test_few_noisy_rows_get_the_linear_svm_itself(table, n_classes, n_inputs):
    random = np.random.default_rng(0)
    x = random.normal(size=(300, n_inputs))
    y = (x[:, :n_classes] + random.normal(size=(300, n_classes))).argmax(axis=1)
    frame = pd.DataFrame(x).add_prefix("x").assign(key=range(300))
    frame.assign(y=np.array(list("abc"))[y]).to_csv(table, index=False)
    # Among 400 inputs the penalty finds the two that count, and rounding then decides who wins.
    settings = "penalty = 0" if n_inputs > 300 else ""
    metrics, embedding = embed(table, "--target", "y", settings=settings)
    assert metrics["chosen"]["kernel"] == "linear"
    assert embedding.filter(like="dann").shape[1] == n_classes
    is_held = np.isin(np.arange(300), held_out_rows(table))
    svm = make_pipeline(StandardScaler(), LinearSVC(C=metrics["linear"]["C"], tol=1e-8))
    svm.fit(x[~is_held], y[~is_held])
    predicted = load(table.with_name("run")).predict(frame)
    assert list(predicted) == ["abc"[code] for code in svm.predict(x)]
    found = metrics["held_out"]
    assert found["accuracy"] == found["on_inputs"]["accuracy"] == svm.score(x[is_held], y[is_held])
    asked = embed(table, "--target", "y", "--kernel", "class", "--components", 2, "--force")[0]
    assert asked["chosen"]["kernel"] == "class"


def test_a_crashed_sweep_goes_on_with_its_finished_trials(table, monkeypatch):
    expected = embed(table, "--target", "label")[1]
    table.with_name("run").rename(table.with_name("undisturbed"))
    run_trial = trials.run_trial

    def crash_on_dpca(data, setting):
        if setting.kernel == "dpca":
            raise MemoryError
        return run_trial(data, setting)

    with monkeypatch.context() as patched:
        patched.setattr(trials, "run_trial", crash_on_dpca)
        simnet(*arguments(table, "--target", "label"), code=1)
    metrics, embedding = embed(table, "--target", "label")
    assert 4 <= metrics["trials_reused"] < metrics["trials"]
    pd.testing.assert_frame_equal(embedding, expected, check_exact=True)


def test_the_full_grid_has_the_articles_kernels_and_sizes(table):
    settings = "restarts = 1\nhidden = 8\ntraining = 'pairs'"
    metrics, _ = embed(table, "--target", "label", "--grid", "full", settings=settings)
    cells = pd.DataFrame(metrics["sweep"]).groupby("kernel")["n_components"].agg(set)
    assert set(cells.index) == {"class", "original", "original+class", "dpca"}
    assert all(sizes >= set(range(1, 9)) for sizes in cells)  # there are seven features


def test_refusals(table):
    assert "needs none" in refusal(*arguments(table, "--kernel", "class"))
    np.save(table.with_name("m.npy"), np.zeros((3, 3)))
    assert "needs shape (500, 500)" in refusal(*arguments(table, settings="targets = 'm.npy'"))


def test_a_rare_noisy_class_costs_no_accuracy_unless_balancing_is_asked_for(table):
    frame = mixed(2000)[0].assign(key=range(2000))
    chances = np.where(frame["colour"] == "red", 0.35, 0.05)
    frame.assign(label=np.random.default_rng(1).random(2000) < chances).to_csv(table, index=False)
    words = "--target", "label", "--kernel", "class", "--components", 2
    assert "It never predicts" in simnet(*arguments(table, *words)).stdout
    scores = read_json(table.with_name("run") / "metrics.json")["dann"]["held_out"]
    assert scores["accuracy"] >= scores["on_inputs"]["accuracy"] > 0.8
    metrics, _ = embed(table, *words, "--force", settings="class_weight = 'balanced'")
    assert metrics["held_out"]["mean_balanced_accuracy"] > 0.62
