"""The background job that syncs."""

import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from coffer.errors import CofferError
from coffer.scheduler import Job
from coffer.sync import sync_state

if TYPE_CHECKING:
    from coffer.app import App


_WRITE_DELAY_SECONDS = 2
_RETRY_DELAY_SECONDS = 30
_GC_INTERVAL_SECONDS = 3600
_FIRST_GC_DELAY_SECONDS = 300


class SyncJob(Job):
    """Syncs soon after a write, and at the configured interval."""

    def __init__(self, app: App) -> None:
        super().__init__(app)
        self._write_event = threading.Event()
        self._last_attempt = float("-inf")
        self._next_gc = time.monotonic() + _FIRST_GC_DELAY_SECONDS

    def on_write(self) -> None:
        if not self._write_event.is_set():
            self._write_event.set()
            self.wake()

    def run(self) -> float:
        settings = sync_state.get_sync_settings(self.app)
        if not (settings.remote and settings.automatic):
            return 10
        # A burst of writes becomes one commit, and the client that started the daemon gets its response first.
        self.app.stopping.wait(min(_WRITE_DELAY_SECONDS, settings.interval_seconds))
        self._write_event.clear()
        engine = self.app.sync_engine
        is_due = self._get_seconds_until_due(settings.interval_seconds) <= 0
        if is_due or (not engine.state.error and engine.get_pending_changes().paths):
            with suppress(CofferError):  # `sync status` and `doctor` report it.
                engine.run_sync()
            self._last_attempt = time.monotonic()
        if self._last_attempt > self._next_gc:
            self._next_gc = self._last_attempt + _GC_INTERVAL_SECONDS
            engine.run_git_gc()
        return max(self._get_seconds_until_due(settings.interval_seconds), 0)

    def _get_seconds_until_due(self, interval_seconds: float) -> float:
        if self.app.sync_engine.state.error:
            interval_seconds = min(interval_seconds, _RETRY_DELAY_SECONDS)
        return self._last_attempt + interval_seconds - time.monotonic()
