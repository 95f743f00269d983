"""The baselines' registry entries, with the inputs and the training of their papers."""

from typing import Any

from polsweep.models.baselines import options
from polsweep.models.entry import ModelEntry
from polsweep.models.options import ModelOptions

# All keys that the pixel task sets for CV-CPKAN are set here too, so that none of its choices reaches a baseline.
_TRAINING = {
    "epochs": 100,
    "batch_size": 32,
    "lr": 1e-3,
    "weight_decay": 0.01,
    "schedule": "constant",
    "loss": "ce",
    "flips": False,
    "patience": None,
}
_COMPLEX_TRAINING: dict[str, Any] = {"weight_decay": 0, "patience": 10}


def _baseline(
    description: str,
    kind: type[ModelOptions],
    module: str,
    patch_size: int,
    *,
    reads_raw: bool = False,
    is_fitted: bool = False,
    **train: Any,
) -> ModelEntry:
    defaults: dict[str, Any] = {"data.patch_size": patch_size, "data.normalize": "raw" if reads_raw else "zscore"}
    if is_fitted:
        # One unfiltered pixel is mostly speckle.
        defaults |= {"data.normalize": "log", "data.filter": {"kind": "boxcar", "window": 7}}
    else:
        defaults |= {f"train.{key}": value for key, value in (_TRAINING | train).items()}
    return ModelEntry(
        description,
        kind,
        f"polsweep.models.baselines.{module}",
        tasks=("pixel",),
        results_version=1,
        defaults=defaults,
        reads_raw=reads_raw,
        is_fitted=is_fitted,
    )


ENTRIES = {
    "svm": _baseline(
        "Support vector machine with an RBF kernel, on single pixels",
        options.SvmOptions,
        "svm:Svm",
        patch_size=1,
        is_fitted=True,
    ),
    "mlp": _baseline(
        "Small fully connected network on log powers and coherences at several scales",
        options.MlpOptions,
        "mlp:Mlp",
        patch_size=15,
        reads_raw=True,
        lr=3e-3,
        schedule="cosine",
    ),
    "haar-cnn": _baseline(
        "Real network of Haar wavelet, AlexNet and residual branches",
        options.HaarCnnOptions,
        "haar_cnn:HaarCnn",
        patch_size=12,
        reads_raw=True,
        batch_size=256,
        weight_decay=1e-4,
    ),
    "cv-cnn-se": _baseline(
        "Complex 2-D convolutional branches with squeeze-and-excitation",
        options.BranchedOptions,
        "branched:CvCnnSe",
        patch_size=11,
        batch_size=16,
        **_COMPLEX_TRAINING,
    ),
    "sdf2net": _baseline(
        "Complex 3-D convolutional branches, shallow to deep, with squeeze-and-excitation",
        options.BranchedOptions,
        "branched:Sdf2Net",
        patch_size=13,
        epochs=250,
        batch_size=64,
        **_COMPLEX_TRAINING,
    ),
    "vit": _baseline(
        "Real vision transformer",
        options.VitOptions,
        "transformers:Vit",
        patch_size=16,
    ),
    "hybrid-cvnet": _baseline(
        "Complex 3-D convolutions, then a complex vision transformer",
        options.HybridCvnetOptions,
        "hybrid:HybridCvnet",
        patch_size=15,
        batch_size=64,
        lr=1e-4,  # At the paper's 1e-3, the convolutions' outputs grow a hundredfold in ten steps.
        **_COMPLEX_TRAINING,
    ),
    "cv-msatvit": _baseline(
        "Complex multi-scale 3-D convolutions, coordinate attention and a complex vision transformer",
        options.CvMsatvitOptions,
        "hybrid:CvMsatvit",
        patch_size=15,
        batch_size=128,
        **_COMPLEX_TRAINING,
    ),
    "vmamba": _baseline(
        "Real state-space network with a four-way selective scan",
        options.VmambaOptions,
        "vmamba:Vmamba",
        patch_size=16,
    ),
    "cfat": _baseline(
        "Real transformer whose tokens are maps of the real and the imaginary parts",
        options.CfatOptions,
        "transformers:Cfat",
        patch_size=13,
    ),
}
