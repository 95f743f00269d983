"""The page and MLflow in a browser: with 40 classes, 100 trials and failed runs, for each task, and during a run."""

import re
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from matplotlib.colors import to_rgb

from browser import chromium, listed_runs, mlflow_ui, new_page, table_rows
from campaigns import TILES, CountingWorker, assert_mlflow_agrees, run_job, write_patches
from polsweep.records.results import Results
from polsweep.reporting.figures import maps
from polsweep.reporting.report import write_report

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder, generator = tmp_path_factory.mktemp("large"), np.random.default_rng(0)
    labels = np.kron(generator.permutation(320).reshape(8, 40) % 40 + 1, np.ones((40, 40), int))
    speckle = generator.normal(size=(*labels.shape, 2, 2, 2)).astype(np.float32).view(np.complex64)[..., 0]
    speckle[..., 1, 0] = speckle[..., 0, 1]
    np.save(folder / "wide_s2.npy", speckle * (1.1**labels)[..., None, None].astype(np.float32))
    np.save(folder / "labels.npy", labels.astype(np.uint8))
    job = {
        "data": {"path": "wide_s2.npy", "labels": "labels.npy", "patch_size": 4},
        "split": {"kind": "blocks", "train": 0.001, "val": 0.001, "test": 0.01},
        "seeds": [0, 1],
        "train.batch_size": 128,
        "search": {"space": {"train.lr": {"low": 1e-4, "high": 0.1, "log": True}}, "trials": 100},
        "ablate.arms": {"wild": {"train.lr": 1e37}},
    }
    return folder / "out", run_job(folder, job, page=True, mlflow=True)[0]


