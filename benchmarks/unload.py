"""`monitor unload` of a wrong label file, whose ids are spread over all held predictions.

Half of its labels override those of an earlier file. The matrix must return to what it was.
"""

import argparse

import numpy as np
import polars as pl

from benchmarks.harness import (
    MB,
    MONITOR_COMMAND,
    describe_machine,
    format_significant,
    log_progress,
    make_temporary_directory,
    parse_count,
    print_table,
    run_command,
)
from monitor.util.times import DAY, parse_time


def write_files(directory, prediction_count, label_count):
    rng = np.random.default_rng(0)
    times = parse_time("2026-03-02") + np.linspace(0, 7 * DAY, prediction_count).astype(np.int64)
    columns = {"id": np.arange(prediction_count), "ts": times, "score": rng.random(len(times))}
    pl.DataFrame(columns).write_parquet(directory / "predictions.parquet")
    ids = rng.choice(prediction_count, label_count * 3 // 2, replace=False)
    for name, part, label in (("good", ids[:label_count], 0), ("wrong", ids[-label_count:], 1)):
        pl.DataFrame({"id": part, "label": label}).write_csv(directory / f"{name}.csv")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--predictions", type=parse_count, default="10M")
    parser.add_argument("--labels", type=parse_count, default="100k")
    args = parser.parse_args()
    with make_temporary_directory() as directory:

        def run_monitor(*arguments):
            log_progress(" ".join(arguments))
            return run_command([*MONITOR_COMMAND, *arguments], directory)

        write_files(directory, args.predictions, args.labels)
        run_monitor("replay", "predictions.parquet", "good.csv")
        *_, expected_matrix = run_monitor("matrix", "--json")
        results = {
            "replay --labels": run_monitor("replay", "--labels", "wrong.csv"),
            "unload": run_monitor("unload", "3", "--yes"),
        }
        if run_monitor("matrix", "--json")[2] != expected_matrix:
            raise SystemExit("the matrix differs from the one before the wrong file")
        results["erase of one id"] = run_monitor("erase", "12345", "--yes")
    print_table(
        f"{args.labels:,} labels among {args.predictions:,} predictions ({describe_machine()}):",
        ["", "Seconds", "CPU seconds", "Peak MB"],
        [
            [name, *map(format_significant, (*usage, peak_bytes / MB))]
            for name, (usage, peak_bytes, _) in results.items()
        ],
    )


if __name__ == "__main__":
    main()
