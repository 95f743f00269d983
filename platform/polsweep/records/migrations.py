"""Reading the files of format 1 as those of today's format. Nothing is rewritten on disk for that."""

import re
from typing import Any

Stored = dict[str, Any]


def upgrade_manifest(stored: Stored) -> Stored:
    """Format 1 had one search, and left an arm's role to be told from its name and its place in the list."""
    job, trials, space, choice = stored["job"], stored.pop("trials"), stored.pop("space"), stored.pop("choice")
    # The job of a report repeats its campaign, and the default split was then one of blocks.
    job["split"] = {"kind": "blocks"} | job.get("split", {})
    seen_protocols = set()
    for arm in stored["arms"]:
        if arm["stage"] == "control":
            arm["role"] = "control"
        elif arm["stage"] == "confirm" and re.fullmatch(r"trial-\d+", arm["name"]):
            arm["role"] = "finalist"
        else:
            arm["role"] = "arm" if arm["protocol"] in seen_protocols else "base"
        seen_protocols.add(arm["protocol"])
        arm["trials"] = len(trials) if arm["role"] in ("base", "finalist") else 0
        seeds = job.get("seeds", [0])
        arm["runs"] = [
            {"run_id": run_id, "seed": seed} for run_id, seed in zip(arm.pop("run_ids"), seeds, strict=False)
        ]
    stored["studies"] = []
    if space:
        study = {"name": choice.pop("study") if choice else "", "arm": None, "space": space, "trials": trials}
        stored["studies"].append(study | {"choice": choice and {"winner": choice["winner"], "seeds": choice["seeds"]}})
    return stored


def upgrade_result(stored: Stored) -> Stored:
    return stored | {"tested": "test" in stored["confusion"]}


def upgrade_config(stored: Stored) -> Stored:
    stored["labels_digest"] = stored.pop("ground")
    return stored


def upgrade_workers(stored: Stored) -> Stored:
    return {"workers": stored["seats"]}