def opened(browser, report):
    """Return the page, after checking that it draws every picture and is no wider than a laptop's window."""
    page = new_page(browser)
    page.set_viewport_size({"width": 1100, "height": 800})
    page.goto((report / "index.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.eval_on_selector_all("img", "all => all.length && all.every(image => image.naturalWidth)")
    return page


def test_the_page_with_40_classes_100_trials_and_failed_runs(large, browser):
    page = opened(browser, large[0] / "report")
    assert len(table_rows(page, "classes")) == 1 + 40 + 6
    assert page.eval_on_selector("#table-classes .scroll", "box => box.scrollHeight <= box.clientHeight + 1")
    assert [row[1] for row in table_rows(page, "trials")[1:5]] == ["chosen", "finalist", "finalist", ""]
    assert "2 runs diverged, in: wild" in page.locator(".cautions").inner_text()
    assert {row[0] for row in table_rows(page, "troubles")[1:]} >= set(
        large[1]["runs"].query("arm == 'wild'")["run_id"]
    )
    assert (large[0] / "report/index.html").stat().st_size < 12e6


def test_the_split_has_no_colour_of_a_class_and_the_pauli_picture_has_a_key(large):
    scene = maps.stored_scene(Results.read(large[0]), "main")
    pauli, split = (axis.get_legend() for axis in maps.scene_and_split(scene).figure.axes)
    assert [patch.get_facecolor()[:3] for patch in pauli.get_patches()] == [(1, 0, 0), (0, 1, 0), (0, 0, 1)]
    classes = np.array([to_rgb(entry["colour"]) for entry in scene.folds[0].config["classes"]])
    for patch in split.get_patches():
        assert np.linalg.norm(classes - patch.get_facecolor()[:3], axis=1).min() > 0.25


def test_mlflow_shows_the_arms_first_among_over_100_runs(large, browser):
    assert len(large[1]["runs"]) > 100
    with mlflow_ui(large[0]) as address:
        page = new_page(browser)
        page.goto(address)
        page.locator('.ag-cell[col-id*="test_oa"]').first.wait_for()
        rows, summary = listed_runs(page), large[1]["summary"].set_index("arm")
        assert set(list(rows)[: len(summary) + 2]) == {*summary.index, "search", "job"}
        assert float(rows["base"]["metrics.`test_oa`"]) == pytest.approx(summary.at["base", "test_oa_mean"])
        seconds = large[1]["runs"].query("arm == 'base' and seed == 0")["seconds"].item()
        value, unit = re.fullmatch(r"([\d.]+)(ms|s)", rows["base, seed 0"]["duration"]).groups()
        assert float(value) / (1000 if unit == "ms" else 1) == pytest.approx(seconds, abs=0.06)


def test_mlflow_while_a_campaign_is_running(tmp_path, browser, monkeypatch):
    is_midway, may_go_on, advance = threading.Event(), threading.Event(), CountingWorker.advance

    def advance_with_a_pause(worker, group):
        if len(worker.steps) == 6:  # The first seed is tested, and the second has trained two epochs.
            is_midway.set()
            assert may_go_on.wait(600)
        return advance(worker, group)

    def states(page):
        """Return MLflow's own answer to the table that the page draws."""
        with page.expect_response(lambda response: response.url.endswith("runs/search")) as answer:
            page.reload()
        return {run["info"]["run_name"]: run["info"]["status"] for run in answer.value.json().get("runs", ())}

    monkeypatch.setattr(CountingWorker, "advance", advance_with_a_pause)
    with ThreadPoolExecutor(1) as pool:
        driver = pool.submit(run_job, tmp_path, {"seeds": [0, 1]}, mlflow=True)
        try:
            assert is_midway.wait(300)
            for _ in range(600):
                if (tmp_path / "out/mlflow.db").exists() or may_go_on.wait(0.2):
                    break
            may_go_on.wait(5)
            with mlflow_ui(tmp_path / "out") as address:
                page = new_page(browser)
                page.goto(address)
                page.get_by_role("link", name="base, seed 1").wait_for()
                page.locator('.ag-cell[col-id*="val_oa"]').first.wait_for()
                assert float(listed_runs(page)["base, seed 1"]["metrics.`val_oa`"]) > 0
                # The scores are read first, since MLflow forgets a shared view's columns when the page is reloaded.
                running = dict.fromkeys(["job", "base", "base, seed 1"], "RUNNING")
                assert states(page) == running | {"base, seed 0": "FINISHED"}
                may_go_on.set()
                driver.result()
                assert set(states(page).values()) == {"FINISHED"}
        finally:
            may_go_on.set()
    assert_mlflow_agrees(tmp_path / "out")


@pytest.mark.parametrize(
    ("task", "figures"),
    [
        ("segmentation", {"maps", "confusion"}),
        ("image", {"confusion", "latents"}),
        ("reconstruction", {"reconstruction", "agreement", "errors"}),
    ],
)
def test_each_tasks_page_pictures_the_chosen_arm(tmp_path, browser, task, figures):
    changes = {"task": task, "split": {"folds": 3}, "ablate.arms": {"wider": {"model.width": 8}}}
    if task == "image":
        changes["data"] = {"path": str(write_patches(tmp_path / "patches"))}
    run_job(tmp_path, changes, TILES, page=True)
    page = opened(browser, tmp_path / "out/report")
    page.locator("#each-arm label", has_text="base").click()
    shown = {figure.get_attribute("id") for figure in page.locator("#each-arm figure:visible").all()}
    assert {f"figure-{name}" for name in figures} <= shown and not any("wider" in name for name in shown)


def test_the_pages_of_format_1(tmp_path, browser):
    with tarfile.open(Path(__file__).parents[1] / "released/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for campaign in tmp_path.glob("*/out"):
        write_report(Results.read(campaign), campaign / "report")
        assert "Missing" not in opened(browser, campaign / "report").locator("body").inner_text()
    rows = table_rows(opened(browser, tmp_path / "search/out/report"), "trials")
    assert [row[1] for row in rows[1:3]] == ["chosen", "finalist"] and float(rows[1][2]) >= float(rows[2][2])
