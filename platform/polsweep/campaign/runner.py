"""Running a job: every check first, then only the runs that its folder lacks, then the report."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from rich.console import Console

from polsweep.campaign.director import Director
from polsweep.campaign.orders import Order, OrderBook
from polsweep.campaign.placement import available_cpus, place
from polsweep.campaign.plan import Plan
from polsweep.campaign.progress import Progress
from polsweep.errors import InputError
from polsweep.reporting.manifest import BASE, MANIFEST_FILE, Manifest
from polsweep.tracking.follower import Follower


class Campaign:
    """A plan with its data read and checked. Making one writes nothing and does not start Ray."""

    def __init__(self, plan: Plan, folder: Path | None = None) -> None:
        job = plan.job
        self.plan = plan
        self.folder = (folder or Path("campaigns", re.sub(r"[^\w-]+", "-", job.name))).absolute()
        _check_folder(self.folder)
        self.cpus = available_cpus()
        self.placement = place(plan, self.cpus, gpus=None)
        self.book = OrderBook(self.folder)
        # With a search, these stand in for the arms, which start from its winner.
        self.orders = {
            arm or BASE: [self.book.order(plan.settings({}, arm, seed), test=True) for seed in job.seeds]
            for arm in [None, *plan.arms]
        }
        if job.search and not len(self.orders[BASE][0].split.val):
            raise InputError(
                "A search needs validation pixels, and the split has none. Leave split.val out, mark some with 2 in "
                "a mask, or with 'kind: blocks' use a smaller data.patch_size or split.block_size."
            )

    def describe(self) -> list[str]:
        """The plan, in lines for a person."""
        job, base, placement = self.plan.job, self.orders[BASE][0], self.placement
        height, width = base.scene.labels.shape
        parts = {"training": base.split.train, "validation": base.split.val, "test": base.split.test}
        buffer = f", {self.plan.buffer} pixels apart" if job.split.kind == "blocks" else ""
        lines = [
            f"Job      {job.name}, in {self.folder}",
            f"Scene    {height}×{width} {base.scene.basis}, {len(base.scene.classes)} classes",
            f"Split    {job.split.kind}{buffer}: "
            + ", ".join(f"{len(items):,} {part}" for part, items in parts.items()),
        ]
        for part, items in parts.items():
            present = set(np.unique(base.scene.labels.ravel()[items]))
            missing = [entry.name for index, entry in enumerate(base.scene.classes) if index not in present]
            lines += [f"         no {part} pixels of: {', '.join(missing)}"] * bool(missing and len(items))
        lines.append(f"Model    {job.model['name']}, {job.train.epochs} epochs, seeds {list(job.seeds)}")
        if job.search:
            lines.append(
                f"Search   {self.plan.trials} trials for {job.search.metric} over {', '.join(self.plan.space)}"
            )
            lines.append(f"Confirm  {self.plan.finalists} finalist(s); the best is the base")
        for arm, orders in self.orders.items():
            done = "" if job.search else f": {sum(order.settled() for order in orders)} of {len(orders)} runs done"
            lines += [f"Arm      {arm}{done}"] * (arm != BASE or not job.search)
        lines.append(
            f"Runs     at most {self.plan.most_runs}, each with {placement.workers} worker(s), on {self.cpus} CPUs"
        )
        return lines

    def run(self, console: Console, command: str = "") -> Manifest:
        """Do what is missing. However that ends, the tables and MLflow then show what the folder holds."""
        job = self.plan.job
        with _exclusive(self.folder):
            manifest = Manifest.read(self.folder) if (self.folder / MANIFEST_FILE).exists() else Manifest()
            manifest.name, manifest.command = job.name, command
            manifest.job = job.model_dump(mode="json", exclude={"tracking"})
            director = Director(self.plan, self.book, manifest, self.folder)
            first = director.next_order()
            follower = Follower(self.folder, job.tracking.uri)
            try:
                if first is not None:
                    self._train(director, first, follower, console)
            finally:
                from polsweep.reporting.report import write_report

                write_report(self.folder)
                if problem := follower.finish():
                    console.print(f"MLflow is behind: {problem}\nRun the job again to catch up.", markup=False)
        return manifest

    def _train(self, director: Director, first: Order, follower: Follower, console: Console) -> None:
        with Progress(director, self.folder, console) as progress:
            from polsweep.campaign import ray_session, tuning

            def listener(run_id: str) -> None:
                progress.notice(run_id)
                follower.notice(run_id)

            with ray_session.local_ray(self.cpus):
                tuning.execute(director, first, place(self.plan, self.cpus, tuning.usable_gpus()), listener)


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
