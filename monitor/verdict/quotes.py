"""The figures that alerts quote. Rates come from the estimator, so they agree with every page."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit, logit

from monitor.config import Model
from monitor.domain.alerts import Alert
from monitor.stats.arrays import TINY, Floats
from monitor.stats.attribution import Factors, attribute_factors
from monitor.stats.intervals import Z_95
from monitor.stats.nowcast.estimate import Estimate
from monitor.stats.nowcast.estimator import Estimator
from monitor.util.times import HOUR
from monitor.verdict.contrast import Contrast
from monitor.verdict.error_signal import compute_class_shift
from monitor.verdict.findings import Figures, Tracking, get_rate_key
from monitor.verdict.signals import Windows

if TYPE_CHECKING:
    from monitor.verdict.context import EvaluationContext

SHIFT_PRIOR_VARIANCE = 1.0  # of a change in log odds; shrinks a change that few labels show
MAX_QUOTED_CLASSES = 5


def describe_rate(model: Model, row: int, by_amount: bool = False) -> Figures:
    """Return the name and the direction of the rate that a rise in errors of class `row` moves."""
    rate = get_rate_key(model, row, by_amount).partition(":")[0]
    figures: Figures = {"rate": rate, "direction": 1 if rate.endswith("fpr") else -1}
    return figures if model.is_binary else figures | {"class": model.class_names[row]}


def quote_shift(before: float, shift: float, standard_error: float) -> Figures:
    """Return a share after a `shift` in its log odds, shrunk towards `before`, with 95% limits."""
    weight = SHIFT_PRIOR_VARIANCE / (SHIFT_PRIOR_VARIANCE + standard_error**2)
    margin = Z_95 * standard_error * weight**0.5
    after, low, high = expit(
        logit(before) + weight * shift + np.array([0, -margin, margin])
    ).tolist()
    return {"before": float(before), "after": after, "low": low, "high": high}


def describe_error_rates(
    model: Model, usual_odds: Floats, errors: Contrast, row: int | None, by_amount: bool = False
) -> Figures:
    """Return the error rates that moved the most, from a test of shape [class]."""
    figures = {} if row is None else describe_rate(model, row, by_amount)
    order = np.argsort(-np.abs(errors.z) - 1e6 * (np.arange(len(usual_odds)) == row))
    for index in order[:MAX_QUOTED_CLASSES].tolist():
        key = get_rate_key(model, index, by_amount)
        sign = 1 if key.endswith("fpr") else -1
        before = float(expit(sign * np.log(usual_odds[index] + TINY)))
        figures[key] = quote_shift(before, sign * errors.shift[index], errors.standard_error[index])
    return figures


def measure_rates(context: "EvaluationContext", alert: Alert, end: int, hour: int) -> Figures:
    """Return the rates from the alert's onset to `end`, as known at `hour`, beside the baseline's.

    Where the estimator has no estimate, they are those of the detectors' own tests.
    """
    model, tracking = context.model, Tracking.from_alert(alert)
    start = max(alert.onset // HOUR, int(context.cohort_hours[0]))
    end = max(end, start + 1)
    windows = Windows.between(start, hour)
    tested = context.errors_signal.estimate(windows)
    is_error_alert = tracking.signal.endswith("errors")
    row = tracking.row % len(model.classes)
    baseline, anchor = context.baseline.errors, context.baseline.anchor

    usual_odds, errors = baseline.error_odds, tested.errors.select((slice(None), 0, 0))
    explained = np.exp(context.errors_signal.get_offsets(windows)[:, 0, 0])
    if tracking.signal == "anchored_errors" and anchor:
        errors = errors.rescale(np.exp(anchor.log_odds) / usual_odds)
        usual_odds = np.exp(anchor.log_odds)
    if tracking.signal in ("crossings", "segment_mix"):  # the change that is reported, not a given
        errors, explained = errors.rescale(1 / explained), np.ones(len(explained))
    usual_odds = usual_odds * explained
    figures = describe_error_rates(model, usual_odds, errors, row if is_error_alert else None)
    if (
        tracking.signal == "amount_errors"
        and (amounts := context.baseline.amount_errors)
        and hour == context.hours[0]
    ):
        by_amount = context.amount_errors_signal.compare(windows).select((slice(None), 0, 0))
        figures |= describe_error_rates(model, amounts.error_odds * explained, by_amount, row, True)

    subject = model.positive_index if model.is_binary else row
    classes = context.classes_signal.compare(windows, tested).select((slice(None), 0, 0))
    shift = compute_class_shift(baseline, classes, tested.errors.select((slice(None), 0, 0)))
    figures["prevalence"] = quote_shift(
        baseline.class_shares[subject], shift[subject], classes.standard_error[subject]
    )
    decisions = context.decisions_signal.compare(Windows.between(start, end)).select(
        (slice(None), 0, 0)
    )
    figures["decisions"] = describe_decisions(decisions, subject)
    if tracking.signal in ("crossings", "segment_mix"):
        figures["decisions"]["before"] = float(baseline.matrix[:, subject].sum())
    if not is_error_alert:
        figures |= _describe_share(model, tracking, figures, subject)

    if not decisions.observed.any():
        return figures
    estimate = _get_estimator(context, hour).estimate_hours(start, end, context.reader.schedule)
    if estimate.matrix is not None:
        _quote_estimate(model, estimate, figures, subject)
        if is_error_alert and not model.is_binary:
            growth = (
                estimate.matrix[row] / (estimate.matrix[row].sum() + TINY)
                - baseline.odds[row] / baseline.odds[row].sum()
            )
            growth[row] = -np.inf
            figures["confused"] = [model.class_names[row], model.class_names[int(growth.argmax())]]
    figures["completeness"] = estimate.completeness
    return figures | _attribute(context, figures, estimate, subject, start, end)


def describe_decisions(decisions: Contrast, row: int) -> Figures:
    """Return the share predicted as class `row`, from a contrast of shape [predicted]."""
    share = float(decisions.observed[row] / (decisions.observed.sum() + TINY))
    before = float(decisions.expected[row] / decisions.expected.sum())
    return {"before": before, "after": share, "low": share, "high": share}


def _describe_share(model: Model, tracking: Tracking, figures: Figures, row: int) -> Figures:
    rate, key = ("prevalence",) * 2 if tracking.signal == "classes" else ("flag_rate", "decisions")
    described = {
        "rate": rate,
        "direction": 1 if figures[key]["after"] > figures[key]["before"] else -1,
    }
    return described if model.is_binary else described | {"class": model.class_names[row]}


def _get_estimator(context: "EvaluationContext", hour: int) -> Estimator:
    history, timeline = context.reader.history, context.timeline.rewind_to(hour * HOUR)
    return context.get_cached(
        ("estimator", hour), lambda: Estimator(history, timeline, includes_open_buckets=False)
    )


def _quote_estimate(model: Model, estimate: Estimate, figures: Figures, subject: int) -> None:
    """Replace `after`, `low` and `high` of each rate in `figures` by the estimator's."""
    assert estimate.matrix is not None and estimate.amounts is not None

    def build_rate(row: int, by_amount: bool, is_fpr: bool) -> Callable[[Floats, Floats], Floats]:
        def compute(counts: Floats, amounts: Floats) -> Floats:
            cells = amounts if by_amount else counts
            sizes = cells[:, row].sum(-1)
            recall = cells[:, row, row] / np.where(sizes > 0, sizes, np.nan)
            return np.asarray(1 - recall if is_fpr else recall)

        return compute

    rates = {"prevalence": lambda counts, _: counts[:, subject].sum(-1) / counts.sum((1, 2))}
    for row in range(len(model.classes)):
        for by_amount in (False, True):
            key = get_rate_key(model, row, by_amount)
            rates[key] = build_rate(row, by_amount, key.endswith("fpr"))
    for key in figures.keys() & rates.keys():
        if interval := estimate.get_interval(rates[key]):
            after = float(rates[key](estimate.matrix[None], estimate.amounts[None])[0])
            figures[key] |= {"after": after, "low": interval.low, "high": interval.high}
        else:
            figures[key] |= {"after": None, "low": None, "high": None}


