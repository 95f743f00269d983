"""Where a scene's pixels lie on the ground."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

WGS84 = "EPSG:4326"
_POINTS_PER_AXIS = 11


class ControlPoint(NamedTuple):
    row: float
    column: float
    x: float
    y: float
    z: float = 0.0


@dataclass(frozen=True)
class Georeference:
    """A position is a map grid, or control points in radar geometry. Row 0, column 0 is the outer corner.

    `transform` is (a, b, c, d, e, f), with x = a·column + b·row + c and y = d·column + e·row + f.
    """

    crs: str | None
    transform: tuple[float, ...] | None = None
    points: tuple[ControlPoint, ...] = ()

    def regridded(self, top: int = 0, left: int = 0, row_step: int = 1, column_step: int = 1) -> Self:
        """Return the position of a grid that starts at (top, left) and whose pixels each span the given steps."""
        points = tuple(
            point._replace(row=(point.row - top) / row_step, column=(point.column - left) / column_step)
            for point in self.points
        )
        if self.transform is None:
            return replace(self, points=points)
        a, b, c, d, e, f = self.transform
        x, y = a * left + b * top + c, d * left + e * top + f
        return replace(self, transform=(a * column_step, b * row_step, x, d * column_step, e * row_step, y))


def spread_indices(length: int) -> list[int]:
    """Return a few indices from the first to the last, at which to take control points."""
    return sorted({round(step * (length - 1) / (_POINTS_PER_AXIS - 1)) for step in range(_POINTS_PER_AXIS)})
