"""The graph from a scene's planes to its map: no-data, multilook, filter, each network, their mean and calibration."""

from functools import partial

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor

from polsweep.data.normalization import in_scene_units
from polsweep.data.sampling.patches import gather_patches
from polsweep.data.source import Preprocessing, SpeckleFilter
from polsweep.exporting.graph import Graph
from polsweep.exporting.planes import LayerPlanes, Planes
from polsweep.exporting.sliding import Windows, slide
from polsweep.inference.ensemble import Ensemble
from polsweep.inference.experience.calibration import LEAST_PROBABILITY
from polsweep.inference.logits import probabilities
from polsweep.inference.prediction import map_layout
from polsweep.inference.predictor import Predictor
from polsweep.inference.tiling import tile_weights
from polsweep.models.protocol import dense_form
from polsweep.polarimetry.filters import boxcar, refined_lee

INPUT = "planes"
# A step of a loop computes a square of this side: of a filter, through a dense form, or patch by patch.
_FILTERED_SIDE, _DENSE_SIDE, _PATCHWISE_SIDE = 64, 32, 4
_NAN = np.float32(np.nan)


def build_scene_graph(model: Ensemble, predictors: list[Predictor]) -> Graph:
    """Return the graph from `INPUT` to `classes` and `probabilities`, or to `reconstruction`."""
    graph, planes = Graph(), Planes(model.layers)
    layers, first = [], 0
    for layer in planes.layers:
        stored = graph.add("Slice", INPUT, [first], [first + len(layer.names)], [0])
        layers.append(_preprocessed(graph, stored, layer))
        first += len(layer.names)
    scene = graph.add("Concat", *layers, axis=0)
    total = _network_output(graph, scene, planes, predictors[0])
    for predictor in predictors[1:]:
        total = graph.add("Add", total, _network_output(graph, scene, planes, predictor))
    mean, lacks_data = graph.add("Div", total, np.float32(len(predictors))), graph.add("IsNaN", scene)
    if not model.classes:
        graph.add("Where", lacks_data, _NAN, mean, output="reconstruction")
        return graph
    is_empty, layout = _in_all_planes(graph, lacks_data), map_layout(model)
    numbers = graph.add("Gather", [entry.value for entry in layout.classes], graph.add("ArgMax", mean, keepdims=0))
    graph.add("Where", is_empty, int(layout.no_data), numbers, output="classes")
    if model.temperature is not None:
        logarithms = graph.add("Log", graph.add("Max", mean, np.float32(LEAST_PROBABILITY)))
        mean = graph.add("Softmax", graph.add("Div", logarithms, np.float32(model.temperature)), axis=0)
    graph.add("Where", is_empty, _NAN, mean, output="probabilities")
    return graph


def _in_all_planes(graph: Graph, marks: str) -> str:
    """Return the bool (H, W) pixels that (P, H, W) `marks` has in every plane."""
    least = graph.add("ReduceMin", graph.add("Cast", marks, to=TensorProto.FLOAT), [0], keepdims=0)
    return graph.add("Greater", least, np.float32(0))


def _preprocessed(graph: Graph, stored: str, layer: LayerPlanes) -> str:
    """Return one layer's planes as the model takes them. A pixel without data is then NaN in all of them."""
    is_finite = _in_all_planes(graph, graph.add("Less", graph.add("Abs", stored), np.float32(np.inf)))
    is_zero = _in_all_planes(graph, graph.add("Equal", stored, np.float32(0)))
    has_data = graph.add("And", is_finite, graph.add("Not", is_zero))
    steps = Preprocessing.model_validate(layer.layer.preprocessing)
    if steps.multilook == (1, 1):
        image = graph.add("Where", has_data, stored, _NAN)
    else:
        blocks = partial(graph.add, "AveragePool", kernel_shape=steps.multilook, strides=steps.multilook)
        sums = blocks(graph.add("Unsqueeze", graph.add("Where", has_data, stored, np.float32(0)), [0]))
        counts = blocks(graph.add("Unsqueeze", graph.add("Cast", has_data, to=TensorProto.FLOAT), [0, 1]))
        image = graph.add("Squeeze", graph.add("Div", sums, counts), [0])
    if steps.filter is None:
        return image
    windows = Windows(_FILTERED_SIDE, _FILTERED_SIDE, margin=steps.filter_radius, reflected=False)
    example = _example(len(layer.names), _FILTERED_SIDE + 2 * steps.filter_radius)
    return slide(graph, image, partial(_filtered, layer, steps.filter), example, windows)


