"""Converts lost offsets into intervals of event time, for each model and input."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import Connection

from monitor.decode.messages import WATERMARK_RECORD_COUNT, MessageDecoder
from monitor.domain.records import MessageBatch, Partition, PositionAdvance, Reject
from monitor.domain.timeline import PREDICTIONS_INPUT, InputLoss
from monitor.ingest.engine import IngestEngine
from monitor.store import losses, writing
from monitor.store.reading import read_clock
from monitor.store.subscriptions import StoredPositions


class PollLosses(NamedTuple):
    """The losses that one poll begins or ends."""

    advances: list[PositionAdvance]  # those with a loss
    previous_positions: StoredPositions  # before the poll
    resume_times: dict[Partition, int]  # the event time of the first records after a loss


class LossRecorder:
    """Stores each loss as an interval, from its partition's watermark to the next records.

    Until those records are read, the interval ends at the wall-clock time of the loss's detection.
    """

    def __init__(self, engine: IngestEngine, decoder: MessageDecoder) -> None:
        self._engine, self._decoder = engine, decoder
        self._open_partitions: set[Partition] = set()

    def load_open_partitions(self, connection: Connection) -> None:
        """Reload the open losses: at startup, after a failed transaction and on reassignment."""
        self._open_partitions = losses.read_open_partitions(connection)

    def find_losses(
        self,
        messages: Sequence[MessageBatch],
        advances: Iterable[PositionAdvance],
        previous_positions: StoredPositions,
        wall_time: int,
    ) -> PollLosses:
        """Return the losses that a poll with `messages` and `advances` begins or ends."""
        new_losses = {
            advance.partition: advance for advance in advances if advance.loss_description
        }
        heads: dict[Partition, MessageBatch] = {}
        for message_batch in messages:
            advance = new_losses.get(message_batch.partition)
            if (
                _follows_loss(message_batch, advance)
                if advance
                else message_batch.partition in self._open_partitions
            ):
                heads.setdefault(message_batch.partition, _slice_head(message_batch))
        batches = self._decoder.decode(list(heads.values()), wall_time) if heads else {}
        times = {
            p: time for batch in batches.values() for p, time in batch.partition_watermarks.items()
        }
        return PollLosses(list(new_losses.values()), previous_positions, times)

    def record_losses(
        self,
        connection: Connection,
        model_name: str,
        poll: PollLosses,
        recipients: Mapping[Partition, frozenset[str]],
        wall_time: int,
    ) -> None:
        """Store the part of `poll` whose partitions have `model_name` among their `recipients`.

        Call it before the model's batch is ingested, while the clock is still before the loss.
        """
        lossy_advances = [
            advance for advance in poll.advances if model_name in recipients[advance.partition]
        ]
        resume_times = {
            p: time for p, time in poll.resume_times.items() if model_name in recipients[p]
        }
        if not lossy_advances and not resume_times:
            return
        joiner = self._engine.joiners[model_name]
        joiner.lock_owned_shards(connection)  # before the model's row, as in `ingest_batch`
        for advance in lossy_advances:
            progress = poll.previous_positions.get_progress(model_name, advance.partition)
            start = progress.watermark if progress else None
            self._add_loss(connection, model_name, advance, start, wall_time)
        for partition, resumed_at in resume_times.items():
            losses.close_losses(connection, joiner.model_id, partition, resumed_at)
        writing.publish_losses(connection, joiner.model, joiner.model_id)
        self.load_open_partitions(connection)

    def _add_loss(
        self,
        connection: Connection,
        model_name: str,
        advance: PositionAdvance,
        start: int | None,
        wall_time: int,
    ) -> None:
        """Store the loss in `advance` as a reject, and as an interval of each affected input."""
        joiner, topic = self._engine.joiners[model_name], advance.partition.topic
        reject = Reject(
            "gap",
            *advance.partition,
            advance.old and advance.old.offset,
            advance.loss_description,
            b"",
        )
        self._engine.record_rejects(
            connection, model_name, [reject], 0, wall_time, lost_count=advance.lost_count
        )

        start = min(start or read_clock(connection, joiner.model_id), wall_time)
        input_names = [feed.name for feed in joiner.model.feeds if feed.topic == topic]
        if joiner.model.predictions.topic == topic:
            input_names.append(PREDICTIONS_INPUT)
        is_size_known = advance.lost_count > 0 and not _is_recreated(advance)
        for input_name in input_names:
            loss = InputLoss(
                input_name, start, wall_time + 1, advance.lost_count if is_size_known else None
            )
            losses.add_loss(connection, joiner.model_id, advance.partition, loss, wall_time)


def _is_recreated(advance: PositionAdvance) -> bool:
    return advance.old is not None and advance.old.topic_id != advance.new.topic_id


def _follows_loss(messages: MessageBatch, advance: PositionAdvance) -> bool:
    """Return whether `messages` are known to come after the loss in `advance`, of the same poll."""
    if advance.old is None or _is_recreated(advance):
        return True
    return advance.lost_count > 0 and messages.offsets[0] >= advance.old.offset + advance.lost_count


def _slice_head(messages: MessageBatch) -> MessageBatch:
    """Return the first WATERMARK_RECORD_COUNT of `messages`."""
    head = slice(WATERMARK_RECORD_COUNT)
    return replace(
        messages,
        offsets=messages.offsets[head],
        values=messages.values[head],
        timestamps=messages.timestamps[head],
        keys=messages.keys and messages.keys[head],
        headers=messages.headers and messages.headers[head],
    )
