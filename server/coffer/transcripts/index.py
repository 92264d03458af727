"""The index of user and agent messages. Each query first updates it from the transcripts."""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from coffer.agents import registry
from coffer.agents.protocol import AgentPaths
from coffer.agents.transcript_reader import (
    MAX_TRANSCRIPT_BATCH_CHARS,
    TranscriptBatch,
    TranscriptCursor,
    TranscriptSource,
    can_resume,
)
from coffer.operation import ProgressCallback, ignore_progress
from coffer.search.embedding_types import Embedder
from coffer.search.index import SearchIndex
from coffer.transcripts import forgotten_threads, partitions, transcript_schema
from coffer.transcripts.directory_cache import DirectoryCache
from coffer.transcripts.partitions import SKIPPED_PARTITION
from coffer.transcripts.transcript_schema import SourceKey, TranscriptIndexUpdate

if TYPE_CHECKING:
    from coffer.app import App


_YIELD_THRESHOLD_SECONDS = 0.2
_MAX_BATCH_SECONDS = 2
_BACKLOG_TIMEOUT_SECONDS = 5
_log = logging.getLogger(__name__)


class TranscriptIndex:
    def __init__(self, app: App) -> None:
        self.index = SearchIndex(app.home / "cache/messages", schema=transcript_schema.SCHEMA, conversational=True)
        self.read_errors: dict[str, str] = {}
        """The error message of each unreadable transcript, keyed by path."""
        self._app = app
        self._lock = threading.RLock()
        self._directory_caches = {
            agent: DirectoryCache(watch_files=app.get_settings_or_defaults().watch_files)
            for agent in registry.list_agent_names()
        }
        self._partitions = partitions.PartitionCache(app)
        self._cache_key: object = None
        """The index generation and the settings for which the attributes below are valid."""
        self._agent_paths: dict[str, AgentPaths] = {}
        self._signatures: dict[str, dict[str, str]] = {}
        self._pending_sources: dict[SourceKey, TranscriptSource] = {}
        self._sources: dict[str, dict[str, TranscriptSource]] = {}
        self._backlog_started_at = math.inf

    @property
    def pending_count(self) -> int:
        """The number of transcripts that have unindexed content."""
        return len(self._pending_sources)

    def get_local_embedder(self) -> Embedder | None:
        """Return the embedder only if it is local, because messages are never sent to an endpoint."""
        embedder = self._app.embedders.get_embedder()
        return embedder if embedder and embedder.is_local else None

    def run_when_current[T](self, query: Callable[[], T]) -> T:
        """Update the index and run `query`. Do not wait for a backlog older than `_BACKLOG_TIMEOUT_SECONDS`."""

        def refresh_and_run() -> T:
            lock_timeout = 0.0
            while not self._lock.acquire(timeout=lock_timeout):
                # After a settings change, excluded threads must be removed before any query runs.
                if self._is_backlog_older_than(_BACKLOG_TIMEOUT_SECONDS) and self._cache_key == self._get_cache_key():
                    return query()
                lock_timeout = 0.05
            try:
                self._refresh_sources()
                while self._pending_sources and not (
                    self._is_backlog_older_than(_BACKLOG_TIMEOUT_SECONDS) or self._app.stopping.is_set()
                ):
                    self._index_batch()
            finally:
                self._lock.release()
            return query()

        return self.index.run_with_recovery(refresh_and_run)

    def query_rows(self, sql: str, params: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        return self.run_when_current(lambda: self.index.execute_query(sql, params))

    def index_pending(self, report_progress: ProgressCallback = ignore_progress) -> None:
        """Index all new transcript content."""

        def index_next_batch() -> bool:
            with self._lock:
                self._refresh_sources()
                if self._pending_sources:
                    source_count = sum(map(len, self._sources.values()))
                    report_progress("Reading transcripts", source_count - len(self._pending_sources), source_count)
                    self._index_batch()
                return bool(self._pending_sources)

        while self.index.run_with_recovery(index_next_batch) and not self._app.stopping.is_set():
            pass

    def invalidate_cache(self) -> None:
        """Make the next query check every file, and resolve the project of every directory again."""
        with self._lock:
            self._cache_key = None

    def forget_thread(self, thread_id: str) -> None:
        """Delete the thread's messages, title and passages from the index, and never index the thread again."""

        def remove_sources() -> None:
            with self._lock:
                self._refresh_sources()
                self._write_updates(
                    [], self.index.execute_query("SELECT agent, key FROM sources WHERE thread = ?", (thread_id,))
                )

        forgotten_threads.mark_forgotten(self._app.home, thread_id)
        self.index.run_with_recovery(remove_sources)

    def resolve_caller_partition(self, cwd: str) -> str:
        """Return the partition of `cwd`. If its project has changed, schedule its threads for reassignment."""
        partition = partitions.resolve_partition(self._app.home, cwd)
        if self._partitions.is_stale(cwd, partition):
            self.invalidate_cache()
        return partition

    def _is_backlog_older_than(self, seconds: float) -> bool:
        return time.monotonic() - self._backlog_started_at > seconds

    def _yield_if_backlogged(self) -> None:
        if self._is_backlog_older_than(_YIELD_THRESHOLD_SECONDS):  # A client may be waiting for a short backlog.
            self._app.requests.yield_to_requests()

    def _get_cache_key(self) -> object:
        return (
            self.index.generation,
            partitions.get_transcript_settings(self._app),
            self._app.config.get_section("agents", dict[str, Any]),
        )

    def _refresh_sources(self) -> None:
        """Queue the changed sources, and remove those that were deleted or are excluded by the settings."""
        cache_key = self._get_cache_key()
        removed_keys: list[SourceKey] = []
        try:
            if cache_key != self._cache_key:
                removed_keys += self._reload_state()
            for agent, directory_cache in self._directory_caches.items():
                if directory_cache.poll_changes():
                    removed_keys += self._scan_agent_sources(agent)
            if removed_keys:
                self._write_updates([], removed_keys)
        except BaseException:
            self._cache_key = None
            raise
        self._cache_key = cache_key
        self._backlog_started_at = (
            min(self._backlog_started_at, time.monotonic()) if self._pending_sources else math.inf
        )

    def _reload_state(self) -> list[SourceKey]:
        """Load the source signatures from the index, and return the keys of the sources that are now excluded.

        A thread whose partition has changed is indexed again.
        """
        self._partitions = partitions.PartitionCache(self._app)
        self._agent_paths = {
            agent: registry.get_agent_paths(self._app.config, agent) for agent in self._directory_caches
        }
        self._signatures = {agent: {} for agent in self._directory_caches}
        self._pending_sources = {}
        self.read_errors = {}
        skipped_keys = []
        rows = self.index.execute_query(
            "SELECT agent, key, stamp, space, thread, cwd, repository_url, modified_at FROM sources"
        )
        for agent, key, signature, partition, thread_id, cwd, repository_url, modified_at in rows:
            current_partition = self._get_partition(
                TranscriptCursor(thread_id=thread_id, cwd=cwd, repository_url=repository_url, modified_at=modified_at)
            )
            self._signatures[agent][key] = signature if current_partition == partition else ""
            if current_partition == SKIPPED_PARTITION and partition != SKIPPED_PARTITION:
                skipped_keys.append((agent, key))
        for directory_cache in self._directory_caches.values():
            directory_cache.invalidate_cache()
        return skipped_keys

    def _get_partition(self, cursor: TranscriptCursor) -> str:
        if forgotten_threads.is_forgotten(self._app.home, cursor.thread_id):
            return SKIPPED_PARTITION
        return self._partitions.get_partition(cursor.cwd, cursor.repository_url, cursor.modified_at)

    def _scan_agent_sources(self, agent: str) -> list[SourceKey]:
        settings = partitions.get_transcript_settings(self._app)
        indexed_signatures = self._signatures[agent]
        sources = self._sources[agent] = {}
        removed_keys = []
        try:
            if settings.enabled and agent not in settings.skip_agents:
                for source in registry.get_adapter(agent).list_transcript_sources(
                    self._agent_paths[agent], self._directory_caches[agent].list_files
                ):
                    sources[source.key] = source
            removed_keys = [(agent, key) for key in indexed_signatures.keys() - sources.keys()]
        except OSError as error:
            self.read_errors[error.filename] = error.strerror or str(error)
        self._pending_sources |= {
            (agent, key): source
            for key, source in sources.items()
            if transcript_schema.get_source_signature(source) != indexed_signatures.get(key)
        }
        return removed_keys

    def _index_batch(self) -> None:
        updates = []
        char_count = 0
        deadline = time.monotonic() + _MAX_BATCH_SECONDS
        for (agent, key), source in sorted(
            self._pending_sources.items(), key=lambda item: (item[1].sort_time, item[0])
        ):
            if update := self._read_source(agent, source):
                updates.append(update)
                char_count += update.batch.char_count
            else:
                del self._pending_sources[agent, key]
            if (
                char_count > MAX_TRANSCRIPT_BATCH_CHARS
                or time.monotonic() > deadline
                or (update and update.batch.has_more)
            ):
                break
        if updates:
            self._write_updates(updates, [])
        if not self._pending_sources:
            self._backlog_started_at = math.inf

    def _read_source(self, agent: str, source: TranscriptSource) -> TranscriptIndexUpdate | None:
        encoded_cursor, partition = transcript_schema.load_source_state(self.index, (agent, source.key))
        cursor = msgspec.msgpack.decode(encoded_cursor, type=TranscriptCursor) if encoded_cursor else TranscriptCursor()
        is_same_partition = partition == self._get_partition(cursor)
        try:
            batch = TranscriptBatch(
                cursor if is_same_partition and can_resume(source.path, cursor) else TranscriptCursor(),
                self._yield_if_backlogged,
            )
            from_start = batch.cursor is not cursor
            batch.cursor.modified_at = source.modified_at
            if source.has_unknown_format:
                batch.cursor.has_unknown_rows = True
            else:
                registry.get_adapter(agent).read_transcript(source, batch, self._agent_paths[agent])
        except Exception as error:  # An error in one transcript must not block the others.
            if not isinstance(error, FileNotFoundError):
                self.read_errors[source.path] = getattr(error, "strerror", None) or str(error)
                _log.debug("cannot read %s", source.path, exc_info=True)
            return None
        self.read_errors.pop(source.path, None)
        current_partition = self._get_partition(batch.cursor)
        if not from_start and current_partition != partition:  # This batch revealed the working directory.
            batch = TranscriptBatch(TranscriptCursor(), self._yield_if_backlogged)
            from_start = True
            batch.has_more = True
        return transcript_schema.prepare_update(agent, source, batch, current_partition, from_start=from_start)

    def _write_updates(self, updates: list[TranscriptIndexUpdate], removed_keys: list[SourceKey]) -> None:
        may_remove_originals = bool(removed_keys) or any(
            update.from_start and update.source.key in self._signatures[update.agent] for update in updates
        )
        with self.index.begin_write(self._yield_if_backlogged) as writer:
            for source_key in removed_keys:
                transcript_schema.remove_source(writer, source_key)
            for update in updates:
                self._yield_if_backlogged()
                transcript_schema.write_update(writer, update)
            orphaned_keys = transcript_schema.reset_orphaned_sources(writer) if may_remove_originals else []
        for update in updates:
            self._signatures[update.agent][update.source.key] = update.signature
            if update.signature:
                del self._pending_sources[update.agent, update.source.key]
        for agent, key in removed_keys:
            self._signatures[agent].pop(key, None)
        for agent, key in orphaned_keys:
            self._signatures[agent][key] = ""
            if source := self._sources[agent].get(key):
                self._pending_sources[agent, key] = source
        self._app.transcripts_indexed.publish()
