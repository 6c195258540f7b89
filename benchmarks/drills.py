"""Runs simulated incidents with a known cause through the evaluator, and grades the alerts.

usage: python -m benchmarks.drills [--regime queue] [--scenario "^mix"] [--traffic 0.1 1 10] [-v]

Prints a Markdown table of the hours from each onset to the right alert, and the totals. Exits with
status 1 if a drill names a wrong cause, pages falsely or misses an incident.
"""

import argparse
import hashlib
import itertools
import math
import pickle
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from tabulate import tabulate

import monitor
from benchmarks.drill_scenarios import (
    BASELINES,
    CORE_SCENARIOS,
    DEGRADED,
    DELAY,
    SCENARIOS,
    Scenario,
)
from monitor.config import Model
from monitor.demo.production import PRODUCTION_REGIMES
from monitor.demo.sampling import RecordSampler
from monitor.demo.simulation import SimulationConfig
from monitor.domain.alerts import Alert
from monitor.domain.counts import Counts
from monitor.domain.records import Batch
from monitor.join import count_history
from monitor.stats.nowcast.history import CountHistory
from monitor.util.times import DAY, HOUR, MICROS_PER_SECOND
from monitor.verdict.evaluator import AlertEvaluator

FIRST_VERDICT_SECONDS = 14 * DAY
DAYS_FROM_HORIZON_TO_ONSET = 21  # so that the baseline has settled weeks
MAX_JOINED_ITEMS = 2_000_000  # bounds the memory of a drill with ten times the traffic
COUNTING_PACKAGES = ("demo", "domain", "join")  # their source is part of the cache key


class Drill(NamedTuple):
    """One scenario under one regime. Times are in seconds after the simulation's start."""

    scenario: Scenario
    simulation: SimulationConfig
    onset: int
    end: int
    is_subtle: bool  # no diagnosis also passes


class Grade(NamedTuple):
    hours: float  # to the last of the expected alerts; infinite if one never fired
    wrong_kinds: set[str]  # named after the onset
    false_alarm_count: int  # alerts of any kind while nothing had changed
    false_page_count: int  # `model_degraded` while the model had not changed
    quiet_days: float  # evaluated while nothing had changed
    unchanged_model_days: float
    is_missed: bool

    @property
    def is_correct(self) -> bool:
        return not (self.wrong_kinds or self.is_missed or self.false_page_count)


def build_drill(scenario_name: str, regime: str, traffic: float, seed: int) -> Drill | None:
    """Return the drill at `traffic` times the usual volume, or None if it is not applicable."""
    scenario, baseline = SCENARIOS[scenario_name], BASELINES[regime]
    rng = np.random.default_rng([seed, *f"{scenario_name}/{regime}/{traffic:g}".encode()])
    baseline = replace(
        baseline, seed=int(rng.integers(2**31)), daily_volume=baseline.daily_volume * traffic
    )
    # The onset is at any hour of the week.
    onset = baseline.horizon + DAYS_FROM_HORIZON_TO_ONSET * DAY + int(rng.integers(168)) * HOUR
    simulation = scenario.build_simulation(baseline, onset)
    end = onset + scenario.days_after_onset * DAY
    return simulation and Drill(scenario, simulation, onset, end, scenario.is_subtle or traffic < 1)


def iter_partial_counts(simulation: SimulationConfig, end: int) -> Iterator[Counts]:
    """Yield the counts known at `end`, for consecutive ranges of about MAX_JOINED_ITEMS items."""
    model, sampler = simulation.build_model(), RecordSampler(simulation)
    is_known = pl.col("ts") < (simulation.start + end) * MICROS_PER_SECOND
    day_starts = range(0, end, DAY)
    day_count = math.ceil(MAX_JOINED_ITEMS / simulation.daily_volume)
    for index in range(0, len(day_starts), day_count):
        days = [sampler.sample_records(day, day + DAY) for day in day_starts[index:][:day_count]]
        predictions, labels = (pl.concat(part).filter(is_known) for part in zip(*days, strict=True))
        yield count_history(model, Batch(predictions.drop("actual"), labels))


def count_drill(drill: Drill, cache_directory: Path | None) -> Counts:
    """Simulate and join the drill's records, or load their counts from `cache_directory`."""
    path = None
    if cache_directory:
        digest = hashlib.sha256(repr((drill.simulation, drill.end)).encode())
        for package in COUNTING_PACKAGES:
            for source in sorted(Path(monitor.__file__).with_name(package).glob("*.py")):
                digest.update(source.read_bytes())
        path = cache_directory / f"{digest.hexdigest()[:24]}.pickle"
        if path.exists():
            return pickle.loads(path.read_bytes())
    counts = Counts.concat(list(iter_partial_counts(drill.simulation, drill.end))).aggregate()
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".partial").write_bytes(pickle.dumps(counts))
        path.with_suffix(".partial").replace(path)
    return counts


