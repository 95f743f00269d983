"""The specification of a run: everything that a worker needs to train it."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from polsweep.config.settings import RunSettings
from polsweep.data.collections.images import LabelledImages
from polsweep.data.labelled import LabelledScene
from polsweep.data.sampling.image_layouts import ImageLayout, MaskedImageLayout
from polsweep.data.sampling.layouts import Geography, Layout, PixelLayout, TileLayout
from polsweep.data.sampling.splits import Split
from polsweep.inference.experience.footprints import Ground
from polsweep.records.run_folder import RunFolder
from polsweep.user_code.sources import Sources

if TYPE_CHECKING:
    from polsweep.inference.starting_point import StartingPoint

Data = LabelledScene | LabelledImages

_DRAWN_PIXELS, _DRAWN_TILES_EACH = 12_000, 2


@dataclass(frozen=True)
class RunSpec:
    """A run with its data, its split and its folder.

    A run that is not to be `test`ed ends with its validation scores. One with an `until_epoch` pauses after that epoch,
    so that a search can decide whether it goes on. `identity` is all that decides the result, and its hash is the name
    of the folder. `sources` holds the user's code, by the references that the settings make to it. `grounds` are
    what a tested classifier keeps to recognise each of its scenes, and `start` is the model that it starts from.
    Without `allows_graphs`, a GPU takes plain steps, with the same results. Without `allows_kernels`, a worker
    computes the layers by their torch formulas.
    """

    settings: RunSettings
    folder: RunFolder
    data: Data
    split: Split
    geography: Geography
    test: bool = True
    until_epoch: int | None = None
    identity: dict[str, Any] = field(default_factory=dict)
    sources: dict[str, Sources] = field(default_factory=dict)
    grounds: tuple[Ground, ...] = ()
    start: "StartingPoint | None" = None
    allows_graphs: bool = True
    allows_kernels: bool = True

    @property
    def run_id(self) -> str:
        return self.folder.path.name

    @property
    def draw_count(self) -> int:
        """How many items each round of self-training draws."""
        settings, rounds = self.settings, self.settings.train.self_training
        if rounds and rounds.draws:
            return rounds.draws
        if settings.task == "pixel":
            return math.ceil(_DRAWN_PIXELS * (settings.split.scale or 1))
        return _DRAWN_TILES_EACH * len(self.split.train)

    @property
    def items_per_epoch(self) -> float:
        """About how many items an epoch trains on, as a mean over the run."""
        train = self.settings.schedule
        if not train.self_training:
            return len(self.split.train)
        guesses = self.draw_count * (train.self_training.share if self.settings.task == "pixel" else 1)
        return len(self.split.train) + guesses * (1 - train.epochs / train.all_epochs)

    def is_settled(self) -> bool:
        """Return whether the folder already holds all that the run is to produce."""
        result = self.folder.result()
        if self.settings.control and not self.folder.model_file.exists():
            return False  # Controls were once only scored.
        return result is not None and result.settles(self.test)


def layout_of(settings: RunSettings, data: Data) -> Layout:
    """Return the layout of the items that the run's task takes from its data."""
    if isinstance(data, LabelledImages):
        size = settings.data.patch_size or min(data.shape)
        return ImageLayout(data) if settings.task == "image" else MaskedImageLayout(data, size)
    assert settings.data.patch_size is not None
    if settings.task == "pixel":
        return PixelLayout(data.labels, data.fields, data.canvas, data.twins)
    return TileLayout(data.labels, settings.data.patch_size, data.fields, data.canvas, data.twins)
