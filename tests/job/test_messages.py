"""Mistakes are explained in the job's terms, not in those of Python or of Optuna."""

import warnings

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import FloatDistribution

from campaigns import run_job, write_job
from polsweep.errors import InputError
from polsweep.job.loading import load_job
from polsweep.job.space import Dimension


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.path=[a, b]", "data.path: give one file or folder"),
        ("data.crop=3", "data.crop: give its keys and values"),
        ("seeds=3", "seeds: give a list"),
    ],
)
def test_a_value_of_the_wrong_kind_is_explained_without_classes(tmp_path, override, message):
    with pytest.raises(InputError, match=message) as error:
        load_job(write_job(tmp_path), [override])
    assert "class" not in str(error.value) and "instance" not in str(error.value)


@given(st.integers(-50, 50), st.integers(1, 40), st.integers(0, 99), st.sampled_from([1, 10, 1000]))
def test_a_range_ends_where_optuna_would_end_it(low, step, extra, unit):
    dimension = Dimension(low=low / unit, high=(low + step + extra + 1) / unit, step=step / unit)
    with warnings.catch_warnings(action="ignore"):
        assert dimension.last == FloatDistribution(dimension.low, dimension.high, step=dimension.step).high


def test_a_step_that_does_not_divide_its_range_raises_no_warning(tmp_path, recwarn):
    space = {"train.lr": {"low": 0.01, "high": 0.035, "step": 0.01}, "model.width": {"low": 2, "high": 5, "step": 2}}
    trials = run_job(tmp_path, {"train.epochs": 1, "search": {"space": space, "finalists": 1}})[0]["trials"]
    assert (set(trials["train.lr"].round(6)), set(trials["model.width"])) == ({0.01, 0.02, 0.03}, {2, 4})
    assert not [warning for warning in recwarn if "divisible" in str(warning.message)]


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_channel_that_a_file_holds_twice_is_named_by_its_bands(tmp_path, polsweep):
    with rasterio.open(tmp_path / "stack.tif", "w", width=8, height=8, count=3, dtype="float32") as stack:
        stack.write(np.ones((3, 8, 8), np.float32))
        stack.descriptions = ("T11_may", "T11_june", "T22_may")
    with pytest.raises(InputError, match=r"T11 twice \(band 1 'T11_may' of stack.tif and band 2 'T11_june' of stack"):
        polsweep("inspect", "stack.tif")
