"""Writes the ONNX file, with what a reader must know in its metadata, once it has been tried."""

import json
import math
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper

from polsweep.data.products.outputs import check_replaceable
from polsweep.data.readers.own_files import SOFTWARE
from polsweep.errors import InputError
from polsweep.exporting.graph import OPSET
from polsweep.exporting.planes import LayerPlanes, Planes
from polsweep.exporting.scene_graph import INPUT, build_scene_graph
from polsweep.inference.adaptation import Corrections, scene_of_array
from polsweep.inference.ensemble import Ensemble
from polsweep.inference.members import Network
from polsweep.inference.prediction import SceneMapper, map_layout
from polsweep.polarimetry.matrices import outer_product
from polsweep.support.storage import write_bytes

_IR_VERSION = 8
# A protocol buffer holds 2 GiB, of which the nodes take some.
_MOST_BYTES = 2**31 - 2**26
_TRIED_SIDE, _TOLERANCE = 6, 0.02


def write_onnx(model: Ensemble, path: Path) -> list[str]:
    """Write the model, and return the names of its input's planes."""
    predictors = [member.predictor for member in model.members if isinstance(member, Network)]
    if not predictors:
        raise InputError("A control is no network, and cannot be exported. 'polsweep predict' maps with it.")
    if path.suffix.lower() != ".onnx":
        raise InputError(f"{path} must end in .onnx.")
    if not _is_own_export(path):
        check_replaceable(path)
    graph, planes = build_scene_graph(model, predictors), Planes(model.layers)
    constants = list(graph.constants.values())
    if sum(len(each.raw_data) for each in constants) > _MOST_BYTES:
        raise InputError("These models take more than the 2 GiB of an ONNX file. Export one run, or fewer --seeds.")
    typed, size = helper.make_tensor_value_info, ["map_rows", "map_columns"]
    inputs = [typed(INPUT, TensorProto.FLOAT, [len(planes.names), "rows", "columns"])]
    if model.classes:
        outputs = [typed("classes", TensorProto.INT64, size)]
        outputs.append(typed("probabilities", TensorProto.FLOAT, [len(model.classes), *size]))
    else:
        outputs = [typed("reconstruction", TensorProto.FLOAT, [len(planes.names), *size])]
    exported = helper.make_model(
        helper.make_graph(graph.nodes, SOFTWARE, inputs, outputs, constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name=SOFTWARE,
        doc_string=f"Maps the {INPUT} of a polarimetric radar scene, in linear units. No data is NaN or all zeros.",
    )
    helper.set_model_props(exported, {key: json.dumps(value) for key, value in _metadata(model, planes).items()})
    content = exported.SerializeToString()
    _try(content, model, planes)
    write_bytes(path, content)
    return planes.names


def _is_own_export(path: Path) -> bool:
    try:
        return path.is_file() and onnx.load_model_from_string(path.read_bytes()).producer_name == SOFTWARE
    except DecodeError:
        return False


def _metadata(model: Ensemble, planes: Planes) -> dict[str, object]:
    layers = [
        {
            "name": layer.name,
            "basis": layer.basis,
            "polarisations": layer.pair,
            "filter": layer.preprocessing.get("filter"),
        }
        for layer in model.layers
    ]
    facts = {"model": model.runs.title, "planes": planes.names, "layers": layers, "multilook": model.multilook}
    if not model.classes:
        return dict(facts)
    layout = map_layout(model)
    classes = list(map(asdict, layout.classes))
    return {**facts, "classes": classes, "no_data": int(layout.no_data), "calibrated": model.temperature is not None}


def _try(content: bytes, model: Ensemble, planes: Planes) -> None:
    """Refuse a graph that gives other outputs than the model, on a scene that is not the one it was recorded on."""
    generator, shape = torch.Generator().manual_seed(1), [_TRIED_SIDE * looks for looks in model.multilook]
    scene = torch.cat([layer.to_planes(_speckle(layer, shape, generator)) for layer in planes.layers])
    stored = scene_of_array(model.layers, planes.to_channels(scene).numpy())
    output = SceneMapper(model, stored, Corrections(force=True)).compute((slice(0, _TRIED_SIDE), slice(0, _TRIED_SIDE)))
    expected = torch.from_numpy(output.values).unflatten(0, (_TRIED_SIDE, _TRIED_SIDE))
    expected = expected.permute(2, 0, 1) if model.classes else planes.to_planes(expected)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    found = session.run(None, {INPUT: scene.numpy()})[-1]
    # A polyphase network may break a tie otherwise at a few pixels, so most of them decide.
    errors = np.abs(found - expected.numpy()).max(0) / float(expected.abs().max())
    if not np.quantile(errors, 0.75) <= _TOLERANCE:
        raise InputError(
            "Under ONNX Runtime the model gives other outputs than in polsweep, so nothing was written. A forward that "
            "branches on the values of its input cannot be exported."
        )


def _speckle(layer: LayerPlanes, shape: list[int], generator: torch.Generator) -> torch.Tensor:
    """Return complex (H, W, C) channels of speckle, with the typical power of the layer's training scene."""
    known, channels = layer.layer.value_range, len(layer.layer.channels)
    size = layer.powers or channels
    amplitude = math.sqrt(10 ** (known.percentiles[0][2] / 10) / size) if known else 1
    vectors = amplitude * torch.randn(*shape, size, dtype=torch.complex64, generator=generator)
    return outer_product(vectors)[..., :channels] if layer.powers else vectors
