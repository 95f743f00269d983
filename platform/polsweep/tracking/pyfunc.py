"""What `mlflow.pyfunc.load_model` runs to load a polsweep model. No pickle is involved."""

from pathlib import Path
from typing import Any

import numpy as np

from polsweep.inference.checkpoint import load_predictor
from polsweep.inference.prediction import predict_array
from polsweep.inference.predictor import Predictor


class _Model:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def predict(self, model_input: Any, params: Any = None) -> np.ndarray:
        return predict_array(self.predictor, np.asarray(model_input))


def _load_pyfunc(data_path: str) -> _Model:
    return _Model(load_predictor(Path(data_path)))
