"""The rates by which the slice search locates the change that an alert reports."""

from monitor.config import Model
from monitor.domain.alerts import Alert
from monitor.stats.slices import rates
from monitor.stats.slices.rates import SliceRate

# By the rate that an alert names: the rate to try next, and whether it moves the same way. It has
# more power while few labels are in, and the alert has already established the cause.
_FALLBACKS = {
    rates.RECALL.name: (rates.MISS_RATE, -1),
    rates.AMOUNT_RECALL.name: (rates.LOSS_BPS, -1),
    rates.ACCURACY.name: (rates.ERROR_RATE, -1),
    rates.FPR.name: (rates.FLAG_RATE, 1),
    rates.PREVALENCE.name: (rates.FLAG_RATE, 1),
}


def get_alert_rates(model: Model, alert: Alert) -> list[tuple[SliceRate, int]]:
    """Return (rate, direction) in the order to try them; none if the alert names no known rate."""
    name, direction = alert.figures.get("rate"), alert.figures.get("direction")
    name = rates.FPR.name if name == "amount_fpr" else name
    if name not in rates.RATES or direction not in (-1, 1):
        return []
    pairs = [(rates.RATES[name], direction)]
    if name in _FALLBACKS:
        fallback, sign = _FALLBACKS[name]
        pairs.append((fallback, sign * direction))
    if (class_name := alert.figures.get("class")) not in model.class_names or name == "volume":
        return pairs
    class_index = model.class_names.index(class_name)
    if class_index == model.positive_index:
        return pairs
    return [(rate._replace(class_index=class_index), sign) for rate, sign in pairs]
