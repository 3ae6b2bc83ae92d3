"""The report in a real browser."""

import copy
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import simnet_dist
from simnet_dist.run.page import render_report
from simnet_dist.run.summary import Summary, markdown_summary
from tests.run.commands import THREADS, simnet

COLUMN = "<script>document.title='x'</script> $\\frac{$"
LEVEL = "<img src=x onerror=alert(1)>"
NAME = "<i>VIP</i>"
LABEL = "_</td><b id=injected>寿司"
SETTINGS = """
[network]
prototypes = 20
sharpness = 0
[dann]
components = [2]
max_strips = 2
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("report"), np.random.default_rng(0)
    kind = random.choice([LEVEL, "plain", "w" * 70], 300)
    size = random.normal(size=300) + 3 * (kind == LEVEL)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 200, 300), "D")
    label = np.where(size + random.normal(size=300) > 1, LABEL, "no")
    frame = pd.DataFrame({COLUMN: kind, "size": size, "day": days, "same": 1, "y": label})
    frame.to_csv(folder / "<i>.csv", index=False)
    (folder / "run.toml").write_text(SETTINGS + THREADS)
    shared = [folder / "<i>.csv", "--target", "y", "--config", folder / "run.toml"]
    simnet("run", *shared, "--cluster-name", f"0={NAME}", "--out", folder / "run")
    simnet("neighbors", *shared, "--out", folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_is_quiet_offline_and_fits_the_screen(run, browser, width):
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    problems, requests = [], []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda problem: problems.append(problem))
    page.on("request", lambda request: requests.append(request.url))
    page.goto((run / "report.html").as_uri())
    assert problems == []
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    drawn = page.evaluate("[...document.querySelectorAll('svg')].map(s => s.getBBox().width > 300)")
    assert drawn == [True] * len(simnet_dist.plots(run).keys() - {"silhouette"})  # chose no k
    assert page.locator("h2").all_inner_texts() == [
        f"{len(pd.read_csv(run / 'medoids.csv'))} segments",
        *("What was found", "How alike the rows are", "Classifier", "Clusters", "Neighbours"),
        *("Embedding", "How each column was read", "Time"),
    ]
    text = page.inner_text("body")
    assert all(words in text for words in (COLUMN, LEVEL, LABEL, NAME, "<i>.csv", "constant"))
    assert page.locator("script, i, #injected").count() == 0


def test_a_segment_has_one_colour_and_the_page_fits_paper(run, browser):
    page = browser.new_page(viewport={"width": 688, "height": 1000}, offline=True)  # A4's text
    page.goto((run / "report.html").as_uri())
    script = "dots => dots.map(dot => [dot.innerText, dot.style.borderColor])"
    in_table, in_cards = (
        page.eval_on_selector_all(f"#{s} .dot", script) for s in ("segments", "clusters")
    )
    assert in_table == in_cards
    assert len(in_table) == len({colour for _, colour in in_table})
    assert page.locator("#segments td[style*=background]").count() > 0
    page.emulate_media(media="print")
    widths = page.eval_on_selector_all("html, .scroll", "all => all.map(part => part.scrollWidth)")
    assert max(widths) <= 688


@pytest.mark.parametrize("width", [360, 1280])
def test_the_drift_page_fits_the_screen_and_shows_markup_as_text(run, browser, width, tmp_path):
    rows = pd.read_csv(run.with_name("<i>.csv")).assign(**{COLUMN: LEVEL})
    rows.to_csv(tmp_path / "new.csv", index=False)
    simnet("drift", run, tmp_path / "new.csv", "--out", tmp_path / "drift.html")
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    page.goto((tmp_path / "drift.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert all(words in page.inner_text("body") for words in ("has drifted", COLUMN, LEVEL))
    assert page.locator("script, img, #injected").count() == 0


def test_plots_have_labelled_axes_and_show_in_a_notebook(run):
    figures = simnet_dist.plots(run)
    assert {"silhouette", "curve_1", "dann_C", "neighbors"} <= set(figures)
    assert all(f.axes[0].get_xlabel() and f.axes[0].get_ylabel() for f in figures.values())
    assert figures["importances"]._repr_png_().startswith(b"\x89PNG")


def test_markup_stays_text_in_the_markdown_summary(run):
    markdown = markdown_summary(str(run))
    assert "script" in markdown
    assert "<" not in markdown.replace("\\<", "")


@pytest.mark.parametrize(("tried", "is_told"), [((2, 3), True), ((2, 3, 4), False)])
def test_the_summary_says_when_the_best_k_is_the_largest_tried(run, tried, is_told):
    summary = Summary.read(str(run))
    summary.metrics["clusters"] |= {"k": 3, "curve": [{"k": k} for k in tried]}
    summary.metrics["clusters"]["learned"]["has_groups"] = True
    assert ("No larger number" in " ".join(summary.findings)) == is_told


def test_the_page_stays_small_for_a_huge_run(run):
    summary = Summary.read(str(run))
    metrics = summary.metrics = copy.deepcopy(summary.metrics)
    metrics["ingest"]["columns"] *= 2000
    metrics["ingest"]["warnings"] = ["<" * 5000] * 1000
    metrics["clusters"]["clusters"] *= 500
    for card in metrics["clusters"]["clusters"][:100]:
        card["medoid"] = {f"{i}{'<' * 500}": "<" * 5000 for i in range(100)}
    metrics["network"] |= {"classes": [LABEL] * 500, "confusion": [[1] * 500] * 500}
    assert len(render_report(summary).encode()) < 5_000_000
