"""The cost of each cell of the confusion matrix: `[models.NAME.cost]`."""

import math
from typing import Annotated

from msgspec import Meta

from monitor.config.base import Section

_CELLS = ("tp", "fp", "fn", "tn")


class Price(Section, frozen=True, kw_only=True):
    """The cost of one item: `fixed` plus `share` times its amount. A negative cost is a gain."""

    fixed: float = 0.0
    share: float = 0.0


class ThresholdLimits(Section, frozen=True, kw_only=True):
    """Constraints that a proposed threshold must satisfy."""

    max_fpr: Annotated[float, Meta(ge=0, le=1)] | None = None
    min_precision: Annotated[float, Meta(ge=0, le=1)] | None = None
    max_flags_per_day: Annotated[float, Meta(ge=0)] | None = None
    max_per_day: dict[str, Annotated[float, Meta(ge=0)]] = {}  # items, by action


class ActionPrices(Section, frozen=True, kw_only=True):
    """The prices of one action that differ from the model's. They tune only its boundaries."""

    tp: float | Price | None = None
    fp: float | Price | None = None
    fn: float | Price | None = None
    tn: float | Price | None = None


class Cost(Section, frozen=True, kw_only=True):
    """Prices by cell; a number is a fixed price. Multiclass is `positive` versus the rest."""

    currency: str = ""
    tp: float | Price = 0.0
    fp: float | Price = 0.0
    fn: float | Price = 0.0
    tn: float | Price = 0.0
    limits: ThresholdLimits = ThresholdLimits()
    boundary_prices: dict[str, ActionPrices] = {}  # by action

    def __post_init__(self) -> None:
        for action in ("", *self.boundary_prices):
            for cell, price in zip(_CELLS, self.get_boundary_prices(action), strict=True):
                if not math.isfinite(price.fixed + price.share):
                    raise ValueError(f"`{cell}` must be a finite number")

    @property
    def prices(self) -> list[Price]:
        """The prices of tp, fp, fn and tn, in that order."""
        return self.get_boundary_prices("")

    def get_boundary_prices(self, action: str) -> list[Price]:
        """Return `prices`, replaced by those in `boundary_prices` for `action`."""
        overrides = self.boundary_prices.get(action, ActionPrices())
        configured = [
            getattr(self if getattr(overrides, cell) is None else overrides, cell)
            for cell in _CELLS
        ]
        return [price if isinstance(price, Price) else Price(fixed=price) for price in configured]
