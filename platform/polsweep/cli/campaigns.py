"""The commands that run campaigns and show their results."""

import shlex
import signal
import sys
from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A campaign folder.")]


class Listing(StrEnum):
    models = "models"
    jobs = "jobs"
    spaces = "spaces"
    datasets = "datasets"


@commands.command()
def run(
    job: Annotated[str, typer.Argument(help="A YAML file, or the name of a shipped job.")],
    overrides: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="As train.epochs=10.")] = None,
    out: Annotated[Path | None, typer.Option(help="The campaign folder.  [default: campaigns/NAME]")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the job and print its plan.")] = False,
) -> None:
    """Search, confirm and ablate as a job says. Running it again does only what is missing."""
    from polsweep.campaign.job import load_job
    from polsweep.campaign.plan import Plan

    plan = Plan(load_job(job, overrides or []))

    from rich.console import Console

    from polsweep.campaign.runner import Campaign
    from polsweep.reporting.terminal import print_summary

    campaign = Campaign(plan, out)
    typer.echo("\n".join(campaign.describe()))
    if dry_run:
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    words = [word for word in overrides or [] if not word.startswith("tracking")]  # It may hold a password.
    console = Console(highlight=False)
    try:
        results, tables = campaign.run(console, shlex.join(["polsweep", "run", job, *words]))
    except KeyboardInterrupt:
        typer.echo("Stopped. The same command resumes from each run's last finished epoch.", err=True)
        sys.exit(130)
    print_summary(results, tables, campaign.folder / "report", console)
    if failed := [record for record in results.records if record.status == "failed"]:
        typer.echo(f"{failed[0].name} failed: {failed[0].reason}\nThe same command tries failed runs again.", err=True)
        sys.exit(1)
    if not results.showcase():
        sys.exit(1)


@commands.command()
def status(folder: Folder) -> None:
    """Show each run of a campaign: done, unfinished or failed, and why."""
    from polsweep.reporting.manifest import Manifest
    from polsweep.reporting.records import read_records

    manifest = Manifest.read(folder)
    records = read_records(folder, manifest)
    for record in records:
        typer.echo(f"{record.run_id}  {record.name}: {record.outcome()}")
    counts = ", ".join(f"{count} {name}" for name, count in Counter(record.status for record in records).items())
    typer.echo(f"{manifest.name} has {'ended' if manifest.complete else 'not ended'}: {counts or 'no runs yet'}.")


@commands.command()
def report(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="One campaign folder, or several to compare.")
    ],
    out: Annotated[Path | None, typer.Option(help="Where to write.  [default: DIR/report, or comparison]")] = None,
    umap: Annotated[bool, typer.Option("--umap", help="Draw the latents with UMAP, which needs umap-learn.")] = False,
) -> None:
    """Rebuild a report from run folders, or compare campaigns with the first one's base."""
    from rich.console import Console

    from polsweep.reporting.report import write_report
    from polsweep.reporting.results import Results, side_by_side
    from polsweep.reporting.terminal import print_summary

    results = side_by_side(folders) if folders[1:] else Results.read(folders[0])
    out = (out or (Path("comparison") if folders[1:] else folders[0] / "report")).absolute()
    print_summary(results, write_report(results, out, umap), out, Console(highlight=False))


@commands.command()
def ui(folder: Folder, port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Serve a campaign's MLflow UI, to this machine only."""
    from polsweep.tracking.server import address, serve

    typer.echo(f"Starting MLflow at {address(folder, port)}. Ctrl-C stops it.")
    serve(folder, port)


@commands.command("list")
def list_(what: Listing) -> None:
    """List the models, jobs, search spaces or data sets that can be used by name."""
    from polsweep.campaign.files import describe, shipped
    from polsweep.data.datasets import DATASETS
    from polsweep.models.registry import MODELS

    entries = {
        Listing.models: {name: entry.description for name, entry in MODELS.items()},
        Listing.jobs: {name: describe(path) for name, path in shipped("jobs").items()},
        Listing.spaces: {name: describe(path) for name, path in shipped("search_spaces").items()},
        Listing.datasets: {name: entry.description for name, entry in DATASETS.items()},
    }[what]
    for name, description in entries.items():
        typer.echo(f"{name:{max(map(len, entries))}}  {description}")
