"""The SQLite database of an index, with one write connection and a pool of read connections."""

import threading
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import apsw

from coffer.errors import UnavailableError
from coffer.search.corruption import IndexCorruptError

_BUSY_TIMEOUT_MS = 5000
VECTOR_BLOCK_SIZE = 512
"""The number of ids in a block. A block's `stamp` column changes whenever one of its vectors changes."""

_SCHEMA_SQL = f"""
CREATE TABLE search_state(name TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE search_passages(
    id INTEGER PRIMARY KEY AUTOINCREMENT, source TEXT, position INTEGER, space TEXT,
    key TEXT, text TEXT, context TEXT, time REAL, data BLOB);
CREATE INDEX search_passages_in_order ON search_passages(source, position);
CREATE TABLE search_waiting(id INTEGER PRIMARY KEY);
CREATE TABLE search_pending(id INTEGER PRIMARY KEY, space TEXT, time REAL);
CREATE INDEX search_pending_by_time ON search_pending(time);
CREATE TABLE search_vectors(id INTEGER PRIMARY KEY, space TEXT, signs BLOB, vector BLOB, words BLOB);
CREATE INDEX search_signs ON search_vectors(id, space, signs);
CREATE TABLE search_blocks(block INTEGER PRIMARY KEY, stamp INTEGER);
CREATE TRIGGER search_added AFTER INSERT ON search_vectors
    BEGIN REPLACE INTO search_blocks VALUES (new.id / {VECTOR_BLOCK_SIZE}, random()); END;
CREATE TRIGGER search_moved AFTER UPDATE ON search_vectors
    BEGIN REPLACE INTO search_blocks VALUES (new.id / {VECTOR_BLOCK_SIZE}, random()); END;
CREATE TRIGGER search_removed AFTER DELETE ON search_vectors
    BEGIN REPLACE INTO search_blocks VALUES (old.id / {VECTOR_BLOCK_SIZE}, random()); END;
"""


def get_state(db: apsw.Connection, name: str) -> Any:
    return db.execute("SELECT value FROM search_state WHERE name = ?", (name,)).get


def set_state(db: apsw.Connection, name: str, value: str | int) -> None:
    db.execute("REPLACE INTO search_state VALUES (?, ?)", (name, value))


def to_carray(ids: Iterable[int]) -> Any:
    """Return `ids` as a `carray(?)` parameter. That cannot be empty, so it includes 0, which is no row's id."""
    return apsw.carray(array("q", [0, *ids]), flags=apsw.SQLITE_CARRAY_INT64)


@contextmanager
def begin_read_transaction(db: apsw.Connection) -> Iterator[None]:
    """Open a transaction in which all reads see the same snapshot as the first."""
    with db:
        yield


def _find_sqlite_vec_path() -> str:
    """Return the path of the sqlite-vec extension without importing its package, which imports numpy."""
    spec = find_spec("sqlite_vec")
    assert spec and spec.origin
    return str(Path(spec.origin).with_name("vec0"))


class SearchDatabase:
    def __init__(self, path: Path | None, schema: str, version: str, write_lock: threading.RLock) -> None:
        """Open `path`. If it is None, use one in-memory connection, which readers share under `write_lock`."""
        self._path = path
        self._write_lock = write_lock
        self._idle_connections: list[apsw.Connection] = []
        self._is_closed = False
        self._size_lock = threading.Lock()
        self._may_shrink = False
        self.write_connection = self._open_connection()
        try:
            self._initialize_schema(schema, version)
            self._inode = path.stat().st_ino if path else 0
            self._size = 0
        except BaseException:
            self.close()
            raise

    def _open_connection(self) -> apsw.Connection:
        # unix-excl keeps the WAL index on the heap. Truncating a memory-mapped one would crash the process.
        db = apsw.Connection(str(self._path or ":memory:"), vfs="unix-excl")
        db.enable_load_extension(True)
        db.load_extension(_find_sqlite_vec_path())
        db.enable_load_extension(False)
        return db

    def _initialize_schema(self, schema: str, version: str) -> None:
        db = self.write_connection
        db.pragma("journal_mode", "wal")
        # A power failure may lose the last commits, but never corrupts one. They are rebuilt from the source files.
        db.pragma("synchronous", "normal")
        db.pragma("journal_size_limit", 8 << 20)
        with db:
            if not db.execute("SELECT count(*) FROM sqlite_schema").get:
                db.execute(_SCHEMA_SQL + schema).fetchall()
                set_state(db, "version", version)
            if not db.table_exists("main", "search_state") or get_state(db, "version") != version:
                raise IndexCorruptError("The index has a different format version.")
            # This write fails early if the disk is full or read-only.
            set_state(db, "version", version)

    def check_file(self) -> None:
        """Raise `IndexCorruptError` if the database is closed, or its file was deleted, replaced or truncated.

        SQLite would continue to use a deleted file, and its page cache would hide a truncation for some time.
        """
        if self._is_closed:
            raise IndexCorruptError("The index was closed.")
        if self._path:
            with self._size_lock:
                try:
                    file_stat = self._path.stat()
                except OSError as error:
                    raise IndexCorruptError(f"Cannot access the index file: {error}") from error
                if file_stat.st_ino != self._inode or file_stat.st_size < self._size:
                    raise IndexCorruptError(f"{self._path} was replaced or truncated.")
                self._size = 0 if self._may_shrink else file_stat.st_size

    @property
    def is_in_memory(self) -> bool:
        return self._path is None

    def vacuum(self) -> None:
        """Rewrite the file without free pages and truncate the WAL. Hold the writer lock, outside a transaction."""
        with self._size_lock:
            self._may_shrink = True
            self._size = 0
        self.write_connection.set_busy_timeout(_BUSY_TIMEOUT_MS)
        try:
            self.write_connection.execute("VACUUM")
            self.write_connection.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
        except apsw.BusyError as error:
            # `_may_shrink` stays set, because a later automatic checkpoint truncates the file.
            raise UnavailableError(f"Cannot compact {self._path}: it is in use. Try again.") from error
        with self._size_lock:
            self._may_shrink = False

    @contextmanager
    def acquire_reader(self, busy_timeout_ms: int = _BUSY_TIMEOUT_MS) -> Iterator[apsw.Connection]:
        if not self._path:
            with self._write_lock:
                self.check_file()
                yield self.write_connection
            return
        self.check_file()
        try:
            db = self._idle_connections.pop()
        except IndexError:
            db = self._open_connection()
        db.set_busy_timeout(busy_timeout_ms)
        try:
            yield db
        finally:
            self._idle_connections.append(db)
            if self._is_closed:
                self._close_idle_connections()

    def _close_idle_connections(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle_connections.pop().close(force=True)

    def close(self) -> None:
        """Close the idle connections and the writer. An active reader closes its connection when it finishes."""
        self._is_closed = True
        self._close_idle_connections()
        self.write_connection.close(force=True)
