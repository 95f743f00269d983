"""Running a job: every check first, then only the runs that its folder lacks, then the report."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from rich.console import Console
from rich.text import Text

from polsweep.campaign.execution.faults import DISK_FULL, is_disk_full
from polsweep.campaign.execution.placement import Node, available_cpus, place
from polsweep.campaign.execution.provenance import describe_machine
from polsweep.campaign.lock import exclusive
from polsweep.campaign.progress import Progress
from polsweep.campaign.scheduler import Director
from polsweep.campaign.specs import Order, OrderBook
from polsweep.campaign.survey import leakage
from polsweep.errors import InputError, without_credentials
from polsweep.job.plan import Plan
from polsweep.polarimetry.bases import CHANNELS
from polsweep.records.manifest import BASE, MAIN, MANIFEST_FILE, TO_REPEAT, Manifest
from polsweep.records.results import Results
from polsweep.reporting.analysis.leakage import leaks_more
from polsweep.reporting.render.wording import listed
from polsweep.support.bucket import BucketPath
from polsweep.support.phrases import percentage
from polsweep.support.storage import Place, place_of
from polsweep.tracking.follower import Follower

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class _Audience:
    progress: Progress
    follower: Follower
    check_lease: Callable[[], None]

    def notice(self, run_id: str) -> None:
        self.check_lease()
        self.progress.notice(run_id)
        self.follower.notice(run_id)

    def say(self, message: str) -> None:
        self.progress.console.print(Text(message), soft_wrap=True)


def campaign_folder(plan: Plan, given: str | Place | None) -> Place:
    folder = place_of(given or "campaigns/" + re.sub(r"[^\w-]+", "-", plan.job.name))
    if isinstance(folder, BucketPath) and not plan.job.tracking.uri:
        raise InputError("MLflow cannot keep its database in S3. Name an MLflow server with tracking.uri=http://...")
    return folder


class Campaign:
    """A plan with its data read and checked. Making one writes nothing and does not start Ray.

    With an `address` it runs on that Ray cluster, and else on a Ray of its own.
    """

    def __init__(self, plan: Plan, folder: str | Place | None = None, address: str | None = None) -> None:
        job = plan.job
        self.plan, self.address = plan, address
        self.folder = campaign_folder(plan, folder)
        _check_folder(self.folder)
        self.cpus = available_cpus()
        if address is None:
            # Only Ray knows the GPUs, so here there are as many as are asked for.
            place(plan, [Node(self.cpus, job.resources.workers)])
        self.book = OrderBook(self.folder, job.resources.workers)
        trials = []
        if job.search:
            trials = [
                self.book.order(plan.settings(point, None, job.search.seed), False)
                for point in [{}, *plan.data_points, *plan.code_points]
            ]
            _check_searchable(trials, job.objectives)
            self.book.withhold_from_tests(trials[0])
        # With a search, these stand in for the arms, which start from its winner.
        self.orders = {
            (protocol, arm or BASE): [
                self.book.order(plan.settings({}, arm, seed, protocol), True) for seed in plan.seeds
            ]
            for protocol in plan.protocols
            for arm in [None, *plan.arms, *plan.controls(protocol)]
        }
        _try_users_code([*trials, *(orders[0] for orders in self.orders.values())])

    def describe(self) -> list[str]:
        """The plan, in lines for a person."""
        plan, job = self.plan, self.plan.job
        lines = [f"Job      {job.name} ({job.task}), in {self.folder}"]
        for protocol in plan.protocols:
            lines += [f"Protocol {protocol}"] * bool(job.protocols) + _describe_data(self.orders[protocol, BASE][0])
            lines += self._describe_leakier_arms(protocol)
        model = plan.base.used()["model"]["name"] + f", {plan.base.train.epochs} epochs" * (
            not job.model_entry.is_fitted
        )
        lines.append(f"Model    {model}, seeds {list(plan.seeds)}")
        if job.search:
            lines.append(f"Search   {plan.trials} trials for {', '.join(job.objectives)} over {', '.join(plan.space)}")
            lines.append(f"Confirm  {plan.finalists} finalist(s); the best becomes the base")
        lines.append(
            f"Arms     {listed([job.base_under(MAIN), *plan.arms], 20)}"
            + f"; controls {' and '.join(job.controls)}" * bool(job.controls)
        )
        orders = {order.run_id: order for arm in self.orders.values() for order in arm if not order.settings.control}
        done = sum(order.settled() for order in orders.values())
        count = f"at most {plan.most_runs}" if job.search else f"{len(orders)}, of which {done} are done,"
        machine = f"the cluster at {self.address}" if self.address else f"{self.cpus} CPUs"
        return [*lines, f"Runs     {count} with {job.resources.workers} worker(s) each, on {machine}"]

    def _describe_leakier_arms(self, protocol: str) -> list[str]:
        """Name each arm whose test patches overlap more than the base's, or may once the search has chosen."""
        plan, base, lines = self.plan, self.orders[protocol, BASE][0], []
        of_base = leakage(base.settings, base.assignment, base.layout)
        for arm in [None, *plan.arms, *plan.controls(protocol)]:
            order = self.orders[protocol, arm or BASE][0]
            variants = [order.settings]
            if plan.job.search and not order.settings.control and order.settings.split.kind != "blocks":
                variants += [plan.settings(point, arm, order.settings.seed, protocol) for point in plan.extreme_points]
            widest = max(variants, key=lambda settings: (settings.reach, settings.window))
            if leaks_more(found := leakage(widest, order.assignment, order.layout), of_base):
                condition = "" if widest is order.settings else ", if the search picks its widest patch"
                lines.append(f"         {arm or BASE}{condition}: {_describe_overlap(found)}")
        return lines

    def run(self, console: Console, command: str = "") -> tuple[Results, dict[str, "pd.DataFrame"]]:
        """Do what is missing. However that ends, the report and MLflow then show what the folder holds."""
        try:
            with exclusive(self.folder) as check_lease:
                return self._run(console, command, check_lease)
        except OSError as error:
            if is_disk_full(error):
                raise InputError(DISK_FULL) from None
            raise

    def _run(
        self, console: Console, command: str, check_lease: Callable[[], None]
    ) -> tuple[Results, dict[str, "pd.DataFrame"]]:
        job = self.plan.job
        manifest = Manifest.read(self.folder) if (self.folder / MANIFEST_FILE).exists() else Manifest()
        manifest.name, manifest.task, manifest.objectives = job.name, job.task, list(job.objectives)
        written = {key: value for key, value in job.written().items() if key != "tracking"}
        manifest.job = json.loads(without_credentials(json.dumps(written)))
        manifest.space = {key: dimension.model_dump(mode="json") for key, dimension in self.plan.space.items()}
        manifest.provenance["Command"] = without_credentials(command)
        manifest.provenance[TO_REPEAT] = "polsweep run report/job.yaml --out NEW_FOLDER"
        manifest.write(self.folder)
        director = Director(self.plan, self.book, manifest, self.folder)
        first = director.next_order()
        follower = Follower(self.folder, job.tracking.uri)
        try:
            if first is not None:
                with Progress(director, self.folder, console) as progress:
                    self._train(director, first, _Audience(progress, follower, check_lease))
        finally:
            from polsweep.reporting.report import write_report

            follower.stop()
            check_lease()
            results = Results.read(self.folder)
            tables = write_report(results, self.folder / "report")
            if problem := follower.finish():
                console.print(f"MLflow is behind: {problem}\nRun the job again to catch up.", markup=False)
        return results, tables

    def _train(self, director: Director, first: Order, audience: _Audience) -> None:
        from polsweep.campaign.execution import ray_session

        with ray_session.joined_ray(self.address) if self.address else ray_session.local_ray(self.cpus):
            from polsweep.campaign.execution import dispatch as tuning
            from polsweep.campaign.execution.capacity import Capacity

            with Capacity(self.plan, self.address is not None, audience.say) as capacity:
                machine = describe_machine(capacity.placement, list(capacity.nodes.values()), capacity.gpu_names)
                director.manifest.provenance = machine | {
                    key: director.manifest.provenance[key] for key in ("Command", TO_REPEAT)
                }
                tuning.execute(director, first, capacity, audience)


