"""Sorts and groups the owner's events, and caches them until the events lane of a store changes."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Literal

import msgspec
from cachetools import LRUCache

from coffer.events import owner
from coffer.events.groups import EventClusterer
from coffer.store import event_files, writes
from coffer.store.entries import Entry
from coffer.store.event_files import Event
from coffer.store.layout import Store

if TYPE_CHECKING:
    from coffer.app import App


_decode_entry = msgspec.msgpack.Decoder(Entry).decode

type EventSelection = Literal["usual", "all", "low", "dismissed"]


class EventRow(msgspec.Struct, frozen=True, gc=False):
    event: Event
    store: Store
    file: str
    cluster_key: str
    """Equal for events with similar summaries or the same magic word."""
    group_key: str
    """Equal for events with the same `cluster_key` and agent."""


class EventGroup(msgspec.Struct, frozen=True):
    """The events of one cluster and one agent, from several threads."""

    rows: list[EventRow]
    thread_count: int


class FilteredEvents(msgspec.Struct, frozen=True):
    """The result of a filter, partitioned by confidence and dismissal."""

    confident: list[EventRow]
    low_confidence: list[EventRow]
    active: list[EventRow]
    """The union of `confident` and `low_confidence`."""
    dismissed: list[EventRow]
    groups: list[EventGroup]
    """Each complete group that shares a key with a confident event, largest first."""

    def get_rows(self, selection: EventSelection) -> list[EventRow]:
        rows_by_selection = {
            "usual": self.confident,
            "all": self.active,
            "low": self.low_confidence,
            "dismissed": self.dismissed,
        }
        return rows_by_selection[selection]


class EventSet:
    """The events of `stores`, newest first."""

    def __init__(self, stores: Sequence[Store], rows: Sequence[EventRow]) -> None:
        self.stores = stores
        self.by_id: dict[str, EventRow] = {}
        for row in rows:
            # After a store merge or a manual copy, two files can contain the same event.
            if duplicate := self.by_id.get(row.event.id):
                row = msgspec.structs.replace(duplicate, event=event_files.merge_events(duplicate.event, row.event))
            self.by_id[row.event.id] = row
        self.rows = sorted(self.by_id.values(), key=attrgetter("event.timestamp"))[::-1]
        self._groups = _group_rows(self.rows)
        self.unfiltered = self.classify_rows(self.rows)
        self._cached_subset: tuple[frozenset[str], EventSet] | None = None

    def exclude_events(self, event_ids: frozenset[str]) -> EventSet:
        """Return an event set without `event_ids`. The last result is cached."""
        if not event_ids:
            return self
        subset = self._cached_subset
        if not subset or subset[0] != event_ids:
            rows = [row for event_id, row in self.by_id.items() if event_id not in event_ids]
            subset = self._cached_subset = event_ids, EventSet(self.stores, rows)
        return subset[1]

    @cached_property
    def by_rule(self) -> dict[str, list[EventRow]]:
        """The active events that are linked to each rule, keyed by rule id."""
        rows_by_rule = defaultdict(list)
        for row in self.unfiltered.active:
            for link in row.event.related_harness:
                if link.kind == "rule":
                    rows_by_rule[link.ref].append(row)
        return dict(rows_by_rule)

    @cached_property
    def ids_by_source(self) -> dict[tuple[str, str | None, str], list[str]]:
        """The event ids for each agent, thread id and store id."""
        event_ids = defaultdict(list)
        for row in self.rows:
            event_ids[row.event.agent, row.event.thread_id, row.store.id].append(row.event.id)
        return dict(event_ids)

    def classify_rows(self, rows: list[EventRow]) -> FilteredEvents:
        active_rows = [row for row in rows if not row.event.dismissed]
        confident_rows = [row for row in active_rows if row.event.confidence != "low"]
        group_keys = {row.group_key for row in confident_rows}
        return FilteredEvents(
            confident=confident_rows,
            low_confidence=[row for row in active_rows if row.event.confidence == "low"],
            active=active_rows,
            dismissed=[row for row in rows if row.event.dismissed],
            groups=[group for key, group in self._groups.items() if key in group_keys],
        )

    def get_group_rows(self, row: EventRow) -> list[EventRow]:
        """Return the rows of the group of `row`, newest first, or `[row]` if it is in no group."""
        return self._groups[row.group_key].rows if _is_groupable(row.event) and row.group_key in self._groups else [row]


def _is_groupable(event: Event) -> bool:
    return event.confidence != "low" and not event.dismissed


def _group_rows(rows: Sequence[EventRow]) -> dict[str, EventGroup]:
    """Return the groups by key, largest first. A mark without a thread id is assumed to be from another thread."""
    rows_by_key = defaultdict(list)
    for row in rows:
        if _is_groupable(row.event):
            rows_by_key[row.group_key].append(row)
    repeated_keys = [key for key, group_rows in rows_by_key.items() if len(group_rows) > 1]
    groups = {}
    for key in sorted(repeated_keys, key=lambda key: -len(rows_by_key[key])):
        thread_ids = {row.event.thread_id for row in rows_by_key[key]}
        if len(thread_ids) > 1 or None in thread_ids:
            groups[key] = EventGroup(rows_by_key[key], len(thread_ids - {None}))
    return groups


class EventCache:
    def __init__(self, app: App) -> None:
        self._app = app
        self._lock = threading.Lock()
        self._clusterer = EventClusterer()
        self._rows_by_store: dict[Store, tuple[object, dict[bytes, EventRow]]] = {}
        self._event_sets: LRUCache[tuple[object, ...], tuple[object, EventSet]] = LRUCache(16)

    def load_rows(self, stores: Sequence[Store]) -> list[dict[bytes, EventRow]]:
        versions = self._app.catalog.get_lane_versions(stores, "events")
        return [self._load_store_rows(store, version) for store, version in zip(stores, versions, strict=True)]

    def get_event_set(self, stores: Sequence[Store]) -> EventSet:
        rows_per_store = self.load_rows(stores)
        current_owner = owner.get_current_owner(self._app) if any(rows_per_store) else None
        with self._lock:
            cached = self._event_sets.get(tuple(stores))
            # An unchanged store returns the identical dict, so this comparison is fast.
            if not cached or cached[0] != (current_owner, rows_per_store):
                rows = [
                    row
                    for store_rows in rows_per_store
                    for row in store_rows.values()
                    if row.event.owner == current_owner
                ]
                cached = self._event_sets[tuple(stores)] = (current_owner, rows_per_store), EventSet(stores, rows)
            return cached[1]

    def _load_store_rows(self, store: Store, version: object) -> dict[bytes, EventRow]:
        cached_version, rows = self._rows_by_store.get(store, (None, {}))
        if cached_version != version:
            blobs = self._app.catalog.list_encoded_entries(store, "events")
            with self._lock:
                rows = {blob: rows.get(blob) or self._make_row(store, _decode_entry(blob)) for blob in blobs}
                self._rows_by_store[store] = version, rows
        return rows

    def _make_row(self, store: Store, entry: Entry) -> EventRow:
        event = event_files.entry_to_event(entry)
        cluster_key = self._clusterer.assign_cluster(event)
        return EventRow(event, store, entry.file, cluster_key, f"{event.agent}\n{cluster_key}")


def load_event_set(app: App, stores: Sequence[Store]) -> EventSet:
    """Return all of the owner's events in `stores`. To show them to a caller, use `load_visible_events`."""
    return app.event_cache.get_event_set(stores)


def list_event_owners(app: App, stores: Sequence[Store]) -> list[str]:
    """Return the owner of each event in `stores`, including the events of other owners."""
    return [row.event.owner for rows in app.event_cache.load_rows(stores) for row in rows.values()]


def update_event(app: App, row: EventRow, edit: Callable[[Event], Event]) -> None:
    """Apply `edit` to each file in the store of `row` that contains its event."""
    with writes.lock_for_writing(row.store) as store:
        for stored_entry in app.catalog.find_by_id([store], row.event.id):
            if stored_entry.entry.lane == "events" and stored_entry.entry.meta["owner"] == row.event.owner:
                event_files.update_event(store, stored_entry.entry.file, edit)
