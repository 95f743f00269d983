"""Collections of labelled complex patches: class folders of arrays, and the layout of S1SLC_CVDL."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from polsweep.data.impossible import mark_impossible
from polsweep.data.labels import MAX_CLASSES, LabelClass, LabelMap, index_classes
from polsweep.data.named.datasets import find_dataset
from polsweep.data.readers.channels import other_words, recognise
from polsweep.data.readers.folders import holds_channels
from polsweep.data.readers.planes import files_in, find_file, folders_in
from polsweep.data.readers.stored_arrays import StoredArray, choose_array, npy_array, stored_arrays
from polsweep.errors import InputError

_STACK_FILE = re.compile(r"([HV]{2})(_complex_patches)?\.npy", re.IGNORECASE)
_PLACED_PATCH = re.compile(r".+_(?P<scene>[^_]+)_[HV]{2}_(?P<x>\d{1,9})_(?P<y>\d{1,9})", re.IGNORECASE)

Marks = Sequence[int | str] | None
"""These are the values of a job's 'unlabelled'."""


@dataclass(frozen=True)
class PatchCollection:
    """A collection describes labelled patches, which stay on disk until they are read."""

    format: str
    shape: tuple[int, int]
    channels: tuple[str, ...]
    labels: np.ndarray
    """Labels are int16 (N,), or (N, H, W) with one for each pixel. Each is an index into `classes`, or -1."""
    classes: tuple[LabelClass, ...]
    scenes: np.ndarray
    """This str (N,) array names the scene or city that each patch was cut from, or holds '' if that is unknown."""
    positions: np.ndarray | None
    """This int (N, 2) array places each patch in its scene. Neighbours can overlap, so a split must group them."""
    read_patch: Callable[[int], np.ndarray]

    def __len__(self) -> int:
        return len(self.labels)

    def read(self, indices: Iterable[int]) -> np.ndarray:
        """Return complex64 (n, H, W, channels) patches.

        A pixel that is not finite, a fill, or zero in every channel is NaN.
        """
        wanted = [range(len(self))[index] for index in indices]
        patches = np.empty((len(wanted), *self.shape, len(self.channels)), np.complex64)
        for slot, index in enumerate(wanted):
            patches[slot] = self.read_patch(index)
        return mark_impossible(patches, self.channels)


def is_collection(folder: Path) -> bool:
    if not folder.is_dir():
        return False
    return bool(_stack_folders(folder)) or (len(_class_folders(folder)) > 1 and not holds_channels(folder))


def open_named_collection(name: str, unlabelled: Marks = None) -> PatchCollection:
    dataset = find_dataset(name)
    dataset.verify()
    return open_collection(dataset.folder, dataset.classes, unlabelled)


def open_collection(folder: Path, known: Sequence[tuple[str, str]] = (), unlabelled: Marks = None) -> PatchCollection:
    """Open a collection, checking every file's header.

    `known` gives the name and colour of S1SLC_CVDL's classes 1, 2, ...
    """
    if not is_collection(folder):
        raise InputError(
            f"{folder} is no collection of patches. It needs a folder of .npy or .mat patches for each class, or "
            "folders that each hold HH.npy, HV.npy and Labels.npy."
        )
    stacks = _stack_folders(folder)
    if stacks:
        return _open_stacks(stacks, known, unlabelled)
    return _open_class_folders(_class_folders(folder), unlabelled)


def _stack_folders(folder: Path) -> list[Path]:
    """Return the folders with a stack of patches per polarisation. A scene's HH.npy has only two axes."""

    def has_stack(path: Path) -> bool:
        return any(_STACK_FILE.fullmatch(file.name) and len(npy_array(file).shape) > 2 for file in files_in(path))

    return list(filter(has_stack, [folder, *folders_in(folder)]))


def _class_folders(folder: Path) -> dict[str, list[Path]]:
    def is_patch(file: Path) -> bool:
        is_channel_of_scene = recognise(file.stem) and not other_words(file.stem)
        return file.suffix.lower() in (".npy", ".mat") and not is_channel_of_scene

    return {path.name: files for path in folders_in(folder) if (files := list(filter(is_patch, files_in(path))))}


