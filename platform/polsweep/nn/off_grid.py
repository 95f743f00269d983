"""The histogram of a KAN layer's inputs. This module imports no torch, because reports read the histogram too."""

import numpy as np

# The bins span three times the grid's range. One more at each end holds all values beyond.
BINS = 60


def off_grid_share(counts: np.ndarray) -> float:
    """Return the percentage of the inputs that lie beyond the grid's range, from the `counts` in the bins.

    Example:
        >>> off_grid_share(np.array([1, 0, 3, 0, 0]))
        25.0
    """
    third = (len(counts) - 2) // 3
    return float(100 * (1 - counts[1 + third : 1 + 2 * third].sum() / counts.sum()))
