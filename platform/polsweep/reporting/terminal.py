"""A campaign's result in a few lines of a terminal."""

from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def mean_and_spread(mean: float, std: float) -> str:
    """'98.12 ± 0.31'; without the spread for one run, and a dash for none."""
    return "–" if mean != mean else f"{mean:.2f}" if std != std else f"{mean:.2f} ± {std:.2f}"


def print_summary(campaign: Path, console: Console) -> bool:
    """Print each arm's test scores, and say whether the campaign is sound: nothing failed and something finished."""
    import pandas as pd

    summary, runs = (pd.read_parquet(campaign / "report" / f"{name}.parquet") for name in ("summary", "runs"))
    table = Table("arm", "runs", "test OA", "test AA", "test κ", box=box.SIMPLE_HEAD)
    for arm in summary.to_dict("records"):
        scores = [mean_and_spread(arm[f"test_{name}_mean"], arm[f"test_{name}_std"]) for name in ("oa", "aa", "kappa")]
        note = f" (same as {arm['same_as']})" if pd.notna(arm["same_as"]) else ""
        table.add_row(Text(arm["arm"] + note), str(arm["runs"]), *scores)
    console.print(table)
    counts = runs["status"].value_counts()
    for status in counts.index.intersection(["diverged", "failed", "unfinished"]):
        console.print(
            Text(f"{counts[status]} run(s) {status}; `polsweep status {campaign}` tells more."), soft_wrap=True
        )
    console.print(Text(f"Report: {campaign / 'report' / 'index.html'}"), soft_wrap=True)
    return "failed" not in counts and "finished" in counts
