"""Bringing a scene into the form that a model was trained on, and refusing one that cannot be."""

import math
from dataclasses import dataclass, replace

from polsweep.data.preprocessing import as_dual_pol, as_matrices, matrix_basis, preprocess, swapped
from polsweep.data.scene import Scene
from polsweep.data.source import Preprocessing
from polsweep.errors import InputError
from polsweep.inference.predictor import Predictor
from polsweep.inference.value_range import sampled_levels
from polsweep.polarimetry.bases import CHANNELS, DualPol

_CO_POLAR_FIRST = ("HH", "VV", "HV", "VH")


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


def as_trained_on(predictor: Predictor, scene: Scene, corrections: Corrections, device: str = "cpu") -> Scene:
    """Return the scene with the model's channels and preprocessing."""
    scene = _corrected(scene, corrections)
    if predictor.basis == "S2":
        scene = _with_channels(scene, predictor.channels)
    else:
        settings = Preprocessing.model_validate(predictor.preprocessing)
        scene = _with_polarisations(predictor, scene, settings.dual_pol, corrections.dual_pol)
        scene = preprocess(scene, settings.model_copy(update={"dual_pol": None}), device)
    if predictor.value_range and not corrections.force:
        predictor.value_range.check(sampled_levels(scene), math.prod(scene.shape), scene.channels)
    return scene


def _corrected(scene: Scene, corrections: Corrections) -> Scene:
    if corrections.swap_channels:
        if scene.polarisations != 2:
            raise InputError(f"--swap-channels is for a dual-pol scene, and this one is {scene.kind}. Remove it.")
        if scene.basis == "S2":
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


def _with_polarisations(predictor: Predictor, scene: Scene, of_job: DualPol | None, asked: DualPol | None) -> Scene:
    """Return the scene as T3 for a quad-pol model, and else as the C2 of the model's pair, in the model's order."""
    if predictor.basis == "T3":
        if asked:
            raise InputError("The model was trained on quad-pol data. Remove --dual-pol.")
        if matrix_basis(scene) == "C2":
            raise InputError(
                f"The model was trained on quad-pol data, and this scene is {scene.kind}: the missing polarisations "
                "cannot be recovered. Train a model for it, with 'data.dual_pol' (such as HH-HV) in its job."
            )
        return as_matrices(scene)

    order = predictor.pair or tuple((of_job or asked or "").split("-"))
    pair = "-".join(sorted(order, key=_CO_POLAR_FIRST.index)) if len(order) == 2 else None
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