def evaluate_hours(model: Model, counts: Counts, hours: range) -> list[Alert]:
    """Evaluate at each of `hours` (epoch seconds), and return the last state of every alert."""
    history = CountHistory(model)
    history.add(counts)
    evaluator = AlertEvaluator(model, history, None, [])
    evaluator.evaluate_hours([now // HOUR for now in hours])
    return list({alert.identity: alert for alert in evaluator.drain_changes()}.values())


def grade_alerts(drill: Drill, alerts: list[Alert]) -> Grade:
    scenario, start = drill.scenario, drill.simulation.start
    quiet_until = drill.onset if scenario.transforms else drill.end
    unchanged_until = drill.onset if DEGRADED in scenario.expected_kinds else drill.end
    later_alerts = [alert for alert in alerts if alert.started_at - start >= quiet_until]
    first_times: defaultdict[str, float] = defaultdict(lambda: math.inf)
    for alert in later_alerts:
        first_times[alert.kind] = min(first_times[alert.kind], alert.started_at - start)
    allowed_kinds = {*scenario.expected_kinds, *scenario.allowed_kinds, "shift_unconfirmed"}
    if any(route.queue for route in drill.simulation.labelling.routes):
        allowed_kinds.add(DELAY)  # any change in the number of flags changes the queue's delay
    last_time = max((first_times[kind] for kind in scenario.expected_kinds), default=drill.onset)
    return Grade(
        hours=(last_time - drill.onset) / HOUR,
        wrong_kinds={alert.kind for alert in later_alerts} - allowed_kinds,
        false_alarm_count=len(alerts) - len(later_alerts),
        false_page_count=sum(
            alert.kind == DEGRADED and alert.started_at - start < unchanged_until
            for alert in alerts
        ),
        quiet_days=(quiet_until - FIRST_VERDICT_SECONDS) / DAY,
        unchanged_model_days=(unchanged_until - FIRST_VERDICT_SECONDS) / DAY,
        is_missed=math.isinf(last_time) and not drill.is_subtle,
    )


def format_grade(grade: Grade, scenario: Scenario) -> str:
    if grade.false_page_count:
        return "PAGED"
    if grade.wrong_kinds:
        return "WRONG"
    if math.isinf(grade.hours):
        return "MISSED" if grade.is_missed else "silent"
    return f"{grade.hours:.0f}" if scenario.expected_kinds else "quiet"


def print_alerts(drill: Drill, alerts: list[Alert]) -> None:
    for alert in alerts:
        hours = (alert.started_at - drill.simulation.start - drill.onset) / HOUR
        duration = (
            f"for {(alert.ended_at - alert.started_at) // HOUR} h" if alert.ended_at else "on"
        )
        print(f"  {hours:+.0f} h {duration}, {alert.kind}: {alert.summary}", flush=True)


def print_totals(grades: list[Grade]) -> None:
    def sum_field(name: str) -> float:
        return sum(getattr(grade, name) for grade in grades)

    print(
        f"\n{len(grades)} drills: {sum_field('is_correct')} correct, "
        f"{sum(bool(grade.wrong_kinds) for grade in grades)} with a wrong cause, "
        f"{sum_field('is_missed')} missed.\n"
        f"{sum_field('false_page_count')} false pages in "
        f"{sum_field('unchanged_model_days') / 365:.1f} years of an unchanged model.\n"
        f"{sum_field('false_alarm_count')} alerts of any kind in "
        f"{sum_field('quiet_days') / 365:.1f} years with no change."
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument(
        "--regime", choices=BASELINES, nargs="+", default=list(PRODUCTION_REGIMES),
        help="default: the production regimes",
    )  # fmt: skip
    parser.add_argument("--scenario", default="", help="only those whose name matches this pattern")
    parser.add_argument(
        "--core", action="store_true", help=f"only: {', '.join(CORE_SCENARIOS)}".replace("%", "%%")
    )
    parser.add_argument(
        "--traffic", type=float, nargs="+", default=[1], help="factors on the daily volume"
    )
    parser.add_argument(
        "--cache", type=Path, metavar="DIR", help="keep each drill's counts here for the next run"
    )
    parser.add_argument("--list", action="store_true", help="print the scenarios' names and exit")
    parser.add_argument("-v", "--verbose", action="store_true", help="print every alert")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    names = [
        name
        for name in (CORE_SCENARIOS if args.core else SCENARIOS)
        if re.search(args.scenario, name)
    ]
    if args.list:
        print("\n".join(names))
        return 0
    columns = list(itertools.product(args.regime, args.traffic))
    grades, cells = [], defaultdict(list)
    cpu_seconds = hour_count = 0.0
    for name, column, seed in itertools.product(names, columns, args.seeds):
        if not (drill := build_drill(name, *column, seed)):
            continue
        counts, start = count_drill(drill, args.cache), drill.simulation.start
        cpu_seconds -= time.process_time()
        alerts = evaluate_hours(
            drill.simulation.build_model(), counts, range(start + HOUR, start + drill.end, HOUR)
        )
        cpu_seconds += time.process_time()
        hour_count += (drill.end - FIRST_VERDICT_SECONDS) / HOUR
        grades.append(grade := grade_alerts(drill, alerts))
        cells[name, column].append(cell := format_grade(grade, drill.scenario))
        if args.verbose or not grade.is_correct or grade.false_alarm_count:
            print(f"{name}; {column[0]}, traffic x{column[1]:g}, seed {seed}: {cell}", flush=True)
            print_alerts(drill, alerts)
    if not grades:
        raise SystemExit("no scenario matches --scenario in these regimes")

    headers = [regime + f" x{traffic:g}" * (traffic != 1) for regime, traffic in columns]
    rows = [[name, *(" ".join(cells[name, one]) or "n/a" for one in columns)] for name in names]
    print(tabulate(rows, ["hours to the right alert", *headers], "github", disable_numparse=True))
    print_totals(grades)
    print(f"Evaluating one hour takes {1000 * cpu_seconds / hour_count:.2f} CPU-ms.")
    return 0 if all(grade.is_correct for grade in grades) else 1


if __name__ == "__main__":
    sys.exit(main())