def _open_class_folders(by_class: dict[str, list[Path]], unlabelled: Marks) -> PatchCollection:
    files = [file for members in by_class.values() for file in members]
    if len(by_class) > MAX_CLASSES:
        raise InputError(f"{files[0].parents[1]} has {len(by_class)} class folders; at most {MAX_CLASSES} are read.")
    stored_shape = _patch_array(files[0]).shape
    for file in files:
        _check_patches(_patch_array(file), file, stored_shape, files[0])
    if len(stored_shape) not in (2, 3):
        raise InputError(f"{files[0]} has shape {stored_shape}, but a patch is (H, W), (H, W, n) or (n, H, W).")
    is_first = len(stored_shape) == 3 and stored_shape[0] < stored_shape[2]

    def read_patch(index: int) -> np.ndarray:
        values = _patch_array(files[index]).read(())
        return np.moveaxis(values, 0, -1) if is_first else np.atleast_3d(values)

    height, width, depth = read_patch(0).shape
    named = [recognise(file.stem) for file in files]
    polarisations = {channel.element if channel and channel.family != "products" else "" for channel in named}
    is_named = depth == 1 and len(polarisations) == 1 and "" not in polarisations
    places = [match for file in files if (match := _PLACED_PATCH.fullmatch(file.stem))]
    is_placed = len(places) == len(files)
    names = dict(enumerate(by_class, start=1))
    numbers = np.repeat(list(names), [len(members) for members in by_class.values()])
    labels, classes = index_classes(LabelMap(files[0].parents[1], numbers, names=names), unlabelled)
    return PatchCollection(
        "class folders",
        (height, width),
        tuple(polarisations) if is_named else tuple(f"channel {number + 1}" for number in range(depth)),
        labels,
        classes,
        np.array([place["scene"] for place in places] if is_placed else [""] * len(files)),
        np.array([(int(place["x"]), int(place["y"])) for place in places]) if is_placed else None,
        read_patch,
    )


def _patch_array(file: Path) -> StoredArray:
    arrays = stored_arrays(file)
    if len(arrays) > 1:
        raise InputError(f"{file} holds several arrays ({', '.join(arrays)}). Keep one patch in each file.")
    return choose_array(arrays, None, file, "variable")[1]


def _check_patches(array: StoredArray, file: Path, shape: tuple[int, ...], like: Path) -> None:
    if array.shape != shape:
        raise InputError(f"{file} has shape {array.shape}, but to go with {like} it must have {shape}.")
    if not array.is_complex():
        raise InputError(f"{file} holds real values, so it has no phase. Save the patches as complex arrays.")


def _open_stacks(folders: list[Path], known: Sequence[tuple[str, str]], unlabelled: Marks) -> PatchCollection:
    stacks = [
        {match[1].upper(): file for file in files_in(folder) if (match := _STACK_FILE.fullmatch(file.name))}
        for folder in folders
    ]
    channels = tuple(sorted({name for files in stacks for name in files}))
    first = next(iter(stacks[0].values()))
    patch_shape = npy_array(first).shape[1:]
    if patch_shape[2:] not in ((), (1,)):
        raise InputError(f"{first} holds patches of shape {patch_shape}, but one polarisation's are (H, W).")
    arrays, numbers = [], []
    for folder, files in zip(folders, stacks, strict=True):
        if missing := sorted(set(channels) - set(files)):
            raise InputError(f"{folder} lacks {missing[0]}.npy, which the other folders have. Copy it again.")
        numbers.append(_stack_labels(folder))
        arrays.append([npy_array(files[name]) for name in channels])
        for name, array in zip(channels, arrays[-1], strict=True):
            _check_patches(array, files[name], (len(numbers[-1]), *patch_shape), folder / "Labels.npy")
    stored = LabelMap(f"Labels.npy under {folders[0].parent}", np.concatenate(numbers)).with_classes(known)
    labels, classes = index_classes(stored, unlabelled)
    counts = [len(part) for part in numbers]
    starts = np.cumsum([0, *counts])

    def read_patch(index: int) -> np.ndarray:
        stack = int(np.searchsorted(starts, index, side="right")) - 1
        return np.dstack([array.read((index - int(starts[stack]),)) for array in arrays[stack]])

    scenes = np.repeat([folder.name for folder in folders], counts)
    shape = patch_shape[0], patch_shape[1]
    return PatchCollection("S1SLC_CVDL", shape, channels, labels, classes, scenes, None, read_patch)


def _stack_labels(folder: Path) -> np.ndarray:
    file = find_file(folder / "Labels.npy")
    numbers = np.atleast_1d(npy_array(file).read(()).squeeze())
    if numbers.ndim != 1 or np.iscomplexobj(numbers) or (numbers % 1 != 0).any():
        raise InputError(f"{file} must hold one whole number per patch; it holds {numbers.dtype} {numbers.shape}.")
    return numbers.astype(np.int64)
