"""Running a job from Python."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console

from polsweep.campaign.runner import Campaign
from polsweep.job.loading import Overrides, load_job
from polsweep.job.plan import Plan
from polsweep.records.results import Results
from polsweep.reporting.analysis.tables import build_tables
from polsweep.support.storage import Place, place_of


@dataclass(frozen=True, repr=False)
class Tables:
    """A campaign's tables, as its report holds them in parquet. A run that failed is a row of `runs`."""

    folder: Place
    summary: pd.DataFrame
    effects: pd.DataFrame
    pairs: pd.DataFrame
    leakage: pd.DataFrame
    runs: pd.DataFrame
    epochs: pd.DataFrame
    classes: pd.DataFrame
    scenes: pd.DataFrame
    distances: pd.DataFrame
    trials: pd.DataFrame
    importance: pd.DataFrame
    published: pd.DataFrame

    def __repr__(self) -> str:
        sizes = (f"{field.name}: {len(getattr(self, field.name))}" for field in fields(self)[1:])
        return f"<Tables of {self.folder}, with rows in {', '.join(sizes)}>"


def run(
    job: str | Path | Mapping[str, Any],
    overrides: Overrides = (),
    *,
    out: str | Path | None = None,
    address: str | None = None,
    quiet: bool = False,
) -> Tables:
    """Do what `polsweep run` does. Bad input raises `polsweep.InputError`.

    `job` is a file, a shipped job's name, or a job's content. `overrides` map dotted keys to values, or are KEY=VALUE.
    """
    campaign = Campaign(Plan(load_job(job, overrides)), out, address)
    _, tables = campaign.run(Console(file=io.StringIO() if quiet else None, highlight=False), "polsweep.run(...)")
    return Tables(campaign.folder, **tables)


def read_tables(folder: str | Path) -> Tables:
    """The tables of a campaign as it stands, from its run folders. Nothing is written."""
    place = place_of(folder)
    return Tables(place, **build_tables(Results.read(place)))
