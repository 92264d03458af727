"""Every route under `/api/v1`."""

from typing import Literal

import msgspec

from coffer.agents.operations import get_start_context
from coffer.app import App
from coffer.deletion.operations import clear_facts, delete_fact
from coffer.events import resolutions
from coffer.events.operations import list_timeline_events
from coffer.memory import facts, handoffs, lanes, recall, stores
from coffer.operation import Caller
from coffer.organizer import merge_operations
from coffer.organizer.operations import distill_threads, organize_inbox, reorganize_topics
from coffer.projects import access
from coffer.rest.route import RestRoute
from coffer.transcripts.operations import end_thread, list_threads


class AddFactReply(facts.FactReply, kw_only=True):
    status: Literal["created", "exists"]


def add_fact(app: App, caller: Caller, *, store: str, text: str, mask: bool = True) -> AddFactReply:
    """Remember `text` in `store`, and return the full fact with its file path, unlike the short reply to agents."""
    remember_reply = facts.remember_fact(app, caller, text=text, store=store, mask=mask)
    entries = app.catalog.find_by_id([access.find_store_by_name(app, caller, store)], remember_reply.id)
    entry = entries[0] if entries else facts.find_fact(app, caller, remember_reply.id, store)
    fact = facts.to_fact_reply(entry, remember_reply.note)
    return AddFactReply(**msgspec.structs.asdict(fact), status=remember_reply.status)


_STORE_PATH = "/memory_stores/{name}"
_AGENT_PATH = "/agents/{name}"

ROUTES = [
    RestRoute("stores_listing", "GET", "/memory_stores", stores.list_stores, "List the stores"),
    RestRoute(
        "merging_scan",
        "POST",
        "/memory_stores/merge_scan",
        merge_operations.scan_duplicate_stores,
        "Propose stores to merge",
    ),
    RestRoute(
        "merging_merge", "POST", "/memory_stores/merge", merge_operations.merge_stores, "Merge one store into another"
    ),
    RestRoute("stores_get", "GET", _STORE_PATH, stores.get_store, "Describe a store"),
    RestRoute("stores_set_label", "PATCH", _STORE_PATH, stores.set_store_label, "Set or clear a store's label"),
    RestRoute(
        "stores_metrics", "GET", f"{_STORE_PATH}/metrics", stores.get_store_metrics, "Count a store's facts and bytes"
    ),
    RestRoute("lanes_read_rules", "GET", f"{_STORE_PATH}/rules", lanes.read_rules, "Read the rules"),
    RestRoute(
        "lanes_read_journal", "GET", f"{_STORE_PATH}/journal", lanes.read_journal, "Read the journal, newest first"
    ),
    RestRoute(
        "handoffs_listing", "GET", f"{_STORE_PATH}/handoff", handoffs.list_handoffs, "Read each branch's handoff"
    ),
    RestRoute(
        "lanes_read_log",
        "GET",
        f"{_STORE_PATH}/consolidation-log",
        lanes.read_change_log,
        "Read the change log, newest first",
    ),
    RestRoute("recall_recall", "POST", f"{_STORE_PATH}/recall", recall.recall_memories, "Search a store"),
    RestRoute(
        "organizing_organize", "POST", f"{_STORE_PATH}/organize", organize_inbox, "Organize the inbox into topics"
    ),
    RestRoute("organizing_reorg", "POST", f"{_STORE_PATH}/reorg", reorganize_topics, "Reorganize the topics"),
    RestRoute("facts_listing", "GET", f"{_STORE_PATH}/facts", facts.list_facts, "List facts and topics, newest first"),
    RestRoute("routes_add_fact", "POST", f"{_STORE_PATH}/facts", add_fact, "Add a fact"),
    RestRoute("trash_clear", "DELETE", f"{_STORE_PATH}/facts", clear_facts, "Move all facts and topics to the trash"),
    RestRoute("facts_get", "GET", f"{_STORE_PATH}/facts/{{id}}", facts.get_fact, "Read a fact"),
    RestRoute("facts_edit", "PATCH", f"{_STORE_PATH}/facts/{{id}}", facts.edit_fact, "Replace a fact's text"),
    RestRoute("trash_delete", "DELETE", f"{_STORE_PATH}/facts/{{id}}", delete_fact, "Move a fact to the trash"),
    RestRoute(
        "sessions_context",
        "GET",
        f"{_AGENT_PATH}/session-context",
        get_start_context,
        "Read an agent's start context",
    ),
    RestRoute(
        "transcripts_listing",
        "GET",
        f"{_AGENT_PATH}/transcripts",
        list_threads,
        "List an agent's threads",
    ),
    RestRoute(
        "distilling_distill",
        "POST",
        f"{_AGENT_PATH}/transcripts/distill",
        distill_threads,
        "Distill threads into the journal",
    ),
    RestRoute(
        "sessions_end",
        "POST",
        f"{_AGENT_PATH}/sessions/{{id}}/end",
        end_thread,
        "Report that a thread has ended",
        id_argument="thread_id",
    ),
    RestRoute("events_listing", "GET", "/events", list_timeline_events, "List events, newest first"),
    RestRoute(
        "resolutions_resolve",
        "POST",
        "/events/{id}/resolutions",
        resolutions.resolve_event,
        "Link an event to its resolution",
        id_argument="event_id",
    ),
    RestRoute(
        "resolutions_remove_link",
        "DELETE",
        "/events/{id}/resolutions",
        resolutions.remove_link,
        "Remove an event's link",
        id_argument="event_id",
    ),
]
