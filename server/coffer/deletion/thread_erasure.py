"""Permanently deletes a thread and the data that quotes it."""

from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from coffer.deletion import derived_data
from coffer.deletion.copies import EntryCopy, erase_copies, list_trashed_copies
from coffer.errors import NotFoundError
from coffer.events import event_visibility, mark_origins, timeline
from coffer.store import event_files, layout, writes
from coffer.store.entries import Entry
from coffer.text import format_count
from coffer.transcripts import forgotten_threads, message_origins, threads
from coffer.transcripts.thread_visibility import get_indexed_scopes

if TYPE_CHECKING:
    from coffer.app import App


class ThreadErasureResult(msgspec.Struct, frozen=True):
    message_count: int
    event_count: int
    remaining_notices: list[str]


def erase_thread(app: App, thread_id: str) -> ThreadErasureResult:
    """Permanently remove `thread_id` from the message index, with its events, quotes and views."""
    transcript_index = app.transcript_index
    transcript_index.index_pending()
    # A mark is found by its thread id, which is known only while the thread is indexed.
    mark_origins.resolve_pending_marks(app)
    thread = next(iter(threads.list_indexed_threads(app, [thread_id])), None)
    message_ids = [message.id for message in threads.list_messages(app, thread_id)]
    derived_entries = [
        entry for entry in derived_data.list_entries_with_origin(app) if _is_from_thread(entry, thread_id)
    ]
    if not (thread or derived_entries or _is_referenced(app, thread_id)):
        message = f"There is no thread {thread_id[:200]!r}. `coffer transcript list` shows the ids."
        raise NotFoundError(message, code="THREAD_NOT_FOUND")
    remaining = _describe_remaining_copies(app, thread, derived_entries)
    # With the lock, no scan that has already read the thread writes an event afterwards.
    with app.event_scan_lock:
        transcript_index.forget_thread(thread_id)
        derived_data.remove_views(app)
        event_count = _erase_events(app, {thread_id})
    quote_paths = derived_data.get_quote_paths(
        app, [*(f"{thread_id}#{id}" for id in message_ids), *(entry.origin for entry in derived_entries)]
    )
    referenced = derived_data.get_referenced_quote_paths(app)

    def is_erased_quote(path: Path, quote: message_origins.MessageQuote) -> bool:
        # An earlier release stored no thread id in a quote, so one that no entry references may be from this thread.
        return path in quote_paths or quote.thread == thread_id or (quote.thread is None and path not in referenced)

    derived_data.remove_quotes(app, is_erased_quote)
    derived_data.compact_memory_index(app)
    transcript_index.index.compact_files()
    if event_count:
        remaining += derived_data.describe_sync_history(app)
    return ThreadErasureResult(len(message_ids), event_count, remaining)


def erase_restored_events(app: App) -> None:
    """Erase the events of forgotten threads that a sync or a restored backup has recreated."""
    if forgotten_ids := forgotten_threads.list_forgotten_threads(app.home):
        rows = timeline.load_event_set(app, layout.list_active_stores(app.home)).rows
        if not forgotten_ids.isdisjoint(row.event.thread_id for row in rows):
            # Wait for a running `erase_thread`, which must erase and count its own events.
            with app.event_scan_lock:
                _erase_events(app, forgotten_ids)
            derived_data.compact_memory_index(app)


def _erase_events(app: App, thread_ids: set[str]) -> int:
    """Erase the events of `thread_ids`, of any owner, with their archived and trashed copies. Return their count."""
    event_ids = set()
    for store in layout.list_active_stores(app.home):
        with writes.get_store_lock(store):
            copies = _list_event_copies(app, store, thread_ids)
            erase_copies(store, copies)
        event_ids |= {copy.entry.id for copy in copies}
    event_visibility.record_scopes(app, dict.fromkeys(thread_ids | event_ids))
    return len(event_ids)


def _list_event_copies(app: App, store: layout.Store, thread_ids: set[str]) -> list[EntryCopy]:
    copies = [EntryCopy(item.entry, item.path) for item in app.catalog.list_entries([store], "events")]
    copies += [copy for copy in list_trashed_copies(app.home, store) if copy.entry.lane == "events"]
    copies = [copy for copy in copies if event_files.entry_to_event(copy.entry).thread_id in thread_ids]
    versions = (item for id in {copy.entry.id for copy in copies} for item in app.catalog.find_by_id([store], id))
    return [*copies, *(EntryCopy(item.entry, item.path) for item in versions if item.entry.lane == "superseded")]


def _is_from_thread(entry: Entry, thread_id: str) -> bool:
    return message_origins.parse_origin(entry.origin or "")[0] == thread_id


def _is_referenced(app: App, thread_id: str) -> bool:
    """Return whether `thread_id` is a skipped or already forgotten thread, or has an event."""
    if thread_id in get_indexed_scopes(app) or forgotten_threads.is_forgotten(app.home, thread_id):
        return True
    return any(_list_event_copies(app, store, {thread_id}) for store in layout.list_active_stores(app.home))


def _describe_remaining_copies(
    app: App, thread: threads.IndexedThread | None, derived_entries: list[Entry]
) -> list[str]:
    remaining = []
    if thread:
        remaining.append(f"The agent's own transcript was not modified: {thread.path}")
        fork_ids = threads.list_fork_ids(app, thread.id)
        remaining += [f"The thread {id} is a fork that has copies of its messages." for id in fork_ids]
    if ids := sorted({entry.id for entry in derived_entries}):
        remaining.append(f"{format_count(len(ids), 'memory', 'memories')} written in it remain: {', '.join(ids)}")
    return remaining