def _attribute(
    context: "EvaluationContext",
    figures: Figures,
    estimate: Estimate,
    row: int,
    start: int,
    end: int,
) -> Figures:
    """Return the Shapley parts of the change in precision and in the misses a day."""
    if context.model.is_binary:
        keys = ("prevalence", "recall", "fpr")
        if any(figures[key]["after"] is None for key in keys):
            return {}
        old, new = (
            Factors(0, *(figures[key][side] for key in keys)) for side in ("before", "after")
        )
    else:
        before = Factors.from_matrix(context.baseline.errors.matrix, row)
        after = None if estimate.matrix is None else Factors.from_matrix(estimate.matrix, row)
        if before is None or after is None:
            return {}
        old, new = before, after
    first = int(context.cohort_hours[0])
    total = expected = float(context.decisions[:, start - first : end - first].sum())
    if context.baseline.volume is not None and context.challenger is None:
        expected = float(
            context.volume_signal.compare(Windows.between(start, end)).expected[1, 0, 0]
        )
    per_day = 24 / (end - start)
    parts = attribute_factors(
        old._replace(traffic=expected * per_day), new._replace(traffic=total * per_day)
    )
    return {
        "precision": parts.precision._asdict(),
        "misses_per_day": parts.misses._asdict(),
        "precision_at_old_mix": parts.precision_at_old_mix,
    }
