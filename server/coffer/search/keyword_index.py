"""The tantivy index, synchronized with the passages in SQLite.

A tantivy commit takes many times as long as saving a fact. Recent changes are therefore buffered, and a search reads
the buffer as well as the index, until there are more than `MAX_UNCOMMITTED_CHANGES`.
"""

import json
import os
import random
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from zlib import crc32

import apsw
import tantivy

from coffer.search.analyzer import extract_term_string
from coffer.search.corruption import IndexCorruptError, translate_tantivy_errors
from coffer.search.database import get_state, set_state, to_carray
from coffer.search.keyword_searcher import SCHEMA, IndexSnapshot, KeywordRow, build_terms_query
from coffer.search.passage import build_search_text

MAX_UNCOMMITTED_CHANGES = 128
_COMMIT_MARKER_ID = 0
_SEGMENT_GLOB = "[0-9a-f]*"


def no_op() -> None:
    """Do nothing. This is the default `yield_control` callback."""


class KeywordIndex:
    """Allows one writer at a time. Without a `directory` it is in memory, and is rebuilt from `db` at each start."""

    def __init__(self, directory: Path | None, db: apsw.Connection) -> None:
        self._directory = directory
        self._db = db
        self._segment_sizes: dict[str, int] = {}
        with translate_tantivy_errors():
            if directory:
                if not all(map(_has_valid_checksum, directory.glob(_SEGMENT_GLOB))):
                    shutil.rmtree(directory)
                directory.mkdir(exist_ok=True)
            self._index = tantivy.Index(SCHEMA, str(directory) if directory else None)
            self._index.config_reader("manual")
            self.snapshot = IndexSnapshot(self._index.searcher(), {}, frozenset(), {})
            """The state that searches read. On commit, the owner replaces it with the result of `apply_changes`."""
            commit_id = get_state(db, "stamp")
            is_synchronized = isinstance(commit_id, int) and bool(
                self.snapshot.searcher.search(build_terms_query("stamp", [commit_id]), 1).hits
            )
        self.check_segments()
        with db:
            uncommitted_ids = [passage_id for (passage_id,) in db.execute("SELECT id FROM search_waiting")]
            self.snapshot = (
                self.apply_changes(uncommitted_ids, no_op) if is_synchronized else self._commit_passages(None, no_op)
            )

    def apply_changes(self, changed_ids: Collection[int], yield_control: Callable[[], None]) -> IndexSnapshot:
        """Return a snapshot with `changed_ids` applied. Call it in the transaction that changed those passages."""
        searcher, uncommitted_rows, stale_ids, count_cache = self.snapshot
        if not changed_ids:
            return self.snapshot
        if len(uncommitted_rows) + len(stale_ids) + len(changed_ids) > MAX_UNCOMMITTED_CHANGES:
            return self._commit_passages({*uncommitted_rows, *stale_ids, *changed_ids}, yield_control)
        self._db.execute("INSERT OR IGNORE INTO search_waiting SELECT value FROM carray(?)", (to_carray(changed_ids),))
        uncommitted_rows = {
            passage_id: row for passage_id, row in uncommitted_rows.items() if passage_id not in changed_ids
        }
        uncommitted_rows |= {row.id: row for row in self._read_rows(changed_ids)}
        new_stale_ids = self._filter_committed_ids(changed_ids)
        return IndexSnapshot(
            searcher, uncommitted_rows, stale_ids.union(new_stale_ids), {} if new_stale_ids else count_cache
        )

    def rebuild_segments(self, yield_control: Callable[[], None]) -> IndexSnapshot:
        """Replace all segments, whose files retain the terms of deleted passages. Call it within a transaction."""
        return self._commit_passages(None, yield_control)

    def _filter_committed_ids(self, ids: Iterable[int]) -> list[int]:
        last_committed_id = get_state(self._db, "last committed") or 0
        return [passage_id for passage_id in ids if _COMMIT_MARKER_ID < passage_id <= last_committed_id]

    def _read_rows(self, ids: Iterable[int] | None) -> Iterator[KeywordRow]:
        sql = "SELECT id, source, space, context, text, time FROM search_passages"
        rows: Any = (
            self._db.execute(sql)
            if ids is None
            else self._db.execute(f"{sql} WHERE id IN carray(?)", (to_carray(ids),))
        )
        for passage_id, source, space, context, text, time in rows:
            terms = f" {extract_term_string(build_search_text(context, text))} "
            # Short passages rank first. The checksum breaks ties by content, where tantivy would use insertion order.
            brevity = 6 / (1 + len(terms) / 4000) + crc32((source + terms).encode()) / 2**37
            yield KeywordRow(passage_id, space, terms, int(time // 86400), brevity)

    def _commit_passages(self, ids: Collection[int] | None, yield_control: Callable[[], None]) -> IndexSnapshot:
        """Commit the passages with `ids` to tantivy, or all passages if `ids` is None.

        SQLite stores the same random commit id, so that a crash between the two commits is detected.
        """
        commit_id = random.getrandbits(62)
        with translate_tantivy_errors():
            # The writer is not reused, because it would retain its threads and its heap.
            with self._index.writer(15_000_000, 1) as writer:
                if ids is None:
                    writer.delete_all_documents()
                else:
                    writer.delete_documents_by_query(
                        build_terms_query("id", [_COMMIT_MARKER_ID, *self._filter_committed_ids(ids)])
                    )
                for row in self._read_rows(ids):
                    yield_control()
                    writer.add_document(_build_document(row))
                writer.add_document(tantivy.Document.from_dict({"id": _COMMIT_MARKER_ID, "stamp": commit_id}, SCHEMA))
            self._index.reload()
        set_state(self._db, "stamp", commit_id)
        set_state(self._db, "last committed", self._db.execute("SELECT max(id) FROM search_passages").get or 0)
        self._db.execute("DELETE FROM search_waiting")
        return IndexSnapshot(self._index.searcher(), {}, frozenset(), {})

    def check_segments(self) -> None:
        """Raise `IndexCorruptError` if a segment was truncated: reading its memory map would crash the process."""
        if not self._directory:
            return
        previous_sizes = self._segment_sizes
        sizes = {}
        with translate_tantivy_errors(), os.scandir(self._directory) as entries:
            for entry in entries:
                if not entry.name.startswith((".", "meta")):
                    with suppress(FileNotFoundError):  # A concurrent merge removed it.
                        sizes[entry.name] = entry.stat().st_size
        if any(size < previous_sizes.get(name, 0) for name, size in sizes.items()):
            raise IndexCorruptError(f"A file in {self._directory} was truncated.")
        self._segment_sizes = sizes


def _has_valid_checksum(segment: Path) -> bool:
    """Return whether the CRC in the footer of the file `segment` matches its content.

    The footer is private to tantivy: JSON with the CRC, then its length and a magic number. It is parsed here because
    tantivy does not verify the CRC when it reads, and its Python binding has no call that does, so a flipped bit raises
    no error and the segment stays in use. If the footer format changes, every start rebuilds the keyword index, and
    `test_flipped_segment_bit_rebuilds_keywords_without_reembedding` fails.
    """
    data = segment.read_bytes()
    end = -8 - int.from_bytes(data[-8:-4], "little")
    with suppress(ValueError, KeyError, TypeError):
        return bool(json.loads(data[end:-8])["crc"] == crc32(memoryview(data)[:end]))
    return False


def _build_document(row: KeywordRow) -> tantivy.Document:
    document = tantivy.Document()
    document.add_integer("id", row.id)
    document.add_text("space", row.space)
    document.add_text("terms", row.terms)
    document.add_integer("day", row.day)
    document.add_float("brevity", row.brevity)
    return document
