"""Compiles the GPU kernels without a GPU, and prints what was compiled as JSON. Nothing is launched.

Its arguments are the architecture, such as 90, and the scales of the examples. It needs a process of its own, since
Triton chooses between compiling and interpreting when it is imported.
"""

import json
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from polsweep.nn.cuda.kernels import KERNELS
from polsweep.nn.verification import effects

architecture, *scales = map(int, sys.argv[1:])
target = GPUTarget("cuda", architecture, 32)
driver = SimpleNamespace(
    get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: target
)
triton.runtime.driver.set_active(driver)
variants, launch = {}, triton.JITFunction.run


def compile_only(self, *arguments, **options):
    compiled = launch(self, *arguments, **options | {"warmup": True})
    assert compiled.asm["cubin"]
    variants.setdefault(f"{self.fn.__module__}.{self.fn.__name__}", {})[compiled.hash] = compiled.metadata.shared


triton.JITFunction.run = compile_only
after_each_scale = []
for scale in scales:
    for torch.backends.cudnn.allow_tf32 in (True, False):
        for kernel in KERNELS.values():
            for example in kernel.examples(scale):
                effects(kernel.run, example, torch.device("cpu"))
    after_each_scale.append({name: list(shared_bytes.values()) for name, shared_bytes in variants.items()})
print(json.dumps(after_each_scale))
