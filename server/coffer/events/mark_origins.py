"""Writes the thread and message of a mark once its tool call is in a transcript."""

from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from coffer.store import event_files, layout, writes
from coffer.store.layout import Store
from coffer.transcripts import message_origins

if TYPE_CHECKING:
    from coffer.app import App


def resolve_pending_marks(app: App) -> bool:
    """Write the origins that are now known. Return whether a recent mark is still pending."""
    return message_origins.resolve_pending_origins(app, "event", partial(_write_origin, app))


def _write_origin(app: App, key: str, message_ref: message_origins.MessageRef) -> bool:
    store_id, _, event_id = key.partition("/")
    for store in dict.fromkeys([Store(app.home, store_id).resolve_redirects(), *layout.list_active_stores(app.home)]):
        if not app.catalog.find_by_id([store], event_id):
            continue
        with writes.lock_for_writing(store) as store:
            file_names = [
                stored_entry.entry.file
                for stored_entry in app.catalog.find_by_id([store], event_id)
                if stored_entry.entry.lane == "events"
            ]
            for file_name in file_names:
                event_files.update_event(
                    store,
                    file_name,
                    partial(replace, thread_id=message_ref.thread.id, message_id=message_ref.message_id),
                )
        if file_names:
            return True
    return False
