"""Running a job: every check first, then only the runs that its folder lacks, then the report."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout
from rich.console import Console

from polsweep.campaign.director import Director
from polsweep.campaign.orders import Order, OrderBook
from polsweep.campaign.placement import available_cpus, place
from polsweep.campaign.plan import Plan
from polsweep.campaign.progress import Progress
from polsweep.campaign.provenance import describe_machine
from polsweep.errors import InputError
from polsweep.polarimetry.bases import CHANNELS
from polsweep.reporting.manifest import BASE, MANIFEST_FILE, Manifest
from polsweep.reporting.results import Results
from polsweep.reporting.wording import listed
from polsweep.tracking.follower import Follower

if TYPE_CHECKING:
    import pandas as pd


class Campaign:
    """A plan with its data read and checked. Making one writes nothing and does not start Ray."""

    def __init__(self, plan: Plan, folder: Path | None = None) -> None:
        job = plan.job
        self.plan = plan
        self.folder = (folder or Path("campaigns", re.sub(r"[^\w-]+", "-", job.name))).absolute()
        _check_folder(self.folder)
        self.cpus = available_cpus()
        place(plan, self.cpus, gpus=None)
        self.book = OrderBook(self.folder)
        if job.search:
            trials = [
                self.book.order(plan.settings(point, None, job.search.seed), False) for point in [{}, *plan.data_points]
            ]
            _check_searchable(trials[0], job.objectives)
            self.book.withhold_from_tests(trials[0])
        # With a search, these stand in for the arms, which start from its winner.
        self.orders = {
            (protocol, arm or BASE): [
                self.book.order(plan.settings({}, arm, seed, protocol), True) for seed in job.seeds
            ]
            for protocol in plan.protocols
            for arm in [None, *plan.arms, *job.controls]
        }

    def describe(self) -> list[str]:
        """The plan, in lines for a person."""
        plan, job = self.plan, self.plan.job
        lines = [f"Job      {job.name} ({job.task}), in {self.folder}"]
        for protocol in plan.protocols:
            lines += [f"Protocol {protocol}"] * bool(job.protocols) + _describe_data(self.orders[protocol, BASE][0])
        lines.append(f"Model    {job.model['name']}, {job.train.epochs} epochs, seeds {list(job.seeds)}")
        if job.search:
            lines.append(f"Search   {plan.trials} trials for {', '.join(job.objectives)} over {', '.join(plan.space)}")
            lines.append(f"Confirm  {plan.finalists} finalist(s); the best becomes the base")
        lines.append(
            f"Arms     {listed([BASE, *plan.arms], 20)}"
            + f"; controls {' and '.join(job.controls)}" * bool(job.controls)
        )
        orders = {order.run_id: order for arm in self.orders.values() for order in arm if not order.settings.control}
        done = sum(order.settled() for order in orders.values())
        count = f"at most {plan.most_runs}" if job.search else f"{len(orders)}, of which {done} are done,"
        return [*lines, f"Runs     {count} with {job.resources.workers} worker(s) each, on {self.cpus} CPUs"]

    def run(self, console: Console, command: str = "") -> tuple[Results, dict[str, "pd.DataFrame"]]:
        """Do what is missing. However that ends, the report and MLflow then show what the folder holds."""
        job = self.plan.job
        with _exclusive(self.folder):
            manifest = Manifest.read(self.folder) if (self.folder / MANIFEST_FILE).exists() else Manifest()
            manifest.name, manifest.task, manifest.objectives = job.name, job.task, list(job.objectives)
            manifest.job = job.model_dump(mode="json", exclude={"tracking"}, exclude_unset=True)
            manifest.space = {key: dimension.model_dump(mode="json") for key, dimension in self.plan.space.items()}
            manifest.provenance |= {"Command": command, "To repeat it": "polsweep run report/job.yaml --out NEW_FOLDER"}
            manifest.write(self.folder)
            director = Director(self.plan, self.book, manifest, self.folder)
            first = director.next_order()
            follower = Follower(self.folder, job.tracking.uri)
            try:
                if first is not None:
                    self._train(director, first, follower, console)
            finally:
                from polsweep.reporting.report import write_report

                results = Results.read(self.folder)
                tables = write_report(results, self.folder / "report")
                if problem := follower.finish():
                    console.print(f"MLflow is behind: {problem}\nRun the job again to catch up.", markup=False)
        return results, tables

    def _train(self, director: Director, first: Order, follower: Follower, console: Console) -> None:
        with Progress(director, self.folder, console) as progress:
            from polsweep.campaign import ray_session, tuning

            def listener(run_id: str) -> None:
                progress.notice(run_id)
                follower.notice(run_id)

            with ray_session.local_ray(self.cpus):
                gpus = tuning.usable_gpus()
                placement = place(self.plan, self.cpus, len(gpus))
                director.manifest.provenance = describe_machine(placement, self.cpus, gpus) | {
                    key: director.manifest.provenance[key] for key in ("Command", "To repeat it")
                }
                tuning.execute(director, first, placement, listener)


def _describe_data(order: Order) -> list[str]:
    data, split, found = order.assignment.data, order.settings.split, order.survey()
    size = f"{len(data.labels):,} patches" if data.labels.ndim == 1 else "×".join(map(str, data.labels.shape))
    parts = {"train": "training", "val": "validation", "test": "test"}
    counts = ", ".join(f"{found['items'][part]:,} {name}" for part, name in parts.items())
    overlap = (
        f"; {found['leakage']['overlap']:.1f}% of test patches overlap a training patch" if found["leakage"] else ""
    )
    return [
        f"Data     {size} of {' '.join(data.channels)}" + f", {len(data.classes)} classes" * bool(data.classes),
        f"Split    {split.kind}: {counts}{overlap}",
        *(
            f"         no {parts[part]} data of: {', '.join(names)}"
            for part, names in found["missing"].items()
            if names
        ),
    ]


def _check_searchable(base: Order, objectives: tuple[str, ...]) -> None:
    if not len(base.split.val):
        raise InputError(
            "A search needs validation data, and the split has none. Leave split.val out, mark some with 2 in "
            "a mask, or with 'kind: blocks' use a smaller data.patch_size or split.block_size."
        )
    channels = base.assignment.data.channels
    for name, is_possible in (("cameron", channels == CHANNELS["S2"]), ("h_alpha", len(channels) > 1)):
        if not is_possible and any(name in objective for objective in objectives):
            raise InputError(f"search.metric: {name} cannot be computed from {' '.join(channels)}. Choose another.")


def _check_folder(folder: Path) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give a folder for --out.")
    if not (folder / MANIFEST_FILE).exists():
        for name in ("report", "mlflow.db"):
            if (folder / name).exists():
                raise InputError(f"{folder} is not a campaign, and its '{name}' would be changed. Give another --out.")


@contextmanager
def _exclusive(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another polsweep is running in {folder}. Wait for it, or give another --out.") from None
    try:
        yield
    finally:
        lock.release()