def _try_users_code(orders: list[Order]) -> None:
    for order in {order.run_id: order for order in orders}.values():
        if order.settings.references.keys() & {"model", "loss"} and not order.settled():
            from polsweep.training.preflight import try_one_step

            try_one_step(order.settings, order.assignment)


def _describe_overlap(found: dict[str, float]) -> str:
    text = f"{percentage(found['overlap'])} of test patches overlap a training patch"
    return f"{text}, and {percentage(found['val_overlap'])} a validation patch" if "val_overlap" in found else text


def _describe_data(order: Order) -> list[str]:
    data, split, found = order.assignment.data, order.settings.split, order.survey()
    size = f"{len(data.labels):,} patches" if data.labels.ndim != 2 else "×".join(map(str, data.labels.shape))
    parts = {"train": "training", "val": "validation", "test": "test"}
    counts = ", ".join(f"{found['items'][part]:,} {name}" for part, name in parts.items())
    overlap = f"; in the base, {_describe_overlap(found['leakage'])}" if found["leakage"] else ""
    return [
        f"Data     {size} of {' '.join(data.channels)}" + f", {len(data.classes)} classes" * bool(data.classes),
        f"Split    {split.kind}: {counts}{overlap}",
        *(
            f"         no {parts[part]} data of: {', '.join(names)}"
            for part, names in found["missing"].items()
            if names
        ),
    ]


def _check_searchable(trials: list[Order], objectives: tuple[str, ...]) -> None:
    base = trials[0]
    if base.settings.data.dataset and any(not np.array_equal(each.split.val, base.split.val) for each in trials):
        raise InputError(
            "search.space: data.options change the items or their labels, so trials could not be compared."
        )
    if not len(base.split.val):
        raise InputError(
            "A search needs validation data, and the split has none. Leave split.val out, mark some with 2 in "
            "a mask, or with 'kind: blocks' use a smaller data.patch_size or split.block_size."
        )
    channels = base.assignment.data.channels
    for name, is_possible in (("cameron", channels == CHANNELS["S2"]), ("h_alpha", len(channels) > 1)):
        if not is_possible and any(name in objective for objective in objectives):
            raise InputError(f"search.metric: {name} cannot be computed from {' '.join(channels)}. Choose another.")


def _check_folder(folder: Place) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give a folder for --out.")
    if not (folder / MANIFEST_FILE).exists():
        for name in ("report", "mlflow.db"):
            if (folder / name).exists():
                raise InputError(f"{folder} is not a campaign, and its '{name}' would be changed. Give another --out.")
