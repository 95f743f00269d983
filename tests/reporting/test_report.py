"""One campaign with awkward names, and everything that is made from it."""

import csv
import re
import shlex
import shutil
import subprocess
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from browser import chromium, listed_runs, mlflow_ui, new_page, table_rows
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
WINNER = NAMES[3]
JOB = {
    "name": "<i>it's</i>",
    "seeds": [0, 1, 2, 3, 4],
    "model.layer": "kan",
    "data.classes": dict(enumerate(NAMES[:3], 1)),
    "search": {"space": {"train.lr": [0.01, 0.02], "model.grid_size": [3, 5]}, "metric": ["val_oa", "parameters"]},
    "search.finalists": 2,
    "ablate.arms": dict(
        zip(
            NAMES,
            [{"train.lr": 1e-9}, {"train.clip_norm": 1e9}, {"train.max_minutes": 1e-9}, {"train.epochs": 9}],
            strict=True,
        )
    ),
    "protocols": {"paper": {"split.kind": "random"}},
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report") / "my study #1 100%"
    return folder / "out", run_job(folder, JOB, page=True, mlflow=True)[0]


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def page(browser, study):
    opened = new_page(browser)
    opened.goto((study[0] / "report/index.html").as_uri())
    return opened


@pytest.fixture(scope="module")
def served(study, tmp_path_factory):
    """A moved copy of the campaign, and the address at which `polsweep ui` shows it."""
    campaign = shutil.copytree(study[0], tmp_path_factory.mktemp("served") / "out")
    with mlflow_ui(campaign) as address:
        yield campaign, address


def test_verdicts(study):
    effects = study[1]["effects"].query("protocol == 'main'").set_index("arm")
    assert effects.at["<b>", "effect"] < -15
    assert effects.at["=1+1", "verdict"] == "identical"
    assert (effects.at["a_b&c", "verdict"], "time limit" in effects.at["a_b&c", "note"]) == ("no verdict", True)
    judged = study[1]["effects"].dropna(subset="low")
    assert ((judged["verdict"] == "worse") == (judged["high"] < 0)).all()
    assert {"worse", "not resolved"} <= set(judged["verdict"])


@pytest.mark.slow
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
    assert "over 1 seed" in said and "(no verdict: " in said
    assert "one seed cannot show" in tables["effects"].set_index("arm").at["nearest-label", "note"]


def test_leakage_side_by_side(study):
    overlap = study[1]["leakage"].query("arm == 'base'").set_index("protocol")["overlap"]
    assert overlap["main"] == 0
    # A patch of 4 overlaps one whose centre is among its 9 × 9 neighbours; about 64 have labels, and 2% train.
    assert overlap["paper"] == pytest.approx(100 * (1 - 0.98**64), abs=10)


def test_the_page_opens_offline_and_names_stay_text(study, browser):
    page, requests, faults = new_page(browser), [], []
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
    figures = "effects scene scene-2 maps confusion kan-curves latents search slices pareto distance learning"
    assert {f"figure-{name}" for name in figures.split()} <= set(shown) and len(set(shown)) == len(shown)
    links = set(page.eval_on_selector_all("a", "all => all.map(a => a.getAttribute('href'))"))
    assert {"job.yaml", "tables/runs.csv"} <= links and any(link.startswith("../runs/") for link in links)
    for link in links:
        assert page.locator(link).count() if link.startswith("#") else (study[0] / "report" / unquote(link)).exists()


def test_the_page_leads_with_an_arm_that_beats_the_base_and_sorts_by_rank(study, page):
    means = study[1]["summary"].query("protocol == 'main' and role in ['base', 'arm']").set_index("arm")["test_oa_mean"]
    assert means.idxmax() == WINNER
    headline = page.locator(".findings p").first.inner_text()
    assert headline.startswith(WINNER) and f"{means.max():.2f}" in headline and "a simulated scene" in headline
    _, *rows = table_rows(page, "summary")
    ranks = [int(row[1]) for row in rows if row[1] != "–" and not row[0].endswith("[paper]")]
    assert ranks == sorted(ranks) and not any("trial" in row[0] for row in rows)
    assert page.locator("#table-summary td.best").first.inner_text() == rows[0][3]
    assert [WINNER, "The base with train.epochs = 9."] in table_rows(page, "arms")


def test_the_page_shows_how_the_search_chose(study, page):
    runs, trials = study[1]["runs"].query("protocol == 'main'"), study[1]["trials"]
    (chosen,) = trials.query("chosen")["trial"]
    (beaten,) = set(runs["arm"][runs["arm"].str.startswith("trial-")])
    own, rival = (f"{runs[(runs['arm'] == arm) & (runs['seed'] < 3)]['val_oa'].mean():.2f}" for arm in ("base", beaten))
    _, first, second, *_ = table_rows(page, "trials")
    assert [first[:3], second[:3]] == [[str(chosen), "chosen", own], [beaten.removeprefix("trial-"), "finalist", rival]]
    assert f"was {own}, against {rival} for the next finalist" in page.locator(".findings").inner_text()


def test_the_reader_chooses_the_arm_that_is_pictured(study, page):
    def captions():
        return " ".join(page.locator("#each-arm figcaption:visible").all_inner_texts())

    assert f"The test of {WINNER} with" in captions() and f"Test confusion of {WINNER} over" in captions()
    page.locator("#each-arm label", has_text=re.compile(r"^wishart \d")).click()
    assert "The test of wishart with" in captions() and WINNER not in captions()
    assert page.locator("#each-arm img:visible").count() == 2


def test_the_page_gives_the_command_and_the_runs_of_the_winner(study, page):
    words = shlex.split(page.locator(".next pre").inner_text())
    scene = str(study[0] / "report/job.yaml")
    assert words == ["polsweep", "predict", str(study[0]), scene, "--out", "classes.tif", "--arm", WINNER]
    runs = study[1]["runs"].query("protocol == 'main' and arm == @WINNER")
    assert page.locator(".next code").all_text_contents() == list(runs["run_id"])


def test_the_command_of_an_arm_under_another_protocol_maps_the_scene(page, polsweep, tmp_path):
    commands = [shlex.split(text) for text in page.locator("pre").all_text_contents()]
    of_a_run = next(words for words in commands if "--arm" not in words)
    polsweep(*of_a_run[1:])
    assert (tmp_path / "classes.tif").exists()


@pytest.mark.parametrize("name", ["summary", "protocols", "classes", "effects", "trials", "costs"])
def test_a_csv_link_gives_the_table_beside_it(study, page, name):
    def as_read(text):
        """Return a cell as a spreadsheet takes it."""
        text = text.removeprefix("'").removeprefix("+").replace("–", "")
        return float(number) if re.fullmatch(r"-?[\d.]+", number := text.replace("−", "-").replace(",", "")) else text

    link = page.locator(f"#table-{name} a", has_text="CSV").get_attribute("href")
    with (study[0] / "report" / link).open(encoding="utf-8-sig", newline="") as file:
        stored = list(csv.reader(file))
    assert [list(map(as_read, row)) for row in stored] == [list(map(as_read, row)) for row in table_rows(page, name)]
    for cell in (cell for row in stored for cell in row if cell.startswith(tuple("=+-@"))):
        assert float(cell) <= 0


def test_a_deleted_run_is_in_the_warning_box(study, browser, tmp_path, monkeypatch):
    campaign = shutil.copytree(study[0], tmp_path / "out", ignore=shutil.ignore_patterns("report", "ml*"))
    run_id = study[1]["runs"].query("arm == 'base'")["run_id"].iloc[0]
    shutil.rmtree(campaign / "runs" / run_id)
    monkeypatch.setattr("polsweep.reporting.render.page.score_sections", lambda *_: [])
    monkeypatch.setattr("polsweep.reporting.render.gallery._MOST_ARMS", 0)
    write_report(Results.read(campaign), campaign / "report")
    page = new_page(browser)
    page.goto((campaign / "report/index.html").as_uri())
    warnings = page.locator(".cautions").inner_text()
    assert f"base, seed 0 ({run_id})" in warnings and "has no rank" in warnings and "There are no maps:" in warnings


def test_names_stay_text_in_spreadsheets_and_markdown(study):
    with (study[0] / "report/tables/summary.csv").open(encoding="utf-8-sig") as file:
        assert {"<b>", "'=1+1", "a_b&c"} <= {row["arm"] for row in csv.DictReader(file)}
    tokens = MarkdownIt().enable("table").parse((study[0] / "report/tables/effects.md").read_text())
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for cell in cells for child in cell} == {"text"}
    assert set(NAMES) <= {"".join(child.content for child in cell) for cell in cells}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles_with_labels_and_fits_a_narrow_page_in_readable_type(study, tmp_path):
    from polsweep.reporting.render.latex import as_latex
    from polsweep.reporting.render.printed import Printed

    tables = {file.stem: file.read_text() for file in (study[0] / "report/tables").glob("*.tex")}
    assert "\\textbf{" in tables["summary"]
    header, figures = ["Class", *(f"hybrid-cvnet {number}" for number in range(16))], ["98.12 ± 10.31"] * 16
    for table in [
        Printed("long", "runs", "Long", ["a", "b"], [[name, "~^#* γ=2 τ→0 σ⁰ ≥ 5 é " * 3] for name in NAMES * 20]),
        Printed("wide", "runs", "Wide", header, [["stem beans", *figures]] * 4),
        Printed("both", "runs", "Both", header, [["stem beans", *figures]] * 46),
    ]:
        tables[table.name] = as_latex(table)
    # Where a table is scaled to fit, this reports its own width.
    preamble = r"""\documentclass{article}\usepackage{booktabs,graphicx,longtable}\let\fitted\resizebox
        \renewcommand{\resizebox}[3]{\sbox0{#3}\typeout{width \the\wd0}\fitted{#1}{#2}{#3}}\begin{document}"""
    (tmp_path / "paper.tex").write_text(preamble + "\\clearpage\n".join(tables.values()) + r"\end{document}")
    ended = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, input=b"")
    log = ended.stdout.decode("latin-1")
    assert ended.returncode == 0 and "Overfull \\hbox" not in log and "too large" not in log, log[-3000:]
    assert 9 * 345 / max(map(float, re.findall(r"width ([\d.]+)pt", log))) >= 7
    labels = re.findall(r"newlabel\{tab:(.*?)\}\{\{(\d+)\}", (tmp_path / "paper.aux").read_text())
    assert labels == [(name, str(number)) for number, name in enumerate(tables, 1)]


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


