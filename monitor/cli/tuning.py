"""Process-wide performance settings. Only the command applies them, never the Python API."""

import atexit
import gc
import os


def tune_process() -> None:
    """Set thread counts, polars' memory decay and the GC threshold. Call before importing numpy."""
    # The arrays are small: thread pools would only add start-up time, CPU time and memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("POLARS_MAX_THREADS", "1")
    # Each batch reuses the memory that the previous one freed. Returning it to the kernel in
    # between costs a page fault for every 4 kB.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:5000,muzzy_decay_ms:0")
    # Imports and batches make many objects and few cycles.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)  # skips the final collection, which would only delay the exit


def tune_garbage_collector() -> None:
    """Lower the GC threshold after the imports, so that cycles that hold arrays are freed."""
    gc.freeze()
    gc.set_threshold(10_000)
