"""What the evaluator keeps across restarts. The field names are the keys of the stored JSON."""

from typing import Any, Literal

import msgspec
import numpy as np

from monitor.config import Model
from monitor.stats.arrays import Floats
from monitor.verdict.arrivals import ArrivalBaseline
from monitor.verdict.error_model import ErrorBaseline
from monitor.verdict.score_evidence import ScoreWeights
from monitor.verdict.score_table import EarlyWarning, ScoreTable
from monitor.verdict.segment_table import SegmentTable
from monitor.verdict.signals import CountBaseline

# The part of the baseline that an alert is about. An incident's hours are left out of that part,
# and a new normal restarts it. A slice ("field=value") or a challenger ("version v2") is one too.
Topic = Literal["rates", "mix", "volume", "arrivals", "threshold", "segments", "delay"] | str
Periods = dict[Topic, list[tuple[int, int]]]
PLANNED_TOPICS = ("volume", "mix", "segments")  # a planned period counts as an incident of each


class Anchor(msgspec.Struct, frozen=True):
    """The error rates of the first 28 days, against which a slow decline shows."""

    log_odds: Floats  # [class]
    variance: Floats
    is_final: bool = False  # no longer measured again as its labels arrive


class Baseline(msgspec.Struct, frozen=True):
    source: Literal["learned", "pinned", "test set"]
    start: int
    end: int
    day_count: int  # of the days with predictions
    mix_start: int  # the first hour that the class shares were fitted to
    errors: ErrorBaseline
    decisions: CountBaseline  # the predictions of each class
    classes: CountBaseline  # the correct predictions of each class
    amount_errors: ErrorBaseline | None = None
    volume: CountBaseline | None = None  # rows: all versions, and the incumbent alone
    segment_mix: CountBaseline | None = None  # see `EvaluationContext.segment_mix_signal`
    arrivals: ArrivalBaseline | None = None
    scores: ScoreTable | None = None
    score_weights: ScoreWeights | None = None  # only where false positives are inferred
    segments: SegmentTable | None = None
    anchor: Anchor | None = None
    # [(a week, four weeks), class]: the rise in the log odds of an error that would be detected.
    detectable_shifts: Floats | None = None
    # Of this fit, of the label model that it used, and of the latest new normal that it knew.
    fit_hours: tuple[int, ...] = (0, 0, 0)


class EvaluatorState(msgspec.Struct):
    first_hour: int | None = None  # of the first prediction
    fitted_at: int | None = None  # None asks for a fit at the next whole hour
    settings: list[str] = []  # those that the baseline was fitted under
    version_first_hours: dict[str, int] = {}
    baseline: Baseline | None = None
    baseline_starts: dict[str, int] = {}  # by topic: where its new normal began
    excluded_periods: dict[str, list[tuple[int, int]]] = {}  # by topic: incidents that have ended
    threshold_periods: list[tuple[int, int | None]] = []  # with a rule that the baseline lacks
    planned_periods: list[tuple[int, int]] = []  # that have begun; one may end in the future
    delay_onsets: list[int] = []  # of the changes of label speed that the delay model lacks
    early_warning: EarlyWarning | None = None  # at the last evaluated hour

    def apply_settings(self, model: Model) -> None:
        """Start anew if the config now asks for another baseline, or reads labels otherwise."""
        source = model.verdict.baseline_period, model.verdict.baseline_matrix, model.positive_index
        labels = model.policies, model.horizon, [feed.name for feed in model.feeds]
        settings = [repr(source), repr(labels)]
        if settings == self.settings:
            return
        if settings[:1] != self.settings[:1]:
            self.baseline_starts, self.baseline = {}, None
        elif self.baseline:
            self.baseline = msgspec.structs.replace(
                self.baseline, arrivals=None, fit_hours=(0, 0, 0)
            )
        self.settings, self.fitted_at = settings, None

    def get_evidence_start(self, *topics: Topic) -> int:
        """Return the hour before which changes in these topics have already been reported."""
        ends = [end for topic in topics for _, end in self.excluded_periods.get(topic, ())]
        if any(topic in PLANNED_TOPICS for topic in topics):
            ends += [end for _, end in self.planned_periods]
        starts = [self.baseline_starts.get(topic, 0) for topic in topics]
        return max([self.first_hour or 0, *ends, *starts])

    def is_planned(self, hour: int) -> bool:
        return any(start <= hour < end for start, end in self.planned_periods)

    def exclude_period(self, topic: Topic, start: int, end: int) -> None:
        self.excluded_periods.setdefault(topic, []).append((start, end))

    def drop_expired(self, before: int) -> None:
        """Drop the periods that ended before the hour `before`."""
        self.excluded_periods = {
            topic: kept
            for topic, periods in self.excluded_periods.items()
            if (kept := [period for period in periods if period[1] > before])
        }
        self.threshold_periods = [
            (start, end) for start, end in self.threshold_periods if end is None or end > before
        ]

    def to_json(self) -> str:
        return msgspec.json.encode(self, enc_hook=lambda value: value.tolist()).decode()

    @staticmethod
    def from_json(text: str | None) -> "EvaluatorState":
        return msgspec.json.decode(text or "{}", type=EvaluatorState, dec_hook=_decode_array)


def _decode_array(_: type, value: Any) -> Floats:
    return np.array(value, dtype=np.float64)