@pytest.mark.slow
def test_mlflow_follows_a_moved_folder_and_drops_and_restores_arms(study, tmp_path):
    moved = shutil.copytree(study[0].parent, tmp_path / "moved")
    for changes in (JOB | {"ablate.arms": {}}, JOB):
        assert run_job(moved, changes, mlflow=True)[1] == []
        _, root = assert_mlflow_agrees(moved / "out")
    assert root.info.artifact_uri.startswith(moved.as_uri())
    (original,) = study[0].glob("mlartifacts/*/artifacts/report/index.html")
    assert b"<h1>" in original.read_bytes()


@pytest.mark.slow
def test_the_printed_address_opens_the_arms_and_they_can_be_compared(study, served, browser):
    page, effects = new_page(browser), study[1]["effects"].query("protocol == 'main'").set_index("arm")
    page.goto(served[1])
    page.locator('.ag-cell[col-id*="effect"]').first.wait_for()
    rows = listed_runs(page)
    assert float(rows["<b>"]["metrics.`effect`"]) == pytest.approx(effects.at["<b>", "effect"])
    assert float(rows["<b>"]["metrics.`test_oa`"]) < float(rows["base"]["metrics.`test_oa`"])
    assert rows["<b>"]["tags.`verdict`"] == effects.at["<b>", "verdict"]
    assert list(rows).index("base") < list(rows).index(JOB["name"])

    for name in ("base", "<b>"):
        page.locator(".ag-row", has=page.get_by_role("link", name=name, exact=True)).get_by_role(
            "checkbox"
        ).first.click()
    page.get_by_role("button", name="Compare", exact=True).click()
    page.get_by_text("Comparing 2 Runs").first.wait_for()
    # MLflow draws only the metrics that are in view.
    for text in ("data.patch_size", "epoch/val_aa", "effect_scene_low", "scene_verdict"):
        page.get_by_text(text, exact=True).first.wait_for()
    page.locator(".parcoords .y-axis", has_text="train.lr").first.wait_for(state="attached")


