"""Times polsweep beside a peer or a baseline in the same run. Exits with 1 if a goal is missed.

Run it from the repository's root, on a quiet Linux machine with the development install, after
`polsweep fetch flevoland` and `pip install --no-deps inkan==0.5.2 torchcvnn==0.10.0`.
docs/gpu.md says how little the suite `gpu` needs.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from pkgutil import resolve_name

SUITES = {
    "models": "networks:models",
    "shapes": "networks:shapes",
    "projections": "networks:projections",
    "readers": "polarimetry:readers",
    "polarimetry": "polarimetry:operations",
    "maps": "scenes:maps",
    "scenes": "scenes:commands",
    "start-up": "campaigns:start_up",
    "demo": "campaigns:demo",
    "report": "report:report",
    "loop": "campaigns:loop",
    "compile": "campaigns:compiling",
    "trials": "overhead:trials",
    "ddp": "overhead:ddp",
    "memory": "memory:growth",
    "large-scene": "memory:large_scene",
    "search": "search:search",
    "search-kan": "search:search_kan",
    "gpu": "gpu:gpu",
}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)}; by default all")
    parser.add_argument("--large", action="store_true", help="larger batches and scenes, and the extreme shapes")
    parser.add_argument("--device", default="cpu", help="for models, shapes and projections; for gpu, which card")
    parser.add_argument("--polsartools", metavar="PYTHON", help="an interpreter that has polsartools, for scenes")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - SUITES.keys():
        parser.error(f"there is no suite '{unknown.pop()}'")
    sys.path.append(str(Path(__file__).parents[1] / "tests"))  # Its references and file writers serve as baselines.

    from benchmarks.measure import Bench
    from polsweep.training.workers import prepare_process

    prepare_process(threads=1)
    missed = 0
    for name in arguments.suites or SUITES:
        print(f"\n== {name}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            bench = Bench(Path(scratch), arguments.large, arguments.device, arguments.polsartools)
            resolve_name(f"benchmarks.{SUITES[name]}")(bench)
            missed += bench.missed
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
