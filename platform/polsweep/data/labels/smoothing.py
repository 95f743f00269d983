"""Finds the false classes that anti-aliasing, resampling and lossy compression leave in a label map.

A small or thin class is no sign of either. A false one lies between the two values that it blends, or is scattered
among values that it nearly equals.
"""

import numpy as np

from polsweep.data.labels.label_map import BLANK, LabelMap
from polsweep.errors import InputError

_PIXELS_AT_ONCE = 2**21
_NOISE_LEVELS = (2, 8, 24)
# Of a class with an inside, at least this share of the pixels' neighbours are its own. A line has a half.
_SOLID_SHARE = 0.6


def check_crisp(stored: LabelMap, codes: list[int], places: np.ndarray, marks: set[int], confirmed: set[int]) -> None:
    """Refuse a map with false classes. `places` holds each pixel's index into `codes`.

    Neither the `marks` for no label nor the classes that the user or the file has `confirmed` are false.
    """
    if places.ndim < 2 or len(codes) < 3:
        return
    shades = np.array([_shade(stored, code) for code in codes])
    sizes, neighbours, between = _count(places.reshape(-1, places.shape[-1]), shades)
    own_share = neighbours.diagonal() / np.maximum(neighbours.sum(axis=1), 1)
    is_class = np.array([code not in marks for code in codes])
    is_solid = own_share >= _SOLID_SHARE
    is_suspect = is_class & ~is_solid & np.array([code not in confirmed for code in codes])
    # A number between two others is common enough, and a colour exactly between two others is not.
    least = 1 if stored.is_colour else 3

    is_counted = not (stored.is_colour or stored.palette) and (np.diff(codes)[np.array(codes[:-1]) != BLANK] == 1).all()
    if is_counted and (is_solid.sum() < 2 or np.diff(np.array(codes)[is_solid]).min() < 4):
        return  # Classes that are numbered 1, 2, 3, ... leave no room for false ones between them.

    is_blend = is_suspect & (between >= 0.6 * sizes)
    if is_blend.sum() >= least and is_solid.sum() >= 2 and sizes[is_blend].sum() < sizes[is_solid].sum():
        raise _refusal(
            stored, codes, is_blend, "blends on the edges between others, as anti-aliasing and resizing leave"
        )

    distances = np.abs(shades[:, None] - shades).max(axis=-1)
    for level in _NOISE_LEVELS:
        near = (neighbours * ((distances > 0) & (distances <= level) & is_class)).sum(axis=1)
        far = (neighbours * (distances > level)).sum(axis=1)
        is_noise = is_suspect & (own_share < 0.4) & (near > far) & (near > neighbours.diagonal())
        # Classes 1, 2 and 3 are near each other too. Noise gathers round values that lie apart.
        is_spread = stored.is_colour or (np.diff(np.sort(shades[is_noise].max(axis=1))) > level).any()
        if is_noise.sum() >= least and is_spread and (is_solid.any() or not stored.palette):
            raise _refusal(stored, codes, is_noise, "scattered among others that they nearly equal, as JPEG leaves")


def _shade(stored: LabelMap, code: int) -> list[float]:
    """Return a code's red, green and blue, or its number thrice. NaN is near nothing."""
    if code == BLANK:
        return [np.nan] * 3
    colour = stored.colour_of(code)
    return list(map(float, bytes.fromhex(colour[1:]))) if colour else [float(code)] * 3


def _count(places: np.ndarray, shades: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return for each code its pixels, its (codes,) neighbours, and its pixels that blend two opposite neighbours."""
    count = len(shades)
    sizes, between, neighbours = np.zeros(count), np.zeros(count), np.zeros((count, count))
    step = max(3, _PIXELS_AT_ONCE // places.shape[1])
    for top in range(0, len(places), step):
        band = places[top : top + step].astype(np.int32)
        is_between = np.zeros(band.shape, bool)
        for image, found in ((band, is_between), (band.T, is_between.T)):
            pairs = np.bincount((image[:-1] * count + image[1:]).ravel("K"), minlength=count**2).reshape(count, count)
            neighbours += pairs + pairs.T
            is_thin = (image[1:-1] != image[:-2]) & (image[1:-1] != image[2:])
            before, shade, after = (shades[part[is_thin]] for part in (image[:-2], image[1:-1], image[2:]))
            found[1:-1][is_thin] |= _is_between(before, shade, after)
        sizes += np.bincount(band.ravel(), minlength=count)
        between += np.bincount(band[is_between], minlength=count)
    return sizes, neighbours, between


def _is_between(before: np.ndarray, shade: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return whether each of (n, 3) shades mixes two others.

    Yellow, which keeps all of red and all of green, does not.
    """
    low, high = np.minimum(before, after), np.maximum(before, after)
    is_inside = np.where(high - low > 64, (low < shade) & (shade < high), (low <= shade) & (shade <= high))
    return is_inside.all(axis=1)


def _refusal(stored: LabelMap, codes: list[int], is_false: np.ndarray, how: str) -> InputError:
    examples = [stored.spelled(codes[index]) for index in np.flatnonzero(is_false)[:3]]
    return InputError(
        f"{stored.file} seems smoothed: {is_false.sum()} of its {len(set(codes) - {BLANK})} values, such as "
        f"{', '.join(examples)}, are {how} them. Export it again from its source without anti-aliasing, smoothing or "
        "lossy compression, and resize it by nearest neighbour. If they are real classes, name them in 'classes', or "
        "start 'unlabelled' with the word only, as in unlabelled: [only, 0] (--unlabelled only,0)."
    )
