"""The commands that work on scenes: inspect, init, decompose and fetch."""

import json
from pathlib import Path
from typing import Annotated

import typer

from polsweep.cli import scene_options as options

commands = typer.Typer()

_H_A_ALPHA_WINDOW = 7


@commands.command()
def inspect(
    context: typer.Context,
    scene: options.Scene,
    labels: options.Labels = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the facts as JSON.")] = False,
    quicklook: Annotated[
        Path | None, typer.Option(help="Where the Pauli picture goes; by default SCENE-pauli.png here.")
    ] = None,
    no_quicklook: Annotated[bool, typer.Option("--no-quicklook", help="Write no picture.")] = False,
    bands: options.Bands = None,
    variable: options.Variable = None,
    units: options.Units = None,
    as_stack: options.Stack = False,
    layers: options.Layers = None,
    scene_name: options.SceneName = None,
    crop: options.Crop = None,
    mask: options.Mask = None,
    multilook: options.Multilook = None,
    label_field: options.LabelField = None,
    label_layer: options.LabelLayer = None,
    label_crs: options.LabelCrs = None,
    label_xy: options.LabelXy = None,
    label_trim: options.LabelTrim = None,
    labels_variable: options.LabelsVariable = None,
    unlabelled: options.Unlabelled = None,
) -> None:
    """Show a scene's size, basis, no-data and class counts, and write a Pauli picture with its labels."""
    from polsweep.data.products.summary import format_summary, summarise

    source = options.source(context)
    picture = None if no_quicklook else quicklook or Path(f"{options.short_name(scene)}-pauli.png")
    facts = summarise(source, picture, options.progress)
    typer.echo(json.dumps(facts, indent=2) if as_json else format_summary(facts))


@commands.command()
def init(
    context: typer.Context,
    scene: options.Scene,
    labels: options.Labels = None,
    out: Annotated[Path | None, typer.Option(help="The job file to write; by default SCENE.yaml here.")] = None,
    bands: options.Bands = None,
    variable: options.Variable = None,
    units: options.Units = None,
    as_stack: options.Stack = False,
    layers: options.Layers = None,
    scene_name: options.SceneName = None,
    crop: options.Crop = None,
    mask: options.Mask = None,
    multilook: options.Multilook = None,
    label_field: options.LabelField = None,
    label_layer: options.LabelLayer = None,
    label_crs: options.LabelCrs = None,
    label_xy: options.LabelXy = None,
    label_trim: options.LabelTrim = None,
    labels_variable: options.LabelsVariable = None,
    unlabelled: options.Unlabelled = None,
) -> None:
    """Write a commented job file for a scene and its labels."""
    from polsweep.job.starter import write_starter_job

    source = options.source(context)
    typer.echo(write_starter_job(source, out or Path(f"{options.short_name(scene)}.yaml"), options.progress))


@commands.command()
def decompose(
    context: typer.Context,
    method: Annotated[str, typer.Argument(help="h-a-alpha, pauli, krogager or cameron.")],
    scene: options.Scene,
    out: options.Out,
    window: Annotated[
        int | None, typer.Option(help=f"Odd side of the filter; by default {_H_A_ALPHA_WINDOW} for h-a-alpha, else 1.")
    ] = None,
    kind: Annotated[str, typer.Option("--filter", help="boxcar or refined-lee.")] = "boxcar",
    looks: Annotated[float, typer.Option(help="The number of looks of refined-lee's input.")] = 1.0,
    symmetric_cutoff: Annotated[
        float, typer.Option(min=0, max=90, help="Cameron: degrees from every prototype that make a pixel 'symmetric'.")
    ] = 45.0,
    bands: options.Bands = None,
    variable: options.Variable = None,
    as_stack: options.Stack = False,
    layers: options.Layers = None,
    scene_name: options.SceneName = None,
    crop: options.Crop = None,
    mask: options.Mask = None,
    multilook: options.Multilook = None,
    dual_pol: options.DualPol = None,
    device: options.Device = "cpu",
) -> None:
    """Write a polarimetric decomposition as a GeoTIFF and a PNG."""
    method = method.lower()
    if window is None:
        window = _H_A_ALPHA_WINDOW if method == "h-a-alpha" or kind != "boxcar" else 1
    source = options.source(context, filter={"kind": kind, "window": window, "looks": looks})
    from polsweep.data.opening import open_source
    from polsweep.data.products import decomposition

    picture = decomposition.decompose(
        method,
        open_source(source).scene,
        out,
        source,
        options.prepare_device(device),
        symmetric_cutoff,
        options.progress,
    )
    typer.echo(f"Wrote {out} and {picture}" + (f", after a {window} × {window} {kind} filter." if window > 1 else "."))


@commands.command()
def fetch(name: Annotated[str, typer.Argument(metavar="DATASET", help="See 'polsweep list datasets'.")]) -> None:
    """Download a named data set into $POLSWEEP_DATA, or say where to get it."""
    from polsweep.data.named.datasets import find_dataset
    from polsweep.data.named.fetch import fetch as download

    dataset = find_dataset(name)
    download(dataset, typer.echo)
    typer.echo(f"{dataset.name} is in {dataset.folder}. {dataset.credit}")
