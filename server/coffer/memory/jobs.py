"""The background jobs of the memory files."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING

from coffer.errors import CofferError
from coffer.operation import ProgressCallback, ignore_progress
from coffer.scheduler import IndexJob, Job
from coffer.search import refused
from coffer.search.embedder_loader import embed_pending_passages
from coffer.store import layout, secrets, trash
from coffer.system import files

if TYPE_CHECKING:
    from coffer.app import App

_REFUSED_RETRY_SECONDS = 3600


class CatalogJob(IndexJob):
    """Refreshes the catalog before the next recall needs it, and then embeds the pending passages."""

    def __init__(self, app: App) -> None:
        super().__init__(app)
        self._next_retry_time = 0.0

    def run(self) -> float:
        app = self.app
        app.requests.yield_to_requests()
        secrets.load_detectors()  # Compile the patterns before the first `remember` needs them.
        app.catalog.refresh_stores(layout.list_active_stores(app.home))
        with suppress(CofferError):  # `doctor` reports an invalid setting or a failing endpoint.
            if time.monotonic() >= self._next_retry_time:
                self._next_retry_time = time.monotonic() + _REFUSED_RETRY_SECONDS
                self._requeue_refused_passages()
            embed_pending_passages(app, app.catalog.index, ignore_progress)
            return 2
        return 30

    def index_all(self, report_progress: ProgressCallback) -> None:
        app = self.app
        stores = [*dict.fromkeys([*layout.list_active_stores(app.home), *app.catalog.list_indexed_stores()])]
        self._requeue_refused_passages()
        app.catalog.run_after_refresh(
            stores,
            lambda: embed_pending_passages(app, app.catalog.index, report_progress, parallel=True),
            report_progress,
        )

    def _requeue_refused_passages(self) -> None:
        """Mark refused passages as pending. An endpoint may accept them later; the local model never does."""
        embedder = self.app.embedders.get_embedder()
        if embedder and not embedder.is_local:
            index = self.app.catalog.index
            with self.app.embedders.embedding_lock:
                index.run_with_recovery(lambda: refused.requeue_refused(index))


class TemporaryFileJob(Job):
    """Deletes the temporary files of writes that a crash interrupted."""

    def run(self) -> float:
        self.app.stopping.wait(1)  # The first requests have priority.
        for directory in ("memory", "state"):
            files.remove_temporary_files(self.app.home / directory)
        return 86_400


class TrashJob(Job):
    """Empties expired trash, and removes deleted stores from the catalog."""

    def run(self) -> float:
        trash.remove_expired_deletions(self.app.home, self.app.clock())
        self.app.catalog.refresh_stores(self.app.catalog.list_indexed_stores())
        return 3600
