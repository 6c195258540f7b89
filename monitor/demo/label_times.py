"""Samples the time at which each item's label arrives by one route."""

from typing import NamedTuple

import numpy as np

from monitor.demo.items import Floats, Ints, Mask, SampledItems, compute_weekdays
from monitor.demo.labelling import LabelRoute, ReviewQueue
from monitor.util.times import DAY

_MAX_DELAY_SHARE = 0.92  # of the horizon, for a capped route


class Decisions(NamedTuple):
    """The outcome of each item under the version that made its decision."""

    flagged: Mask
    positive: Mask
    action_indexes: Ints
    is_observable: Mask  # whether the item can get a label at all


class LabelTimeSampler:
    """The label times of one route. Its queue has state, so pass it consecutive time ranges."""

    def __init__(self, route: LabelRoute) -> None:
        self.route = route
        self._queue_busy_until = 0.0  # seconds after the simulation's start

    def draw_times(self, items: SampledItems, decisions: Decisions) -> Floats:
        """Return each item's label time, in seconds after the start; infinite for no label."""
        simulation, route = items.simulation, self.route
        uses_route = items.draw_bernoulli(route.share) & self._mask_eligible(items, decisions)
        median_delay = route.delay * simulation.delay_factor
        delays = median_delay * items.rng.lognormal(0, route.spread, len(items))
        times = self._add_delays(items, delays)
        if route.queue:
            times[uses_route] += self._advance_queue(items.select_rows(uses_route), route.queue)
        is_due = uses_route & np.isfinite(times)
        times[is_due] = self._apply_schedule(times[is_due], simulation.start)
        for outage in simulation.outages:
            is_affected = (outage.start <= times) & (times < outage.end)
            is_affected &= items.draw_bernoulli(outage.share)
            if outage.misses_only:
                is_affected &= decisions.positive & ~decisions.flagged
            if outage.feed in (None, route.feed):
                times[is_affected] = outage.end if outage.catch_up else np.inf
        return np.where(uses_route, times, np.inf)

    def _mask_eligible(self, items: SampledItems, decisions: Decisions) -> Mask:
        """Mask the items that meet the route's conditions."""
        route, is_eligible = self.route, decisions.is_observable.copy()
        if route.flagged is not None:
            is_eligible &= decisions.flagged == route.flagged
        if route.positive is not None:
            is_eligible &= decisions.positive == route.positive
        if route.action is not None:
            names = [action.name for action in items.simulation.labelling.actions]
            is_eligible &= decisions.action_indexes == names.index(route.action)
        return is_eligible

    def _add_delays(self, items: SampledItems, delays: Floats) -> Floats:
        """Return the items' times plus `delays` (seconds), after the delay changes and the cap."""
        for change in items.simulation.delay_changes:
            if change.feed in (None, self.route.feed):
                seconds_to_start = np.maximum(change.start - items.elapsed_seconds, 0)
                is_affected = (delays > seconds_to_start) & (
                    change.includes_pending | (seconds_to_start == 0)
                )
                scaled = seconds_to_start + (delays - seconds_to_start) * change.factor
                delays = np.where(is_affected, scaled, delays)
        if self.route.is_capped:
            delays = np.minimum(delays, _MAX_DELAY_SHARE * items.simulation.horizon)
        return items.elapsed_seconds + delays

    def _advance_queue(self, items: SampledItems, queue: ReviewQueue) -> Floats:
        """Enqueue `items`. Return each one's seconds in the queue; infinite if it times out."""
        daily_capacity = queue.capacity * items.simulation.daily_volume
        service_seconds = DAY / (daily_capacity * items.compute_change_factor("review_capacity"))
        queue_seconds = np.full(len(items), np.inf)
        for row in np.argsort(items.elapsed_seconds):
            arrival = items.elapsed_seconds[row]
            if self._queue_busy_until - arrival <= queue.timeout_seconds:
                self._queue_busy_until = max(self._queue_busy_until, arrival) + service_seconds[row]
                queue_seconds[row] = self._queue_busy_until - arrival
        return queue_seconds

    def _apply_schedule(self, times: Floats, start: int) -> Floats:
        """Defer `times`, in seconds after the epoch time `start`, to the route's next delivery."""
        if self.route.daily_at is not None:
            times = (times + (self.route.daily_at - start - times) % DAY).round()
        if self.route.weekdays_only:
            weekdays = compute_weekdays(start + times)
            times = times + np.where(weekdays >= 5, 7 - weekdays, 0) * DAY
        return times
