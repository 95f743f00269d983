"""The baselines against their papers' sizes, and against literal forms of what they compute."""

import pytest
import torch
import torch.nn.functional as F
from sklearn.svm import SVC

import polsweep
from baseline_reference import TWINS, twin_of
from polsweep.config.tasks import TASKS
from polsweep.errors import InputError
from polsweep.models.baselines.entries import ENTRIES as BASELINES
from polsweep.models.baselines.haar_cnn import descriptors
from polsweep.models.baselines.mlp import centre_means
from polsweep.models.counting import paper_parameters, real_parameters

PARAMETERS = {
    "mlp": 2_767,
    "haar-cnn": 4_713_019,
    "cv-cnn-se": 1_528_546,
    # The authors' gates are 36 constants; ours are CV-CNN-SE's.
    "sdf2net": 12_523_042 - 36 + 3_780,
    "vit": 257_615,
    "hybrid-cvnet": 12_312_502,
    "cv-msatvit": 2_958_446,
    "vmamba": 255_039,
    "cfat": 310_983 + 16 * 49,
}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def build(name, size=None, channels=6, classes=15, **options):
    size = size or BASELINES[name].defaults["data.patch_size"]
    return polsweep.create_model(
        name,
        in_channels=channels,
        num_classes=classes,
        patch_size=size,
        real_channels={6: 3}.get(channels, 2),
        **options,
    )


def noise(*shape):
    return torch.randn(shape, dtype=torch.complex64)


def assert_near(found, expected, share=1e-4):
    assert (found - expected).norm() <= share * expected.norm() + 1e-6


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameter_count(name):
    with torch.device("meta"):
        assert real_parameters(build(name)) == PARAMETERS[name]


@pytest.mark.parametrize("name", PARAMETERS)
def test_no_training_default_comes_from_cv_cpkan(name):
    assert {f"train.{key}" for key in [*TASKS["pixel"].train, "loss"]} <= set(BASELINES[name].defaults)


@pytest.mark.parametrize("path", ["products", "convolutions"])
@pytest.mark.parametrize(("size", "channels"), [(8, 6), (3, 3)])
@pytest.mark.parametrize("name", TWINS)
def test_outputs_and_gradients_equal_the_complex64_twins(name, size, channels, path):
    options = {"head_width": 64} | ({"depth": 2} if name in ("hybrid-cvnet", "cv-msatvit") else {})
    model = build(name, size, channels, **options).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.02 * torch.randn_like(parameter)  # Biases start at zero.
    for layer in model.modules():
        if path == "convolutions" and hasattr(layer, "by_products"):
            layer.by_products = None  # as on a GPU
    # In double precision no value lands on the other side of a ReLU's kink.
    twin = twin_of(name, model.double())
    patches, labels = noise(4, channels, size, size).cdouble(), torch.arange(4)
    ours, theirs = model(patches), twin(patches)
    for logits in (ours, theirs):
        F.cross_entropy(logits, labels).backward()
    assert_near(ours, theirs, 1e-9)
    assert real_parameters(model) == real_parameters(twin)
    assert paper_parameters(model) == sum(parameter.numel() for parameter in twin.parameters())
    for expected, found in twin.gradient_pairs():
        assert_near(found, expected, 1e-8)


@pytest.mark.parametrize("name", TWINS)
def test_float32_outputs_equal_the_twins_at_the_papers_size(name):
    model, size = build(name).eval(), BASELINES[name].defaults["data.patch_size"]
    patches = noise(2, 6, size, size)
    with torch.no_grad():
        assert_near(model(patches), twin_of(name, model)(patches))


def test_attention_equals_the_twins_under_the_same_dropout(monkeypatch):
    model = build("cv-msatvit", 6, depth=1).eval()
    ours = model.vit.layers[0].attention[0]
    torch.nn.init.normal_(ours.projections, std=0.2)
    theirs, kept = twin_of("cv-msatvit", model).encoder[0].attention[1].real, 2 * (torch.rand(2, 4, 5, 5) < 0.5)

    def attend(query, key, value, dropout_p):
        return ((query @ key.mT / query.shape[3] ** 0.5).softmax(3) * kept) @ value

    monkeypatch.setattr(F, "scaled_dot_product_attention", attend)
    monkeypatch.setattr(ours.dropout, "forward", lambda weights: weights * kept.transpose(1, 2).flatten(1, 2))
    tokens = torch.randn(2, 5, 32)
    assert_near(ours(tokens), theirs(tokens))


@pytest.mark.parametrize("name", PARAMETERS)
def test_bfloat16_autocast_stays_near_float32(name):
    model, patches = build(name, 6).eval(), noise(16, 6, 6, 6)
    with torch.autocast("cpu", torch.bfloat16):
        logits = model(patches).float()
    logits.sum().backward()
    assert_near(logits, model(patches), 0.05)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_haar_cnns_twelve_features():
    found = descriptors(torch.tensor([1, 4, 5, 1j, 0, 3 + 4j]), side=3)
    # The last coherence is above 1, as no positive semidefinite matrix has it.
    torch.testing.assert_close(found, torch.tensor([1, 4, 5, 1, 0, 5, 10, 0.4, 0.5, 0.5, 0, 1]))


def test_boxcar_means_skip_no_data_and_end_with_the_patch():
    patches = noise(2, 8, 8, 6)
    patches[:, 3, 3:6] = 0
    expected = [patches[:, 4, 4], patches[:, 4:6, 3:6].mean((1, 2)), patches.sum((1, 2)) / 61]
    torch.testing.assert_close(centre_means(patches, (1, 3, 15)), torch.stack(expected, dim=1))


@pytest.mark.parametrize("present", [[0, 1, 2, 3, 4], [0, 2, 4], [1, 3]])
def test_svm_predicts_as_scikit_learn(present):
    labels = torch.tensor(present).repeat(40)
    patches, others = noise(len(labels), 6, 4, 4) + 0.3 * labels[:, None, None, None], noise(3000, 6, 4, 4) + 0.6
    model, fresh = (build("svm", 4, classes=5, c=3) for _ in range(2))
    model.fit(patches, labels)
    fresh.load_state_dict(model.state_dict())
    train, test = (torch.cat([z.real, z.imag[:, 3:]], 1)[..., 2, 2].double().numpy() for z in (patches, others))
    expected = SVC(C=3).fit(train, labels.numpy()).predict(test)
    assert set(expected) == set(present)
    assert fresh(others).argmax(1).tolist() == expected.tolist()


def test_svm_with_one_class_predicts_it():
    model = build("svm", classes=4)
    model.fit(noise(5, 6, 1, 1), torch.full((5,), 2))
    assert model(noise(3, 6, 1, 1)).argmax(1).tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("mlp", {"windows": [3, 4]}, "odd sides"),
        ("mlp", {"channels": 4}, "6 elements of T3"),
        ("haar-cnn", {"size": 1}, "at least 2"),
        ("sdf2net", {"kernel_size": 2}, "must be odd"),
        ("vit", {"heads": 5}, "multiple of heads"),
        ("cfat", {"width": 60}, "multiple of heads"),
        ("svm", {"c": 0}, "c must be between"),
    ],
)
def test_bad_options_are_explained(name, given, message):
    with pytest.raises(InputError, match=message):
        build(name, **given)
