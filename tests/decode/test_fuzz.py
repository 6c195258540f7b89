"""Seeded fuzzing. Each target runs in a subprocess, with limits on memory and CPU time.

For a longer run: FUZZ_ROUNDS=3000 pytest tests/decode/test_fuzz.py
"""

import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from tests.decode.fuzzing import TARGETS

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "30"))
MEMORY_BYTES = 2**30


def set_resource_limits():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (30 + ROUNDS // 4,) * 2)


@pytest.mark.parametrize("target", TARGETS)
def test_fuzzed_input_neither_crashes_decoder_nor_affects_other_records(target):
    process = subprocess.run(
        [sys.executable, "-m", "tests.decode.fuzzing", target, str(ROUNDS)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"POLARS_MAX_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=set_resource_limits,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout[-30:] + process.stderr
