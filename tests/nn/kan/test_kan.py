import os
import platform
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import BSpline

import kan_reference as reference
from polsweep.nn import kan, spline
from polsweep.nn.kan import KanConv2d, KanLinear
from polsweep.nn.parts import from_parts, to_parts
from polsweep.nn.spline import Grid
from torch_threads import on_threads

WITHOUT_TOOLS = {"PATH": "", "PYTHONPATH": os.environ.get("PYTHONPATH", "")}


def layer_with_strong_splines(*args):
    layer = KanConv2d(*args)
    torch.nn.init.normal_(layer.coefficients)
    return layer


@given(st.integers(1, 20), st.floats(0.1, 10))
def test_bases_are_scipys(size, extent):
    grid, x = Grid(size, extent), torch.linspace(-8 * extent, 8 * extent, 401, dtype=torch.float64)
    knots = np.linspace(grid.first_knot, -grid.first_knot, size + 7)
    elements = [BSpline.basis_element(knots[i : i + 5], extrapolate=False)(x.numpy()) for i in range(size + 3)]
    np.testing.assert_allclose(spline.features(x, grid)[:, 1:], np.nan_to_num(elements).T, atol=1e-12)


@given(
    channels=st.integers(1, 20),
    outputs=st.sampled_from([5, 6, 10, 23, 24, 48]),
    kernel=st.tuples(st.sampled_from([1, 3, 5]), st.sampled_from([1, 3, 5])),
    grid=st.builds(Grid, st.integers(1, 12), st.floats(0.5, 4)),
    shape=st.tuples(st.integers(1, 3), st.integers(1, 40), st.integers(1, 12)),
    spread=st.sampled_from([0.3, 3.0, 300.0]),
    threads=st.integers(1, 3),
)
def test_kernels_match_the_equations_for_any_shape(channels, outputs, kernel, grid, shape, spread, threads):
    torch.manual_seed(0)
    layer = layer_with_strong_splines(channels, outputs, kernel, grid)
    z = spread * torch.randn(shape[0], channels, *shape[1:], dtype=torch.complex64)
    with on_threads(threads):
        reference.assert_same_function(layer, lambda z: reference.kan(layer, z), layer, z)


@pytest.mark.parametrize("dtype", [torch.complex64, torch.float32])
def test_branches_side_by_side_over_several_portions_of_a_batch(dtype):
    torch.manual_seed(0)
    layers = torch.nn.ModuleList(
        layer_with_strong_splines(3, 27, size, Grid(), dtype.is_complex) for size in [(3, 5), (1, 1), (7, 1)]
    )

    def fast(z):
        return from_parts(kan.convolve(to_parts(z), [layer.functions() for layer in layers], Grid()), z.is_complex())

    z = torch.randn(23, 3, 11, 10, dtype=dtype)
    reference.assert_same_function(fast, lambda z: torch.cat([reference.kan(each, z) for each in layers], 1), layers, z)


@given(
    channels=st.integers(1, 40),
    outputs=st.integers(1, 13),
    grid=st.builds(Grid, st.sampled_from([*range(1, 13), 16, 17]), st.floats(0.5, 4)),
    rows=st.integers(1, 200),
    parts=st.sampled_from([1, 2]),
    spread=st.sampled_from([0.3, 3.0, 300.0]),
    threads=st.integers(1, 3),
)
def test_mixing_matches_the_equations_for_any_shape(channels, outputs, grid, rows, parts, spread, threads):
    torch.manual_seed(0)
    layer = layer_with_strong_splines(2 * channels, outputs, (1, 1), grid, parts == 2)
    # In 64ths the map is exact. Rounding a difference of large inputs would move it along the grid.
    layer.matrix = torch.nn.Parameter((64 * torch.randn(channels, parts, parts + 1)).round() / 64)

    def slow(x):
        mapped = torch.einsum("cpq,ncq->ncp", layer.matrix[..., :-1].double(), x) + layer.matrix[..., -1]
        both = torch.cat([x, mapped], 1)[:, :, None, None]
        y = reference.kan(layer, torch.view_as_complex(both) if parts == 2 else both[..., 0])
        return (torch.view_as_real(y) if parts == 2 else y).flatten(1)

    x = (64 * spread * torch.randn(rows, channels, parts)).round() / 64
    with on_threads(threads):
        reference.assert_same_function(lambda x: kan.mix(x, layer.matrix, layer.functions(), grid), slow, layer, x)


