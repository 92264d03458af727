"""The SQLite and search index of the memory files. Each read first refreshes its stores from the disk."""

import heapq
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import batched, islice
from pathlib import Path
from typing import Any, Literal

import msgspec

from coffer.memory import catalog_schema
from coffer.operation import ProgressCallback, ignore_progress
from coffer.search.embedding_types import Embedder
from coffer.search.index import SearchIndex
from coffer.signals import Signal
from coffer.store import fact_files, file_content, parser, rule_files
from coffer.store.entries import Diagnostic, Entry
from coffer.store.layout import Lane, Store, get_lane
from coffer.store.scanner import FileScanner

_BATCH_SIZE = 500
_decode_entry = msgspec.msgpack.Decoder(Entry).decode
_decode_metadata = msgspec.msgpack.Decoder(catalog_schema.PassageMetadata).decode


class StoredEntry(msgspec.Struct, frozen=True):
    store: Store
    entry: Entry

    @property
    def path(self) -> Path:
        return self.store.get_path(self.entry.file)


class SearchResult(msgspec.Struct, frozen=True):
    """A passage that matches a query."""

    store: Store
    file: str
    id: str
    text: str
    score: float
    metadata: catalog_schema.PassageMetadata

    @property
    def path(self) -> Path:
        return self.store.get_path(self.file)


