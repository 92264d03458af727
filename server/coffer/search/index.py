"""A searchable cache of passages. SQLite stores them, and the tantivy index is synchronized with it."""

import logging
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import apsw

from coffer.search import candidates, vectors
from coffer.search.corruption import CORRUPTION_ERRORS, IndexCorruptError, WouldBlockError
from coffer.search.database import SearchDatabase, begin_read_transaction, get_state, set_state
from coffer.search.embedding_types import Embedder
from coffer.search.keyword_index import KeywordIndex, no_op
from coffer.search.keyword_searcher import KeywordSearcher
from coffer.search.passage import Passage, PassageMatch
from coffer.search.query import parse_query
from coffer.search.ranking import rank_candidates
from coffer.search.vector_index import VectorIndex
from coffer.search.writer import NEEDS_COMPACTION, IndexWriter
from coffer.system.platform_calls import create_private_directory

__all__ = ["IndexWriter", "Passage", "PassageMatch", "SearchIndex", "WouldBlockError"]

# Increment this with any change to the tables, the terms or the stored vectors.
_FORMAT_VERSION = 3
_MAX_INLINE_EMBEDDINGS = 32
_MAX_INLINE_EMBEDDING_CHARS = 4000
_LOCK_TIMEOUT_SECONDS = 0.02

_log = logging.getLogger(__name__)


