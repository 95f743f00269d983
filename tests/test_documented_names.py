"""Every dotted name that a released manual has shown goes on working, wherever its code moves."""

from pkgutil import resolve_name

import pytest

RELEASED_NAMES = {
    "polsweep": "InputError create_model read_tables run",
    "polsweep.data.normalization": "Normalization",
    "polsweep.data.readers": "read_scene",
    "polsweep.models.counting": "paper_parameters real_parameters",
    "polsweep.models.cpkan": "Cpkan MultiBranchBlock",
    "polsweep.nn.activation": "rectify",
    "polsweep.nn.kan": "KanConv2d KanLinear",
    "polsweep.nn.layers": "AvgPool2d DenseMaxPool2d PReLU",
    "polsweep.nn.norm": "BatchNorm2d",
    "polsweep.nn.phases": "Spread as_phases",
    "polsweep.nn.polyphase": "AdaptiveSampler FixedSampler LearnedSampler selection_entropies set_temperature",
    "polsweep.nn.projections": "Mlp PolyDec",
    "polsweep.nn.spline": "features kan_conv2d",
    "polsweep.polarimetry.coherent": "cameron krogager",
    "polsweep.polarimetry.filters": "boxcar",
    "polsweep.polarimetry.h_a_alpha": "h_a_alpha zones",
    "polsweep.polarimetry.matrices": "pauli_vector s2_to_t3",
    "polsweep.polarimetry.wishart": "WishartClassifier",
    "polsweep.training.losses": "classification_loss",
    "polsweep.training.schedules": "Temperature",
    "polsweep.training.shifts": "shifted_outputs",
}


@pytest.mark.parametrize("module", RELEASED_NAMES)
def test_released_names_can_be_imported(module):
    for name in RELEASED_NAMES[module].split():
        assert resolve_name(f"{module}:{name}").__name__ == name
