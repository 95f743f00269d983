"""`polsweep report` on a small campaign, and on 2,000 runs.

For those, the campaign's runs are copied, with noise on their scores, into 200 arms of five seeds and 1,000 trials,
each of 50 epochs. The copies measure the report; their scores mean nothing.
"""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.measure import POLSWEEP, Bench, cost_of_command
from polsweep.records.manifest import Arm, ArmRun, Trial
from polsweep.records.results import Results
from polsweep.records.run_folder import RunFolder
from polsweep.records.run_record import Record

ARMS, SEEDS, TRIALS, EPOCHS, LIMIT_SECONDS = 200, 5, 1000, 50, 30
generator = np.random.default_rng(0)


def copy_run(source: Record, target: Path, seed: int, shift: float) -> str:
    assert source.result and source.result.by_cell and source.parameters
    folder, tally = RunFolder(target), source.result.by_cell
    shift += generator.normal(0, 0.3)
    folder.write_config(source.config | {"settings": source.config["settings"] | {"seed": seed}})
    epochs = [source.history[n * len(source.history) // EPOCHS] | {"epoch": n + 1} for n in range(EPOCHS)]
    folder.write_history(epochs, source.parameters)
    metrics = {name: value + shift if name.endswith("oa") else value for name, value in source.metrics.items()}
    sums = (np.array(tally["sum"]) + shift * np.array(tally["count"])).tolist()
    folder.commit(replace(source.result, metrics=metrics, by_cell=tally | {"sum": sums}))
    return target.name


def enlarge(campaign: Path, out: Path) -> None:
    results = Results.read(campaign)
    manifest, source = results.manifest, results.showcase()
    assert source is not None
    base, study, manifest.arms = manifest.arms[0], manifest.studies[0], []
    for arm in range(ARMS):
        shift = generator.normal(-2, 2) if arm else 0
        runs = [
            ArmRun(copy_run(source, out / "runs" / f"arm-{arm}-{seed}", seed, shift), seed) for seed in range(SEEDS)
        ]
        manifest.arms.append(Arm(f"arm {arm}", "arm", "ablate", {}, runs) if arm else replace(base, runs=runs))
    for file in source.folder.path.glob("*.npz"):
        shutil.copy(file, out / "runs/arm-0-0")
    points = [trial.point for trial in study.trials]
    study.trials = []
    for number in range(1, TRIALS + 1):
        point = {key: points[generator.integers(len(points))][key] for key in points[0]}
        run_id = copy_run(source, out / "runs" / f"trial-{number}", 0, 0)
        study.trials.append(Trial(number, run_id, point, "finished", [generator.normal(90, 2)], EPOCHS))
    manifest.write(out)


def report(bench: Bench) -> None:
    cost_of_command(bench.job("small", {"extends": "quickstart", "scale": 0.2}))
    enlarge(bench.scratch / "small", bench.scratch / "large")
    small, large = (cost_of_command([POLSWEEP, "report", bench.scratch / name]) for name in ("small", "large"))
    bench.say(f"{ARMS * SEEDS + TRIALS:,} runs {large} | the campaign itself {small}", large.seconds <= LIMIT_SECONDS)
