"""`monitor replay` of JSON Lines, alerts and one segment field included, against a DuckDB join.

DuckDB keeps no state and handles no repeats or corrections, so it is an upper bound. Both are whole
processes, start-up included, and the fastest run is reported. Needs the `bench` extra.
"""

import argparse
import json
import sys
from collections import Counter

from benchmarks import events
from benchmarks.harness import (
    MB,
    MONITOR_COMMAND,
    describe_machine,
    format_significant,
    make_temporary_directory,
    parse_count,
    print_table,
    run_command,
)

JOIN_QUERY = """
SELECT epoch(date_trunc('hour', ts))::BIGINT, (score >= 0.5)::INT, label, country, count(*)
FROM read_ndjson($1, columns={id: 'VARCHAR', ts: 'TIMESTAMP', score: 'DOUBLE', country: 'VARCHAR'})
LEFT JOIN read_ndjson($2, columns={id: 'VARCHAR', label: 'INT'}) USING (id)
GROUP BY ALL
"""
DUCKDB_SCRIPT = """
import duckdb, json, sys
duckdb.execute("SET enable_progress_bar = false")
print(json.dumps(duckdb.execute(sys.argv[1], sys.argv[2:]).fetchall()))
"""


def measure_monitor(files, counts):
    with make_temporary_directory() as directory:
        (directory / "monitor.toml").write_text(events.CONFIG)
        usage, peak_bytes, _ = run_command([*MONITOR_COMMAND, "replay", *files], directory)
        events.assert_monitor_counts(directory, counts)
    return usage, peak_bytes


def measure_duckdb(files, counts):
    with make_temporary_directory() as directory:
        usage, peak_bytes, output = run_command(
            [sys.executable, "-c", DUCKDB_SCRIPT, JOIN_QUERY, *files], directory
        )
    actual_counts = Counter()
    for hour, predicted, actual, _, items in json.loads(output):
        if actual is not None:
            actual_counts[hour, predicted, actual] += items
    if actual_counts != events.select_labelled(counts):
        raise SystemExit("DuckDB's counts are wrong")
    return usage, peak_bytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--predictions", type=parse_count, default="2M", help="and as many labels")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    source = events.generate_event_files(args.predictions)
    files = [source / "predictions.jsonl", source / "labels.jsonl"]
    counts = events.read_expected_counts(source)
    systems = {"`monitor replay`": measure_monitor, "DuckDB join": measure_duckdb}
    # Interleaved, so that variation in the machine's speed affects both.
    rounds = [
        {name: measure_system(files, counts) for name, measure_system in systems.items()}
        for _ in range(args.runs)
    ]
    results = {
        name: min(
            (round_results[name] for round_results in rounds),
            key=lambda result: result[0].cpu_seconds,
        )
        for name in systems
    }
    duckdb_cpu_seconds = results["DuckDB join"][0].cpu_seconds
    print_table(
        f"{counts.total():,} events ({describe_machine()}):",
        ["", "Seconds", "CPU seconds", "Events a CPU-second", "Peak MB", "CPU against DuckDB"],
        [
            [
                name,
                *map(
                    format_significant,
                    (wall_seconds, cpu_seconds, counts.total() / cpu_seconds, peak_bytes / MB),
                ),
                f"{cpu_seconds / duckdb_cpu_seconds:.1f}",
            ]
            for name, ((wall_seconds, cpu_seconds), peak_bytes) in results.items()
        ],
    )


if __name__ == "__main__":
    main()
