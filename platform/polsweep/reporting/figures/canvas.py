"""What all figures share."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Patch

WIDTH = 7.2  # inches: a journal page's text
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999933")
GREY = "#8c8c8c"
STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
}


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    figure: Figure


def panels(count: int, columns: int, height: float, width: float = WIDTH, **sharing: Any) -> tuple[Figure, list[Any]]:
    """`count` axes in rows of at most `columns`, each row `height` inches high."""
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure((width, height * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def plain(text: Any, most: int = 44) -> str:
    """A user's text for a label: shortened, and with no $ for matplotlib to read as mathematics."""
    text = " ".join(str(text).split())
    return (text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 + 1 :]}").replace("$", r"\$")


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(plain(text, 3 * width), width)


def legend(figure: Figure, names: Sequence[str], handles: Sequence[Any], columns: int = 4) -> None:
    """Below the axes. A handle may be a colour."""
    drawn = [
        Patch(facecolor=each, edgecolor=GREY, linewidth=0.3) if isinstance(each, str) else each for each in handles
    ]
    # A zero-width space keeps matplotlib from hiding a name that starts with an underscore.
    labels = [plain(f"\u200b{name}" if name.startswith("_") else name, 120 // columns) for name in names]
    figure.legend(drawn, labels, loc="outside lower center", ncols=min(columns, len(names)))