class SearchIndex:
    def __init__(self, directory: Path, *, schema: str = "", conversational: bool = False) -> None:
        """Open the index in `directory`. `schema` creates the caller's tables.

        In a `conversational` index each source is a thread.
        """
        self.generation = 0
        self._directory = directory
        self._schema = schema
        self._is_conversational = conversational
        self._write_lock = threading.RLock()
        self._publish_lock = threading.Lock()
        self._vector_index = VectorIndex()
        self._is_closed = False
        try:
            self._open_storage(directory)
        except apsw.BusyError:
            self._open_storage(None)
        except (*CORRUPTION_ERRORS, OSError):
            self._recreate_storage(on_disk=True)

    def _open_storage(self, directory: Path | None) -> None:
        if directory:
            create_private_directory(directory)
        version = f"{_FORMAT_VERSION} {self._is_conversational} {self._schema}"
        database_path = directory / "index.sqlite" if directory else None
        db = SearchDatabase(database_path, self._schema, version, self._write_lock)
        try:
            keyword_index = KeywordIndex(
                directory / "keywords" if directory and self._is_conversational else None, db.write_connection
            )
        except BaseException:
            db.close()
            raise
        with self._publish_lock:
            self._db = db
            self._keyword_index = keyword_index

    def _recreate_storage(self, *, on_disk: bool) -> None:
        shutil.rmtree(self._directory / "keywords", ignore_errors=True)
        for suffix in ("-wal", ""):
            with suppress(OSError):
                (self._directory / f"index.sqlite{suffix}").unlink()
        try:
            self._open_storage(self._directory if on_disk else None)
        except (*CORRUPTION_ERRORS, OSError) as error:
            _log.warning("Keeping the index in memory, since %s is not writable: %s", self._directory, error)
            self._open_storage(None)

    def run_with_recovery[T](self, operation: Callable[[], T]) -> T:
        """Run `operation`. On corruption, recreate the index, increment `generation` and retry, at most twice."""
        for on_disk in (True, False):
            generation = self.generation
            try:
                result = operation()
                if generation == self.generation:
                    return result
            except CORRUPTION_ERRORS as error:
                with self._write_lock:
                    if self._is_closed:
                        raise
                    if generation == self.generation:
                        _log.warning("Rebuilding the index in %s: %s", self._directory, error)
                        self._db.close()
                        self._recreate_storage(on_disk=on_disk)
                        self.generation += 1
        return operation()

    def execute_query(self, sql: str, params: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        with self._db.acquire_reader() as db:
            return db.execute(sql, params).fetchall()

    def execute_query_nowait(self, sql: str, params: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        """Run `execute_query` without blocking. Raise `WouldBlockError` if the index is corrupt, busy or in memory."""
        database = self._db
        if database.is_in_memory:
            raise WouldBlockError
        try:
            with database.acquire_reader(busy_timeout_ms=0) as db:
                return db.execute(sql, params).fetchall()
        except (*CORRUPTION_ERRORS, apsw.BusyError) as error:
            raise WouldBlockError from error

    def compact_files(self, yield_control: Callable[[], None] = no_op) -> None:
        """Rewrite the index files so that they contain no deleted row, vector or term."""

        def rewrite_files() -> None:
            with self._write_lock:
                with self.begin_write(yield_control) as writer:
                    writer.should_rebuild_keywords = True
                self._db.vacuum()
                set_state(self._db.write_connection, NEEDS_COMPACTION, 0)

        self.run_with_recovery(rewrite_files)

    def compact_if_needed(self, yield_control: Callable[[], None] = no_op) -> None:
        """Call `compact_files` if a source has been removed since the last compaction."""
        sql = "SELECT 1 FROM search_state WHERE name = ? AND value"
        if self.run_with_recovery(lambda: self.execute_query(sql, (NEEDS_COMPACTION,))):
            self.compact_files(yield_control)

    @contextmanager
    def begin_write(self, yield_control: Callable[[], None] = no_op) -> Iterator[IndexWriter]:
        """Open one transaction over the passages and the caller's tables. A long commit calls `yield_control`."""
        with self._write_lock:
            self._db.check_file()
            self._keyword_index.check_segments()
            db = self._db.write_connection
            keyword_index = self._keyword_index
            db.execute("BEGIN IMMEDIATE")
            try:
                writer = IndexWriter(db)
                yield writer
                snapshot = (
                    keyword_index.rebuild_segments(yield_control)
                    if writer.should_rebuild_keywords
                    else keyword_index.apply_changes(writer.changed_ids, yield_control)
                )
                with self._publish_lock:
                    db.execute("COMMIT")
                    keyword_index.snapshot = snapshot
            except BaseException:
                if db.in_transaction:
                    db.execute("ROLLBACK")
                raise

    def search_passages(
        self, query: str, *, spaces: Sequence[str] | None, limit: int, embedder: Embedder | None, prefix: bool = False
    ) -> list[PassageMatch]:
        """Return the `limit` best passages for `query` in `spaces`, or in all spaces if that is None.

        With `prefix`, the last word is matched as a prefix. A local `embedder` first stores the vectors of recently
        written passages, so a search may write to the index.
        """
        query = query.encode(errors="replace").decode()
        if not query.strip() or (spaces is not None and not spaces):
            return []
        query_embedding = embedder.embed_query(query) if embedder else None
        if query_embedding and embedder and embedder.is_local:
            self._store_recent_embeddings(embedder)
        database, keyword_index = self._db, self._keyword_index
        keyword_index.check_segments()
        with database.acquire_reader() as db, begin_read_transaction(db):
            with self._publish_lock:
                model_name = get_state(db, "model")
                searcher = KeywordSearcher(keyword_index.snapshot, spaces)
            parsed_query = parse_query(searcher, query, prefix)
            keyword_ids = searcher.find_top_passages(
                parsed_query.weights, parsed_query.time_spans, max(candidates.KEYWORD_CANDIDATE_COUNT, limit)
            )
            vector_ids = []
            if query_embedding and embedder and model_name == embedder.name:
                vector_ids = self._vector_index.find_nearest(
                    db, spaces, query_embedding.vector, max(candidates.VECTOR_CANDIDATE_COUNT, limit)
                )
            candidate_passages = candidates.fetch_candidates(db, keyword_ids, vector_ids, self._is_conversational)
        return rank_candidates(parsed_query, query_embedding, candidate_passages, self._is_conversational, limit)

    def count_pending(self, embedder: Embedder) -> int:
        """Return the number of passages that have no vector from `embedder`."""
        with self._db.acquire_reader() as db:
            return vectors.count_pending(db, embedder.name)

    def embed_pending(self, embedder: Embedder, limit: int, pool: Executor | None = None) -> int:
        """Embed the `limit` newest pending passages, concurrently if `pool` is given, and return their number."""
        database = self._db
        with database.acquire_reader() as db:
            texts = vectors.get_pending_texts(db, embedder.name, limit)
        return self._embed_and_store(database, embedder, texts, -1, pool)

    def _store_recent_embeddings(self, embedder: Embedder) -> None:
        """Embed a few pending passages, so that semantic search finds new text. `embed_pending` handles a backlog."""
        database = self._db
        with database.acquire_reader() as db:
            texts = vectors.get_pending_texts(db, embedder.name, _MAX_INLINE_EMBEDDINGS + 1)
        if len(texts) <= _MAX_INLINE_EMBEDDINGS and sum(map(len, texts.values())) <= _MAX_INLINE_EMBEDDING_CHARS:
            self._embed_and_store(database, embedder, texts, _LOCK_TIMEOUT_SECONDS)

    def _embed_and_store(
        self,
        database: SearchDatabase,
        embedder: Embedder,
        texts: dict[int, str],
        lock_timeout: float,
        pool: Executor | None = None,
    ) -> int:
        if not texts:
            return 0
        if pool:
            embeddings = [*pool.map(lambda text: embedder.embed_passages([text])[0], texts.values())]
        else:
            embeddings = [*embedder.embed_passages([*texts.values()])]
        if not self._write_lock.acquire(timeout=lock_timeout):
            return 0
        try:
            with self.begin_write():
                if database is not self._db:
                    raise IndexCorruptError("The index was rebuilt during embedding.")
                vectors.store_embeddings(
                    database.write_connection, embedder.name, dict(zip(texts, embeddings, strict=True))
                )
        finally:
            self._write_lock.release()
        return len(texts)

    def close(self) -> None:
        with self._write_lock:
            self._is_closed = True
            self._db.close()
