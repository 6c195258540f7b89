"""The status that a worker publishes to the endpoints."""

from dataclasses import dataclass, field

from monitor.domain.records import Partition


@dataclass
class WorkerStatus:
    """The status of one worker. Its strings are served over HTTP, so they hold no secret."""

    is_ready: bool = False  # has loaded its state and is consuming
    problem: str | None = None  # why it is not consuming, such as an unreachable database
    paused_inputs: dict[str, str] = field(default_factory=dict)  # the cause, by SQL topic
    is_leader: bool = True
    lag: dict[Partition, int] = field(default_factory=dict)  # unread records, by assigned partition
    catch_up_lag: dict[str, int] = field(default_factory=dict)  # further unread records, by model
    records_read: int = 0  # since the process started
    last_commit: float | None = None  # wall-clock epoch seconds
    shard_count: int = 0  # number of shards owned
    hot_bytes: int = 0  # size of the join state in memory
    sweep_seconds: float | None = None  # duration of the last complete sweep
    failed_evaluations: dict[str, str] = field(default_factory=dict)  # exception class, by model
    heartbeat_failure: str | None = None  # why the worker's lease is not being renewed