@pytest.mark.slow
def test_mlflow_shows_the_renewed_report_without_dead_links(served, browser, polsweep, monkeypatch):
    campaign, address = served
    renewed = {"index.html": (campaign / "report/index.html").read_bytes().replace(b"<h1>", b"<h1>Renewed ")}
    monkeypatch.setattr("polsweep.reporting.render.page.page_files", lambda *_: renewed)
    polsweep("report", campaign)
    _, root = assert_mlflow_agrees(campaign)
    assert not list(campaign.glob("mlartifacts/*/artifacts/report/figures/*"))

    page = new_page(browser)
    page.goto(f"{address.partition('/runs')[0]}/runs/{root.info.run_id}/artifacts/report/index.html")
    frame = page.frame_locator("iframe.mlflow-html-iframe")
    assert frame.locator("h1").inner_text().startswith("Renewed")
    assert {link.get_attribute("href")[0] for link in frame.locator("a:visible").all()} == {"#"}
    frame.get_by_role("link", name="Each arm").click()
    frame.locator("#each-arm label", has_text=re.compile(r"^wishart \d")).click()
    frame.get_by_text("The test of wishart with").wait_for()

    page.goto(f"{address.partition('/runs')[0]}/models?workflowType=machine_learning")
    page.get_by_text(re.compile(r"base, seed \d")).first.wait_for()
    page.get_by_text(re.compile("(val|test)_oa")).first.wait_for(state="attached")


