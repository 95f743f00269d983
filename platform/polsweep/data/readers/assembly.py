"""Assembles named planes into a scene."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from polsweep.data.geometry.georeference import Georeference
from polsweep.data.impossible import check_linear, is_fill, is_impossible
from polsweep.data.readers.channels import Channel, without_derived
from polsweep.data.readers.planes import Plane, join_parts, require_one_size
from polsweep.data.readers.polar_form import join_polar_parts
from polsweep.data.readers.recipes import choose_recipe
from polsweep.data.readers.samples import sample_pixels
from polsweep.data.scene import NO_DATA, Scene, mark_no_data, no_georeference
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
    """
    # A complex plane is whole, even if its name happens to hold a word such as I or RE.
    named = without_derived([(name._replace(part="") if plane.is_complex else name, plane) for name, plane in planes])
    by_channel = _by_channel(named, where)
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


def _by_channel(named: list[tuple[Channel, Plane]], where: Path) -> dict[Channel, Plane]:
    by_channel: dict[Channel, Plane] = {}
    for name, plane in named:
        channel = name._replace(tag="")
        if channel in by_channel:
            raise InputError(
                f"{where} holds {channel} twice ({by_channel[channel].file.name} and {plane.file.name}). "
                "Keep one scene, swath or date in it."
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
            f"{name} in {whole.file} is real, so it has no phase. polsweep needs complex data: "
            "a single-look complex product, or a whole covariance or coherency matrix."
        )
    missing = name
    if real or imaginary:
        missing += "_imag" if real else "_real"
    raise InputError(f"{where} lacks {missing}, which its {basis} matrix needs. Copy or export the scene again.")
