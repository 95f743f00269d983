"""One campaign with awkward names, and everything that is made from it."""

import csv
import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pandas as pd
import psutil
import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from campaigns import TILES, TINY, assert_mlflow_agrees, run_job
from polsweep.campaign.runner import Campaign
from polsweep.cli.app import app
from polsweep.data.labelled import load_labelled_scene
from polsweep.data.source import SceneSource
from polsweep.errors import InputError
from polsweep.job.loading import load_job
from polsweep.job.plan import Plan
from polsweep.records.results import Results, side_by_side
from polsweep.reporting.report import write_report

NAMES = ["<b>", "=1+1", "a_b&c", "_$\\input{x}$ | [100%]"]
JOB = {
    "name": "<i>it's</i>",
    "seeds": [0, 1, 2, 3, 4],
    "model.layer": "kan",
    "data.classes": dict(enumerate(NAMES[:3], 1)),
    "search": {"space": {"train.lr": [0.01, 0.02], "model.grid_size": [3, 5]}, "metric": ["val_oa", "parameters"]},
    "search.finalists": 1,
    "ablate.arms": dict(
        zip(
            NAMES,
            [{"train.lr": 1e-9}, {"train.clip_norm": 1e9}, {"train.max_minutes": 1e-9}, {"model.width": 4}],
            strict=True,
        )
    ),
    "protocols": {"paper": {"split.kind": "random"}},
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report") / "my study #1 100%"
    return folder / "out", run_job(folder, JOB, page=True, mlflow=True)[0]


@contextmanager
def chromium():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # No name resolves, so the browser's own services reach nothing either.
        rule = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[rule]).new_page()


