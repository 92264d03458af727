"""The background jobs of the transcript index."""

import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from coffer.operation import ProgressCallback, ignore_progress
from coffer.scheduler import IndexJob
from coffer.search.embedder_loader import embed_pending_passages
from coffer.transcripts import message_origins, threads

if TYPE_CHECKING:
    from coffer.app import App


_FULL_SCAN_INTERVAL_SECONDS = 300


class TranscriptJob(IndexJob):
    """Indexes new messages before the next search needs them, and writes the origins of facts and marks."""

    def __init__(
        self, app: App, *, on_thread_ended: Callable[[threads.IndexedThread], None], resolve_marks: Callable[[], bool]
    ) -> None:
        """Create the job. `resolve_marks` writes the origins of marks, and returns whether a recent one is pending."""
        super().__init__(app)
        self._on_thread_ended = on_thread_ended
        self._resolve_marks = resolve_marks
        self._ended_thread_ids: deque[str] = deque()
        self._last_full_scan = time.monotonic()

    def end_thread(self, thread_id: str) -> None:
        """Pass the thread to `on_thread_ended` once it is indexed."""
        self._ended_thread_ids.append(thread_id)
        self.wake()

    def run(self) -> float:
        transcript_index = self.app.transcript_index
        if time.monotonic() - self._last_full_scan > _FULL_SCAN_INTERVAL_SECONDS:
            self._last_full_scan = time.monotonic()
            transcript_index.invalidate_cache()
        thread_ids = [self._ended_thread_ids.popleft() for _ in range(len(self._ended_thread_ids))]
        transcript_index.index_pending()
        if thread_ids:
            for thread in threads.list_indexed_threads(self.app, thread_ids):
                self._on_thread_ended(thread)
        has_pending_origin = self._resolve_origins()
        transcript_index.index.compact_if_needed(self.app.requests.yield_to_requests)
        return 0.1 if has_pending_origin else 3

    def index_all(self, report_progress: ProgressCallback) -> None:
        transcript_index = self.app.transcript_index
        transcript_index.invalidate_cache()
        transcript_index.index_pending(report_progress)
        self._resolve_origins()
        transcript_index.index.compact_if_needed()

    def _resolve_origins(self) -> bool:
        """Return whether a recent fact or mark still has no origin."""
        has_pending_fact = message_origins.resolve_fact_origins(self.app)
        has_pending_mark = self._resolve_marks()
        return has_pending_fact or has_pending_mark


class MessageEmbeddingJob(IndexJob):
    """Embeds the messages, newest first, once their keywords are indexed."""

    def run(self) -> float:
        if not self.app.transcript_index.pending_count:
            embed_pending_passages(self.app, self.app.transcript_index.index, ignore_progress, allow_endpoint=False)
        return 30

    def index_all(self, report_progress: ProgressCallback) -> None:
        embed_pending_passages(
            self.app, self.app.transcript_index.index, report_progress, allow_endpoint=False, parallel=True
        )
