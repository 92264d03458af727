"""The composition root: creates every long-lived object of the daemon, and lists the jobs and subscriptions."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate

from coffer.config import Config, Settings
from coffer.deletion.thread_erasure import erase_restored_events
from coffer.editor_registry import EditorRegistry
from coffer.errors import CofferError
from coffer.events import mark_origins
from coffer.events.event_visibility import RecordedScopes
from coffer.events.jobs import EventScanJob
from coffer.events.retraction import EventRetractor
from coffer.events.timeline import EventCache
from coffer.memory.catalog import Catalog
from coffer.memory.handoffs import HandoffReadTracker
from coffer.memory.jobs import CatalogJob, TemporaryFileJob, TrashJob
from coffer.operation import Caller
from coffer.organizer.distill_job import DistillJob
from coffer.organizer.organize_job import OrganizeJob
from coffer.scheduler import IndexJob, Job, RequestPool
from coffer.search.embedder_loader import EmbedderLoader
from coffer.signals import Signal
from coffer.store import logs
from coffer.store.layout import Store
from coffer.sync.jobs import SyncJob
from coffer.transcripts import message_origins
from coffer.transcripts.index import TranscriptIndex
from coffer.transcripts.jobs import MessageEmbeddingJob, TranscriptJob
from coffer.transcripts.message_origins import OriginResolverState

if TYPE_CHECKING:
    from coffer.sync.engine import SyncEngine


class _LazyAttribute[T](cached_property[T]):
    """A `cached_property` whose value is created once, even if several threads ask for it concurrently."""

    _lock = threading.RLock()

    def __get__(self, instance: Any, owner: type | None = None) -> T:  # type: ignore[override]
        with self._lock:
            value: T = super().__get__(instance, owner)
            return value


class Jobs:
    """The background jobs. A job that needs a higher layer gets it here, as a callback."""

    def __init__(self, app: App) -> None:
        self.catalog = CatalogJob(app)
        self.distill = DistillJob(app)
        self.transcripts = TranscriptJob(
            app,
            on_thread_ended=self.distill.enqueue_thread,
            resolve_marks=partial(mark_origins.resolve_pending_marks, app),
        )
        self.message_embedding = MessageEmbeddingJob(app)
        self.events = EventScanJob(app, before_scan=partial(erase_restored_events, app))
        self.organize = OrganizeJob(app)
        self.sync = SyncJob(app)
        self.index_jobs: list[IndexJob] = [self.events, self.catalog, self.transcripts, self.message_embedding]
        self._all_jobs: list[Job] = [
            *self.index_jobs,
            self.distill,
            self.organize,
            self.sync,
            TemporaryFileJob(app),
            TrashJob(app),
        ]

    def start(self) -> None:
        # What the previous daemon did not organize is still in the inboxes.
        self.organize.schedule_all_stores()
        for job in self._all_jobs:
            job.start()

    def is_busy(self) -> bool:
        with suppress(CofferError):
            return any(job.is_running or job.has_pending_work() for job in self._all_jobs)
        return False


class App:
    """The state of one COFFER_HOME. Every operation receives it; lower layers import it only for annotations."""

    def __init__(self, home: Path, clock: Callable[[], float] = time.time) -> None:
        self.home = home
        self.clock = clock
        self.config = Config(home)
        self.stopping = threading.Event()
        """Long work checks this between steps."""
        self.requests = RequestPool()
        self.catalog = Catalog(home, watch_files=self.get_settings_or_defaults().watch_files)
        self.embedders = EmbedderLoader(self.config)
        self.editors = EditorRegistry()
        self.read_handoffs = HandoffReadTracker()
        self.origin_resolver = OriginResolverState()
        self.event_cache = EventCache(self)
        self.event_retractor = EventRetractor(self)
        self.event_scan_lock = threading.RLock()
        self.http_warnings: list[str] = []
        """Why REST is off or on another port, for `doctor`."""
        self.jobs = jobs = Jobs(self)

        self.transcripts_indexed = Signal[[]]()
        self.sync_changed = Signal[[]]()
        self.model_changed = Signal[[]]()
        self.catalog.files_changed.subscribe(
            jobs.events.on_files_changed,
            lambda store, _names: jobs.organize.schedule_store(store),
            lambda _store, _names: jobs.catalog.wake(),
            lambda _store, _names: jobs.sync.on_write(),
            lambda _store, _names: self.editors.refresh_all(),
        )
        self.transcripts_indexed.subscribe(jobs.events.wake, jobs.message_embedding.wake, self.editors.refresh_all)
        self.sync_changed.subscribe(self.editors.refresh_all)
        self.model_changed.subscribe(jobs.organize.schedule_all_stores, jobs.distill.wake)

    @_LazyAttribute
    def transcript_index(self) -> TranscriptIndex:
        """Opened on first use: that checksums every segment, which must not delay the first response."""
        return TranscriptIndex(self)

    @_LazyAttribute
    def event_scopes(self) -> RecordedScopes:
        return RecordedScopes(self)

    @_LazyAttribute
    def sync_engine(self) -> SyncEngine:
        from coffer.sync.engine import SyncEngine  # It loads libgit2.

        return SyncEngine(self)

    async def run_operation[**P, T](
        self, operation: Callable[Concatenate[App, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `operation(app, ...)` off the event loop."""
        if self.stopping.is_set():
            await asyncio.Future()  # It never starts, so the relay may resend it to the next daemon.
        return await self.requests.run(partial(operation, self, *args, **kwargs))

    def request_fact_origin(self, caller: Caller, fact_id: str) -> None:
        """Have the origin of `fact_id` written once the tool call of `caller` is in a transcript."""
        message_origins.record_pending_origin(self, caller, "fact", fact_id)

    def record_audit(self, caller: Caller, action: str, store: Store | None = None, **fields: object) -> None:
        """Append `action` to the audit log. `fields` may have ids and counts, never content."""
        logs.append_audit_record(
            self.home, action, actor=caller.actor, client=caller.client, store=store.name if store else None, **fields
        )

    def get_settings_or_defaults(self) -> Settings:
        """Return the settings, or the defaults if config.toml is invalid. For work that has no caller to report to."""
        with suppress(CofferError):
            return self.config.settings
        return Settings()