def _filtered(layer: LayerPlanes, settings: SpeckleFilter, window: Tensor) -> Tensor:
    matrices, inner = layer.to_channels(window), slice(settings.window // 2, settings.window // 2 + _FILTERED_SIDE)
    if settings.kind == "boxcar":
        return layer.to_planes(boxcar(matrices, settings.window)[inner, inner])
    return layer.to_planes(refined_lee(matrices, settings.window, settings.looks)[inner, inner])


def _example(planes: int, side: int) -> Tensor:
    return torch.rand(planes, side, side, generator=torch.Generator().manual_seed(0)) + 0.5


def _network_output(graph: Graph, scene: str, planes: Planes, predictor: Predictor) -> str:
    """Return one network's (classes, H, W) probabilities, or the planes of its reconstruction."""
    size, count = predictor.patch_size, len(planes.names)
    predictor.model.cpu().eval()
    if predictor.config["task"] == "pixel":
        side = _DENSE_SIDE if dense_form(predictor.model, size) else _PATCHWISE_SIDE
        function = partial(_pixel_probabilities, predictor, planes, side)
        return slide(graph, scene, function, _example(count, side + size - 1), Windows(side, side, margin=size // 2))
    stride = max(size // 2, 1)
    windows = Windows(size, stride, lead=(size - 1) // stride * stride)
    sums = slide(graph, scene, partial(_weighted_tile, predictor, planes), _example(count, size), windows)
    blended = graph.add("Div", graph.add("Slice", sums, [0], [-1], [0]), graph.add("Gather", sums, [-1]))
    if predictor.classes:
        return blended

    def restore(window: Tensor) -> Tensor:
        parts = window.unflatten(0, (-1, 2)).permute(2, 3, 0, 1).contiguous()
        return planes.to_planes(in_scene_units(predictor.normalization, torch.view_as_complex(parts)))

    example = _example(2 * len(predictor.channels), _FILTERED_SIDE)
    return slide(graph, blended, restore, example, Windows(_FILTERED_SIDE, _FILTERED_SIDE))


def _pixel_probabilities(predictor: Predictor, planes: Planes, side: int, window: Tensor) -> Tensor:
    """Map a window's planes to the (classes, side, side) probabilities of the pixels whose patches it holds."""
    size, inputs = predictor.patch_size, predictor.normalization(planes.to_channels(window))
    tops, lefts = torch.cartesian_prod(torch.arange(side), torch.arange(side)).T
    if dense := dense_form(predictor.model, size):
        logits = dense.logits(inputs.permute(2, 0, 1), tops, lefts)
    else:
        centres = (tops + size // 2) * window.shape[2] + lefts + size // 2
        logits = predictor.model(gather_patches(inputs, centres, size).permute(0, 3, 1, 2))
    return probabilities(logits).T.reshape(-1, side, side)


def _weighted_tile(predictor: Predictor, planes: Planes, window: Tensor) -> Tensor:
    """Map a tile's planes to its output times the tile's weights, and then a plane of those weights."""
    output, weights = (
        predictor.model(predictor.prepare(planes.to_channels(window)[None])),
        tile_weights(window.shape[1]),
    )
    if not predictor.classes:
        output = torch.view_as_real(output[0]).permute(0, 3, 1, 2).flatten(0, 1)
    elif output.ndim == 2:
        output = probabilities(output)[0, :, None, None]
    else:
        output = probabilities(output)[0]
    return torch.cat([output * weights, weights[None]])
