"""Access control for events.

`state/event-scopes.json` retains the scope of each event after its transcript is deleted. It is not synced.
"""

import threading
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING

import msgspec

from coffer.events import timeline
from coffer.events.timeline import EventSet
from coffer.operation import Caller
from coffer.store import layout
from coffer.store.ids import GLOBAL_ID
from coffer.store.layout import Store
from coffer.system import state_files
from coffer.transcripts import partitions
from coffer.transcripts.thread_visibility import UNKNOWN_DIRECTORY, ThreadScope, ThreadVisibility, get_indexed_scopes

if TYPE_CHECKING:
    from coffer.app import App


_STATE_FILE = "event-scopes"


class _ScopeFile(msgspec.Struct, frozen=True):
    scopes: dict[str, ThreadScope] = {}
    """Keyed by thread id, or by event id for a mark."""


class RecordedScopes:
    def __init__(self, app: App) -> None:
        self.lock = threading.Lock()
        self.scopes = state_files.read_state_file(app.home, _STATE_FILE, _ScopeFile).scopes


def record_scopes(app: App, scopes: Mapping[str, ThreadScope | None]) -> None:
    """Persist `scopes`, which are keyed by thread id or event id. A value of None removes the key."""
    recorded = app.event_scopes
    with recorded.lock:
        if any(recorded.scopes.get(key) != scope for key, scope in scopes.items()):
            updated = {key: scope for key, scope in {**recorded.scopes, **scopes}.items() if scope}
            state_files.write_state_file(app.home, _STATE_FILE, _ScopeFile(updated))
            recorded.scopes = updated


def record_indexed_scopes(app: App) -> None:
    """Persist the current scope of each indexed thread that has an event."""
    rows = timeline.load_event_set(app, layout.list_active_stores(app.home)).rows
    if thread_ids := {row.event.thread_id for row in rows}:
        scopes = {
            thread_id: scope
            for thread_id, scope in get_indexed_scopes(app).items()
            if thread_id in thread_ids and scope.partition != partitions.SKIPPED_PARTITION
        }
        record_scopes(app, scopes)


def load_visible_events(app: App, caller: Caller, stores: Sequence[Store]) -> EventSet:
    """Return the events of `stores` that `caller` may see. Groups and counts cover only those events."""
    event_set = timeline.load_event_set(app, stores)
    visibility = ThreadVisibility(app, caller)
    if visibility.is_unrestricted:
        return event_set
    recorded = app.event_scopes.scopes
    get_default_scope = cache(_get_default_scope)
    hidden_ids: list[str] = []
    for (agent, thread_id, store_id), event_ids in event_set.ids_by_source.items():
        thread_scope = recorded.get(thread_id or "")
        if thread_scope or recorded.keys().isdisjoint(event_ids):
            if not visibility.is_visible(agent, thread_id, thread_scope or get_default_scope(store_id)):
                hidden_ids += event_ids
            continue
        # A mark has its own scope until its thread is known.
        for event_id in event_ids:
            if not visibility.is_visible(agent, thread_id, recorded.get(event_id) or get_default_scope(store_id)):
                hidden_ids.append(event_id)
    return event_set.exclude_events(frozenset(hidden_ids))


def _get_default_scope(store_id: str) -> ThreadScope:
    """Return the scope of an event whose thread this machine has not seen. A global event is in no partition."""
    return ThreadScope(UNKNOWN_DIRECTORY, UNKNOWN_DIRECTORY if store_id == GLOBAL_ID else store_id)
