"""The amounts of a `Period`. See `period_money` for the figures that are computed from them."""

from monitor.stats.period import Period
from monitor.stats.rates import Matrix


def estimate_amounts(period: Period) -> Matrix:
    """Return the amounts [actual, predicted] of `period.best`."""
    amounts = period.estimate.amounts if period.basis == "estimated" else None
    return period.sums.known.amount if amounts is None else amounts
