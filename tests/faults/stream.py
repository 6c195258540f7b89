"""Generates seeded records, and computes their expected counts with plain dictionaries."""

import json
import random
import zlib
from collections import Counter, defaultdict
from functools import cached_property
from typing import NamedTuple

from monitor.domain.counts import ALL_PREDICTIONS
from monitor.util.times import DAY, HOUR, format_time, parse_time

START = parse_time("2021-01-04")
MODEL = '[models.fraud]\nhorizon = "3d"\nsegments = ["country"]\n'


class CountSummary(NamedTuple):
    cells: dict  # (hour, version, predicted, actual) -> items, amount
    segments: dict  # (day, country, predicted, actual) -> items
    totals: dict


class Record:
    def __init__(self, kind, **fields):
        self.kind, self.fields = kind, fields  # "predictions" or "labels"

    @cached_property
    def payload(self):
        if self.is_malformed:
            return b'{"id": "cut sho'
        return json.dumps(self.fields | {"ts": format_time(self.fields["ts"])}).encode()

    @property
    def is_malformed(self):
        return not self.fields

    def get_partition(self, count):
        """Return the record's partition index. The two topics use different partitioners."""
        return zlib.crc32(f"{self.kind}{self.fields.get('id')}".encode()) % count


class RecordGenerator:
    """Generates duplicates, corrections, early and unmatched labels, and malformed records."""

    def __init__(self, seed, items_per_hour=60):
        self.items_per_hour, self.prevalence = items_per_hour, 0.1
        self.generated_records = []
        self.hour = 0
        self._rng = random.Random(seed)
        self._scheduled_records = defaultdict(list)  # by hour

    @property
    def now(self):
        return START + self.hour * HOUR

    def generate_hours(self, count=1):
        """Return the records of the next `count` hours, in order of time."""
        records = []
        for _ in range(count):
            for _ in range(self.items_per_hour):
                self._generate_item()
            records += [
                record
                for _, record in sorted(
                    self._scheduled_records.pop(self.hour, []), key=lambda due: due[0]
                )
            ]
            self.hour += 1
        self.generated_records += records
        return records

    def _generate_item(self):
        rng = self._rng
        item_id, prediction_time = f"{rng.getrandbits(64):x}", self.now + rng.randrange(HOUR)
        actual = int(rng.random() < self.prevalence)
        for version in ["v1", "v2"][: 1 + (rng.random() < 0.2)]:
            flagged = rng.random() < (0.7 if actual else 0.05)
            fields = {
                "id": item_id,
                "ts": prediction_time,
                "version": version,
                "amount": rng.randrange(100),
            }
            fields["score"] = round(rng.random() * 0.49 + 0.5 * flagged, 3)
            self._schedule_record(
                prediction_time, Record("predictions", **fields, country=rng.choice("ABC"))
            )
        label_time = max(
            prediction_time + rng.randrange(-HOUR, rng.choice([2 * HOUR, DAY])), self.now
        )
        if rng.random() < 0.03:
            self._schedule_record(
                label_time, Record("labels", id=item_id, ts=label_time, label=1 - actual)
            )
            label_time += rng.randrange(1, 6 * HOUR)
        if rng.random() < 0.9:
            label_id = item_id if rng.random() < 0.99 else f"not-{item_id}"
            self._schedule_record(
                label_time, Record("labels", id=label_id, ts=label_time, label=actual)
            )
        if rng.random() < 0.005:
            self._schedule_record(prediction_time, Record(rng.choice(["predictions", "labels"])))

    def _schedule_record(self, event_time, record):
        repeats = [event_time + self._rng.randrange(6 * HOUR)] * (self._rng.random() < 0.02)
        for time in [event_time, *repeats]:
            self._scheduled_records[(time - START) // HOUR].append((time, record))

    def compute_expected_counts(self):
        totals = Counter(predictions=0, labels=0, rejects=0, duplicates=0, lost=0)
        predictions, labels, seen = [], {}, set()
        for record in self.generated_records:
            totals["rejects" if record.is_malformed else record.kind] += 1
            if record.is_malformed:
                continue
            if record in seen:
                totals["duplicates"] += 1
            elif record.kind == "predictions":
                predictions.append(record.fields)
            else:
                label = (record.fields["ts"], record.fields["label"])
                labels[record.fields["id"]] = max(label, labels.get(record.fields["id"], label))
            seen.add(record)
        cells, segments = defaultdict(lambda: (0, 0)), Counter()
        for prediction in predictions:
            ts, predicted = prediction["ts"], int(prediction["score"] >= 0.5)
            for actual in [ALL_PREDICTIONS, *labels.get(prediction["id"], ())[1:]]:
                key = (ts // HOUR * HOUR, prediction["version"], predicted, actual)
                cells[key] = (cells[key][0] + 1, cells[key][1] + prediction["amount"])
                segments[ts // DAY * DAY, prediction["country"], predicted, actual] += 1
        return CountSummary(dict(cells), dict(segments), dict(totals))


def read_stored_counts(reader):
    cells = reader.read_table("cells").select(
        "start", "version", "predicted", "actual", "items", "amount"
    )
    segments = reader.read_table("segments", by=["start", "value", "predicted", "actual"])
    segments = segments.select("start", "value", "predicted", "actual", "weight")
    totals = reader.read_totals()
    return CountSummary(
        {row[:4]: row[4:] for row in cells.iter_rows() if any(row[4:])},
        {row[:4]: row[4] for row in segments.iter_rows() if row[4]},
        {name: totals[name] for name in ("predictions", "labels", "rejects", "duplicates", "lost")},
    )
