"""The catalog's paginated queries for editors. They run often, so they decode only the requested page."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from coffer.memory.catalog import Catalog, StoredEntry
from coffer.search.index import WouldBlockError
from coffer.store.entries import Entry
from coffer.store.layout import Store

_decode_entry = msgspec.msgpack.Decoder(Entry).decode


class MentionMatches(msgspec.Struct, frozen=True):
    total: int
    items: list[StoredEntry]
    """Rules first, then the other entries, newest first."""


def find_mentions(
    catalog: Catalog, stores: Sequence[Store], names: Sequence[str], limit: int, offset: int = 0
) -> MentionMatches:
    """Return the entries that mention any of the identifiers or paths in `names`. Do not call it on the event loop."""
    return catalog.run_after_refresh(
        stores, lambda: _query_mentions(catalog.index.execute_query, stores, names, limit, offset)
    )


def find_mentions_nowait(catalog: Catalog, stores: Sequence[Store], names: Sequence[str], limit: int) -> MentionMatches:
    """Run `find_mentions` without blocking, for the event loop.

    Raise `WouldBlockError` if the index needs a refresh, a rebuild or the writer lock.
    """
    if not all(map(catalog.is_current, stores)):
        raise WouldBlockError
    return _query_mentions(catalog.index.execute_query_nowait, stores, names, limit, 0)


def _query_mentions(
    execute_query: Callable[[str, Sequence[Any]], list[tuple[Any, ...]]],
    stores: Sequence[Store],
    names: Sequence[str],
    limit: int,
    offset: int,
) -> MentionMatches:
    params = [*(store.id for store in stores), *{name.encode(errors="replace").decode() for name in names}]
    from_clause = f"""FROM links WHERE store IN ({",".join("?" * len(stores))}) AND kind IN ('names', 'needs')
        AND value IN ({",".join("?" * (len(params) - len(stores)))})"""
    [(total,)] = execute_query(f"SELECT count(DISTINCT entry) {from_clause}", params)
    # An entry matches at most twice for each name.
    max_rows = (offset + limit) * 2 * len(names)
    ranked_ids = (
        execute_query(f"SELECT entry {from_clause} ORDER BY rank DESC LIMIT ?", [*params, max_rows]) if total else []
    )
    page = [*dict.fromkeys(ranked_ids)][offset : offset + limit]
    rows = [row for row_id in page for row in execute_query("SELECT store, entry FROM entries WHERE n = ?", row_id)]
    return MentionMatches(
        total, [StoredEntry(Store(stores[0].home, store_id), _decode_entry(blob)) for store_id, blob in rows]
    )


def list_topic_files(catalog: Catalog, store: Store) -> list[str]:
    """Return the file names of the topics in `store`. The two name ranges skip the inbox, which may be large."""
    sql = "SELECT name FROM entries WHERE store = ? AND name > ? AND name < ? AND name NOT GLOB '*/*/*' ORDER BY name"
    ranges = ("knowledge/", "knowledge/inbox/"), ("knowledge/inbox0", "knowledge0")
    return catalog.run_after_refresh(
        [store],
        lambda: [name for bounds in ranges for (name,) in catalog.index.execute_query(sql, (store.id, *bounds))],
    )


def list_inbox_entries(catalog: Catalog, store: Store, limit: int, offset: int) -> list[StoredEntry]:
    """Return one page of the knowledge entries that are not topics, newest first."""
    sql = """SELECT entry FROM entries WHERE store = ? AND lane = 'knowledge' AND name GLOB '*/*/*'
        ORDER BY time DESC, name DESC LIMIT ? OFFSET ?"""
    rows = catalog.run_after_refresh([store], lambda: catalog.index.execute_query(sql, (store.id, limit, offset)))
    return [StoredEntry(store, _decode_entry(blob)) for (blob,) in rows]
