"""Bringing a scene into the form that a model was trained on, and refusing one that cannot be."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from polsweep.data.impossible import mark_impossible
from polsweep.data.preprocessing import as_dual_pol, as_matrices, matrix_basis, preprocess, swapped
from polsweep.data.scene import Scene
from polsweep.data.source import MAX_LAYERS, Preprocessing
from polsweep.data.stacking import stacked
from polsweep.errors import InputError
from polsweep.inference.predictor import TrainedLayer
from polsweep.inference.value_range import sampled_levels
from polsweep.polarimetry.bases import CHANNELS, CO_POLAR_FIRST, Basis, DualPol, channels_by_layer
from polsweep.support.phrases import counted


@dataclass(frozen=True)
class Corrections:
    """What the user says of a scene.

    Attributes:
        dual_pol: The pair of polarisations to take from it.
        gain: A factor on its powers.
        swap_channels: Whether its two channels are stored in the other order.
        force: Whether to skip the comparison of its values with the training scene's.
    """

    dual_pol: DualPol | None = None
    gain: float = 1.0
    swap_channels: bool = False
    force: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.gain < math.inf:
            raise InputError(f"--gain multiplies the powers, so it is a positive number such as 1e-4, not {self.gain}.")


def as_trained_on(
    of_model: Sequence[TrainedLayer], scene: Scene, corrections: Corrections, device: str = "cpu"
) -> Scene:
    """Return the scene with the model's layers, channels and preprocessing."""
    layers = []
    for trained, given in zip(of_model, _matching_layers(of_model, scene), strict=True):
        try:
            layers.append(replace(_adapted(trained, given, corrections, device), name=trained.name))
        except InputError as error:
            if not scene.layers:
                raise
            role = "" if given.name == trained.name else f", which stands for the model's '{trained.name}'"
            raise InputError(f"In the layer '{given.name}'{role}: {error}") from None
    return stacked(layers)


def scene_of_array(layers: Sequence[TrainedLayer], values: np.ndarray) -> Scene:
    """Return a scene of complex64 (H, W, C) values with the model's channels. Impossible values become no data."""

    def scene_of(layer: TrainedLayer, channels: list[int]) -> Scene:
        elements = [name * 2 for name in layer.channels] if layer.basis == "intensity" else layer.channels
        own = mark_impossible(values.take(channels, -1), elements)
        basis = cast(Basis, layer.basis)
        return Scene(basis, layer.channels, own.shape[:2], lambda *window: own[window].copy(), name=layer.name)

    return stacked(list(map(scene_of, layers, channels_by_layer([len(layer.channels) for layer in layers]))))


def _matching_layers(of_model: Sequence[TrainedLayer], scene: Scene) -> list[Scene]:
    """Return the scene's layer for each of the model's: by name if it has them all, and else in order."""
    names = [layer.name for layer in of_model]
    given = {layer.name: layer for layer in scene.each_layer}
    if given.keys() >= set(names):
        return [given[name] for name in names]
    if len(names) == len(given):
        for name, other in zip(names, given, strict=True):
            # A small number is only a layer's place in its stack.
            if name != other and name in given and not (name.isdecimal() and int(name) <= MAX_LAYERS):
                raise InputError(
                    f"The model's layers are {', '.join(names)}, and this scene's are {', '.join(given)}. In this "
                    f"order '{other}' would stand for '{name}'. Give the model's layers, or others in their place."
                )
        return list(given.values())
    trained = f"{counted(len(names), 'layer')} ({', '.join(names)})" if names[0] else "a scene of one layer"
    if len(given) > len(names):
        advice = f"Choose {len(names)} with --layers: {', '.join(given)}."
    else:
        advice = "Give a path for each in that order, or a job with its 'stack'."
    raise InputError(f"The model was trained on {trained}, and this scene has {len(given)}. {advice}")


def _adapted(trained: TrainedLayer, scene: Scene, corrections: Corrections, device: str) -> Scene:
    """Return one layer in the form of the model's."""
    _check_phase(trained, scene)
    scene = _corrected(scene, corrections)
    if trained.basis == "S2":
        scene = _with_channels(scene, trained.channels)
    else:
        settings = Preprocessing.model_validate(trained.preprocessing)
        if trained.basis == "intensity":
            scene = _with_intensities(scene, trained.channels)
        else:
            scene = _with_polarisations(trained, scene, settings.dual_pol, corrections.dual_pol)
        scene = preprocess(scene, settings.model_copy(update={"dual_pol": None}), device)
    if trained.value_range and not corrections.force:
        trained.value_range.check(sampled_levels(scene), math.prod(scene.shape), scene.channels)
    return scene


