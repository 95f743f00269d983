"""What a run is given: its data, its split, and where those lie."""

from dataclasses import dataclass

from polsweep.config.settings import RunSettings
from polsweep.data.collections.images import LabelledImages
from polsweep.data.labelled import LabelledScene
from polsweep.data.sampling.layouts import Geography, ImageLayout, Layout, MaskedImageLayout, PixelLayout, TileLayout
from polsweep.data.sampling.splits import Split

Data = LabelledScene | LabelledImages


@dataclass(frozen=True)
class Assignment:
    data: Data
    split: Split
    geography: Geography


def layout_of(settings: RunSettings, data: Data) -> Layout:
    if isinstance(data, LabelledImages):
        size = settings.data.patch_size or min(data.shape)
        return ImageLayout(data) if settings.task == "image" else MaskedImageLayout(data, size)
    assert settings.data.patch_size is not None
    return PixelLayout(data.labels) if settings.task == "pixel" else TileLayout(data.labels, settings.data.patch_size)