@contextmanager
def mlflow_ui(campaign):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("polsweep"), "ui", campaign, "--port", str(port)]
    server = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        for _ in range(600):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.2)
        assert urlopen(f"http://127.0.0.1:{port}/health", timeout=120).status == 200
        sockets = [each for process in [server, *server.children(True)] for each in process.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
        yield f"http://127.0.0.1:{port}"
    finally:
        for process in [*server.children(True), server]:
            process.kill()
        server.wait()


def test_verdicts(study):
    effects = study[1]["effects"].query("protocol == 'main'").set_index("arm")
    assert effects.at["<b>", "effect"] < -15
    assert effects.at["=1+1", "verdict"] == "identical"
    assert (effects.at["a_b&c", "verdict"], "time limit" in effects.at["a_b&c", "note"]) == ("no verdict", True)
    judged = study[1]["effects"].dropna(subset="low")
    assert ((judged["verdict"] == "worse") == (judged["high"] < 0)).all()
    assert {"worse", "not resolved"} <= set(judged["verdict"])


def test_one_seed_gives_no_verdict_and_a_missing_class_is_named(tmp_path):
    from PIL import Image

    labels = load_labelled_scene(SceneSource(simulate=TINY["data"]["simulate"])).labels
    Image.fromarray(np.where((np.arange(72) < 36) | (labels == 2), 1, 3).astype(np.uint8)).save(tmp_path / "m.png")
    changes = {"split": {"kind": "mask", "path": "m.png", "train": 0.02}, "data.classes": {3: "rare"}}
    tables, _ = run_job(tmp_path, changes)
    assert set(tables["effects"]["verdict"]) == {"no verdict"}
    assert set(tables["runs"]["missing_classes"]) == {"rare"}
    recalls = tables["classes"].query("arm == 'base' and part == 'test'")["recall"]
    assert recalls.isna().tolist() == [False, False, True]
    assert tables["runs"].at[0, "test_aa"] == pytest.approx(recalls.mean())
    said = " ".join(CliRunner().invoke(app, ["report", str(tmp_path / "out")]).output.split())
    assert "AA and F1 are means over the other classes: rare" in said
    assert "one seed cannot show" in said


def test_leakage_side_by_side(study):
    overlap = study[1]["leakage"].query("arm == 'base'").set_index("protocol")["overlap"]
    assert overlap["main"] == 0
    # A patch of 4 overlaps one whose centre is among its 9 × 9 neighbours; about 64 have labels, and 2% train.
    assert overlap["paper"] == pytest.approx(100 * (1 - 0.98**64), abs=10)


def test_the_page_opens_offline_and_names_stay_text(study):
    with chromium() as page:
        requests, faults = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("requestfailed", faults.append)
        page.on("console", faults.append)
        page.goto((study[0] / "report/index.html").as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert faults == []
        assert page.locator("h1").inner_text() == JOB["name"]
        assert page.locator("b, i, script").count() == 0
        assert all(name in page.locator("#table-summary").inner_text() for name in NAMES)
        shown = page.eval_on_selector_all("img", "all => all.filter(i => i.naturalWidth).map(i => i.parentNode.id)")
        links = page.eval_on_selector_all("figcaption a", "all => all.map(a => a.getAttribute('href'))")
    figures = "effects distance search slices pareto learning confusion confusion-2 maps maps-2 kan-curves latents"
    assert shown == [f"figure-{name}" for name in figures.split()]
    assert all((study[0] / "report" / link).is_file() for link in links)


def test_names_stay_text_in_spreadsheets_and_markdown(study):
    with (study[0] / "report/tables/summary.csv").open(encoding="utf-8-sig") as file:
        assert [row["arm"] for row in csv.DictReader(file)][1:4] == ["<b>", "'=1+1", "a_b&c"]
    tokens = MarkdownIt().enable("table").parse((study[0] / "report/tables/effects.md").read_text())
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for cell in cells for child in cell} == {"text"}
    assert set(NAMES) <= {"".join(child.content for child in cell) for cell in cells}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(study, tmp_path):
    from polsweep.reporting.render.exports import as_latex
    from polsweep.reporting.render.printed import Printed

    tables = [file.read_text() for file in (study[0] / "report/tables").glob("*.tex")]
    tables.append(
        as_latex(Printed("long", "runs", "Long", ["a", "b"], [[name, "~^#* γ=2 τ→0 σ⁰ ≥ 5 é"] for name in NAMES * 20]))
    )
    document = r"\documentclass{article}\usepackage{booktabs,graphicx,longtable}\begin{document}%s\end{document}"
    (tmp_path / "paper.tex").write_text(document % "\\clearpage\n".join(tables))
    ended = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, input=b"")
    assert ended.returncode == 0, ended.stdout[-800:]


def test_mlflow_agrees_and_its_own_api_predicts(study):
    client, root = assert_mlflow_agrees(study[0])
    import mlflow

    assert {"report/runs.parquet", "report/figures"} <= {
        file.path for file in client.list_artifacts(root.info.run_id, "report")
    }
    mlflow.set_tracking_uri(client.tracking_uri)
    scene = load_labelled_scene(SceneSource(simulate=TINY["data"]["simulate"]))
    classes = mlflow.pyfunc.load_model(root.data.tags["best_model"]).predict(scene.values[:, :])
    best = study[1]["runs"].query("arm == 'base' and protocol == 'main'").nlargest(1, "val_oa").iloc[0]
    with np.load(study[0] / "runs" / best["run_id"] / "test.npz") as tested:
        assert np.array_equal(classes.ravel()[tested["units"]], tested["predicted"] + 1)


def test_mlflow_follows_a_moved_folder_and_drops_and_restores_arms(study, tmp_path):
    moved = shutil.copytree(study[0].parent, tmp_path / "moved")
    for changes in (JOB | {"ablate.arms": {}}, JOB):
        assert run_job(moved, changes, mlflow=True)[1] == []
        _, root = assert_mlflow_agrees(moved / "out")
    assert root.info.artifact_uri.startswith(moved.as_uri())


