"""The write operations of one index transaction."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import apsw

from coffer.search.database import set_state
from coffer.search.passage import Passage

NEEDS_COMPACTION = "needs compaction"
"""The state key that is 1 while the index files may contain text of a removed source."""


class IndexWriter:
    def __init__(self, db: apsw.Connection) -> None:
        self._db = db
        self.changed_ids: set[int] = set()
        """The ids of the passages that the keyword index must update."""
        self.should_rebuild_keywords = False

    def execute(self, sql: str, params: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        return self._db.execute(sql, params).fetchall()

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self._db.executemany(sql, rows).fetchall()

    def replace_passages(self, source: str, space: str, passages: Sequence[Passage]) -> None:
        """Replace the passages of `source`. Those with unchanged text and context keep their vectors."""
        existing_rows: defaultdict[tuple[str, str], list[tuple[Any, ...]]] = defaultdict(list)
        for text, context, *columns in self.execute(
            "SELECT text, context, id, space, time, position, key, data FROM search_passages"
            " WHERE source = ? ORDER BY position DESC",
            (source,),
        ):
            existing_rows[text, context].append(tuple(columns))
        new_passages = []
        for position, passage in enumerate(passages):
            if matching_rows := existing_rows.get((passage.text, passage.context)):
                self._update_passage(matching_rows.pop(), space, position, passage)
            else:
                new_passages.append((position, passage))
        self._delete_passages([row[:1] for rows in existing_rows.values() for row in rows])
        self._insert_passages(source, space, new_passages)

    def append_passages(self, source: str, space: str, passages: Sequence[Passage]) -> None:
        [(last_position,)] = self.execute("SELECT max(position) FROM search_passages WHERE source = ?", (source,))
        self._insert_passages(
            source, space, list(enumerate(passages, 0 if last_position is None else last_position + 1))
        )

    def remove_source(self, source: str) -> None:
        if rows := self.execute("SELECT id FROM search_passages WHERE source = ?", (source,)):
            self._delete_passages(rows)
            set_state(self._db, NEEDS_COMPACTION, 1)

    def _insert_passages(self, source: str, space: str, positioned_passages: list[tuple[int, Passage]]) -> None:
        if not positioned_passages:
            return
        last_id = self._db.execute("SELECT seq FROM sqlite_sequence WHERE name = 'search_passages'").get or 0
        rows = [
            (
                passage_id,
                source,
                position,
                space,
                passage.key,
                passage.text,
                passage.context,
                passage.time,
                passage.data,
            )
            for passage_id, (position, passage) in enumerate(positioned_passages, last_id + 1)
        ]
        self.executemany("INSERT INTO search_passages VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        self.execute("INSERT INTO search_pending SELECT id, space, time FROM search_passages WHERE id > ?", (last_id,))
        self.changed_ids.update(range(last_id + 1, last_id + 1 + len(rows)))

    def _update_passage(self, row: tuple[Any, ...], space: str, position: int, passage: Passage) -> None:
        passage_id = row[0]
        new_values = (space, passage.time, position, passage.key, passage.data)
        if row[1:] == new_values:
            return
        self.execute(
            "UPDATE search_passages SET (space, time, position, key, data) = (?, ?, ?, ?, ?) WHERE id = ?",
            (*new_values, passage_id),
        )
        if row[1:3] != new_values[:2]:
            self.execute(
                "UPDATE search_pending SET space = ?, time = ? WHERE id = ?", (space, passage.time, passage_id)
            )
            self.changed_ids.add(passage_id)
        if row[1] != space:
            self.execute("UPDATE search_vectors SET space = ? WHERE id = ?", (space, passage_id))

    def _delete_passages(self, rows: list[tuple[Any, ...]]) -> None:
        if not rows:
            return
        for table in ("search_passages", "search_pending", "search_vectors"):
            self.executemany(f"DELETE FROM {table} WHERE id = ?", rows)
        self.changed_ids.update(passage_id for (passage_id,) in rows)