class Catalog:
    def __init__(self, home: Path, *, watch_files: bool) -> None:
        self.index = SearchIndex(home / "cache/memory", schema=catalog_schema.SCHEMA)
        self.scanner = FileScanner(watch_files=watch_files)
        self.files_changed = Signal[[Store, Sequence[str]]]()
        """Published on any thread, with a store and the names of its files that have changed."""
        self.recalled_at = -math.inf
        """The `time.monotonic()` value of the last search of the knowledge lane."""
        self._home = home
        self._locks: dict[str, threading.Lock] = {}
        self._indexed_signatures: dict[str, tuple[int, dict[str, str]]] = {}
        self._change_counts: Counter[tuple[str, Lane | None]] = Counter()

    def run_after_refresh[T](
        self, stores: Iterable[Store], operation: Callable[[], T], report_progress: ProgressCallback = ignore_progress
    ) -> T:
        """Index the changed files of `stores`, then run `operation`. Both are repeated if the index is corrupt."""

        def refresh_and_run() -> T:
            for store in stores:
                self._refresh_store(store, report_progress)
            return operation()

        return self.index.run_with_recovery(refresh_and_run)

    def refresh_stores(self, stores: Sequence[Store], report_progress: ProgressCallback = ignore_progress) -> None:
        self.run_after_refresh(stores, lambda: None, report_progress)

    def is_current(self, store: Store) -> bool:
        """Return whether the index is up to date with `store`. It never blocks, so the event loop may call it."""
        generation, _ = self._indexed_signatures.get(store.id, (-1, {}))
        is_unchanged = generation == self.index.generation and self.scanner.is_unchanged(store)
        return is_unchanged and not self._locks[store.id].locked()

    def get_lane_versions(self, stores: Sequence[Store], lane: Lane) -> list[tuple[int, int]]:
        """Return a version for each of `stores`, which changes whenever a file in its `lane` changes."""
        return self.run_after_refresh(
            stores, lambda: [(self.index.generation, self._change_counts[store.id, lane]) for store in stores]
        )

    def list_indexed_stores(self) -> list[Store]:
        """Return the stores that have rows in the index, including those that no longer exist on disk."""
        return [Store(self._home, store_id) for (store_id,) in self._query_rows((), "SELECT DISTINCT store FROM files")]

    def search_passages(
        self,
        stores: Sequence[Store],
        query: str,
        *,
        limit: int,
        embedder: Embedder | None,
        prefix: bool = False,
        lane: catalog_schema.SearchTarget = "knowledge",
    ) -> list[SearchResult]:
        """Return the `limit` best passages for `query`. The `knowledge` lane includes the journal."""
        if lane == "knowledge":
            self.recalled_at = time.monotonic()
        spaces = [space for store in stores for space in catalog_schema.get_search_spaces(store.id, lane)]
        matches = self.run_after_refresh(
            stores,
            lambda: self.index.search_passages(query, spaces=spaces, limit=limit, embedder=embedder, prefix=prefix),
        )
        results = []
        for match in matches:
            store_id, _, name = match.source.partition("/")
            passage = match.passage
            metadata = _decode_metadata(passage.data)
            store = Store(self._home, store_id)
            results.append(SearchResult(store, name, passage.key, passage.text, match.score, metadata))
        return results

    def list_entries(
        self, stores: Sequence[Store], lane: Lane, limit: int | None = None, offset: int = 0
    ) -> list[StoredEntry]:
        """Return one page of the entries in `lane` of `stores`, newest first."""
        end_index = None if limit is None else offset + limit
        sql = (
            "SELECT time, name, line, store, entry FROM entries WHERE store = ? AND lane = ?"
            " ORDER BY time DESC, name DESC, line DESC LIMIT +?"
        )
        max_rows = -1 if end_index is None else min(end_index, 2**31)
        rows = self.run_after_refresh(
            stores, lambda: [self.index.execute_query(sql, (store.id, lane, max_rows)) for store in stores]
        )
        page = islice(heapq.merge(*rows, reverse=True), min(offset, 2**31), None)
        return [StoredEntry(Store(self._home, store_id), _decode_entry(blob)) for *_, store_id, blob in page][:limit]

    def list_encoded_entries(self, store: Store, lane: Lane) -> list[bytes]:
        """Return the msgpack-encoded entries of `lane` in `store`, ordered by time and file name."""
        sql = "SELECT entry FROM entries WHERE store = ? AND lane = ? ORDER BY time, name"
        return [blob for (blob,) in self._query_rows([store], sql, store.id, lane)]

    def list_topics(self, store: Store) -> list[StoredEntry]:
        sql = "FROM entries WHERE store = ? AND name GLOB 'knowledge/*' AND name NOT GLOB 'knowledge/*/*'"
        return self._query_entries([store], sql)

    def count_entries(self, store: Store, lane: Lane) -> int:
        sql = "SELECT total(size) FROM sizes WHERE store = ? AND lane = ?"
        [(count,)] = self._query_rows([store], sql, store.id, lane)
        return int(count)

    def find_by_id(self, stores: Sequence[Store], entry_id: str) -> list[StoredEntry]:
        return self._query_entries(stores, "FROM entries WHERE store = ? AND id = ?", entry_id)

    def find_by_text(self, stores: Sequence[Store], text: str) -> list[StoredEntry]:
        return self._query_entries(
            stores, "FROM entries WHERE store = ? AND digest = ?", catalog_schema.compute_digest(text)
        )

    def find_rule(self, store: Store, text: str) -> StoredEntry | None:
        """Return the existing rule that `text` would duplicate, if any."""
        matches = self.find_by_text([store], rule_files.text_to_rule(text).text)
        return next((match for match in matches if match.entry.lane == "rules"), None)

    def list_file_entries(self, store: Store, name: str) -> list[StoredEntry]:
        return self._query_entries([store], "FROM entries WHERE store = ? AND name = ?", name)

    def find_linked_entries(
        self, stores: Sequence[Store], kind: Literal["holds", "proposed"], value: str
    ) -> list[StoredEntry]:
        """Return the entries that have a link of `kind` to `value`.

        `holds` selects the topics and rules that contain the note with the id `value`. `proposed`, with the value
        `rule`, selects the notes that are proposed as rules.
        """
        sql = "FROM links JOIN entries ON n = links.entry WHERE links.store = ? AND kind = ? AND value = ?"
        return self._query_entries(stores, sql, kind, value)

    def get_archived_sources(self, store: Store, topic_file: str) -> list[Entry]:
        """Return the notes in `superseded/` that the topic in `topic_file` lists as its sources."""
        sql = f"SELECT entries.entry {catalog_schema.ARCHIVED_SOURCES_SQL} ORDER BY +entries.name"
        return [_decode_entry(blob) for (blob,) in self._query_rows([store], sql, store.id, topic_file)]

    def list_entries_with_paths(self, store: Store) -> list[StoredEntry]:
        sql = "FROM entries WHERE n IN (SELECT entry FROM links WHERE store = ? AND kind = 'needs')"
        return self._query_entries([store], sql)

    def list_entries_with_duplicate_ids(self, store: Store) -> list[StoredEntry]:
        sql = """FROM entries WHERE store = ?1 AND lane = 'knowledge' AND id IN
            (SELECT id FROM entries WHERE store = ?1 AND lane = 'knowledge' GROUP BY id HAVING count(*) > 1)"""
        return self._query_entries([store], sql)

    def get_parse_diagnostics(self, store: Store) -> dict[str, list[Diagnostic]]:
        """Return the parser's diagnostics for `store`, by file name."""
        rows = self._query_rows(
            [store], "SELECT name, problems FROM files WHERE store = ? AND problems IS NOT NULL", store.id
        )
        return {name: msgspec.msgpack.decode(blob, type=list[Diagnostic]) for name, blob in rows}

    def _query_rows(self, stores: Sequence[Store], sql: str, *params: object) -> list[tuple[Any, ...]]:
        return self.run_after_refresh(stores, lambda: self.index.execute_query(sql, params))

    def _query_entries(self, stores: Sequence[Store], clause: str, *params: object) -> list[StoredEntry]:
        """Return the entries that the SQL `clause` selects, ordered by store, file name and line."""
        sql = f"SELECT entries.entry {clause} ORDER BY +name, line"
        return self.run_after_refresh(
            stores,
            lambda: [
                StoredEntry(store, _decode_entry(row[0]))
                for store in stores
                for row in self.index.execute_query(sql, (store.id, *params))
            ],
        )

    def _refresh_store(self, store: Store, report_progress: ProgressCallback) -> None:
        changed_names: list[str] = []
        with self._locks.setdefault(store.id, threading.Lock()):
            generation, signatures = self._indexed_signatures.get(store.id, (-1, {}))
            if generation != self.index.generation:
                generation = self.index.generation
                signatures = dict(
                    self.index.execute_query("SELECT name, stamp FROM files WHERE store = ?", (store.id,))
                )
                self._indexed_signatures[store.id] = generation, signatures
                self.scanner.invalidate_cache(store.id)
            changes = self.scanner.detect_changes(store, signatures)
            try:
                for batch_index, batch in enumerate(batched(sorted(changes.items()), _BATCH_SIZE, strict=False)):
                    applied_names = self._apply_changes(store, batch, signatures)
                    changed_names += applied_names
                    self._change_counts.update((store.id, get_lane(name)) for name in applied_names)
                    report_progress("Reading files", batch_index * _BATCH_SIZE + len(batch), len(changes))
            except BaseException:
                del self._indexed_signatures[store.id]
                raise
        if changed_names:
            self.files_changed.publish(store, changed_names)

    def _apply_changes(
        self, store: Store, batch: Sequence[tuple[str, str | None]], signatures: dict[str, str]
    ) -> list[str]:
        """Index `batch`, update `signatures`, and return the names of the files whose content changed.

        `batch` contains file names with their signatures, or with None if deleted. Files are parsed outside the
        index's writer lock, so that refreshes of other stores wait only for the write.
        """
        deleted_names = []
        signature_updates = []
        parsed_files = []
        topic_names: set[str] = set()
        unchanged_sql = "SELECT 1 FROM files WHERE store = ? AND name = ? AND digest = ?"
        for name, signature in batch:
            if signature is None:
                deleted_names.append(name)
                continue
            content = file_content.load_content(store, name)
            digest = catalog_schema.compute_digest(f"{content.mtime} {content.diagnostic} {content.text}")
            if name in signatures and self.index.execute_query(unchanged_sql, (store.id, name, digest)):
                if signature != signatures[name]:
                    signature_updates.append((signature, store.id, name))
                continue
            parsed = parser.parse_content(name, content)
            passages = None
            if fact_files.is_topic(name) and any(entry.sources for entry in parsed.entries):
                topic_names.add(name)
            else:
                passages = [passage for entry in parsed.entries for passage in catalog_schema.build_passages(entry)]
            parsed_files.append((name, signature, digest, content.mtime, parsed, passages))
        changed_names = deleted_names + [name for name, *_ in parsed_files]
        if changed_names or signature_updates:
            with self.index.begin_write() as writer:
                topic_names |= catalog_schema.find_dependent_topics(writer, store.id, signatures.keys() & changed_names)
                writer.executemany("UPDATE files SET stamp = ? WHERE store = ? AND name = ?", signature_updates)
                for name in deleted_names:
                    catalog_schema.unindex_file(writer, store.id, name)
                for parsed_file in parsed_files:
                    catalog_schema.index_file(writer, store.id, *parsed_file)
                topic_names |= catalog_schema.find_dependent_topics(writer, store.id, changed_names)
                for name in sorted(topic_names):
                    catalog_schema.reindex_topic(writer, store.id, name)
        signatures.update((name, signature) for name, signature in batch if signature is not None)
        for name in deleted_names:
            del signatures[name]
        return changed_names
