"""The versions that run beside the incumbent, which two detectors share."""

from typing import NamedTuple

import numpy as np

from monitor.domain.alerts import Alert
from monitor.stats.arrays import Flags, Floats
from monitor.stats.nowcast.history import WEIGHT
from monitor.verdict.context import EvaluationContext
from monitor.verdict.findings import Resolution

MAX_CHALLENGERS = 4  # the oldest ones
_MIN_ACTIVE_HOURS = 2  # of the last day; a handover between two versions overlaps for one
_MIN_SHADOW_SHARE = 0.5  # of a version's items that the incumbent scored too


class Challenger(NamedTuple):
    version: str
    is_active: Flags  # [hour]: it ran beside the incumbent in the day before


def get_challenger_topic(version: str) -> str:
    return f"version {version}"


def find_challengers(context: EvaluationContext) -> list[Challenger]:
    return context.get_cached("challengers", lambda: _find_challengers(context))


def _find_challengers(context: EvaluationContext) -> list[Challenger]:
    history, schedule, hours = context.reader.history, context.reader.schedule, context.hours
    if schedule is None:
        return []
    rows = history.predictions.get_rows(context.reader.fitted_at - 24, int(hours[-1]))
    rows = rows.select(~schedule.match_rows(rows))
    names, challengers = list(history.versions), []
    for code in np.unique(rows.version):
        own = np.unique(rows.hour[rows.version == code])
        is_active = own.searchsorted(hours) - own.searchsorted(hours - 24) >= _MIN_ACTIVE_HOURS
        if is_active.any():
            challengers.append(Challenger(names[code], is_active))
    challengers.sort(key=lambda one: (context.state.version_first_hours[one.version], one.version))
    return challengers[:MAX_CHALLENGERS]


def find_withdrawal(context: EvaluationContext, alert: Alert) -> Resolution | None:
    """Return the first hour at which the alert's version had no predictions for a day."""
    history, hours = context.reader.history, context.hours
    rows = history.predictions.get_rows(int(hours[0]) - 24, int(hours[-1]))
    own = rows.hour[rows.version == history.versions.get(alert.version, -1)]
    has_own, has_any = (
        part.searchsorted(hours) > part.searchsorted(hours - 24) for part in (own, rows.hour)
    )
    is_withdrawn = has_any & ~has_own
    return Resolution(int(hours[is_withdrawn.argmax()])) if is_withdrawn.any() else None


def read_pairs(context: EvaluationContext, version: str, day_count: int) -> Floats:
    """Return the items that `version` and the incumbent both scored, as known at the daily fit.

    The axes are [1 + class, incumbent's prediction, version's prediction, days before the last
    midnight]. The first axis starts with all items, labelled or not.
    """
    reader, class_count = context.reader, len(context.model.classes)
    history, midnight = reader.history, reader.fitted_at // 24 * 24
    shape = (class_count + 1, class_count, class_count, day_count)
    rows = history.pairs.get_rows(midnight - 24 * day_count, reader.fitted_at)
    assert reader.schedule is not None
    other, cell = np.divmod(rows.column, int(np.prod(shape[:3])))
    day = (midnight - rows.hour) // 24 - 1
    code, pairs = history.versions[version], np.zeros(shape)
    for own, partner, axes in (
        (other, rows.version, (0, 1, 2, 3)),
        (rows.version, other, (0, 2, 1, 3)),
    ):
        is_selected = (own == code) & (day >= 0) & (day < day_count)
        is_selected &= reader.schedule.match_rows(rows._replace(version=partner), hour_offset=23)
        index = (cell * day_count + day)[is_selected]
        sums = np.bincount(index, rows.sums[WEIGHT][is_selected], pairs.size)
        pairs += sums.reshape(shape).transpose(axes)
    return pairs


def is_shadow(context: EvaluationContext, version: str) -> bool | None:
    """Whether the incumbent scores the same items; None until a day's pairs have been counted."""
    midnight = context.reader.fitted_at // 24 * 24
    rows = context.reader.history.predictions.get_rows(midnight - 48, midnight)
    total = rows.sums[WEIGHT] @ (rows.version == context.reader.history.versions[version])
    if not total:
        return None
    return bool(read_pairs(context, version, 2)[0].sum() > _MIN_SHADOW_SHARE * total)
