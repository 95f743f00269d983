"""`polsweep status`: its mark for the best run, and following a campaign."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from rich.console import Console

from campaigns import CountingWorker, run_job
from polsweep.campaign.status import status_lines, watch

JOB = {"seeds": [0, 1], "train.lr": 1e-9, "ablate.arms": {"learning": {"train.lr": 0.02}}}


def marked(lines):
    return [line.split()[0] for line in lines if line.endswith("  *")]


def test_the_best_run_is_picked_by_validation_within_the_leading_arm_and_predicts_by_a_prefix(tmp_path, polsweep):
    runs = run_job(tmp_path, JOB)[0]["runs"]
    (best,) = runs.query("arm == 'learning'").nlargest(1, "val_oa")["run_id"]
    assert marked(polsweep("status", "out").splitlines()) == [best]
    assert "Wrote map.tif" in polsweep("predict", f"out/runs/{best[:6]}", "job.yaml", "--out", "map.tif")


def test_without_validation_no_run_is_preferred_for_its_test_score(tmp_path):
    runs = run_job(tmp_path, JOB | {"split.val": 0})[0]["runs"]
    assert marked(status_lines(tmp_path / "out")) == list(runs.query("arm == 'learning'")["run_id"])


def test_during_a_search_the_best_trial_is_marked(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_job(tmp_path, {"search": {"space": {"train.lr": [1e-9, 0.02]}, "prune": False}}, stop_after=6)
    lines = status_lines(tmp_path / "out")
    scores = {line.split()[0]: float(line.split("val OA ")[1].split()[0]) for line in lines if "val OA" in line}
    assert len(scores) == 2 and marked(lines) == [max(scores, key=scores.get)] and "best trial so far" in lines[-2]


def test_watching_shows_each_run_once_and_ends_with_the_campaign(tmp_path, monkeypatch):
    is_training, is_seen, advance = threading.Event(), threading.Event(), CountingWorker.advance

    def advance_once_seen(worker, group):
        is_training.set()
        assert is_seen.wait(120)
        return advance(worker, group)

    class Screen(io.StringIO):
        def write(self, text):
            if "base, seed 0: running" in text:
                is_seen.set()
            return super().write(text)

    monkeypatch.setattr(CountingWorker, "advance", advance_once_seen)
    monkeypatch.setattr("polsweep.campaign.status.WATCH_SECONDS", 0.05)
    terminal, log = Console(file=Screen(), force_terminal=True, width=200), Console(file=io.StringIO())
    with ThreadPoolExecutor(2) as pool:
        watchers = [
            pool.submit(lambda console=console: is_training.wait(120) and watch(tmp_path / "out", console))
            for console in (terminal, log)
        ]
        runs = run_job(tmp_path, JOB)[0]["runs"]
        for watcher in watchers:
            watcher.result()
    lines = log.file.getvalue().splitlines()
    assert sorted(line.split()[0] for line in lines[: len(runs)]) == sorted(runs["run_id"])
    assert len(marked(lines)) == 1 and lines[-1] == f"job has ended: {len(runs)} finished."
