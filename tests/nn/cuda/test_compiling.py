"""Every kernel compiles for the A100 and the H100, once for all sizes, and fits the shared memory of any such card."""

import json
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

import pytest

import polsweep.nn.cuda

# Cards of the architectures 8.6 and 8.9 have the least of all since the A100.
MOST_SHARED_BYTES = 99 * 1024


def launched_kernels():
    """The names of all functions under `@kernel`. Unlike device functions, they name sizes not to compile for."""
    for found in iter_modules(polsweep.nn.cuda.__path__, "polsweep.nn.cuda."):
        for name, each in vars(import_module(found.name)).items():
            if getattr(each, "do_not_specialize", None) and each.fn.__module__ == found.name:
                yield f"{found.name}.{name}"


@pytest.mark.slow
@pytest.mark.parametrize("architectures", ["90", "75,80,86,100"])
def test_every_kernel_compiles_once_for_all_sizes(tmp_path, architectures):
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), architectures]
    environment = os.environ | {"TRITON_CACHE_DIR": str(tmp_path), "TRITON_INTERPRET": "0"}
    compiled = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
    assert ",".join(compiled) == architectures
    for by_the_examples, by_all in compiled.values():
        assert by_the_examples.keys() == set(launched_kernels())
        # So the check on first use has tried all the code that a run launches.
        assert by_all == by_the_examples
        assert max(map(max, by_all.values())) <= MOST_SHARED_BYTES
