"""The live display's estimate of the work that is left."""

import pytest

from campaigns import run_job
from polsweep.campaign.progress import Progress


def test_the_work_left_during_a_search_is_near_what_is_then_done(tmp_path, monkeypatch):
    totals, estimate = [], Progress._estimate

    def note_total(progress):
        estimate(progress)
        totals.append(progress._done + progress._left)

    monkeypatch.setattr(Progress, "_estimate", note_total)
    search = {"space": {"train.lr": [0.01, 0.02]}, "trials": 2, "prune": False, "finalists": 1}
    # A trial's split holds the whole test region, of which the tested runs take a small sample.
    run_job(tmp_path, {"search": search, "seeds": [0, 1, 2], "split.kind": "random", "split.test": 0.01})
    assert totals[0] == pytest.approx(totals[-1], rel=0.25)
