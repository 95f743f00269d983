"""The vector width of the processor that Numba compiles for."""

from numba import config
from numba.core import codegen

_CHOSEN_FEATURES = vars(config)["CPU_FEATURES"]
HAS_AVX512 = "+avx512f" in (codegen.get_host_cpu_features() if _CHOSEN_FEATURES is None else _CHOSEN_FEATURES)
# AVX-512 has 32 registers of this many floats. AVX2 has 16, and so in effect has NEON, in pairs.
LANES = 16 if HAS_AVX512 else 8
