"""Holds the event clock back while a label topic is being backfilled.

Unread records hold the clock back, but records that are not produced yet cannot. If the clock
advanced with the predictions, every backfilled label would count as arriving at the end.
"""

from collections.abc import Mapping
from typing import NamedTuple

from monitor.util.times import HOUR, MINUTE

GRACE_SECONDS = 5.0  # a producer that pauses for longer has finished
MIN_BACKFILL_STEP_SECONDS = MINUTE  # of event time within GRACE_SECONDS: far faster than real time
MIN_LAG_SECONDS = HOUR  # label ages are kept by the hour


class _ClockReading(NamedTuple):
    event_time: int
    monotonic_time: float


class BackfillGuard:
    """Tracks one model's topics, each by the newest event time read from it (epoch seconds)."""

    def __init__(self, prediction_topic: str) -> None:
        self._prediction_topic = prediction_topic
        self._samples: dict[str, _ClockReading] = {}
        self._filling_until: dict[str, float] = {}

    def update_clock_limit(
        self, event_times: Mapping[str, int], monotonic_time: float
    ) -> int | None:
        """Record `event_times`, and return the event time that the clock must not pass, if any.

        `event_times` has each topic that holds records, with 0 if none with a time was read.
        """
        filling_times = {
            topic: event_time
            for topic, event_time in event_times.items()
            if self._update_topic(topic, event_time, monotonic_time)
        }
        if event_times.keys() == {self._prediction_topic}:  # the labels may be written next
            return 0 if filling_times else None
        max_time = event_times.get(self._prediction_topic, 0) - MIN_LAG_SECONDS
        return min((time for time in filling_times.values() if time < max_time), default=None)

    def _update_topic(self, topic: str, event_time: int, monotonic_time: float) -> bool:
        """Return whether the topic has outrun real time within the last GRACE_SECONDS."""
        previous = self._samples.get(topic, _ClockReading(0, monotonic_time))
        is_fast = event_time - previous.event_time > MIN_BACKFILL_STEP_SECONDS
        if is_fast:
            self._filling_until[topic] = monotonic_time + GRACE_SECONDS
        if is_fast or monotonic_time - previous.monotonic_time > GRACE_SECONDS:
            self._samples[topic] = _ClockReading(
                max(event_time, previous.event_time), monotonic_time
            )
        return topic in self._filling_until and monotonic_time < self._filling_until[topic]
