"""Assembles named planes into a scene."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from polsweep.data.geometry.georeference import Georeference
from polsweep.data.impossible import check_linear, is_fill, is_impossible
from polsweep.data.readers.channels import Channel, without_derived
from polsweep.data.readers.intensities import intensity_planes
from polsweep.data.readers.planes import Plane, join_parts, require_one_size
from polsweep.data.readers.polar_form import join_polar_parts
from polsweep.data.readers.recipes import choose_recipe
from polsweep.data.readers.samples import sample_pixels
from polsweep.data.scene import NO_DATA, Scene, mark_no_data, no_georeference
from polsweep.data.stacking import stacked
from polsweep.errors import InputError
from polsweep.polarimetry.bases import Basis, Pair, pair_of

Reader = Callable[[slice, slice], np.ndarray]


def assemble(
    planes: Iterable[tuple[Channel, Plane]],
    where: Path,
    format: str,
    georeference: Callable[[], Georeference | None] = no_georeference,
    mask: Plane | None = None,
    pair: Pair | None = None,
    is_measured: bool = True,
) -> Scene:
    """Return the scene that these planes make up, after checking a sample of its pixels.

    Where `mask` is zero or NaN, there is no data. `pair` is what the product says of a C2's polarisations.
    A scene that is not measured, such as a model's reconstruction, need not look like a radar's.
    If every channel is repeated, the scene is a stack. Intensities come as stored, and `read_scene` converts them.
    """
    # A complex plane is whole, even if its name happens to hold a word such as I or RE.
    given = [(name._replace(part="") if plane.is_complex else name, plane) for name, plane in planes]
    intensities, units = intensity_planes(given)
    named = intensities or without_derived(given)
    if layers := _repeats(named):
        require_one_size([plane for _, plane in named])
        scenes = [assemble(layer, where, format, georeference, mask, pair, is_measured) for layer in layers]
        return stacked([replace(scene, name=str(number), units=units) for number, scene in enumerate(scenes, 1)])
    by_channel = _by_channel(named, where)
    if intensities:
        return replace(_of_intensities(by_channel, mask), format=format, georeference=georeference, units=units)
    recipe = choose_recipe({channel.element for channel in by_channel}, where)
    stored = [*by_channel.values(), *([mask] if mask else [])]
    require_one_size(stored)
    by_channel = join_polar_parts(by_channel)
    readers = {name: _element_reader(name, by_channel, recipe.basis, where) for name in recipe.elements}

    def read_window(rows: slice, columns: slice) -> np.ndarray:
        elements = {name: read(rows, columns) for name, read in readers.items()}
        values = np.empty((rows.stop - rows.start, columns.stop - columns.start, len(recipe.channels)), np.complex64)
        with np.errstate(over="ignore", invalid="ignore"):  # Fills may overflow.
            for index, image in enumerate(recipe.compute(elements)):
                values[..., index] = image
        values[is_impossible(elements)] = NO_DATA
        if mask:
            values[_is_masked(mask, rows, columns)] = NO_DATA
        return mark_no_data(values)

    if recipe.basis == "C2":
        pair = pair or recipe.pair or _tagged_pair([channel for channel, _ in named])
    else:
        pair = recipe.pair
    files = tuple(dict.fromkeys(plane.file for plane in stored))
    scene = Scene(recipe.basis, recipe.channels, stored[0].shape, read_window, format, files, georeference, pair)
    if is_measured:
        _check_sample(readers, mask, scene.shape, where)
    return scene


def _repeats(named: list[tuple[Channel, Plane]]) -> list[list[tuple[Channel, Plane]]]:
    """Return the planes of each layer, if every channel comes equally often. Its nth plane belongs to the nth layer."""
    by_channel: dict[Channel, list[tuple[Channel, Plane]]] = {}
    for name, plane in named:
        by_channel.setdefault(name._replace(tag=""), []).append((name, plane))
    counts = set(map(len, by_channel.values()))
    if len(counts) != 1 or counts == {1}:
        return []
    return [list(layer) for layer in zip(*by_channel.values(), strict=True)]


def _of_intensities(planes: dict[Channel, Plane], mask: Plane | None) -> Scene:
    stored = [*planes.values(), *([mask] if mask else [])]
    require_one_size(stored)

    def read_window(rows: slice, columns: slice) -> np.ndarray:
        with np.errstate(over="ignore"):  # Fills may overflow.
            values = np.stack([plane.read(rows, columns) for plane in planes.values()], -1).astype(np.complex64)
        if mask:
            values[_is_masked(mask, rows, columns)] = NO_DATA
        return mark_no_data(values)

    channels, files = tuple(channel.element for channel in planes), tuple(dict.fromkeys(each.file for each in stored))
    pair = pair_of(channels)
    return Scene("intensity", pair or channels, stored[0].shape, read_window, files=files, pair=pair)


def _by_channel(named: list[tuple[Channel, Plane]], where: Path) -> dict[Channel, Plane]:
    by_channel: dict[Channel, Plane] = {}
    for name, plane in named:
        channel = name._replace(tag="")
        if channel in by_channel:
            raise InputError(
                f"{where} holds {channel} twice ({by_channel[channel]} and {plane}). "
                "Keep one scene, swath or date in it. For a stack, it must hold every channel equally often."
            )
        by_channel[channel] = plane
    return by_channel


def _tagged_pair(channels: list[Channel]) -> Pair | None:
    """Return the polarisations of a C2 whose powers are named like C11_VV and C22_VH."""
    tags = {channel.element: channel.tag for channel in channels}
    return pair_of([tags.get("C11", ""), tags.get("C22", "")])


def _is_masked(mask: Plane, rows: slice, columns: slice) -> np.ndarray:
    return ~(np.abs(mask.read(rows, columns)) > 0)


def _check_sample(readers: dict[str, Reader], mask: Plane | None, shape: tuple[int, int], where: Path) -> None:
    def read_measured(rows: slice, columns: slice) -> np.ndarray:
        elements = {name: read(rows, columns) for name, read in readers.items()}
        values = np.stack(list(elements.values()), axis=-1).astype(np.complex128)
        values[is_fill(elements)] = np.nan
        if mask:
            values[_is_masked(mask, rows, columns)] = np.nan
        return values

    with np.errstate(over="ignore", invalid="ignore"):
        sample = sample_pixels(read_measured, shape)
    columns = zip(readers, sample.T, strict=True)
    check_linear({name: values.real if Channel(name).is_power else values for name, values in columns}, where)


def _element_reader(name: str, planes: dict[Channel, Plane], basis: Basis, where: Path) -> Reader:
    whole, real, imaginary = (planes.get(Channel(name, part)) for part in ("", "real", "imag"))
    if Channel(name).is_power and (power := whole or real):
        return lambda rows, columns: power.read(rows, columns).real
    if real and imaginary:
        return lambda rows, columns: join_parts(real.read(rows, columns), imaginary.read(rows, columns))
    if whole and whole.is_complex:
        return whole.read
    if whole:
        raise InputError(
            f"{name} in {whole.file} is real, so it has no phase. Without phase, polsweep reads one or two "
            "polarisations in the same units. Keep two, or give a single-look complex product or a whole matrix."
        )
    missing = name
    if real or imaginary:
        missing += "_imag" if real else "_real"
    raise InputError(f"{where} lacks {missing}, which its {basis} matrix needs. Copy or export the scene again.")
