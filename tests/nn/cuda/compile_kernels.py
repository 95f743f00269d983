"""Compiles the GPU's kernels without a GPU, for architectures such as `80,90`. Nothing is launched.

For each architecture it prints two tables as JSON, from each kernel to the shared bytes of its variants: those that its
examples compile, and those that there are once larger examples and whole models have run too. It needs a process of
its own, since it replaces Triton's driver.
"""

import json
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

import polsweep
from polsweep.nn import backends
from polsweep.nn.cuda.kernels import KERNELS
from polsweep.nn.verification import effects

CPU = torch.device("cpu")
plain_run, variants = triton.JITFunction.run, {}


def compile_only(function, *arguments, **options):
    compiled = plain_run(function, *arguments, **options | {"warmup": True})
    assert compiled.asm["cubin"]
    variants.setdefault(f"{function.fn.__module__}.{function.__name__}", {})[compiled.hash] = compiled.metadata.shared


def pretend_to_have(architecture):
    target = GPUTarget("cuda", architecture, 32)
    # Triton keeps compiled kernels by device, so each architecture gets a device number of its own.
    driver = SimpleNamespace(
        get_current_device=lambda: architecture, get_current_stream=lambda _: 0, get_current_target=lambda: target
    )
    triton.runtime.driver.set_active(driver)


def run_examples(scale):
    for torch.backends.cudnn.allow_tf32 in (False, True):
        for kernel in KERNELS.values():
            for arguments in kernel.examples(scale):
                effects(kernel.run, arguments, CPU)


def run_models():
    for name in ("cv-cpkan", "unet"):
        for domain in ("complex", "real"):
            model = polsweep.create_model(name, in_channels=3, num_classes=2, patch_size=4, width=1, domain=domain)
            for is_training in (True, False):
                model.train(is_training)(torch.randn(1, 3, 4, 4, dtype=torch.complex64)).abs().sum().backward()


def compiled_so_far():
    return {name: list(shared_bytes.values()) for name, shared_bytes in variants.items()}


triton.JITFunction.run, backends._is_sound, tables = compile_only, lambda *_: True, {}
for architecture in sys.argv[1].split(","):
    pretend_to_have(int(architecture))
    variants.clear()
    run_examples(1)
    by_the_examples = compiled_so_far()
    run_examples(2)
    run_examples(8)
    with backends.borrowed_kernels("cpu", of="cuda"):
        run_models()
    tables[architecture] = by_the_examples, compiled_so_far()
print(json.dumps(tables))