def _check_phase(trained: TrainedLayer, scene: Scene) -> None:
    if scene.basis == "intensity" and trained.basis != "intensity":
        raise InputError(
            f"The model was trained on {trained.basis}, which has phase, and this scene holds only the intensities of "
            f"{' and '.join(scene.channels)}. Train a model on intensities."
        )


def _with_intensities(scene: Scene, channels: tuple[str, ...]) -> Scene:
    if scene.basis != "intensity" or not set(channels) <= set(scene.channels):
        raise InputError(
            f"The model was trained on the intensities of {' and '.join(channels)}, and this scene is {scene.kind} "
            f"({', '.join(scene.pair or scene.channels)}). Give a product of those intensities."
        )
    indices, read = [scene.channels.index(name) for name in channels], scene.read_window
    return replace(scene, channels=channels, read_window=lambda *window: read(*window).take(indices, -1))


def _corrected(scene: Scene, corrections: Corrections) -> Scene:
    if corrections.swap_channels:
        if scene.polarisations != 2:
            raise InputError(f"--swap-channels is for a dual-pol scene, and this one is {scene.kind}. Remove it.")
        if scene.basis in ("S2", "intensity"):
            stored = scene.read_window
            scene = replace(scene, read_window=lambda *window: stored(*window)[..., ::-1].copy())
        else:
            scene = replace(swapped(scene), pair=scene.pair)
    if corrections.gain == 1:
        return scene
    factor, read = math.sqrt(corrections.gain) if scene.basis == "S2" else corrections.gain, scene.read_window
    return replace(scene, read_window=lambda *window: read(*window) * factor)


def _with_channels(scene: Scene, channels: tuple[str, ...]) -> Scene:
    """Return the model's polarisations of an S2 scene. Those of a collection may have no names, and go by order."""
    is_named = set(channels) <= set(CHANNELS["S2"])
    if scene.basis != "S2" or not (
        set(channels) <= set(scene.channels) if is_named else len(channels) == len(scene.channels)
    ):
        raise InputError(
            f"The model was trained on the single-look channels {', '.join(channels)}, which cannot be recovered from "
            f"this scene's {', '.join(scene.channels)}. Give an S2 product that has them."
        )
    places = [scene.channels.index(name) for name in channels] if is_named else slice(None)
    return replace(scene, channels=channels, read_window=lambda *window: scene.read_window(*window)[..., places].copy())


def _with_polarisations(trained: TrainedLayer, scene: Scene, of_job: DualPol | None, asked: DualPol | None) -> Scene:
    """Return the scene as T3 for a quad-pol model, and else as the C2 of the model's pair, in the model's order."""
    if trained.basis == "T3":
        if asked:
            raise InputError("The model was trained on quad-pol data. Remove --dual-pol.")
        if matrix_basis(scene) == "C2":
            raise InputError(
                f"The model was trained on quad-pol data, and this scene is {scene.kind}: the missing polarisations "
                "cannot be recovered. Train a model for it, with 'data.dual_pol' (such as HH-HV) in its job."
            )
        return as_matrices(scene)

    order = trained.pair or tuple((of_job or asked or "").split("-"))
    pair = "-".join(sorted(order, key=CO_POLAR_FIRST.index)) if len(order) == 2 else None
    if asked and asked != pair:
        raise InputError(f"The model was trained on {pair} data. Remove --dual-pol.")
    if pair is None:
        if matrix_basis(scene) == "T3":
            raise InputError(
                f"The model was trained on dual-pol data, and this scene is {scene.kind}. "
                "Say which two polarisations the model knows with --dual-pol HH-HV, VV-VH or HH-VV."
            )
        return as_matrices(scene)
    if scene.basis == "C2" and scene.pair is None:
        return scene  # Only its values can tell whether it is of the same pair.
    try:
        scene = as_dual_pol(scene, pair)  # type: ignore[arg-type]
    except InputError as error:
        raise InputError(f"The scene does not fit the model, which was trained on {pair} data: {error}") from None
    return scene if scene.pair == tuple(order) else swapped(scene)
