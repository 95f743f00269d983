"""Writes a trained model as an ONNX file.

ONNX has no complex numbers and no writing into views, and torch's exporter takes neither as the layers use them. So a
function is recorded as torch's primitive operations (`recording`), those on complex tensors are rewritten on their
parts (`complex_parts`), and each real one becomes a few ONNX nodes (`operators`).
"""

from importlib.util import find_spec
from pathlib import Path

from polsweep.errors import InputError
from polsweep.inference.ensemble import Ensemble


def export_model(model: Ensemble, path: Path) -> list[str]:
    """Write a model as ONNX, once it has given polsweep's output under ONNX Runtime. Return its input's planes."""
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise InputError("Exporting needs two more packages. Install them with: pip install onnx onnxruntime")
    from polsweep.exporting.writing import write_onnx

    return write_onnx(model, path)
