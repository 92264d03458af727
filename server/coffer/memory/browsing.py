"""Queries for editors: across several stores, and by the file or identifier that an entry mentions."""

import heapq
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from coffer import timestamps
from coffer.memory import catalog_queries, catalog_schema, text_validation
from coffer.memory.catalog import SearchResult, StoredEntry
from coffer.memory.facts import FactReply, NonNegativeInt, to_fact_reply
from coffer.operation import Caller, Reply
from coffer.projects import access
from coffer.projects.resolver import Project
from coffer.store import file_content, layout, rule_files
from coffer.store.layout import Store

if TYPE_CHECKING:
    from coffer.app import App


class MentionsReply(Reply, kw_only=True):
    total: int
    facts: list[FactReply]


def list_mentioning_facts(app: App, caller: Caller, *, name: str, limit: NonNegativeInt = 50) -> MentionsReply:
    """Return the project and global memories and rules that mention the file or identifier `name`."""
    project = access.find_project(app, caller)
    name = text_validation.validate_query(name).strip()
    path = os.path.join(caller.cwd or "/", name)
    names = [name]
    if os.path.lexists(path):
        names += get_file_aliases(project, path)
    stores = access.list_readable_stores(app, project, None)
    app.catalog.refresh_stores(stores)
    matches = catalog_queries.find_mentions(app.catalog, stores, names, min(limit, 2**31))
    return MentionsReply(total=matches.total, facts=[*map(to_fact_reply, matches.items)])


def get_file_aliases(project: Project | None, path: str) -> list[str]:
    """Return the names by which a memory may mention `path`: its relative path, absolute path and base name.

    The base name is omitted if it has no dot, or if the checkout root has a file with that name.
    """
    path = os.path.normpath(path)
    if not project:
        return [path]
    root_prefix = f"{project.repo.checkout}/"
    if not path.startswith(root_prefix):
        path = os.path.realpath(path)
    if not path.startswith(root_prefix):
        return [path]
    aliases = [path.removeprefix(root_prefix), path]
    base_name = os.path.basename(path)
    if "." in base_name and not os.path.lexists(root_prefix + base_name):
        aliases.append(base_name)
    return aliases


def search_with_prefix(app: App, stores: Sequence[Store], query: str, limit: int) -> list[SearchResult]:
    """Search `stores`, matching the last word of `query` as a prefix. A blank query returns the newest memories."""
    if query.strip():
        return app.catalog.search_passages(
            stores,
            text_validation.validate_query(query),
            limit=limit,
            embedder=app.embedders.get_embedder(),
            prefix=True,
        )
    stored_entries = [
        *app.catalog.list_entries(stores, "knowledge", limit),
        *app.catalog.list_entries(stores, "journal", limit),
    ]
    now = app.clock()
    newest = heapq.nlargest(
        limit, stored_entries, key=lambda stored_entry: timestamps.rank_timestamp(stored_entry.entry.updated, now)
    )
    return [*map(_to_search_result, newest)]


def list_knowledge_entries(app: App, store: Store, limit: int, offset: int = 0) -> list[StoredEntry]:
    """Return one page of the knowledge lane: the topics by file name, then the inbox, newest first."""
    topic_files = catalog_queries.list_topic_files(app.catalog, store)
    page_files = topic_files[offset : offset + limit]
    topics = [topic for name in page_files for topic in app.catalog.list_file_entries(store, name)]
    inbox_offset = max(offset - len(topic_files), 0)
    return topics + catalog_queries.list_inbox_entries(app.catalog, store, limit - len(topics), inbox_offset)


def list_sorted_rules(app: App, store: Store) -> list[StoredEntry]:
    stored_entries = app.catalog.list_entries([store], "rules")
    return sorted(
        stored_entries,
        key=lambda stored_entry: (
            stored_entry.entry.file != rule_files.MAIN_RULES_FILE,
            stored_entry.entry.file,
            stored_entry.entry.line,
        ),
    )


def count_lane_entries(app: App, store: Store, lane: str) -> int:
    """Return the number of entries in `lane`, or of change log lines if `lane` is not a lane name."""
    if lane in layout.LANES:
        return app.catalog.count_entries(store, lane)
    return sum(1 for line in file_content.load_content(store, layout.CHANGE_LOG_FILE).text.split("\n") if line.strip())


def resolve_entry_id(app: App, stores: Sequence[Store], id: str) -> StoredEntry | None:
    """Return the entry with `id`. The id of an organized note resolves to its topic or rule."""
    stored_entries = [*app.catalog.find_by_id(stores, id), *app.catalog.find_linked_entries(stores, "holds", id)]
    return min(stored_entries, key=lambda stored_entry: stored_entry.entry.lane == "superseded", default=None)


def _to_search_result(stored_entry: StoredEntry) -> SearchResult:
    entry = stored_entry.entry
    metadata = catalog_schema.PassageMetadata(entry.title, entry.line, entry.end_line, entry.updated, entry.paths)
    return SearchResult(stored_entry.store, entry.file, entry.id, entry.text, 0, metadata)
