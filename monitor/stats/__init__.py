"""Pure statistics: matrices, rates, intervals, estimates, curves and costs from counts."""
