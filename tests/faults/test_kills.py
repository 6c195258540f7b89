"""SIGKILL, from outside at a random moment and from inside at a random SQL statement."""

import signal
import time
from itertools import cycle, islice

import polars as pl
from polars.testing import assert_frame_equal

from monitor.domain.counts import TABLE_SHAPES
from tests.faults.installation import SEED, parametrize_databases, select_by_form
from tests.faults.stream import RecordGenerator

# (function in which the process kills itself, maximum statement count), or None for a timed kill
MIGRATION_KILL_POINT = ("upgrade", 40)
KILL_POINTS = [
    ("Consumer._write_batches", 80),
    ("Joiner.sweep_shard", 40),
    ("CachedLog.compact_chunks", 4),
    None,
    ("Joiner.expire_shard", 30),
    ("ModelEvaluator._save_evaluation", 4),
    None,
]


def build_kill_plan(kill_point, rng):
    return {
        "signal": signal.SIGKILL,
        "inside": kill_point[0],
        "after": rng.randint(1, kill_point[1]),
    }


def test_run_counts_exactly_however_often_it_is_killed(create_installation, database_url, rng):
    installation = create_installation(database_url)
    installation.send_records(installation.generator.generate_hours(100))
    with installation.produce_traffic():
        for kill_point in [
            MIGRATION_KILL_POINT,
            *islice(cycle(KILL_POINTS), select_by_form(5, 99)),
        ]:
            installation.write_config(
                memory_mb=10 if kill_point == KILL_POINTS[2] else rng.choice([0.1, 0.3])
            )
            if kill_point:
                worker = installation.start_worker(**build_kill_plan(kill_point, rng))
                assert worker.wait() == -signal.SIGKILL, worker.log
            else:
                worker = installation.start_worker()
                worker.wait_for_progress()
                time.sleep(rng.random() / 2)
                worker.kill()
    worker = installation.start_worker()
    installation.assert_exact_counts(worker)
    with installation.open_reader() as reader:
        totals = reader.read_totals()
        assert totals["held"] < totals["predictions"]  # some predictions have expired
    worker.stop()


def read_all_results(installation, url):
    with installation.open_reader(url) as reader:
        frames = {
            name: frame.filter(pl.any_horizontal(pl.col(TABLE_SHAPES[name].sums) != 0))
            for name, frame in reader.read_counts().get_frames().items()
        }
        alerts = [
            (alert.kind, alert.started_at, alert.ended_at, alert.onset, alert.summary)
            for alert in reader.read_alerts()
        ]
        return frames, alerts, reader.read_totals()


@parametrize_databases("sqlite")
def test_a_killed_replay_ends_with_the_same_counts_and_alerts(
    create_installation, database_url, request, rng
):
    installation = create_installation(database_url, partitions=(1, 1))
    installation.write_config(memory_mb=0.3)
    generator = RecordGenerator(SEED, items_per_hour=25)
    generator.generate_hours(24 * 24)
    generator.prevalence = 0.4
    generator.generate_hours(8 * 24)
    arguments = ["replay", *installation.write_files(generator.generated_records)]
    reference_url = f"sqlite:///{installation.directory / 'undisturbed.db'}"
    installation.start_command(*arguments, database=reference_url).assert_success()
    frames, alerts, totals = read_all_results(installation, reference_url)
    assert alerts

    kill_points = cycle(
        [
            ("replay_inputs", 900),
            ("Joiner.sweep_shard", 60),
            ("ModelEvaluator._save_evaluation", 9),
            ("replay_inputs", 300),
        ]
    )
    kill_count = 0
    while kill_count < select_by_form(1, 100):  # a new database after each complete replay
        url = (
            database_url
            if not kill_count
            else create_database_like(database_url, kill_count, request)
        )
        for kill_point in [
            *[MIGRATION_KILL_POINT] * select_by_form(0, 1),
            *islice(kill_points, select_by_form(3, 20)),
        ]:
            replay = installation.start_command(
                *arguments, database=url, **build_kill_plan(kill_point, rng)
            )
            if replay.wait() != -signal.SIGKILL:
                break
            kill_count += 1
        installation.start_command(*arguments, database=url).assert_success()
        actual = read_all_results(installation, url)
        assert actual[1:] == (alerts, totals)
        for name, frame in frames.items():
            assert_frame_equal(actual[0][name], frame, check_row_order=False)


def create_database_like(url, number, request):
    if url.startswith("sqlite"):
        return f"{url}{number}"
    return request.getfixturevalue("postgres").create_database()
