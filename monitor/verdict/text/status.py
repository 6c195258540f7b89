"""The sentence that describes a model with no open alert."""

from monitor.config import Model
from monitor.util.formatting import format_day
from monitor.util.times import HOUR
from monitor.verdict.baseline import LEARNING_HOURS
from monitor.verdict.state import EvaluatorState
from monitor.verdict.text.phrases import get_error_rate_name

HEALTHY = "No change from the baseline."
REFITTING = "The baseline is still the old one; it is learned anew at the next whole hour."


def describe_learning(model: Model, state: EvaluatorState) -> str:
    if state.first_hour is None:
        return "Learning what is normal: no full hour of predictions has passed yet."
    fitted_at, period = state.fitted_at or 0, model.verdict.pinned_period
    if period and fitted_at * HOUR >= period[1]:
        return "There is no baseline: `baseline_period` holds no predictions."
    if period:
        return "Learning what is normal from the pinned period."
    first_verdict = -(-(state.first_hour + LEARNING_HOURS) // 24) * 24
    if fitted_at >= first_verdict:
        return "Learning what is normal: too few days have had predictions."
    return (
        f"Learning what is normal: verdicts begin on {format_day(first_verdict * HOUR, year=True)}."
    )


def describe_too_little_data(rate_keys: list[str]) -> str:
    names = " or ".join(map(get_error_rate_name, rate_keys[:5]))
    return f"No change found, but there are too few labels to see even a large one in {names}."
