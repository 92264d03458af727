"""Resolves the thread and message from which a fact or mark was written, using only the id of its tool call."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec

from coffer import timestamps
from coffer.agents import registry
from coffer.agents.transcript_reader import Role
from coffer.errors import CofferError
from coffer.operation import Caller
from coffer.store import frontmatter, layout, writes
from coffer.store.ids import derive_id, generate_id
from coffer.system import files, state_files
from coffer.text import truncate_line
from coffer.transcripts import threads
from coffer.transcripts.thread_visibility import UNKNOWN_DIRECTORY

if TYPE_CHECKING:
    from coffer.app import App


_PENDING_TIMEOUT_SECONDS = 7 * 86_400
_RECENT_SECONDS = 10
_log = logging.getLogger(__name__)

type OriginKind = Literal["fact", "event"]


class MessageRef(msgspec.Struct, frozen=True):
    thread: threads.IndexedThread
    message_id: str


class MessageQuote(msgspec.Struct, frozen=True):
    """A file in `state/quotes/`: the excerpt that is shown after the message's thread is deleted."""

    agent: str
    partition: str = msgspec.field(name="space")
    role: Role
    time: str
    text: str
    thread: str | None = None
    cwd: str = UNKNOWN_DIRECTORY


class _PendingToolCall(msgspec.Struct, frozen=True):
    """A file in `state/awaited/`: a tool call that has not been found in a transcript yet."""

    kind: str
    key: str
    call_id: str = msgspec.field(name="call")
    created_at: float = msgspec.field(name="since")


class OriginResolverState:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        """Acquire it before any store lock."""
        self.failed_paths: set[Path] = set()
        """The pending records whose write failure has been logged."""


def identify_agent(caller: Caller) -> str | None:
    """Return the name of the agent whose tool call id is in `caller.meta`, or None."""
    return next(
        (name for name in registry.list_agent_names() if registry.get_adapter(name).get_call_id(caller.meta)), None
    )


def record_pending_origin(app: App, caller: Caller, kind: OriginKind, key: str) -> None:
    """Record that `key` needs its origin once the call of `caller` is in a transcript, also after a restart."""
    agent = identify_agent(caller)
    call_id = registry.get_adapter(agent).get_call_id(caller.meta) if agent else None
    if not isinstance(call_id, str):
        return
    pending = _PendingToolCall(kind, key, call_id[:500], app.clock())
    with suppress(CofferError):  # The call's own write succeeded, so it must not be reported as failed.
        files.replace_file(app.home / f"state/awaited/{generate_id()}.json", msgspec.json.encode(pending))
    app.jobs.transcripts.wake()


def resolve_fact_origins(app: App) -> bool:
    """Write the origins of facts that are now known. Return whether a recent fact is still pending."""
    return resolve_pending_origins(app, "fact", partial(_write_fact_origin, app))


def resolve_pending_origins(app: App, kind: OriginKind, write_origin: Callable[[str, MessageRef], bool]) -> bool:
    """Call `write_origin(key, message_ref)` for each pending record of `kind` whose call is in a transcript.

    A record is deleted when `write_origin` returns True, or after `_PENDING_TIMEOUT_SECONDS` if its call or entry is
    still missing. Return whether a recent record is still pending. Do not hold a store lock.
    """
    state = app.origin_resolver
    has_recent = False
    with state.lock:
        for path in sorted((app.home / "state/awaited").glob("*.json")):
            try:
                pending = msgspec.json.decode(files.read_bytes(path) or b"", type=_PendingToolCall)
                if pending.kind != kind:
                    continue
                message_ref = _find_call_message(app, pending.call_id)
                age_seconds = app.clock() - pending.created_at
                if (message_ref and write_origin(pending.key, message_ref)) or age_seconds >= _PENDING_TIMEOUT_SECONDS:
                    files.remove_file(path)
                elif age_seconds < _RECENT_SECONDS:
                    has_recent = True
            except (CofferError, msgspec.DecodeError) as error:
                if path not in state.failed_paths:
                    state.failed_paths.add(path)
                    _log.warning("cannot write the pending origin %s, will retry: %s", path.name, error)
    return has_recent


def _write_fact_origin(app: App, fact_id: str, message_ref: MessageRef) -> bool:
    """Write the origin of `fact_id`, and return whether the fact exists.

    The quote is written under the store lock, so that it cannot outlive an erased fact.
    """
    for store in layout.list_active_stores(app.home):
        if not app.catalog.find_by_id([store], fact_id):
            continue
        with writes.lock_for_writing(store) as store:
            if stored_entries := app.catalog.find_by_id([store], fact_id):
                fields = {"origin_session_id": record_origin(app, message_ref.thread, message_ref.message_id)}
                for stored_entry in stored_entries:
                    writes.edit_file(store, stored_entry.entry.file, partial(_update_frontmatter, fields=fields))
                return True
    return False


def _update_frontmatter(text: str, fields: dict[str, str]) -> str:
    if not text:
        raise files.FileChangedError("The fact's file was deleted or emptied concurrently.")
    return frontmatter.update_document(text, fields)


def record_origin(app: App, thread: threads.IndexedThread, message_id: str) -> str:
    """Save a quote of the message, which outlives the thread, and return the origin `<thread id>#<message id>`."""
    for message in threads.get_message_context(app, thread.id, message_id, 0, 0):
        text = truncate_line(message.text, 300)
        quote = MessageQuote(
            thread.agent,
            thread.partition,
            message.role,
            timestamps.format_timestamp(message.time),
            text,
            thread.id,
            thread.cwd,
        )
        files.replace_file(get_quote_path(app, thread.id, message_id), msgspec.json.encode(quote))
    return f"{thread.id}#{message_id}"


def parse_origin(origin: str) -> tuple[str, str | None]:
    """Split `origin` into a thread id and a message id. An origin from another program may have no message id."""
    thread_id, _, message_id = origin.partition("#")
    return thread_id, message_id or None


def load_quote(app: App, thread_id: str, message_id: str) -> MessageQuote | None:
    return state_files.read_json_file(get_quote_path(app, thread_id, message_id), MessageQuote, None)


def get_quote_path(app: App, thread_id: str, message_id: str) -> Path:
    return app.home / f"state/quotes/{derive_id(f'{thread_id}#{message_id}')}.json"


def _find_call_message(app: App, call_id: str) -> MessageRef | None:
    """Return the last message before the call `call_id`, or for a subagent's call, before the subagent started."""
    rows = app.transcript_index.query_rows(
        """SELECT s.thread, coalesce(message, (
            SELECT m.id FROM sources t JOIN messages m ON m.source = t.n
            WHERE t.thread = s.thread AND m.time <= calls.time ORDER BY m.time DESC, position DESC LIMIT 1))
        FROM calls JOIN sources s ON s.n = source WHERE id = ? ORDER BY s.n""",
        (call_id,),
    )
    # A fork copies a call together with its message. A call id with two different messages is ambiguous.
    if len({message_id for _, message_id in rows}) != 1:
        return None
    thread_id, message_id = rows[0]
    if not message_id:
        return None
    return next((MessageRef(thread, message_id) for thread in threads.list_indexed_threads(app, [thread_id])), None)