@pytest.mark.slow
def test_a_server_is_caught_up(served, tmp_path):
    server = served[1].partition("/#")[0]
    run_job(tmp_path, {"name": "remote"})
    (stale := tmp_path / "out/report/tables/earlier.csv").write_text("")
    for _ in range(2):
        assert run_job(tmp_path, {"name": "remote", "tracking.uri": server}, mlflow=True)[1] == []
        client, root = assert_mlflow_agrees(tmp_path / "out", server)
        stored = [file.path for file in client.list_artifacts(root.info.run_id, "report/tables")]
        assert ("report/tables/earlier.csv" in stored) == stale.exists()
        stale.unlink(missing_ok=True)
    assert not (tmp_path / "out/mlflow.db").exists()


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


@pytest.mark.slow
def test_campaigns_are_compared_on_shared_seeds(tmp_path):
    for name, lr in (("good", 0.02), ("bad", 1e-9)):
        run_job(tmp_path / name, {"name": name, "seeds": [0, 1, 2], "train.lr": lr})
    tables = write_report(side_by_side([tmp_path / "good/out", tmp_path / "bad/out"]), tmp_path / "both")
    means = tables["summary"].set_index("arm")["test_oa_mean"]
    assert list(means.index) == ["good", "nearest-label", "wishart", "random-forest", "bad"]
    assert tables["effects"].set_index("arm").at["bad", "effect"] == pytest.approx(means["bad"] - means["good"])
    text = (tmp_path / "both/index.html").read_text()
    assert "good vs bad" in text and f"polsweep predict {tmp_path / 'bad/out'} " in text and "--arm base" in text


@pytest.mark.slow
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
