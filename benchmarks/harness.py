"""Shared benchmark utilities: measured child processes, temporary directories and tables."""

import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

MONITOR_COMMAND = [sys.executable, "-m", "monitor"]
ROOT = Path(__file__).parent.parent
MB = 1e6
IS_MACHINE_BUSY = (
    os.getloadavg()[0] > os.cpu_count()
)  # taken before the benchmark adds its own load


class ResourceUsage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float  # user and system seconds, of all threads

    def __sub__(self, earlier):
        return ResourceUsage(
            self.wall_seconds - earlier.wall_seconds, self.cpu_seconds - earlier.cpu_seconds
        )


def get_own_usage():
    return ResourceUsage(time.monotonic(), time.process_time())


def read_resident_bytes(pid="self", field="VmHWM"):
    """Return the peak resident bytes, or with `VmRSS` the current; 0 after the process exits."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith(field)), 0)


class MeasuredProcess:
    """A child process with CPU and memory accounting. Leaving the `with` block kills it."""

    def __init__(self, command, directory):
        log_directory = Path(tempfile.mkdtemp(dir=directory, prefix="child-"))
        self.output, self.errors = log_directory / "stdout", log_directory / "stderr"
        # The monitor's own variables could point it at a real database.
        environment = {
            key: value for key, value in os.environ.items() if not key.startswith("MONITOR_")
        }
        environment["PYTHONPATH"] = str(ROOT)
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # avoids recompiling at each start
        self._started = time.monotonic()
        with self.output.open("wb") as output, self.errors.open("wb") as errors:
            self.process = subprocess.Popen(
                list(map(str, command)),
                cwd=directory,
                stdout=output,
                stderr=errors,
                env=environment,
            )
        self.peak_bytes = 0

    def read_usage(self):
        """Return the usage since the start. Aborts the benchmark if the process has exited."""
        if self.process.poll() is not None:
            self._raise_failure()
        self.peak_bytes = read_resident_bytes(self.process.pid)
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        cpu_seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        return ResourceUsage(time.monotonic() - self._started, cpu_seconds)

    def wait_until(self, condition, poll_seconds=0.02, timeout_seconds=900):
        """Poll until `condition()` is true, and return the usage at that time."""
        deadline = self.read_usage().wall_seconds + timeout_seconds
        while not condition():
            if self.read_usage().wall_seconds > deadline:
                self._raise_failure()
            time.sleep(poll_seconds)
        return self.read_usage()

    def wait_for_exit(self, allowed_exit_codes=()):
        """Return the total usage at exit. 0 and `allowed_exit_codes` count as success."""
        # The peak is sampled, since `ru_maxrss` starts from the size of the parent.
        while not (wait_result := os.wait4(self.process.pid, os.WNOHANG))[0]:
            self.peak_bytes = max(self.peak_bytes, read_resident_bytes(self.process.pid))
            time.sleep(0.005)
        _, status, rusage = wait_result
        self.process.returncode = os.waitstatus_to_exitcode(status)
        if self.process.returncode not in (0, *allowed_exit_codes):
            self._raise_failure()
        return ResourceUsage(time.monotonic() - self._started, rusage.ru_utime + rusage.ru_stime)

    def _raise_failure(self):
        stderr_tail = self.errors.read_text(errors="replace")[-4000:]
        raise SystemExit(
            f"failed, stalled or gave wrong counts: {' '.join(self.process.args)}\n{stderr_tail}"
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


def run_command(command, directory, allowed_exit_codes=()):
    """Run `command` to completion; return its usage, peak resident bytes and stdout."""
    with MeasuredProcess(command, directory) as child:
        return child.wait_for_exit(allowed_exit_codes), child.peak_bytes, child.output.read_text()


@contextmanager
def make_temporary_directory():
    """Yield a directory under TMPDIR, which should be on a real disk."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a kill also cleans up
    with tempfile.TemporaryDirectory(prefix="monitor-benchmark-") as directory:
        yield Path(directory)


def get_database_bytes(directory):
    return sum(file.stat().st_size for file in directory.glob("monitor.db*"))


def parse_count(text):
    """Parse a count with an optional suffix, such as `2M` or `300k`."""
    scale = {"k": 10**3, "M": 10**6}.get(text[-1:])
    return round(float(text[:-1]) * scale) if scale else int(text)


def format_significant(number):
    """Format `number` to three significant digits, the repeatability of a run."""
    return f"{float(f'{number:.3g}'):,.{max(0, 3 - len(str(int(number))))}f}"


def log_progress(text):
    print(text, file=sys.stderr, flush=True)


def print_table(caption, headers, rows):
    alignment = ["left"] + ["right"] * (len(headers) - 1)
    table = tabulate(rows, headers, "pipe", disable_numparse=True, colalign=alignment)
    print(f"\n{caption}\n\n{table}", flush=True)


def describe_machine():
    memory_gb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    parts = [
        f"{os.cpu_count()} cores",
        f"{memory_gb:.0f} GB",
        f"Python {platform.python_version()}",
    ]
    return ", ".join(parts + ["busy with other work, so wall times are too long"] * IS_MACHINE_BUSY)
