"""The one place where an operation is sent to a kernel or to its torch formula. docs/kernels.md is the guide.

Each operation is written once in plain torch, under the `operation` decorator. That formula defines the result, and
runs on any device. A back end is a table of faster kernels for one type of device.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from polsweep.nn.distributed import without_other_workers
from polsweep.nn.verification import effects, largest_error

# For each type of device: the package that its kernels need, and the module that lists them as `KERNELS`.
BACKENDS = {
    "cpu": ("numba", "polsweep.nn.cpu.kernels"),
    "cuda": ("triton", "polsweep.nn.cuda.kernels"),
}

# The errors that a kernel may show on its examples. TF32 keeps only three decimal digits of each factor.
_TOLERANCE, _TF32_TOLERANCE = 2e-4, 2e-2

_uses_kernels = True
_lenders: dict[str, str] = {}
# Why a back end could not be loaded, by its package, and why a kernel was given up, by its operation.
failures: dict[str, str] = {}
_passed: set[tuple[Callable[..., Tensor], float]] = set()


class Kernel(NamedTuple):
    """A fast form of one operation. Both functions take the operation's arguments.

    Attributes:
        run: Returns what the formula would, with the same gradients, up to rounding.
        accepts: Says whether `run` can take these arguments. If not, the formula takes them.
        examples: Gives tiny arguments on the CPU. On its first use in a process, the kernel must match the formula on
            them, or it is given up.
    """

    run: Callable[..., Tensor]
    accepts: Callable[..., bool]
    examples: Callable[..., Iterable[tuple[Any, ...]]] | None = None


KernelTable = Mapping[Callable[..., Tensor], Kernel]


def kernels_for(device_type: str) -> KernelTable:
    """Return the kernels for a type of device, by operation. There are none if their package is not installed."""
    return _loaded_kernels(_lenders.get(device_type, device_type))


@cache
def _loaded_kernels(device_type: str) -> KernelTable:
    if device_type not in BACKENDS:
        return {}
    package, module = BACKENDS[device_type]
    try:
        return import_module(module).KERNELS if find_spec(package) else {}
    except Exception as error:  # The package may not suit this Python, this NumPy or this torch.
        _give_up(package, error)
        return {}


def acts_as_gpu(x: Tensor) -> bool:
    """Return whether `x` is on a GPU, or on a device that stands in for one. There, launches cost the most."""
    return _lenders.get(x.device.type, x.device.type) == "cuda"


def uses_tf32() -> bool:
    """Return whether convolutions on a GPU may round their factors to TF32, whichever of torch's switches set that."""
    return torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]


def failure_notice() -> str | None:
    """Return what to tell the user if a kernel has been given up. Later failures do not change it."""
    for name, reason in failures.items():
        return (
            f"Plain torch stands in for kernels that do not work here. It is slower, and its results differ only in "
            f"rounding. {name}: {reason}"
        )
    return None


def describe_kernels(device_type: str) -> str:
    """Return what has computed the operations on a type of device: the package of its kernels, or the formulas."""
    table = kernels_for(device_type) if _uses_kernels else {}
    missing = sorted(failures.keys() & set(map(_name, table)))
    has_passed = any(formula in table for formula, _ in _passed)
    if not table or (missing and not has_passed):
        return "formulas"
    package = BACKENDS[_lenders.get(device_type, device_type)][0]
    return f"{package} (formulas for {', '.join(missing)})" if missing else package


def _name(formula: Callable[..., Tensor]) -> str:
    return f"{formula.__module__.removeprefix('polsweep.nn.')}.{formula.__name__}"


def _give_up(name: str, error: Exception) -> None:
    failures[name] = " ".join(f"{type(error).__name__}: {error}".split())[:300]
    if len(failures) == 1:
        warnings.warn(str(failure_notice()), stacklevel=2)


def _is_sound(formula: Callable[..., Tensor], kernel: Kernel, device: torch.device) -> bool:
    """Return whether the kernel builds and matches the formula on its examples. Only the first call has to find out."""
    if kernel.examples is None or device.type == "meta":
        return True
    tolerance = _TF32_TOLERANCE if device.type == "cuda" and uses_tf32() else _TOLERANCE
    if (formula, tolerance) in _passed:
        return True
    # The check reads values, which would ruin a capture that a user has started without a warm-up.
    if _name(formula) in failures or (device.type == "cuda" and torch.cuda.is_current_stream_capturing()):
        return False
    try:
        with _apart_from_the_caller(device):
            for arguments in kernel.examples():
                with formulas_only():
                    expected = effects(formula, arguments, device)
                if not (error := largest_error(effects(kernel.run, arguments, device), expected)) <= tolerance:
                    raise ArithmeticError(f"it differs from its formula by {error:.1e}")
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton raises errors of many kinds if it has no C compiler or no Python headers.
        _give_up(_name(formula), error)
        return False
    _passed.add((formula, tolerance))
    return True


@contextmanager
def _apart_from_the_caller(device: torch.device) -> Iterator[None]:
    """Give a check its own random numbers and modes, so that the caller's results are the same with and without it."""
    with (
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
        torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor),
        torch.device("cpu"),
        without_other_workers(),
        _allowed_to_wait(device),
    ):
        torch.default_generator.manual_seed(0)
        yield


@contextmanager
def _allowed_to_wait(device: torch.device) -> Iterator[None]:
    """Let a check read values, even while the caller has torch raise an error at each wait for the GPU."""
    mode = torch.cuda.get_sync_debug_mode() if device.type == "cuda" else 0
    if mode:
        torch.cuda.set_sync_debug_mode(0)
    try:
        yield
    finally:
        if mode:
            torch.cuda.set_sync_debug_mode(mode)


def operation[Formula: Callable[..., Tensor]](formula: Formula) -> Formula:
    """Let a back end stand in for `formula`, whose first argument is a tensor `x`. The device of `x` picks it."""

    @wraps(formula)
    def dispatch(x: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        # Under torch.compile, the compiler has to see the formula.
        if _uses_kernels and not torch.compiler.is_compiling():
            kernel = kernels_for(x.device.type).get(dispatch)
            if (
                kernel is not None
                and kernel.accepts(x, *arguments, **keywords)
                and _is_sound(dispatch, kernel, x.device)
            ):
                return kernel.run(x, *arguments, **keywords)
        return formula(x, *arguments, **keywords)

    return cast(Formula, dispatch)


@contextmanager
def formulas_only() -> Iterator[None]:
    """Compute every operation by its formula while the block runs, in all threads.

    Example:
        >>> from polsweep.nn.circular import low_pass
        >>> with formulas_only():
        ...     low_pass(torch.ones(1, 4, 4, 2)).mean()
        tensor(1.)
    """
    global _uses_kernels
    before, _uses_kernels = _uses_kernels, False
    try:
        yield
    finally:
        _uses_kernels = before


@contextmanager
def borrowed_kernels(device_type: str, of: str) -> Iterator[None]:
    """Give a type of device the kernels `of` another while the block runs.

    That is how the GPU's kernels are counted on `meta`, and how they run on the CPU under Triton's interpreter.
    """
    global _lenders
    before, _lenders = _lenders, _lenders | {device_type: of}
    try:
        yield
    finally:
        _lenders = before
