"""Runs slice searches at once, or on threads so that they do not hold up ingest."""

import logging
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Literal, TypeVar

from monitor.util.errors import UnavailableError

T = TypeVar("T")
Queue = Literal["daily", "locate"]  # separate, so that a page never waits for the daily searches

MAX_WAIT_SECONDS = 0.05  # in one pass over all models; it lets quick searches catch up on a backlog

log = logging.getLogger(__name__)


class SearchPendingError(Exception):
    """A search has not finished. Evaluation must stop, and ask for the same key again later."""


class SearchExecutor:
    """Runs each search in the calling thread."""

    can_defer = False  # whether `get_result` may raise SearchPendingError

    def get_result(self, queue: Queue, key: Hashable, search: Callable[[], T], default: T) -> T:
        """Return the result of `search`, which `key` identifies."""
        return search()

    def is_searching(self, model_name: str) -> bool:
        """Return whether a search whose key starts with `model_name` is unfinished."""
        return False

    def discard_results(self, model_name: str) -> None:
        """Forget the results whose key starts with `model_name`."""


class BackgroundExecutor(SearchExecutor):
    """Runs the searches of all models on one thread for each queue."""

    can_defer = True

    def __init__(self) -> None:
        self._pools: dict[Queue, ThreadPoolExecutor] = {}
        self._futures: dict[Any, Future[Any]] = {}
        self._deadline = 0.0  # monotonic seconds

    def start_pass(self) -> None:
        """Allow the searches of the next pass over the models MAX_WAIT_SECONDS in all."""
        self._deadline = time.monotonic() + MAX_WAIT_SECONDS

    def get_result(self, queue: Queue, key: Hashable, search: Callable[[], T], default: T) -> T:
        """Start `search` unless `key` is known, and raise SearchPendingError until it has ended.

        A search that fails is logged and gives `default`, so that the other alerts still fire.
        UnavailableError is raised instead, and the search is then started again.
        """
        if key not in self._futures:
            if queue not in self._pools:
                self._pools[queue] = ThreadPoolExecutor(1, f"slices-{queue}")
            self._futures[key] = self._pools[queue].submit(search)
            wait([self._futures[key]], max(self._deadline - time.monotonic(), 0))
        future: Future[T] = self._futures[key]
        if not future.done():
            raise SearchPendingError
        try:
            return future.result()
        except UnavailableError:
            del self._futures[key]
            raise
        except Exception:
            log.exception("the %s slice search %s failed, and is skipped", queue, key)
            return default

    def is_searching(self, model_name: str) -> bool:
        return any(key[0] == model_name and not one.done() for key, one in self._futures.items())

    def discard_results(self, model_name: str) -> None:
        self._futures = {key: one for key, one in self._futures.items() if key[0] != model_name}

    def close(self) -> None:
        """Cancel the searches that have not started. The executor can be used again."""
        for pool in self._pools.values():
            pool.shutdown(wait=False, cancel_futures=True)
        self._pools, self._futures = {}, {}
