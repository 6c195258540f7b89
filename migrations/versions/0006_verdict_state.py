"""The evaluator's state and the alerts' tracking figures, for one detector per cause."""

import json
import math
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

WEEK_HOURS = 168
SIGNALS = {"errors_since_outset": "anchored_errors", "traffic": "volume"}
DETECTORS_BY_KIND = {
    "class_mix_shift": "class_mix",
    "shift_unconfirmed": "unconfirmed",
    "volume_shift": "volume",
    "label_gap": "label_gap",
}
DETECTORS_BY_SIGNAL = {
    "errors": "degradation",
    "anchored_errors": "slow_decline",
    "decisions": "gross_fault",
}

verdicts = sa.table("verdicts", sa.column("model"), sa.column("memory"))
alerts = sa.table(
    "alerts",
    *map(sa.column, ("model", "kind", "version", "subject", "started_at", "ended_at")),
    sa.column("figures", sa.JSON),
)


def convert_shares(normal: list[Any], shares: list[float]) -> list[Any]:
    """Return a baseline of counts with no weekly profile, from one of log odds."""
    _, variance, (_, daily_variance, _) = normal
    scales = [
        (1 - share) ** 2 for share in shares
    ]  # from the variance of log odds to that of a log

    def rescale(values: list[float]) -> list[float]:
        return [value * scale for value, scale in zip(values, scales, strict=True)]

    profile = [[1.0] * WEEK_HOURS for _ in shares]
    return [profile, rescale(variance), [[1.0] * len(shares), rescale(daily_variance)]]


def convert_baseline(old: dict[str, Any]) -> dict[str, Any]:
    """Keep the rates, which stay in use if a long incident has left no clean hours to refit to."""
    matrix, anchor = old["matrix"], old["anchor"]
    class_shares = [sum(row) for row in matrix]
    _, variance, (_, daily_variance, _) = old["errors"]
    return {
        "source": old["source"],
        "start": old["start"],
        "end": old["end"],
        "day_count": old["days"],
        "mix_start": old["mix_from"],
        "errors": [
            [[cell / row[index] for cell in row] for index, row in enumerate(matrix)],
            class_shares,
            variance,
            [[1.0] * len(matrix), daily_variance],
            [0.0] * len(matrix),
            sum(old["traffic"][0]) / WEEK_HOURS if old["traffic"] else 0.0,
        ],
        "decisions": convert_shares(old["decisions"], list(map(sum, zip(*matrix, strict=True)))),
        "classes": convert_shares(old["classes"], class_shares),
        "anchor": anchor and {"log_odds": anchor[0], "variance": anchor[1]},
    }


def convert_state(old: dict[str, Any]) -> dict[str, Any]:
    learned_at = old.get("learned_at")
    return {
        "first_hour": old.get("first"),
        "fitted_at": learned_at and learned_at - 24,  # which makes a fit due at the next hour
        "settings": old.get("settings", []),
        "version_first_hours": old.get("seniority", {}),
        "baseline": old.get("baseline") and convert_baseline(old["baseline"]),
        "baseline_starts": old.get("since", {}),
        "excluded_periods": old.get("spoiled", {}),
        "early_warning": old.get("early_warning"),
    }


def convert_share_level(shares: list[float], row: int, level: float) -> tuple[int, float]:
    """Convert a shift in log odds to a log ratio of shares; with two classes, the rarer one's."""
    if len(shares) == 2 and shares[row] > 0.5:
        row, level = 1 - row, -level
    return row, level - math.log1p(shares[row] * math.expm1(level))


def convert_figures(
    kind: str, subject: str, figures: dict[str, Any], matrix: list[list[float]] | None
) -> dict[str, Any]:
    watch = figures.pop("watch", {})
    signal = watch.get("measure", "arrivals")
    signal, row, level = SIGNALS.get(signal, signal), watch.get("rate", 0), watch.get("level", 0.0)
    if matrix and signal in ("decisions", "classes"):
        groups = matrix if signal == "classes" else zip(*matrix, strict=True)
        row, level = convert_share_level(list(map(sum, groups)), row, level)
    is_challenger = watch.get("rival", False)
    detector = DETECTORS_BY_KIND.get(kind) or (
        "slice" if subject else "canary" if is_challenger else DETECTORS_BY_SIGNAL[signal]
    )
    tracking = {
        "signal": "errors" if is_challenger and signal == "anchored_errors" else signal,
        "row": row,
        "level": level,
        "ceilings": watch.get("ceilings", []),
        "is_challenger": is_challenger,
    }
    return figures | {"detector": detector, "tracking": tracking}


def upgrade() -> None:
    connection, matrices = op.get_bind(), {}
    for model, memory in connection.execute(sa.select(verdicts)).all():
        if memory:
            old = json.loads(memory)
            matrices[model] = (old.get("baseline") or {}).get("matrix")
            update = sa.update(verdicts).where(verdicts.c.model == model)
            connection.execute(update.values(memory=json.dumps(convert_state(old))))
    for alert in connection.execute(sa.select(alerts)).all():
        key = [column == getattr(alert, column.name) for column in list(alerts.c)[:5]]
        figures = convert_figures(
            alert.kind, alert.subject, alert.figures, matrices.get(alert.model)
        )
        connection.execute(sa.update(alerts).where(*key).values(figures=figures))
