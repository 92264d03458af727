"""The background job that distills threads."""

import logging
from collections import deque
from typing import TYPE_CHECKING

from coffer.llm import llm_settings
from coffer.llm.llm_settings import ModelSettings
from coffer.llm.model_job import POLL_INTERVAL_SECONDS, ModelJob
from coffer.operation import Caller
from coffer.organizer import distiller
from coffer.transcripts import threads
from coffer.transcripts.threads import IndexedThread

if TYPE_CHECKING:
    from coffer.app import App


_log = logging.getLogger(__name__)
_SCAN_INTERVAL_SECONDS = 3600
_MIN_IDLE_SECONDS = 15 * 60
_MAX_IDLE_SECONDS = 7 * 86_400
_MAX_THREADS_PER_SCAN = 20


class DistillJob(ModelJob):
    """Distills a thread when it ends, and scans hourly for threads that ended without the end hook."""

    def __init__(self, app: App) -> None:
        super().__init__(app)
        self._queue: deque[IndexedThread] = deque()
        self._next_scan_time = 0.0

    def get_model_settings(self) -> ModelSettings | None:
        return llm_settings.get_auto_distill_settings(self.app)

    def enqueue_thread(self, thread: IndexedThread) -> None:
        if self.get_model_settings():
            self._queue.appendleft(thread)
            self.wake()

    def has_pending_work(self) -> bool:
        return bool(self._queue and self.get_available_model_settings())

    def run(self) -> float:
        if self.get_model_settings() and self.app.clock() >= self._next_scan_time:
            self._enqueue_idle_threads()
        while self._queue and (model_settings := self.get_available_model_settings()):
            thread = self._queue.popleft()
            if not self._distill_thread(model_settings, thread):
                self._queue.append(thread)
                break
        return POLL_INTERVAL_SECONDS

    def _enqueue_idle_threads(self) -> None:
        self.app.transcript_index.index_pending()
        now = self.app.clock()
        self._next_scan_time = now + _SCAN_INTERVAL_SECONDS
        idle_threads = [
            thread
            for thread in threads.list_indexed_threads(self.app)
            if _MIN_IDLE_SECONDS <= now - thread.ended_at <= _MAX_IDLE_SECONDS
        ]
        pending = sorted(
            distiller.list_pending_threads(self.app, idle_threads, background=True), key=lambda thread: -thread.ended_at
        )
        self._queue += [thread for thread in pending[:_MAX_THREADS_PER_SCAN] if thread not in self._queue.copy()]

    def _distill_thread(self, model_settings: ModelSettings, thread: IndexedThread) -> bool:
        """Return False if the run was stopped and `thread` must be retried."""
        with self.open_model(model_settings, "Distilling") as model:
            # The thread is looked up again, since its project may have been skipped while it was queued.
            result = distiller.run_distillation(
                model, Caller("agent", "organizer"), threads.list_indexed_threads(self.app, [thread.id])
            )
        if result.status == "stopped" or result.failed:
            _log.warning("distilling %s: %s", thread.id, result.summary)
        return result.status != "stopped"
