"""Type aliases for the arrays that the statistics use."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

TINY = 1e-9  # lower bound for a denominator that may be zero
