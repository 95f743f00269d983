"""The commands that put a trained model to use: predict, evaluate and export."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from polsweep.cli import scene_options as options
from polsweep.errors import InputError

if TYPE_CHECKING:
    from polsweep.inference.ensemble import Ensemble

commands = typer.Typer()

Trained = Annotated[
    str,
    typer.Argument(metavar="CAMPAIGN|RUN", help="A campaign's folder, a run's (CAMPAIGN/runs/RUN_ID), or a model.pt."),
]
Arm = Annotated[str | None, typer.Option(metavar="NAME", help="A campaign's arm or control.  [default: the base]")]
Seeds = Annotated[str | None, typer.Option(help="Average only these of a campaign's seeds, such as 0 or 0,2.")]
Code = Annotated[str | None, typer.Option(metavar="FILE.py:NAME", help="The code of a model of your own.")]
Gain = Annotated[float, typer.Option(help="Multiply the scene's powers, to calibrate it like the run's.")]
SwapChannels = Annotated[
    bool, typer.Option("--swap-channels", help="The scene stores its two polarisations in the other order.")
]
Force = Annotated[bool, typer.Option("--force", help="Map a scene whose values are unlike the run's.")]


@commands.command()
def predict(
    context: typer.Context,
    run: Trained,
    scene: options.Scene,
    out: options.Out,
    arm: Arm = None,
    seeds: Seeds = None,
    probabilities: Annotated[
        Path | None, typer.Option(metavar="FILE.tif", help="Also write each class's probability, to this GeoTIFF.")
    ] = None,
    bands: options.Bands = None,
    variable: options.Variable = None,
    units: options.Units = None,
    as_stack: options.Stack = False,
    layers: options.Layers = None,
    scene_name: options.SceneName = None,
    crop: options.Crop = None,
    mask: options.Mask = None,
    dual_pol: options.DualPol = None,
    gain: Gain = 1.0,
    swap_channels: SwapChannels = False,
    force: Force = False,
    device: options.Device = "auto",
    model: Code = None,
) -> None:
    """Map a scene's classes, with their confidence and the unfamiliar pixels, as a GeoTIFF and a PNG."""
    from polsweep.data.opening import open_source

    source = options.source(context)
    stored = open_source(source).scene
    from polsweep.inference.adaptation import Corrections
    from polsweep.inference.prediction import predict_map

    corrections, device = Corrections(source.dual_pol, gain, swap_channels, force), options.prepare_device(device)
    ensemble = _load(run, arm, seeds, model)
    picture = predict_map(ensemble, stored, out, device, corrections, options.progress, probabilities)
    typer.echo(f"Wrote {out}, {probabilities} and {picture}." if probabilities else f"Wrote {out} and {picture}.")
    _say_what_it_lacks(ensemble)


@commands.command()
def evaluate(
    context: typer.Context,
    run: Trained,
    scene: options.Scene,
    labels: options.Labels = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")] = False,
    arm: Arm = None,
    seeds: Seeds = None,
    probability_sample: Annotated[
        bool,
        typer.Option(
            "--probability-sample",
            help="The labels are points drawn at random, over the scene or within this map's classes. Adjust by area.",
        ),
    ] = False,
    no_areas: Annotated[
        bool, typer.Option("--no-areas", help="Classify only the labelled pixels, which is faster.")
    ] = False,
    label_field: options.LabelField = None,
    label_layer: options.LabelLayer = None,
    label_crs: options.LabelCrs = None,
    label_xy: options.LabelXy = None,
    label_trim: options.LabelTrim = None,
    labels_variable: options.LabelsVariable = None,
    unlabelled: options.Unlabelled = None,
    bands: options.Bands = None,
    variable: options.Variable = None,
    units: options.Units = None,
    as_stack: options.Stack = False,
    layers: options.Layers = None,
    scene_name: options.SceneName = None,
    crop: options.Crop = None,
    mask: options.Mask = None,
    dual_pol: options.DualPol = None,
    gain: Gain = 1.0,
    swap_channels: SwapChannels = False,
    force: Force = False,
    device: options.Device = "auto",
    model: Code = None,
) -> None:
    """Score a trained model on any labelled scene, and measure the area that it maps of each class."""
    source = options.source(context)
    from polsweep.evaluation.scoring import evaluate_scene
    from polsweep.inference.adaptation import Corrections

    corrections, device = Corrections(source.dual_pol, gain, swap_channels, force), options.prepare_device(device)
    ensemble = _load(run, arm, seeds, model)
    found = evaluate_scene(ensemble, source, corrections, device, not no_areas, probability_sample, options.progress)
    typer.echo(json.dumps(found.as_dict(), indent=2) if as_json else str(found))


@commands.command()
def export(
    run: Trained,
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="The ONNX file to write.")],
    arm: Arm = None,
    seeds: Seeds = None,
    model: Code = None,
) -> None:
    """Write a trained network as an ONNX model, which maps a scene without polsweep."""
    from polsweep.exporting import export_model

    ensemble = _load(run, arm, seeds, model)
    planes = export_model(ensemble, out)
    typer.echo(f"Wrote {out}. It takes float32 planes (planes, rows, columns): {', '.join(planes)}.")
    _say_what_it_lacks(ensemble)


def _load(run: str, arm: str | None, seeds: str | None, code: str | None) -> "Ensemble":
    from polsweep.inference.ensemble import load_ensemble

    if seeds is not None and not re.fullmatch(r"\s*\d+([\s,]+\d+)*\s*", seeds):
        raise InputError(f"--seeds takes the numbers of seeds, such as 0 or 0,2; got '{seeds}'.")
    ensemble = load_ensemble(run, arm, None if seeds is None else list(map(int, re.findall(r"\d+", seeds))), code)
    if (count := len(ensemble.members)) > 1:
        has_several_seeds = len({member.config["seed"] for member in ensemble.members}) > 1
        advice = " --seeds chooses fewer." if has_several_seeds else ""
        typer.echo(
            f"{ensemble.runs.title} averages {count} models, and takes as long as they all do.{advice}", err=True
        )
    return ensemble


def _say_what_it_lacks(ensemble: "Ensemble") -> None:
    for note in ensemble.notes:
        typer.echo(note)