@pytest.mark.parametrize("dtype", [torch.complex64, torch.float32])
def test_inputs_on_the_knots_and_beyond_the_grid(both_paths, dtype):
    torch.manual_seed(0)
    layer = layer_with_strong_splines(2, 10, (3, 3), Grid(4, 1.0), dtype.is_complex)
    z = torch.arange(-18, 18).view(1, 2, 3, 6) * torch.tensor(0.25 + 0.5j if dtype.is_complex else 0.25)
    reference.assert_same_function(layer, lambda z: reference.kan(layer, z), layer, z)


def test_linear_layer_is_equation_6(both_paths):
    torch.manual_seed(0)
    layer = KanLinear(7, 5, Grid())
    z = torch.randn(130, 7, dtype=torch.complex64)
    reference.assert_same_function(layer, lambda z: reference.kan(layer.edges, z[..., None, None])[..., 0, 0], layer, z)


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -float("inf"), 3e38])
def test_a_wild_input_spoils_its_own_sample_only(value):
    layer, z = KanConv2d(2, 5, (3, 3), Grid()), torch.ones(2, 2, 4, 4, dtype=torch.complex64)
    clean = layer(z)
    z[0, 0, 0, 0] = value
    spoilt = layer(z)
    spoilt.abs().sum().backward()
    assert torch.equal(spoilt[1], clean[1])
    assert not torch.equal(spoilt[0], clean[0])


def test_a_wrong_input_never_reaches_the_kernels():
    layer = KanConv2d(2, 5, (3, 3), Grid())
    for z in (torch.ones(1, 1, 4, 4, dtype=torch.complex64), torch.ones(1, 2, 4, 4)):
        with pytest.raises(ValueError, match="expected 2 complex channels"):
            layer(z)
    with pytest.raises(ValueError, match="parts, inputs, terms, outputs"):
        kan.convolve(torch.ones(1, 4, 4, 4), [layer.functions()], Grid(6))
    with pytest.raises(ValueError, match="parts, inputs, terms, outputs"):
        kan.mix(torch.ones(9, 3, 2), torch.ones(3, 2, 3), layer.functions(), Grid())


def test_splines_start_as_faint_noise_at_the_knots():
    layer = KanConv2d(8, 8, (3, 3), Grid(5))
    values = reference.b_splines(torch.linspace(-1, 1, 6), 5, 1.0) @ layer.coefficients
    assert 0.009 < values.abs().max() <= 0.0101


def test_models_need_only_torch_and_numpy_and_no_compiler():
    script = """
import sys
sys.modules.update(dict.fromkeys(["numba", "pydantic", "scipy", "pandas", "ray", "omegaconf"]))
import polsweep, torch
model = polsweep.create_model("cv-cpkan", in_channels=6, num_classes=3, patch_size=4)
model(torch.randn(2, 6, 4, 4, dtype=torch.complex64)).abs().sum().backward()
"""
    subprocess.run([sys.executable, "-c", script], check=True, env=WITHOUT_TOOLS)


@pytest.mark.slow
def test_kernels_need_no_compiler(tmp_path):
    script = """
import sys, torch
from polsweep.nn.kan import Grid, KanConv2d
KanConv2d(1, 2, (1, 1), Grid())(torch.randn(1, 1, 2, 2, dtype=torch.complex64))
assert "numba" in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, env=WITHOUT_TOOLS | {"NUMBA_CACHE_DIR": str(tmp_path)})
    assert list(tmp_path.rglob("*.convolve_*.nbc"))


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")
def test_the_kernels_for_processors_without_avx512(tmp_path):
    older = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-m", "pytest", "-q", __file__], check=True, env=os.environ | older)
