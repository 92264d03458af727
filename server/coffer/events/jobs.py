"""The background job that detects events."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from coffer.events import event_scanner, event_visibility, weekly_counts
from coffer.operation import ProgressCallback
from coffer.scheduler import IndexJob
from coffer.store import layout
from coffer.store.layout import Store
from coffer.store.rule_files import MAGIC_WORDS_FILE

if TYPE_CHECKING:
    from coffer.app import App


class EventScanJob(IndexJob):
    """Detects events in new messages before the timeline is next read."""

    def __init__(self, app: App, *, before_scan: Callable[[], None]) -> None:
        super().__init__(app)
        self._before_scan = before_scan

    def on_files_changed(self, _store: Store, file_names: Sequence[str]) -> None:
        if MAGIC_WORDS_FILE in file_names:
            self.wake()

    def run(self) -> float:
        if self.app.transcript_index.pending_count:
            return 1
        self._scan_messages(lambda *_: self.app.requests.yield_to_requests(), skip_recent_count=True)
        return 60

    def index_all(self, report_progress: ProgressCallback) -> None:
        self.app.transcript_index.invalidate_cache()
        self.app.transcript_index.index_pending(report_progress)
        self._scan_messages(report_progress, skip_recent_count=False)

    def _scan_messages(self, report_progress: ProgressCallback, *, skip_recent_count: bool) -> None:
        self._before_scan()
        event_scanner.scan_messages(self.app, layout.list_active_stores(self.app.home), report_progress=report_progress)
        weekly_counts.update_message_counts(self.app, skip_if_recent=skip_recent_count)
        event_visibility.record_indexed_scopes(self.app)
