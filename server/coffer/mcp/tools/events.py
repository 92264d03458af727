"""The tools that mark, list and resolve events."""

from typing import Annotated, Unpack, cast

from msgspec import Meta

from coffer.app import App
from coffer.events import resolutions
from coffer.events.operations import ListEventsReply, MarkEventReply, create_marked_event, list_timeline_events
from coffer.events.queries import AgentEventFilter, EventFilter
from coffer.operation import Caller
from coffer.store.event_files import Mark, ResolutionKind


def mark_event(app: App, caller: Caller, *, type: Mark, summary: str, evidence: str | None = None) -> MarkEventReply:
    """Record a turning point of your own in a sentence or two: you stopped yourself, corrected a wrong fact
    (coordinate) or the scope, lacked something, or learned something. Not for routine progress."""
    return create_marked_event(app, caller, type=type, summary=summary, evidence=evidence)


def list_events(
    app: App,
    caller: Caller,
    *,
    all: bool = False,
    limit: Annotated[int, Meta(ge=0, le=200)] = 10,
    offset: Annotated[int, Meta(ge=0)] = 0,
    **filters: Unpack[AgentEventFilter],
) -> ListEventsReply:
    """When the user asks: their corrections (magic words, interrupts) and agents' marks, newest first. `all` adds
    mere mentions. To take the user to one, pass its ids to coffer__teleport."""
    # Models send an empty string for an argument that they don't use.
    nonempty_filters = cast(EventFilter, {key: value for key, value in filters.items() if value})
    return list_timeline_events(
        app, caller, show="all" if all else "usual", limit=limit, offset=offset, groups=3, **nonempty_filters
    )


def resolve_event(
    app: App, caller: Caller, *, event_id: str, kind: ResolutionKind, ref: str
) -> resolutions.ResolveEventReply:
    """Link an event to what changed because of it. `ref`: a commit's hash, a hook's or skill's path, a rule's words."""
    return resolutions.resolve_event(app, caller, event_id=event_id, kind=kind, ref=ref)
