"""History that is written to the topics while the worker runs, predictions first."""

from monitor.ingest import backfill_guard
from monitor.ingest.backfill_guard import BackfillGuard
from monitor.util.times import DAY
from tests.evaluation.traffic import START, StreamingMonitor, generate_traffic, select_days


def test_limit_follows_the_labels_until_their_producer_pauses(monkeypatch):
    monkeypatch.setattr(backfill_guard, "GRACE_SECONDS", 5)
    guard, end = BackfillGuard("p"), START + 9 * DAY
    assert guard.update_clock_limit({"p": end}, 0) == 0
    assert guard.update_clock_limit({"p": end, "l": START}, 4) == START
    assert guard.update_clock_limit({"p": end, "l": START + DAY}, 8) == START + DAY
    for second in range(14, 200):  # a back-dated feed in real time
        assert guard.update_clock_limit({"p": end, "l": START + DAY + second - 14}, second) is None


def test_empty_or_undated_label_topic_releases_the_clock(monkeypatch):
    monkeypatch.setattr(backfill_guard, "GRACE_SECONDS", 5)
    guard = BackfillGuard("p")
    assert guard.update_clock_limit({"p": START, "l": 0}, 0) is None
    assert guard.update_clock_limit({"p": START + 6}, 6) is None


def test_history_written_predictions_first_raises_nothing(database, monkeypatch):
    monkeypatch.setattr(backfill_guard, "GRACE_SECONDS", 3_600)
    monitor, (predictions, labels) = StreamingMonitor(database), generate_traffic(18)
    monitor.consume_records(predictions)
    for day in 0, 9:
        monitor.consume_records(labels=select_days(labels, day, day + 9))
        assert monitor.evaluator.timeline.now // DAY == START // DAY + day + 8
    assert monitor.get_alert_days() == []
