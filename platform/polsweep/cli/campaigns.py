"""The commands that run campaigns and show their results."""

import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from polsweep.cli.interruption import stopping_quietly

commands = typer.Typer()

Job = Annotated[str, typer.Argument(help="A YAML file, or the name of a shipped job.")]
Folder = Annotated[str, typer.Argument(metavar="DIR", help="A campaign's folder or S3 URL.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="As train.epochs=10.")]


class Listing(StrEnum):
    models = "models"
    jobs = "jobs"
    spaces = "spaces"
    datasets = "datasets"


@commands.command()
def run(
    job: Job,
    overrides: Overrides = None,
    out: Annotated[str | None, typer.Option(help="The campaign's folder or S3 URL.  [default: campaigns/NAME]")] = None,
    address: Annotated[str | None, typer.Option(help="Join the Ray cluster at HOST:PORT, or auto.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the job, and print its plan and its cost.")] = False,
) -> None:
    """Search, confirm and ablate as a job says. Running it again does only what is missing."""
    from polsweep.job.loading import load_job
    from polsweep.job.plan import Plan

    plan = Plan(load_job(job, overrides or []))

    from rich.console import Console

    from polsweep.campaign.outline import outline
    from polsweep.campaign.runner import Campaign
    from polsweep.reporting.render.terminal import print_summary

    campaign = Campaign(plan, out, address)
    typer.echo("\n".join(outline(campaign)))
    if dry_run:
        from polsweep.campaign.estimate import estimate_lines

        typer.echo("\n".join(estimate_lines(campaign, is_on_cluster=address is not None)))
        return
    words = [word for word in overrides or [] if not word.startswith("tracking")]  # It may hold a password.
    console = Console(highlight=False)
    with stopping_quietly("Stopped. The same command resumes from each run's last finished epoch."):
        results, tables = campaign.run(console, shlex.join(["polsweep", "run", job, *words]))
    print_summary(results, tables, campaign.folder / "report" / "index.html", console)
    if failed := [record for record in results.records if record.status == "failed"]:
        typer.echo(f"{failed[0].name} failed: {failed[0].reason}\nThe same command tries failed runs again.", err=True)
        sys.exit(1)
    if not results.showcase():
        sys.exit(1)


@commands.command()
def submit(
    job: Job,
    address: Annotated[str, typer.Option(help="The cluster's dashboard, as http://HEAD:8265.")],
    overrides: Overrides = None,
    out: Annotated[
        str | None, typer.Option(help="An S3 URL, or a folder that all nodes share.  [default: campaigns/NAME, here]")
    ] = None,
) -> None:
    """Hand a job to a Ray cluster, where it runs on without this machine. Submitting it again resumes it."""
    from polsweep.job.loading import load_job
    from polsweep.job.plan import Plan

    plan = Plan(load_job(job, overrides or []))

    from polsweep.campaign.execution import submission
    from polsweep.campaign.runner import campaign_folder
    from polsweep.errors import without_credentials

    folder = campaign_folder(plan, out)
    name, left_behind = submission.submit(plan, address, folder)
    for path, reason in left_behind.items():
        typer.echo(without_credentials(f"The cluster must have {path}: {reason}."))
    ray_job = f"--address {shlex.quote(without_credentials(address))} {name}"
    typer.echo(f"Submitted {name}, which writes to {folder}.")
    typer.echo(f"Follow it: ray job logs --follow {ray_job}\nStop it:   ray job stop {ray_job}")


@commands.command()
def status(
    folder: Folder,
    follow: Annotated[bool, typer.Option("--watch", help="Follow the campaign until it ends or stops.")] = False,
) -> None:
    """Show each run of a campaign: done, running, waiting or failed, and why. The best one is marked."""
    from rich.console import Console

    from polsweep.campaign.status import status_lines, watch
    from polsweep.support.storage import place_of

    if follow:
        watch(place_of(folder), Console(highlight=False))
    else:
        typer.echo("\n".join(status_lines(place_of(folder))))


@commands.command()
def clean(
    folder: Folder, yes: Annotated[bool, typer.Option("--yes", help="Remove them without asking.")] = False
) -> None:
    """List the runs that no table uses and the job would not reuse, and remove them after asking."""
    from polsweep.campaign.cleaning import find_unused, remove_unused
    from polsweep.support.phrases import byte_size, counted
    from polsweep.support.storage import place_of

    campaign = place_of(folder)
    if not (unused := find_unused(campaign)):
        typer.echo("Nothing to remove: the campaign uses all its runs.")
        return
    for each in unused:
        typer.echo(f"{each.folder.parent.name}/{each.folder.name}  {byte_size(each.size):>7}  {each.description}")
    total = f"{counted(len(unused), 'folder')} of {byte_size(sum(each.size for each in unused))}"
    typer.echo(f"The job as it was last run does not use {total}. An earlier form of it would have to train again.")
    if not yes:
        typer.confirm("Remove them?", abort=True)
    removed, left = remove_unused(campaign, unused)
    typer.echo(f"Freed {byte_size(sum(each.size for each in removed))}.")
    for path in left:
        typer.echo(f"{path} stays, for it holds files that polsweep does not know as its own.")


@commands.command()
def report(
    folders: Annotated[list[str], typer.Argument(metavar="DIR...", help="One campaign folder, or several to compare.")],
    out: Annotated[
        str | None,
        typer.Option(
            help="Where to write.  [default: DIR/report or DIR/brief; for several, comparison or comparison-brief]"
        ),
    ] = None,
    umap: Annotated[bool, typer.Option("--umap", help="Draw the latents with UMAP, which needs umap-learn.")] = False,
    brief: Annotated[
        bool, typer.Option("--brief", help="Write a small Markdown report with no picture of the scene.")
    ] = False,
) -> None:
    """Rebuild a report from run folders, or compare campaigns with the first one's base."""
    from rich.console import Console

    from polsweep.campaign.mlflow_copy import renew_mlflow_copy
    from polsweep.records.results import Results, side_by_side
    from polsweep.reporting.render.terminal import print_summary
    from polsweep.reporting.report import write_brief, write_report
    from polsweep.support.storage import place_of

    first, *others = map(place_of, folders)
    results = side_by_side([first, *others]) if others else Results.read(first)
    if others:
        target = place_of(out or ("comparison-brief" if brief else "comparison"))
    else:
        target = place_of(out or first / ("brief" if brief else "report"))
    tables = write_brief(results, target) if brief else write_report(results, target, umap)
    print_summary(results, tables, target / ("README.md" if brief else "index.html"), Console(highlight=False))
    if not (others or brief) and target == first / "report" and (problem := renew_mlflow_copy(first)):
        typer.echo(f"MLflow still has the earlier report: {problem}", err=True)


@commands.command()
def ui(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A campaign folder.")],
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
) -> None:
    """Serve a campaign's MLflow UI, to this machine only."""
    from polsweep.tracking.server import address, serve

    typer.echo(f"Starting MLflow, which Ctrl-C stops. The runs are at\n{address(folder, port)}")
    serve(folder, port)


@commands.command("list")
def list_(what: Listing) -> None:
    """List the models, jobs, search spaces or data sets that can be used by name."""
    from polsweep.data.named.datasets import DATASETS
    from polsweep.job.files import describe, shipped
    from polsweep.models.registry import MODELS

    entries = {
        Listing.models: {name: entry.description for name, entry in MODELS.items()},
        Listing.jobs: {name: describe(path) for name, path in shipped("jobs").items()},
        Listing.spaces: {name: describe(path) for name, path in shipped("search_spaces").items()},
        Listing.datasets: {name: entry.description for name, entry in DATASETS.items()},
    }[what]
    for name, description in entries.items():
        typer.echo(f"{name:{max(map(len, entries))}}  {description}")
