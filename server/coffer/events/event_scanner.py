"""Scans indexed user messages incrementally, and writes the events that they contain."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING

import msgspec

from coffer.errors import ConflictError, InvalidArgumentError, UnavailableError
from coffer.events import event_visibility, magic_words, mark_origins, owner, timeline
from coffer.events.detection import detect_events
from coffer.operation import Caller, ProgressCallback, ignore_progress
from coffer.projects import access
from coffer.store import event_files, layout
from coffer.store.event_files import CONFIDENCES, Event
from coffer.store.layout import Store
from coffer.system import state_files
from coffer.transcripts import threads
from coffer.transcripts.thread_visibility import ThreadScope

if TYPE_CHECKING:
    from coffer.app import App


_STATE_FILE = "events-scan"
_SCAN_TIMEOUT_SECONDS = 3
_SYSTEM_CALLER = Caller("user", "coffer")
_log = logging.getLogger(__name__)


class EventScanReply(msgspec.Struct):
    messages: int = 0
    created: int = 0
    raised: int = 0
    """The number of events whose confidence increased."""


class _ScanState(msgspec.Struct, frozen=True):
    """The scan position, and the owner and word tables that were used. A change to either restarts the scan."""

    cursor: str = msgspec.field(default="", name="mark")
    owner: str | None = None
    tables: dict[str, list[magic_words.MagicWord]] = {}


def detect_pending_events(app: App, stores: Sequence[Store]) -> None:
    """Scan new messages before a read, for up to `_SCAN_TIMEOUT_SECONDS`. Ignore write errors such as a full disk."""
    mark_origins.resolve_pending_marks(app)
    deadline = time.monotonic() + _SCAN_TIMEOUT_SECONDS
    lock = app.event_scan_lock
    if lock.acquire(timeout=_SCAN_TIMEOUT_SECONDS):
        try:
            with suppress(UnavailableError):
                scan_messages(app, stores, deadline=deadline)
        finally:
            lock.release()


def scan_messages(
    app: App,
    stores: Sequence[Store],
    *,
    rescan_all: bool = False,
    deadline: float = math.inf,
    report_progress: ProgressCallback = ignore_progress,
) -> EventScanReply:
    """Scan the new messages. Scan all if `rescan_all` is set, or the owner or a word table of `stores` changed."""
    counts = EventScanReply()
    get_words = cache(lambda store: [*magic_words.load_effective_words(store).values()])
    with app.event_scan_lock:
        saved_state = state_files.read_state_file(app.home, _STATE_FILE, _ScanState)
        tables = saved_state.tables | {store.id: [*magic_words.load_store_words(store)] for store in stores}
        tables = {store_id: table for store_id, table in tables.items() if table}
        can_resume = not rescan_all and tables == saved_state.tables and app.config.settings.owner == saved_state.owner
        cursor = saved_state.cursor if can_resume else ""
        writer = _EventWriter(app, counts)
        retractor = app.event_retractor
        while not app.stopping.is_set() and time.monotonic() < deadline:
            prompts, cursor = threads.list_prompts_since(app, cursor)
            if not prompts:
                break
            events_by_destination: defaultdict[tuple[Store, str], list[Event]] = defaultdict(list)
            thread_scopes = {}
            for thread, message in prompts:
                store = thread.store or layout.get_global_store(app.home)
                if events := detect_events(thread, message, get_words(store), writer.get_owner):
                    events_by_destination[store, thread.cwd] += events
                    thread_scopes[thread.id] = ThreadScope(thread.cwd, thread.partition)
            event_visibility.record_scopes(app, thread_scopes)
            retractor.dismiss_events({(thread.id, message.id) for thread, message in prompts if message.automated})
            for (store, cwd), events in events_by_destination.items():
                writer.write_events(store, cwd, events)
            state_files.write_state_file(app.home, _STATE_FILE, _ScanState(cursor, app.config.settings.owner, tables))
            counts.messages += len(prompts)
            report_progress("Scanning for events", counts.messages, 0)
        retractor.apply_rewinds()
    return counts


class _EventWriter:
    """Writes detected events. An event that exists in any store is updated there instead of duplicated."""

    def __init__(self, app: App, counts: EventScanReply) -> None:
        self._app = app
        self._counts = counts
        self.get_owner = cache(partial(owner.get_or_create_owner, app))
        self._get_event_set = cache(lambda: timeline.load_event_set(app, layout.list_active_stores(app.home)))
        self._get_events_by_quote = cache(
            lambda: {_get_quote_key(row.event): row.event for row in self._get_event_set().rows}
        )

    def write_events(self, store: Store, cwd: str, events: Sequence[Event]) -> None:
        try:
            new_events = [event for event in events if not self._merge_into_existing(event)]
            if new_events:
                with access.lock_thread_store(self._app, store, cwd) as store:
                    created_count = event_files.create_events(store, new_events)
                self._counts.created += created_count
                self._app.record_audit(_SYSTEM_CALLER, "events-detect", store, events=created_count)
        except (ConflictError, InvalidArgumentError) as error:
            _log.warning("cannot write events to %s: %s", store.name, error)

    def _merge_into_existing(self, event: Event) -> bool:
        if row := self._get_event_set().by_id.get(event.id):
            if CONFIDENCES.index(event.confidence) > CONFIDENCES.index(row.event.confidence):
                timeline.update_event(self._app, row, lambda existing: event_files.merge_events(existing, event))
                self._counts.raised += 1
            return True
        # A fork's copy of a message becomes the original when the original is purged or the index is rebuilt.
        duplicate = self._get_events_by_quote().get(_get_quote_key(event))
        if not duplicate or not duplicate.thread_id:
            return False
        # A change to a transcript parser can change a message id that is derived from the text.
        is_same_message = duplicate.message_id == event.message_id or duplicate.thread_id == event.thread_id
        return is_same_message or not threads.list_indexed_threads(self._app, [duplicate.thread_id])


def _get_quote_key(event: Event) -> tuple[str, str, int, str]:
    return event.agent, event.type, round(event.timestamp * 1000), event.summary
