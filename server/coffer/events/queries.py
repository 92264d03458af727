"""Loads the events that a caller may see, filters them, and resolves event and group ids."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypedDict

from coffer.agents import registry
from coffer.errors import InvalidArgumentError, NotFoundError
from coffer.events import event_scanner
from coffer.events.event_visibility import load_visible_events
from coffer.events.groups import get_word_cluster_key
from coffer.events.timeline import EventRow, EventSet, FilteredEvents
from coffer.memory import text_validation
from coffer.operation import Caller
from coffer.projects import access
from coffer.store import layout
from coffer.store.event_files import Event, Track, Transition
from coffer.store.layout import Store

if TYPE_CHECKING:
    from coffer.app import App


GROUP_ID_PREFIX = "g-"
"""This prefix and an event id identify the group of that event."""
_MIN_SHORT_ID_CHARS = 8
_MAX_SEMANTIC_RESULTS = 20


class AgentEventFilter(TypedDict, total=False):
    """The filters of the MCP tool. A missing key or a value of None matches every event.

    To add a filter, add its key here, its condition to `filter_events`, and its option to the CLI's event options.
    """

    query: str | None
    word: str | None
    type: str | None
    transition: Transition | None
    track: Track | None
    agent: str | None


class EventFilter(AgentEventFilter, total=False):
    """The filters of the CLI, REST and LSP interfaces."""

    group: str | None


EVENT_FILTER_KEYS = tuple(EventFilter.__annotations__)


def load_current_events(app: App, caller: Caller, store: str | None = None, all_projects: bool = False) -> EventSet:
    """Detect pending events, and return the visible events of `store`, or else of the project and the global store.

    Outside a project, the user sees the events of every store.
    """
    current_project = access.find_project(app, caller)
    can_access_all = access.can_access_all_stores(app, caller)
    if all_projects and (store is not None or not can_access_all):
        raise InvalidArgumentError("`all_projects` is available only to the user, and not with `store`. Omit it.")
    use_all_stores = can_access_all and (
        all_projects or store is not None or not current_project or caller.actor == "agent"
    )
    stores = access.list_readable_stores(app, current_project, None)
    event_scanner.detect_pending_events(app, layout.list_active_stores(app.home) if use_all_stores else stores)
    # Resolve the stores after detection, because the first event of a project creates its store.
    if store is not None:
        stores = [access.find_store_by_name(app, caller, store)]
    elif use_all_stores:
        stores = layout.list_active_stores(app.home)
    return load_visible_events(app, caller, stores)


def find_event_by_message(app: App, caller: Caller, thread_id: str, message_id: str) -> Event | None:
    """Return a visible event that quotes the message `message_id` of `thread_id`, or None."""
    event_set = load_current_events(app, caller, all_projects=access.can_access_all_stores(app, caller))
    events = (row.event for row in event_set.rows if row.event.message_id == message_id)
    return next((event for event in events if event.thread_id == thread_id), None)


def find_event_rows(
    app: App, caller: Caller, id: str, store: str | None = None, all_projects: bool = False
) -> tuple[list[EventRow], EventSet]:
    """Return the event `id`, or the events of the group `id` newest first, and the event set that contains them.

    Search the caller's default stores first, and then all stores if the caller may access them.
    """
    event_set = load_current_events(app, caller, store, all_projects)
    event_id = id.removeprefix(GROUP_ID_PREFIX)
    if store is None and not _find_rows_by_id(event_set, event_id) and access.can_access_all_stores(app, caller):
        event_set = load_visible_events(app, caller, layout.list_active_stores(app.home))
    row = _resolve_event_id(event_set, event_id)
    rows = event_set.get_group_rows(row) if id.startswith(GROUP_ID_PREFIX) else [row]
    return rows, event_set


def filter_events(app: App, event_set: EventSet, filters: EventFilter) -> FilteredEvents:
    """Return the events of `event_set` that match all `filters`."""
    if all(value is None for value in filters.values()):
        return event_set.unfiltered
    rows = event_set.rows
    if (group_id := filters.get("group")) is not None:
        rows = event_set.get_group_rows(_resolve_event_id(event_set, group_id.removeprefix(GROUP_ID_PREFIX)))
    if (word := filters.get("word")) is not None:
        cluster_key = get_word_cluster_key(word.strip())
        rows = [row for row in rows if row.cluster_key == cluster_key]
    if (event_type := filters.get("type")) is not None:
        event_type = event_type.strip().casefold()
        rows = [row for row in rows if row.event.type.casefold() == event_type]
    if transition := filters.get("transition"):
        rows = [row for row in rows if row.event.cognitive_transition == transition]
    if track := filters.get("track"):
        rows = [row for row in rows if row.event.track == track]
    if (agent := filters.get("agent")) is not None:
        agent = normalize_client_name(agent)
        rows = [row for row in rows if normalize_client_name(row.event.agent) == agent]
    if (query := filters.get("query")) is not None:
        rows = _search_rows(app, event_set.stores, rows, text_validation.validate_query(query))
    return event_set.classify_rows(rows)


def normalize_client_name(name: str) -> str:
    """Normalize an agent name that may contain spaces, as the name of an MCP client can."""
    return registry.normalize_agent_name(name.replace(" ", "_"))


def _search_rows(app: App, stores: Sequence[Store], rows: list[EventRow], query: str) -> list[EventRow]:
    """Return the `rows` that contain every word of `query`, or else the best search matches in rank order."""
    matching_rows = rows
    for word in set(query.casefold().split()):
        matching_rows = [
            row
            for row in matching_rows
            if word in f"{row.event.type} {row.event.summary} {row.event.evidence or ''}".casefold()
        ]
    if matching_rows or not rows:
        return matching_rows
    rows_by_id = {row.event.id: row for row in rows}
    matches = app.catalog.search_passages(
        stores, query, limit=_MAX_SEMANTIC_RESULTS * 10, embedder=app.embedders.get_embedder(), lane="events"
    )
    ranked_ids = dict.fromkeys(match.id for match in matches)
    return [rows_by_id[event_id] for event_id in ranked_ids if event_id in rows_by_id][:_MAX_SEMANTIC_RESULTS]


def _find_rows_by_id(event_set: EventSet, event_id: str) -> list[EventRow]:
    """Return the rows that match `event_id`, which is a full id or an id suffix as the CLI prints it."""
    if row := event_set.by_id.get(event_id):
        return [row]
    suffix = event_id.strip().upper()
    return (
        [row for row in event_set.rows if row.event.id.upper().endswith(suffix)]
        if len(suffix) >= _MIN_SHORT_ID_CHARS
        else []
    )


def _resolve_event_id(event_set: EventSet, event_id: str) -> EventRow:
    match _find_rows_by_id(event_set, event_id):
        case [row]:
            return row
        case []:
            message = f"There is no event with the id {event_id[:100]!r}. List the events to get an id."
            raise NotFoundError(message, code="EVENT_NOT_FOUND")
        case rows:
            matching_ids = [row.event.id for row in rows]
            raise InvalidArgumentError(
                f"{event_id!r} matches {', '.join(matching_ids)}. Pass the full id.", code="AMBIGUOUS_ID"
            )
