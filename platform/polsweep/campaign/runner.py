"""Running a job: every check first, then only the runs that its folder lacks, then the report."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from rich.console import Console
from rich.text import Text

from polsweep.campaign.execution.executor import Executor
from polsweep.campaign.execution.faults import DISK_FULL, is_disk_full
from polsweep.campaign.execution.on_ray import RayExecutor
from polsweep.campaign.lock import exclusive
from polsweep.campaign.progress import Progress
from polsweep.campaign.scheduler import Scheduler
from polsweep.campaign.specs import SpecFactory
from polsweep.campaign.starts import check_starts
from polsweep.errors import InputError, without_credentials
from polsweep.job.plan import Plan
from polsweep.job.search_plan import SearchPlan
from polsweep.polarimetry.bases import CHANNELS
from polsweep.records.manifest import BASE, MAIN, MANIFEST_FILE, TO_REPEAT, Manifest
from polsweep.records.results import Results
from polsweep.support.bucket import BucketPath
from polsweep.support.storage import Place, place_of
from polsweep.tracking.follower import Follower
from polsweep.training.spec import RunSpec

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class _Listeners:
    """Passes an executor's news on to the display and to MLflow, as long as this driver holds the campaign."""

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

    With an `address` it runs on that Ray cluster, and else on a Ray of its own, unless it is given an `executor`.
    `specs` has the runs of each protocol and arm. With a search they stand in for those from its winner.
    """

    def __init__(
        self,
        plan: Plan,
        folder: str | Place | None = None,
        address: str | None = None,
        executor: Executor | None = None,
    ) -> None:
        self.plan, self.folder = plan, campaign_folder(plan, folder)
        _check_folder(self.folder)
        self.executor = executor or RayExecutor(plan, address)
        margin = max(each.margin for each in plan.variants)
        holds_pool = any(each.is_self_trained for each in plan.variants)
        self.factory = SpecFactory(self.folder, plan.job.resources.workers, margin, holds_pool)
        trials = [trial for search in plan.searches.values() for trial in self._check_search(search)]
        self.specs = {
            (protocol, arm or BASE): [self.factory.make(each) for each in plan.runs({}, arm, plan.seeds, protocol)]
            for protocol in plan.protocols
            for arm in [None, *plan.arms, *plan.controls(protocol)]
        }
        check_starts([*trials, *(specs[0] for specs in self.specs.values())])
        _try_users_code([*trials, *(specs[0] for specs in self.specs.values())])

    def _check_search(self, search: SearchPlan) -> list[RunSpec]:
        """Return trials that stand for all of the search's, and keep what steers it out of every test."""
        job = self.plan.job
        assert job.search is not None
        points = [{}, *search.data_points, *search.code_points]
        trials = [self.factory.make(self.plan.settings(point, search.arm, job.search.seed), False) for point in points]
        _check_searchable(trials, job.objectives)
        self.factory.withhold_from_tests(trials[0])
        return trials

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
        manifest.margin = job.compare.margin
        written = {key: value for key, value in job.written().items() if key != "tracking"}
        manifest.job = json.loads(without_credentials(json.dumps(written)))
        manifest.provenance["Command"] = without_credentials(command)
        manifest.provenance[TO_REPEAT] = "polsweep run report/job.yaml --out NEW_FOLDER"
        manifest.write(self.folder)
        scheduler = Scheduler(self.plan, self.factory, manifest, self.folder)
        has_work = scheduler.has_work()
        follower = Follower(self.folder, job.tracking.uri)
        try:
            if has_work:
                with Progress(scheduler, self.folder, console, self.specs[MAIN, BASE][0]) as progress:
                    self.executor.execute(scheduler, _Listeners(progress, follower, check_lease))
        finally:
            from polsweep.reporting.report import write_report

            follower.stop()
            check_lease()
            results = Results.read(self.folder)
            tables = write_report(results, self.folder / "report")
            if problem := follower.finish():
                console.print(f"MLflow is behind: {problem}\nRun the job again to catch up.", markup=False)
        return results, tables


def _try_users_code(specs: list[RunSpec]) -> None:
    for spec in {spec.run_id: spec for spec in specs}.values():
        if spec.settings.references.keys() & {"model", "loss"} and not spec.is_settled():
            from polsweep.training.preflight import try_one_step

            try_one_step(spec)


def _check_searchable(trials: list[RunSpec], objectives: tuple[str, ...]) -> None:
    base = trials[0]
    if base.settings.data.dataset and any(not np.array_equal(each.split.val, base.split.val) for each in trials):
        raise InputError(
            "search.space: data.options change the items or their labels, so trials could not be compared."
        )
    if not len(base.split.val):
        raise InputError(
            "A search needs validation data, and the split has none. Leave split.val and split.val_fields out, "
            "mark some with 2 in "
            "a mask, or with 'kind: blocks' use a smaller data.patch_size or split.block_size."
        )
    channels = base.data.channels
    is_one_matrix = len(channels) > 1 and base.data.basis not in ("intensity", "stack")
    for name, is_possible in (("cameron", is_one_matrix and channels == CHANNELS["S2"]), ("h_alpha", is_one_matrix)):
        if not is_possible and any(name in objective for objective in objectives):
            raise InputError(f"search.metric: {name} cannot be computed from {' '.join(channels)}. Choose another.")


def _check_folder(folder: Place) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give a folder for --out.")
    if not (folder / MANIFEST_FILE).exists():
        for name in ("report", "mlflow.db"):
            if (folder / name).exists():
                raise InputError(f"{folder} is not a campaign, and its '{name}' would be changed. Give another --out.")
