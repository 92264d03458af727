"""Computes whether a group of repeated events is resolved."""

from typing import TYPE_CHECKING

from coffer.events.timeline import EventGroup, EventSet
from coffer.store import layout
from coffer.store.event_files import Event, Resolution

if TYPE_CHECKING:
    from coffer.app import App


def is_resolved(app: App, event_set: EventSet, group: EventGroup) -> bool:
    """Return whether `group` has a link whose target exists, with no later recurrence for any agent."""
    links = {link for row in group.rows for link in row.event.related_harness}
    if not links:
        return False
    repeats = [row.event for row in event_set.unfiltered.confident if row.cluster_key == group.rows[0].cluster_key]
    return any(
        not any(_is_recurrence(event, link) for event in repeats) and _has_target(app, event_set, link)
        for link in links
    )


def _is_recurrence(event: Event, link: Resolution) -> bool:
    # A linked event can be later than `link.time`, which is in whole seconds and for a commit is the commit's time.
    return event.timestamp > link.time and all(event_link.key != link.key for event_link in event.related_harness)


def _has_target(app: App, event_set: EventSet, link: Resolution) -> bool:
    """Return whether the target of `link` exists. Only rules are checked: other targets may be on another machine."""
    stores = [*event_set.stores, layout.get_global_store(app.home)]
    return link.kind != "rule" or any(
        stored_entry.entry.lane == "rules" for stored_entry in app.catalog.find_by_id(stores, link.ref)
    )
