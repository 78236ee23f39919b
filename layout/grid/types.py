"""Names for the arrays and boxes that every part passes around."""

import numpy as np
from numpy.typing import NDArray

Cells = NDArray[np.uint64]  # ids
Integers = NDArray[np.int64]  # ranks, columns or rows
Floats = NDArray[np.float64]
Vector = tuple[float, float, float]
Bounds = tuple[float, float, float, float]  # west, south, east, north; east may pass 180

WORLD = np.array([-180.0, -90.0, 180.0, 90.0])