def test_two_runs_are_compared_in_the_mlflow_ui_and_a_server_is_caught_up(study, tmp_path):
    client, root = assert_mlflow_agrees(study[0])
    experiment = root.info.experiment_id
    runs = [client.search_runs([experiment], f"tags.`mlflow.runName` = '{arm}, seed 0'")[0] for arm in ("base", "<b>")]
    served = shutil.copytree(study[0], tmp_path / "served")
    with mlflow_ui(served) as address:
        with chromium() as page:
            page.set_viewport_size({"width": 1400, "height": 2400})  # Rows out of view are not drawn.
            chosen = json.dumps([run.info.run_id for run in runs])
            page.goto(f'{address}/#/compare-runs?runs={chosen}&experiments=["{experiment}"]')
            page.get_by_text("Comparing 2 Runs").first.wait_for(timeout=120_000)
            for text in ("<b>, seed 0", "data.patch_size", "epoch/val_aa"):
                page.get_by_text(text).first.wait_for(timeout=60_000)
            page.locator(".parcoords .y-axis", has_text="train.lr").first.wait_for(state="attached", timeout=60_000)
        run_job(tmp_path / "remote", {"name": "remote"})
        assert run_job(tmp_path / "remote", {"name": "remote", "tracking.uri": address}, mlflow=True)[1] == []
        assert_mlflow_agrees(tmp_path / "remote/out", address)
        assert not (tmp_path / "remote/out/mlflow.db").exists()


def test_the_saved_job_repeats_the_campaign(study):
    again, first = (
        Campaign(Plan(load_job(job)), study[0]) for job in (study[0] / "report/job.yaml", study[0].parent / "job.yaml")
    )
    assert again.plan.job == first.plan.job


def test_a_rebuild_needs_only_run_folders_and_keeps_a_users_files(study, tmp_path, monkeypatch):
    campaign = shutil.copytree(study[0], tmp_path / "copy", ignore=shutil.ignore_patterns("*.db", "mlartifacts"))
    (campaign / "report/figures/mine.pdf").write_text("mine")
    monkeypatch.setattr("polsweep.reporting.render.page.page_files", lambda *_: {"index.html": b""})
    for name, table in write_report(Results.read(campaign), campaign / "report").items():
        pd.testing.assert_frame_equal(table, study[1][name])
    assert [file.name for file in (campaign / "report/figures").iterdir()] == ["mine.pdf"]
    with pytest.raises(InputError, match="not a report's"):
        write_report(Results.read(campaign), campaign)


def test_campaigns_are_compared_on_shared_seeds(tmp_path):
    for name, lr in (("good", 0.02), ("bad", 1e-9)):
        run_job(tmp_path / name, {"name": name, "seeds": [0, 1, 2], "train.lr": lr})
    tables = write_report(side_by_side([tmp_path / "good/out", tmp_path / "bad/out"]), tmp_path / "both")
    means = tables["summary"].set_index("arm")["test_oa_mean"]
    assert list(means.index) == [
        "good: base",
        "good: nearest-label",
        "good: wishart",
        "good: random-forest",
        "bad: base",
    ]
    assert tables["effects"]["effect"].iloc[-1] == pytest.approx(means["bad: base"] - means["good: base"])
    assert "good vs bad" in (tmp_path / "both/index.html").read_text()


def test_reconstruction_figures(tmp_path):
    run_job(tmp_path, {"task": "reconstruction"}, TILES, page=True)
    figures = {file.stem for file in (tmp_path / "out/report/figures").glob("*.pdf")}
    assert {"reconstruction", "h-alpha-plane", "agreement", "errors", "learning"} <= figures


@pytest.mark.slow
def test_umap(study, tmp_path):
    pytest.importorskip("umap")
    write_report(Results.read(study[0]), tmp_path, umap=True)
    assert "draws a UMAP instead" not in (tmp_path / "index.html").read_text()
    assert (tmp_path / "figures/latents.png").read_bytes() != (study[0] / "report/figures/latents.png").read_bytes()
