"""The daemon's threads: a pool for client requests, and one thread for each background job."""

import asyncio
import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from coffer.errors import CofferError
from coffer.operation import ProgressCallback

if TYPE_CHECKING:
    from coffer.app import App


_log = logging.getLogger(__name__)

MAX_YIELD_SECONDS = 0.1
"""A request that has run longer than this is bulk work itself, and background work stops yielding to it."""
_REQUEST_THREAD_COUNT = 64
_RETRY_DELAY_SECONDS = 30
_DEBOUNCE_SECONDS = 0.02
_CANCELLATION_POLL_SECONDS = 0.25
_MAX_WRITE_DUTY_CYCLE = 0.01
_MAX_WRITE_INTERVAL_SECONDS = 4
_RECALL_IDLE_THRESHOLD_SECONDS = 0.5


def sleep_with_cancellation(
    seconds: float, check_cancellation: Callable[[], None], should_continue: Callable[[], bool] = lambda: True
) -> None:
    """Sleep for `seconds`, or until `should_continue` returns False. `check_cancellation` cancels by raising."""
    deadline = time.monotonic() + seconds
    while (remaining_seconds := deadline - time.monotonic()) > 0 and should_continue():
        check_cancellation()
        time.sleep(min(remaining_seconds, _CANCELLATION_POLL_SECONDS))


def yield_to_recalls(
    app: App, check_cancellation: Callable[[], None], *, elapsed_seconds: float, busy_seconds: float
) -> None:
    """Pause after one step of a bulk write while recalls keep arriving, since the next recall must index each write.

    The step took `elapsed_seconds`, of which `busy_seconds` were local work and not waiting for an endpoint.
    """

    def has_recent_recall() -> bool:
        return time.monotonic() - app.catalog.recalled_at < _RECALL_IDLE_THRESHOLD_SECONDS

    interval_seconds = min(busy_seconds / _MAX_WRITE_DUTY_CYCLE, _MAX_WRITE_INTERVAL_SECONDS)
    sleep_with_cancellation(interval_seconds - elapsed_seconds, check_cancellation, has_recent_recall)


class RequestPool:
    """Runs client requests off the event loop, and lets background work yield to them."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(_REQUEST_THREAD_COUNT, "request")
        self._start_times: dict[object, float] = {}
        self._condition = threading.Condition()

    @property
    def active_count(self) -> int:
        return len(self._start_times)

    async def run[T](self, function: Callable[[], T]) -> T:
        token = object()
        with self._condition:
            self._start_times[token] = time.monotonic()
        try:
            return await asyncio.wrap_future(self._executor.submit(function))
        finally:
            with self._condition:
                del self._start_times[token]
                self._condition.notify_all()

    def yield_to_requests(self) -> None:
        """Wait up to `MAX_YIELD_SECONDS` for in-flight requests to finish. Do not hold a lock."""
        if self._start_times:
            with self._condition:
                self._condition.wait_for(self._has_no_recent_request, MAX_YIELD_SECONDS)

    def _has_no_recent_request(self) -> bool:
        return max(self._start_times.values(), default=0) < time.monotonic() - MAX_YIELD_SECONDS


class Job(ABC):
    """Background work that runs repeatedly on its own thread. `app.Jobs` lists the instances."""

    def __init__(self, app: App) -> None:
        self.app = app
        self.is_running = True
        self._wake_event = threading.Event()

    @abstractmethod
    def run(self) -> float:
        """Do the work that is due, and return the seconds until the next run."""

    def has_pending_work(self) -> bool:
        """Return whether work that is not due yet must keep an idle daemon alive."""
        return False

    def wake(self) -> None:
        """Run the job now, or again after its current run."""
        self._wake_event.set()

    def start(self) -> None:
        threading.Thread(target=self._run_until_stopped, name=type(self).__name__, daemon=True).start()

    def _run_until_stopped(self) -> None:
        while not self.app.stopping.is_set():
            self.is_running = True
            self._wake_event.clear()
            try:
                delay_seconds = self.run()
            except Exception as error:
                _log.warning("%s failed: %s", type(self).__name__, error, exc_info=not isinstance(error, CofferError))
                delay_seconds = _RETRY_DELAY_SECONDS
            self.is_running = False
            if self._wake_event.wait(delay_seconds):
                self.app.stopping.wait(_DEBOUNCE_SECONDS)


class IndexJob(Job):
    """A job that maintains an index. `coffer reindex` runs it."""

    @abstractmethod
    def index_all(self, report: ProgressCallback) -> None:
        """Bring the index up to date on the calling thread."""
