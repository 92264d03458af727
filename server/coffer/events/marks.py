"""Creates the events that agents declare with `coffer__mark_event`."""

from typing import TYPE_CHECKING

from coffer.agents import registry
from coffer.events import event_visibility
from coffer.events.queries import normalize_client_name
from coffer.operation import Caller
from coffer.store import event_files, ids, writes
from coffer.store.event_files import Event, Mark, Trigger
from coffer.store.layout import Store
from coffer.transcripts import message_origins
from coffer.transcripts.thread_visibility import ThreadScope

if TYPE_CHECKING:
    from coffer.app import App


_TRIGGERS: dict[Mark, Trigger] = {
    "self_brake": "agent_brake",
    "capability_gap": "agent_request",
    "repeated_need": "agent_request",
    "coordinate_correction": "self_fix",
    "scope_correction": "self_fix",
}


def get_caller_scope(app: App, caller: Caller) -> ThreadScope | None:
    """Return the scope of a mark made by `caller`, which applies until its thread is known."""
    return ThreadScope(caller.cwd, app.transcript_index.resolve_caller_partition(caller.cwd)) if caller.cwd else None


def create_mark(
    app: App,
    caller: Caller,
    store: Store,
    mark_type: Mark,
    summary: str,
    evidence: str | None,
    *,
    owner: str,
    scope: ThreadScope | None,
) -> Event:
    """Write the mark now. Its thread and message are added later, because the transcript may lag behind the call."""
    event = _find_retried_mark(app, caller, store, mark_type, summary) or Event(
        id=ids.generate_id(),
        owner=owner,
        type=mark_type,
        trigger=_TRIGGERS.get(mark_type, "lesson"),
        cognitive_transition=mark_type,
        confidence="high",
        agent=message_origins.identify_agent(caller) or _infer_agent_name(caller.client),
        timestamp=app.clock(),
        evidence=evidence,
        summary=summary,
    )
    event_visibility.record_scopes(app, {event.id: scope})
    file_name = event_files.get_event_file_name(event)
    if not store.get_path(file_name).exists():
        writes.write_file(store, file_name, event_files.render_event(event), expected_content=None)
    message_origins.record_pending_origin(app, caller, "event", f"{store.id}/{event.id}")
    return event


def _find_retried_mark(app: App, caller: Caller, store: Store, mark_type: Mark, summary: str) -> Event | None:
    """Return the mark that an earlier attempt of this call created. The relay resends a call after a crash."""
    if isinstance(first_sent_at := caller.meta.get("coffer/first-sent"), float):
        for stored_entry in app.catalog.find_by_text([store], summary):
            if (
                stored_entry.entry.lane == "events"
                and stored_entry.entry.title == mark_type
                and stored_entry.entry.created > first_sent_at - 0.002
            ):
                return event_files.entry_to_event(stored_entry.entry)
    return None


def _infer_agent_name(client_name: str) -> str:
    for agent_name in registry.list_agent_names():
        if normalize_client_name(client_name).startswith(agent_name):
            return agent_name
    return " ".join(client_name.split()) or "unknown"
