"""Operations that return a message with its context, and open it in an editor."""

from pathlib import Path
from typing import TYPE_CHECKING
from urllib import parse

import msgspec

from coffer import timestamps
from coffer.agents.transcript_reader import Role
from coffer.errors import NotFoundError
from coffer.events import queries
from coffer.memory import facts
from coffer.operation import Caller, Reply
from coffer.projects import access
from coffer.store import layout, usage_log
from coffer.text import truncate_line
from coffer.transcripts import message_origins, threads
from coffer.transcripts.operations import MessageReply, can_access_partition, to_message_reply
from coffer.transcripts.thread_visibility import ThreadScope, ThreadVisibility

if TYPE_CHECKING:
    from coffer.app import App


_NEIGHBOR_COUNT = 2
_MAX_NEIGHBOR_CHARS = 600
_MAX_MESSAGE_CHARS = 8000


class TeleportReply(Reply, kw_only=True):
    opened: bool
    uri: str
    messages: list[MessageReply]
    note: str | None = None


class EntryOriginReply(Reply, kw_only=True):
    thread_id: str
    message_id: str | None = None


def format_thread_uri(thread_id: str, message_id: str | None = None) -> str:
    fragment = f"#{parse.quote(message_id, safe='')}" if message_id else ""
    return f"coffer:/threads/{parse.quote(thread_id, safe='')}.md{fragment}"


def teleport_to_message(
    app: App, caller: Caller, *, thread_id: str, message_id: str, open: bool = True
) -> TeleportReply:
    """Return a message and its neighbors, and show it in an editor if `open` is set and one is connected.

    If the message no longer exists, return its saved quote.
    """
    thread = next(
        (
            candidate
            for candidate in threads.list_indexed_threads(app, [thread_id])
            if can_access_partition(app, caller, candidate.partition)
        ),
        None,
    )
    context_messages = (
        threads.get_message_context(app, thread_id, message_id, _NEIGHBOR_COUNT, _NEIGHBOR_COUNT) if thread else []
    )
    usage_log.record_signal(app.home, "teleports" if context_messages else "failed_teleports")
    if thread and context_messages:
        messages = [
            _truncate_message(
                to_message_reply(message),
                _MAX_MESSAGE_CHARS if message.id == message_id else _MAX_NEIGHBOR_CHARS,
            )
            for message in context_messages
        ]
        opened = open and _show_in_editor(app, caller, thread, message_id)
        return TeleportReply(opened=opened, uri=format_thread_uri(thread_id, message_id), messages=messages)
    if saved_quote := _find_saved_quote(app, caller, thread_id, message_id):
        note = "The thread or this message no longer exists. This is the saved quote."
        return TeleportReply(
            opened=False, uri=format_thread_uri(thread_id, message_id), messages=[saved_quote], note=note
        )
    if not thread:
        raise threads.make_not_found_error(app, thread_id)
    raise NotFoundError(
        f"The thread {thread_id} has no message {truncate_line(message_id, 100)!r}. Search the messages to get an id.",
        code="MESSAGE_NOT_FOUND",
    )


def get_entry_origin(app: App, caller: Caller, *, id: str, store: str | None = None) -> EntryOriginReply:
    """Return the origin of the fact or journal entry `id`, also after the fact was merged into a topic."""
    message_origins.resolve_fact_origins(app)
    stores = [access.find_store_by_name(app, caller, store)] if store else layout.list_active_stores(app.home)
    stored_entries = app.catalog.find_by_id(stores, id) if access.can_access_all_stores(app, caller) else []
    entries = [
        stored_entry.entry
        for stored_entry in stored_entries or [facts.find_fact(app, caller, id, store, ("knowledge", "journal"))]
    ]
    origin = next((entry.origin for entry in entries if entry.origin), None)
    if not origin:
        raise NotFoundError(f"The thread in which {id} was written is not known.", code="NO_ORIGIN")
    thread_id, message_id = message_origins.parse_origin(origin)
    return EntryOriginReply(thread_id=thread_id, message_id=message_id)


def _find_saved_quote(app: App, caller: Caller, thread_id: str, message_id: str) -> MessageReply | None:
    quote = message_origins.load_quote(app, thread_id, message_id)
    if quote and ThreadVisibility(app, caller).is_visible(
        quote.agent, thread_id, ThreadScope(quote.cwd, quote.partition)
    ):
        return MessageReply(id=message_id, role=quote.role, time=quote.time, text=quote.text)
    if event := queries.find_event_by_message(app, caller, thread_id, message_id):
        role: Role = "user" if event.track == "human" else "assistant"
        return MessageReply(
            id=message_id, role=role, time=timestamps.format_timestamp(event.timestamp), text=event.summary
        )
    return None


def _truncate_message(message: MessageReply, max_chars: int) -> MessageReply:
    return (
        message
        if len(message.text) <= max_chars
        else msgspec.structs.replace(message, text=message.text[:max_chars] + "…")
    )


def _show_in_editor(app: App, caller: Caller, thread: threads.IndexedThread, message_id: str) -> bool:
    """Show the message in an editor of the thread's project or the caller's. Return whether one did."""
    project = access.find_project(app, caller)
    stores = [store for store in (thread.store, project.store if project else None) if store]
    editor = app.editors.find_editor(stores, None if thread.store else Path(thread.cwd))
    return editor is not None and editor.show_uri(format_thread_uri(thread.id, message_id))


def teleport_to_event(app: App, caller: Caller, *, id: str, store: str | None = None) -> TeleportReply:
    rows, _ = queries.find_event_rows(app, caller, id, store)
    event = rows[0].event
    if not event.thread_id or not event.message_id:
        usage_log.record_signal(app.home, "failed_teleports")
        raise NotFoundError(f"The message in which the event {event.id} was marked is not known.", code="NO_ORIGIN")
    return teleport_to_message(app, caller, thread_id=event.thread_id, message_id=event.message_id)
