"""Template data for the links between a model's pages, by week and by version."""

from typing import Any

from monitor.report.links import build_model_url
from monitor.report.period_text import format_name
from monitor.report.review import Review
from monitor.stats.calendar import format_week
from monitor.util.formatting import format_day

_MAX_PILL_COUNT = 8  # further versions are listed in a disclosure


def build_navigation(review: Review) -> dict[str, Any]:
    """Return `page_url`, which is None for a file, and the links. Each keeps the other choice."""
    if not review.is_served:
        return {"page_url": None}
    snapshot = review.snapshot
    model_name, week_name = snapshot.model.name, None if review.live else format_week(review.start)

    def build_link(text: str, week: str | None, version: str | None) -> dict[str, Any]:
        return {
            "text": text,
            "url": build_model_url(model_name, week, version),
            "is_current": (week, version) == (week_name, snapshot.version),
        }

    def build_week_link(start: int) -> dict[str, Any]:
        text = f"{format_week(start)}, {format_day(start)}"
        return build_link(text, format_week(start), snapshot.version)

    weeks = review.stored_weeks
    index = len(weeks) if review.live else sum(start < review.start for start in weeks)
    near_weeks = weeks[max(min(index - 1, len(weeks) - 3), 0) :][:3]
    names = [
        name for name in snapshot.versions if name in review.versions or name == snapshot.version
    ]
    other_names = [name for name in snapshot.versions[::-1] if name not in names[-_MAX_PILL_COUNT:]]
    version_links = [
        # A version has no page for a week without its predictions, so that link leads to its last.
        build_link(format_name(name), week_name if name in names else last_week, name)
        for name in (*names[-_MAX_PILL_COUNT:], *other_names)
        for last_week in [format_week(snapshot.last_times[name])]
    ]
    pill_count = min(len(names), _MAX_PILL_COUNT)
    return {
        "page_url": build_model_url(model_name, week_name, snapshot.version),
        "status_url": build_model_url(model_name),
        "week_links": [
            *map(build_week_link, near_weeks),
            build_link("Latest", None, snapshot.version),
        ],
        "more_week_links": list(map(build_week_link, weeks[::-1])) if len(weeks) > 3 else [],
        "version_links": [build_link("All versions", week_name, None), *version_links[:pill_count]]
        if len(version_links) > 1
        else [],
        "more_version_links": version_links[pill_count:] if len(version_links) > 1 else [],
    }
