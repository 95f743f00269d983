"""What a campaign does next: search, then confirm the finalists, then ablate the winner. Knows nothing of Ray."""

from collections import deque
from collections.abc import Generator, Iterator
from statistics import fmean
from typing import TYPE_CHECKING

from polsweep.campaign.rescoring import TrainedRuns
from polsweep.campaign.specs import Order, OrderBook
from polsweep.config.objectives import sign
from polsweep.job.changes import Changes
from polsweep.job.plan import Plan
from polsweep.records.manifest import MAIN, Arm, Choice, Manifest, TrialRole
from polsweep.records.run_folder import RunFolder
from polsweep.support.storage import Place

if TYPE_CHECKING:
    from polsweep.campaign.search import Study


class Director:
    """An executor asks for `next_order`, calls `keep_going` after each step of a run, and `release` at its end."""

    def __init__(self, plan: Plan, book: OrderBook, manifest: Manifest, campaign: Place) -> None:
        self.plan, self.manifest = plan, manifest
        self._book, self._campaign = book, campaign
        self._trained = TrainedRuns(campaign)
        self.active: dict[str, Order] = {}
        self.queue: deque[Order] = deque()
        self._planned: set[str] = set()
        self._study: Study | None = None
        if search := plan.job.search:
            from polsweep.campaign import search as searching

            self._study = searching.Study(
                plan, campaign, lambda point: book.order(plan.settings(point, None, search.seed), test=False)
            )
        self._script = self._stages()
        manifest.arms, manifest.complete = [], False

    @property
    def finished(self) -> bool:
        return self.manifest.complete

    def next_order(self) -> Order | None:
        """A run to start, or None if the campaign is finished or must wait for active runs."""
        order = next(self._script, None)
        if order is not None:
            if not order.test:
                order.prepare_folder()
            self._trained.start_from_twin(order)
            self.active[order.run_id] = order
            self._save()
        return order

    def keep_going(self, run_id: str) -> bool:
        order = self.active[run_id]
        return not order.settled() if order.test or self._study is None else self._study.observe(order)

    def release(self, run_id: str) -> None:
        order = self.active.pop(run_id)
        # On one of the job's seeds, a pruned trial may yet go on as a finalist.
        if self._is_pruned(run_id) and not order.test and order.settings.seed not in self.plan.seeds:
            order.folder.prune_checkpoints()
        self._save()

    def _is_pruned(self, run_id: str) -> bool:
        return self._study is not None and run_id in self._study.roles and self._study.roles[run_id].state == "pruned"

    def _stages(self) -> Iterator[Order | None]:
        winner: Changes | None = {}
        if self._study is not None:
            yield from iter(self._study.next_order, None)
            yield from self._wait()
            winner = yield from self._confirm(self._study.name, self._study.finalists())
        for protocol in self.plan.protocols:
            if winner is not None:
                if self._study is None or protocol != MAIN:
                    self._add_arm(self.plan.job.base_under(protocol), "ablate", winner, None, protocol)
                for arm in self.plan.arms:
                    self._add_arm(arm, "ablate", winner, arm, protocol)
            for control in self.plan.controls(protocol):
                self._add_arm(control, "control", {}, control, protocol)
        yield from self._wait()
        if self.plan.job.search and self.plan.job.search.seed in self.plan.seeds:
            continued = {run_id for arm in self.manifest.arms for run_id in arm.run_ids}
            for trial in self.manifest.trials:
                if self._is_pruned(trial.run_id) and trial.run_id not in continued:
                    RunFolder(self._campaign / "runs" / trial.run_id).prune_checkpoints()
        self.manifest.complete = True
        self._save()

    def _wait(self) -> Iterator[Order | None]:
        while self.queue or self.active:
            yield self.queue.popleft() if self.queue else None

    def _confirm(self, study: str, finalists: list[TrialRole]) -> Generator[Order | None, None, Changes | None]:
        """Choose among the finalists. The choice follows from the job alone, whatever the folder held before."""
        seeds = self.plan.confirming_seeds
        orders = {
            role.run_id: self._add_arm(f"trial-{role.number}", "confirm", role.point, None, seeds=seeds)
            for role in finalists
        }
        if len(finalists) > 1:
            yield from self._wait()
        best = self._best(orders) if len(finalists) > 1 else next(iter(orders), None)
        if best is None:
            return None
        self.manifest.choice = Choice(best, study, sorted(orders), list(seeds))
        place = list(orders).index(best)
        point = finalists[place].point
        del self.manifest.arms[place]
        base = self._add_arm(self.plan.job.base_under(MAIN), "confirm", point, None)
        self.manifest.arms.insert(0, self.manifest.arms.pop())
        base[0].write_maps()
        return point

    def _best(self, finalists: dict[str, list[Order]]) -> str | None:
        """The finalist with the most finished seeds and, among those, the best mean validation score."""
        objective, standings = self.plan.job.objectives[0], {}
        for name, orders in finalists.items():
            measured = [order.folder.objectives() or {} for order in orders]
            if scores := [found[objective] for found in measured if objective in found]:
                standings[name] = len(scores), sign(objective) * fmean(scores)
        return max(standings, key=standings.__getitem__, default=None)

    def _add_arm(
        self,
        name: str,
        stage: str,
        point: Changes,
        arm: str | None,
        protocol: str = MAIN,
        seeds: tuple[int, ...] | None = None,
    ) -> list[Order]:
        settings = [self.plan.settings(point, arm, seed, protocol) for seed in seeds or self.plan.seeds]
        orders = [self._book.order(each, test=True) for each in settings]
        run_ids = [order.run_id for order in orders]
        # An arm that equals a beaten finalist takes its place, and its runs.
        beaten = [other for other in self.manifest.arms if other.is_finalist and set(other.run_ids) <= set(run_ids)]
        self.manifest.arms = [other for other in self.manifest.arms if other not in beaten]
        twins = [other for other in self.manifest.arms if other.run_ids == run_ids]
        same_as = next((other.name for other in twins if other.protocol == protocol), None)
        changes = point if arm is None else self.plan.arms.get(arm, {})
        self.manifest.arms.append(Arm(name, stage, changes, run_ids, protocol, same_as))
        for order in orders:
            if order.run_id in self._planned:
                continue
            self._planned.add(order.run_id)
            order.prepare_folder()
            if not order.settled():
                self.queue.append(order)
        if stage == "ablate" and arm is None:
            orders[0].write_maps()
        return orders

    def _save(self) -> None:
        self.manifest.trials = list(self._study.roles.values()) if self._study else []
        self.manifest.active = list(self.active)
        self.manifest.write(self._campaign)
