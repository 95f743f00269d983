"""PNG pictures of whole scenes, gathered tile by tile at a size that does not grow with the scene."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from polsweep.data.labels import Labels
from polsweep.data.products.outlines import draw_outlines
from polsweep.data.readers.own_files import SOFTWARE
from polsweep.data.scene import Window
from polsweep.support.storage import replacing

MAX_CLASS_PICTURE_SIDE = 4096
MAX_COMPOSITE_SIDE = 2048
_WHITE_PERCENTILE = 98


class Composite:
    """This RGB picture shows three powers, averaged over blocks if the scene is large. No data is transparent."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._step, reduced = _reduction(shape, MAX_COMPOSITE_SIDE)
        self._sums = np.zeros((*reduced, 4), np.float32)  # The fourth counts valid pixels.

    def add(self, window: Window, powers: np.ndarray) -> None:
        """Add a window of real (h, w, 3) `powers`: red, green and blue, with NaN for no data."""
        valid = np.isfinite(powers).all(axis=-1, keepdims=True)
        sums = np.concatenate([np.where(valid, powers, 0), valid], axis=-1, dtype=np.float32)
        for axis, span in enumerate(window):
            block_starts = np.arange(-(span.start % self._step), span.stop - span.start, self._step).clip(min=0)
            sums = np.add.reduceat(sums, block_starts, axis=axis)
        top, left = (span.start // self._step for span in window)
        self._sums[top : top + sums.shape[0], left : left + sums.shape[1]] += sums

    def save(self, path: Path, labels: Labels | None = None) -> None:
        """Write the amplitudes as a PNG, with the outlines of any `labels` over them.

        Each channel is scaled on its own, since cross-polar returns are far weaker.
        """
        counts = self._sums[..., 3:]
        valid = counts[..., 0] > 0
        amplitudes = np.sqrt(self._sums[..., :3].clip(min=0) / counts.clip(min=1))
        white = np.percentile(amplitudes[valid], _WHITE_PERCENTILE, axis=0) if valid.any() else np.ones(3)
        # A channel that holds nothing but rounding stays dark.
        white = np.maximum(white, white.max() * 1e-2) + np.finfo(np.float32).tiny
        colours = (amplitudes / white.astype(np.float32)).clip(max=1) * 255
        if labels:
            draw_outlines(colours, labels, self._step)
        _save(Image.fromarray(np.dstack([colours.round().astype(np.uint8), valid * np.uint8(255)])), path)


class ClassPicture:
    """This picture shows class numbers, of every n-th pixel in a large scene. Those without a colour are clear."""

    def __init__(self, shape: tuple[int, int], colours: Mapping[int, str], blank: int) -> None:
        self._step, reduced = _reduction(shape, MAX_CLASS_PICTURE_SIDE)
        self._colours, self._blank = colours, blank
        self._numbers = np.full(reduced, blank, np.min_scalar_type(max([blank, *colours])))

    def add(self, window: Window, numbers: np.ndarray) -> None:
        rows, columns = window
        kept = numbers[-rows.start % self._step :: self._step, -columns.start % self._step :: self._step]
        top, left = (-(-span.start // self._step) for span in window)
        self._numbers[top : top + kept.shape[0], left : left + kept.shape[1]] = kept

    def save(self, path: Path) -> None:
        table = np.zeros((np.iinfo(self._numbers.dtype).max + 1, 4), np.uint8)
        for number, colour in self._colours.items():
            table[number] = rgba(colour)
        if len(table) > 256:
            _save(Image.fromarray(table[self._numbers]), path)
            return
        image = Image.fromarray(self._numbers)
        image.putpalette(table[:, :3].tobytes())
        image.info["transparency"] = self._blank
        _save(image, path)


def rgba(colour: str) -> tuple[int, ...]:
    return (*bytes.fromhex(colour[1:]), 255)


def _reduction(shape: tuple[int, int], max_side: int) -> tuple[int, tuple[int, ...]]:
    step = -(-max(shape) // max_side)
    return step, tuple(-(-length // step) for length in shape)


def _save(image: Image.Image, path: Path) -> None:
    text = PngInfo()
    text.add_text("Software", SOFTWARE)
    with replacing(path) as draft:
        image.save(draft, "PNG", pnginfo=text, compress_level=3)


def shown_amplitudes(values: np.ndarray, basis: str) -> np.ndarray:
    """Return real (h, w, 3) amplitudes of complex (h, w, channels): Pauli's for quad-pol, else the channels' own."""
    if basis == "S2" and values.shape[-1] == 4:
        hh, hv, vh, vv = np.moveaxis(values, -1, 0)
        return abs(np.dstack([hh + vv, hh - vv, hv + vh]))
    amplitudes = abs(values) if basis == "S2" else np.sqrt(abs(values))
    if basis in ("T3", "stack") and values.shape[-1] > 2:
        return amplitudes[..., :3]
    return amplitudes[..., [0, 0, min(1, values.shape[-1] - 1)]]


def composite(amplitudes: np.ndarray, like: np.ndarray | None = None) -> np.ndarray:
    """Return uint8 RGB for (..., 3) amplitudes of odd bounce, even bounce and the rest, scaled to suit `like`."""
    white = np.nanpercentile((amplitudes if like is None else like).reshape(-1, 3), 98, axis=0)
    shares = np.nan_to_num(amplitudes / np.maximum(white, 1e-2 * white.max())).clip(0, 1)
    return (255 * shares)[..., [1, 2, 0]].astype(np.uint8)
