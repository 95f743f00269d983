"""What all figures share."""

import io
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch

WIDTH = 7.2  # inches: a journal page's text
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999933")
GREY = "#8c8c8c"
_COMPACT: Any = {"fontsize": 7, "handlelength": 1.1, "handletextpad": 0.4, "columnspacing": 1}
_STYLE: Any = {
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
    """Return a figure and its `count` axes, in rows of at most `columns`, each row `height` inches high."""
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure((width, height * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


@contextmanager
def drawing() -> Iterator[None]:
    """Give the figures that are made and saved in the block the report's style."""
    # A glyph that the font lacks, in a user's names, is no reason for a warning.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
        yield


def as_png(plot: Plot, dpi: int) -> bytes:
    plot.figure.savefig(png := io.BytesIO(), format="png", dpi=dpi, pil_kwargs={"compress_level": 3})
    return png.getvalue()


def plain(text: Any, most: int = 44) -> str:
    """Return a user's text for a label: shortened, and with no $ for matplotlib to read as mathematics."""
    text = " ".join(str(text).split())
    return (text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 + 1 :]}").replace("$", r"\$")


def painted(indices: np.ndarray, colours: Sequence[str]) -> np.ndarray:
    """Return uint8 (H, W, 3) RGB for (H, W) indices into `colours`. The index -1 is white."""
    return (255 * to_rgba_array([*colours, "white"])[:, :3]).astype(np.uint8)[indices]


def show(axis: Any, image: np.ndarray, title: str) -> None:
    """Draw an (H, W, 3) image with its own pixels, or smoothed if it has more of them than the figure."""
    axis.imshow(image, interpolation="none" if max(image.shape) < 400 else "antialiased")
    axis.set(title=title, xticks=[], yticks=[])
    axis.spines[:].set(visible=True, linewidth=0.4, color=GREY)


def _entries(names: Iterable[str], handles: Iterable[Any], most: int) -> tuple[list[Any], list[str]]:
    """Return a legend's handles and labels. A handle may be a colour."""
    drawn = [
        Patch(facecolor=each, edgecolor=GREY, linewidth=0.3) if isinstance(each, str) else each for each in handles
    ]
    # A zero-width space keeps matplotlib from hiding a name that starts with an underscore.
    return drawn, [plain(f"\u200b{name}" if name.startswith("_") else name, most) for name in names]


def legend(figure: Figure, names: Sequence[str], handles: Sequence[Any], columns: int = 4) -> None:
    """Put one legend below all the axes."""
    figure.legend(*_entries(names, handles, 120 // columns), loc="outside lower center", ncols=min(columns, len(names)))


def legend_below(axis: Any, colours: dict[str, str], columns: int) -> None:
    """Put a key of colours below one picture."""
    if colours:
        entries = _entries(colours, colours.values(), 30)
        axis.legend(*entries, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=columns, **_COMPACT)


def legend_inside(axis: Any, names: Sequence[str], colours: Sequence[str], columns: int) -> None:
    """Fill an empty panel with a key of colours."""
    axis.set_axis_off()
    entries = _entries(names, colours, 48 // columns)
    axis.legend(*entries, loc="center", ncols=columns, labelspacing=0.3, **_COMPACT).set_in_layout(False)
