"""The demo's printed summary. Every figure and alert in it is read from the database."""

import textwrap
from collections.abc import Iterator
from itertools import pairwise

from monitor.demo.scenario import (
    DEGRADATION_START_SECONDS,
    DURATION_SECONDS,
    SURGE_START_SECONDS,
    DemoScenario,
)
from monitor.domain.alerts import Alert
from monitor.domain.counts import ALL_PREDICTIONS
from monitor.query.snapshot import CountsSnapshot
from monitor.stats.period import Period
from monitor.stats.period_intervals import compute_estimate_interval
from monitor.stats.period_money import compute_final_figure, has_amounts
from monitor.util.formatting import (
    format_count,
    format_interval,
    format_money,
    format_percent,
    format_rate_value,
)
from monitor.util.times import DAY, HOUR

_LINE_WIDTH = 80


def summarize_demo(
    scenario: DemoScenario, snapshot: CountsSnapshot, alerts: list[Alert]
) -> Iterator[str]:
    """Yield the lines of the summary: the rates and alerts of each phase of `scenario`."""
    start = scenario.simulation.start
    total = format_count(snapshot.summarize_period(start, start + DURATION_SECONDS).predictions)
    yield f"A simulated {scenario.classifier_name} made {total} decisions in eight weeks."
    yield from _format_actions(snapshot)
    yield scenario.labelling_text
    headings = (
        "Weeks 1-4: business as usual.",
        f"Weeks 5-6: {scenario.surge_text}. The model is unchanged.",
        f"Weeks 7-8: {scenario.degradation_text}.",
    )
    edges = (0, SURGE_START_SECONDS, DEGRADATION_START_SECONDS, DURATION_SECONDS)
    for heading, (phase_start, phase_end) in zip(headings, pairwise(edges), strict=True):
        period = snapshot.summarize_period(start + phase_start, start + phase_end)
        phase_alerts = [alert for alert in alerts if period.start <= alert.started_at < period.end]
        yield ""
        yield heading
        yield from _format_rates(period, scenario.positive_name)
        for alert in sorted(phase_alerts, key=lambda alert: alert.started_at):
            yield from _format_alert(alert, period.start)
        if not phase_alerts:
            yield "  No alert."


def _format_rates(period: Period, positive_name: str) -> Iterator[str]:
    """Yield the lines with the rates of the positive class in `period`."""
    if period.basis == "incomplete":
        yield f"  No estimate: {period.note}."
        return
    labels = {
        "prevalence": positive_name,
        "precision": "precision",
        "recall": "recall",
        "fpr": "FPR",
    }
    rates = [
        f"{label} {format_percent(period.compute_proportion(name, period.best))}"
        for name, label in labels.items()
    ]
    miss_count = float(period.get_cells(period.best).fn)
    daily_misses = format_count(miss_count * DAY / (period.end - period.start))
    yield "  " + "   ".join([*rates, f"misses a day {daily_misses}"])
    if money := list(_format_money_figures(period)):
        yield "  " + "   ".join(money)
    if any(stratum.policy == "unobserved" for stratum in period.model.strata):
        interval = format_interval(compute_estimate_interval(period, "precision"))
        yield f"  (Some outcomes are never seen: precision could be from {interval}.)"
    elif not period.settled and not period.model.actions:
        recall = format_percent(period.compute_proportion("recall", period.matrix))
        yield f"  (Estimated: going by the labels that are in, recall would seem to be {recall}.)"


def _format_money_figures(period: Period) -> Iterator[str]:
    """Yield the rates by amount and the daily cost of `period`, where they apply."""
    if has_amounts(period):
        for name, label in (("amount_recall", "recall by amount"), ("loss_bps", "loss")):
            yield f"{label} {format_rate_value(name, compute_final_figure(period, name))}"
    if period.model.cost and (cost := compute_final_figure(period, "cost")) is not None:
        daily_cost = cost * DAY / (period.end - period.start)
        yield f"cost a day {format_money(daily_cost, period.model.cost.currency)}"


def _format_actions(snapshot: CountsSnapshot) -> Iterator[str]:
    """Yield a line with each action's share of the predictions, if the model has actions."""
    if snapshot.model.actions:
        cells = snapshot.reader.read_table("cells", by=["action"], actual=ALL_PREDICTIONS)
        counts = dict(cells["action", "items"].rows())
        shares = (
            f"{name} {format_percent(counts.get(name, 0) / sum(counts.values()))}"
            for name in snapshot.model.actions
        )
        yield f"Its actions: {', '.join(shares)}."


def _format_alert(alert: Alert, onset: int) -> Iterator[str]:
    """Yield the lines for `alert`, timed from `onset` (epoch seconds)."""
    yield f"  After {(alert.started_at - onset) / HOUR:.0f} h: {alert.kind} ({alert.severity})"
    if alert.severity != "info":
        yield from textwrap.wrap(
            alert.summary, _LINE_WIDTH, initial_indent="    ", subsequent_indent="    "
        )
