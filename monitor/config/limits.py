"""A ceiling on a rate for each calendar month: `[models.NAME.limits.LIMIT]`."""

from typing import Annotated, Literal

from msgspec import Meta

from monitor.config.base import Section

LimitName = Annotated[str, Meta(pattern=r"^\w([\w .-]{0,62}\w)?$")]


class MonthlyLimit(Section, frozen=True, kw_only=True):
    """One limit, such as a card network's. Months are in UTC."""

    max: Annotated[float, Meta(gt=0, lt=1)]  # a proportion: 0.009 is 0.9%, or 90 basis points
    rate: Literal["loss", "fnr", "fpr", "flag_rate"] = "loss"  # "loss" is FN / (FN + TN)
    by: Literal["count", "amount"] = "count"
    date: Literal["prediction", "report"] = "prediction"  # which assigns a miss to a month

    def __post_init__(self) -> None:
        if self.date == "report" and self.rate != "loss":
            raise ValueError('`date = "report"` needs `rate = "loss"`')
        if self.by == "amount" and self.rate == "fpr":
            raise ValueError('`rate = "fpr"` needs `by = "count"`')
