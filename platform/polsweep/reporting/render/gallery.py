"""The pictures of single arms, among which a reader of the page chooses."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count

from polsweep.records.manifest import MAIN, Arm
from polsweep.reporting.analysis.leaderboard import Leaderboard
from polsweep.reporting.figures import classes, insides, maps, reconstruction
from polsweep.reporting.figures.canvas import Plot
from polsweep.reporting.wording import numbered

# Each arm's pictures add up to a megabyte to the page, and take about a second to draw.
_MOST_ARMS, _MOST_PROTOCOLS = 16, 4


@dataclass(frozen=True)
class Gallery:
    """The pictures of a campaign's scenes and arms. With `umap`, latent vectors are drawn by UMAP."""

    board: Leaderboard
    umap: bool = False

    @cached_property
    def _scenes(self) -> dict[str, maps.StoredScene | None]:
        protocols = self.board.protocols[:_MOST_PROTOCOLS]
        return {protocol: maps.stored_scene(self.board.results, protocol) for protocol in protocols}

    def scenes(self) -> Iterator[Plot]:
        """Yield each protocol's scene and split."""
        for place, scene in enumerate(self._scenes.values(), 1):
            if scene:
                yield replace(maps.scene_and_split(scene), name=numbered("scene", place))

    def arms(self) -> list[Arm]:
        """Return the arms that are pictured, by rank. If not all fit, winners and bases go first."""
        arms = [arm for protocol in self._scenes for arm in self.board.scored(protocol)]
        kept = sorted(arms, key=lambda arm: not self._is_prominent(arm))[:_MOST_ARMS]
        return [arm for arm in arms if arm in kept]

    def pictures(self) -> Iterator[tuple[Arm, Iterator[Plot]]]:
        """Yield each arm with its pictures. Their files are named after the arm, but for those of the main base."""
        taken: set[str] = set()
        for arm in self.arms():
            suffix = ""
            if (arm.role, arm.protocol) != ("base", MAIN):
                word = re.sub(r"[^a-z0-9]+", "-", arm.title.lower())[:48].strip("-") or "arm"
                suffix = next(name for number in count(1) if (name := numbered(f"-{word}", number)) not in taken)
                taken.add(suffix)
            yield arm, self._named(arm, suffix)

    def _is_prominent(self, arm: Arm) -> bool:
        return arm.role == "base" or arm is self.board.winner(arm.protocol)

    def _named(self, arm: Arm, suffix: str) -> Iterator[Plot]:
        results, scene = self.board.results, self._scenes[arm.protocol]
        run = results.finished(arm)[0]
        plots = [maps.predictions(results, arm, scene) if scene else (), classes.confusion(results, arm)]
        plots.append(reconstruction.tiles(run))
        if arm.protocol == MAIN and self._is_prominent(arm):
            plots += [reconstruction.fidelity(results, arm), insides.kan_curves(run), insides.latents(run, self.umap)]
        for plot in chain(*plots):
            yield replace(plot, name=plot.name + suffix)
