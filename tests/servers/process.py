"""The base class of the test servers, and helpers to find programs and ports."""

import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path


class MissingProgramError(Exception):
    """A test that raises this is skipped, with the message as the reason. In CI it fails."""


def find_program(name, package, path=None):
    """Return the executable `name` from PATH or `path`, or raise MissingProgramError."""
    executable = shutil.which(name) or (path and shutil.which(name, path=path))
    if not executable:
        raise MissingProgramError(f"`{name}` is missing: install {package}")
    return executable


def find_free_port():
    # Below the ephemeral range, so that no outgoing connection takes it during a restart.
    while True:
        port = random.SystemRandom().randrange(15_000, 32_000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


def wait_until(condition, description="the condition", timeout_seconds=90, interval_seconds=0.05):
    """Poll `condition()` and return its first true value, or raise TimeoutError."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_seconds} s for {description}")
        time.sleep(interval_seconds)
    return value


class Server:
    """A child process with its own temporary directory. A restart keeps its ports and data."""

    stop_signal = signal.SIGTERM
    crash_signal = signal.SIGKILL

    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix=f"monitor-{type(self).__name__.lower()}-"))
        self.log = self.directory / "server.log"
        self.process = None
        self.user_options = {}  # `subprocess` options that select the user

    def prepare_directory(self):
        """Create the server's files before its first start."""
        raise NotImplementedError

    def build_command(self):
        raise NotImplementedError

    def is_responding(self):
        raise NotImplementedError

    def spawn_process(self, command):
        with self.log.open("ab") as log:
            return subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.directory,
                **self.user_options,
            )

    def run_command(self, *command):
        if self.spawn_process(command).wait():
            raise RuntimeError(f"{command[0]} failed:\n{self.log.read_text()[-3000:]}")

    def start(self):
        self.process = self.spawn_process(self.build_command())
        wait_until(self._has_started, f"{type(self).__name__} to start", timeout_seconds=180)

    def _has_started(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"the server exited:\n{self.log.read_text()[-3000:]}")
        return self.is_responding()

    def stop(self, crash=False):
        if self.process:
            self.process.send_signal(self.crash_signal if crash else self.stop_signal)
            self.process.wait()
            self.process = None

    def restart(self, crash=False):
        self.stop(crash)
        self.start()

    def __enter__(self):
        try:
            self.prepare_directory()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(crash=True)
        shutil.rmtree(self.directory, ignore_errors=True)
