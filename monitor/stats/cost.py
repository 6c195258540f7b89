"""The cost of a confusion matrix, in the model's currency."""

from monitor.config.cost import Cost
from monitor.stats.rates import Cells, Values


def compute_cell_costs(cost: Cost, cells: Cells, amounts: Cells) -> Cells:
    """Return each cell's cost: fixed price * weight + price share * sum of amounts."""
    cell_terms = zip(cost.prices, cells, amounts, strict=True)
    return Cells(
        *(price.fixed * weight + price.share * amount for price, weight, amount in cell_terms)
    )


def compute_total_cost(cost: Cost, cells: Cells, amounts: Cells) -> Values:
    """Return the sum of `compute_cell_costs`: a float, or an array if the cells are arrays."""
    return compute_cell_costs(cost, cells, amounts).total
