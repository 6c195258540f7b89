"""The pure join: computes count deltas from predictions and labels, with no I/O."""

from monitor.config import Model
from monitor.domain.counts import Counts
from monitor.domain.records import Batch
from monitor.join.count_delta import compute_count_delta
from monitor.join.dictionary import DictionaryEncoder
from monitor.join.keyed_batch import KeyedBatch
from monitor.join.rows import Records
from monitor.join.segment_tracker import SegmentTracker, observe_predictions


def encode_history(model: Model, batch: Batch) -> tuple[Records, DictionaryEncoder]:
    """Encode `batch` as join rows, in its own order and with a dictionary of its own."""
    end_time = batch.newest_time or 0
    keyed_batch = KeyedBatch.from_batch(
        model, batch, seed=0, clock=None, reach=model.retention_seconds, undated=end_time
    )
    dictionary = DictionaryEncoder(model, model.segments)
    dictionary.add_entries(keyed_batch.find_missing_entries(dictionary, end_time))
    trackers = [SegmentTracker(field, model.max_segment_values) for field in model.text_segments]
    segment_codes = {}
    for tracker, values in observe_predictions(trackers, keyed_batch.predictions):
        tracker.track_values(tracker.select_values(values))
        tracked_values = set().union(*tracker.tracked.values())
        dictionary.add_entries(dictionary.create_entries(tracker.kind, tracked_values, end_time))
        segment_codes[tracker.field] = tracker.encode_values(values, dictionary)[0]
    return keyed_batch.encode_records(dictionary, segment_codes), dictionary


def count_history(model: Model, batch: Batch) -> Counts:
    """Compute the counts of a complete history that fits in memory."""
    records, dictionary = encode_history(model, batch)
    return compute_count_delta(
        Records(records.predictions[:0], records.labels[:0]), records, dictionary
    ).counts
