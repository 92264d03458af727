"""Stores each call's token usage, and memos that prevent repeated requests, in `state/model.sqlite`.

The database contains no memory or conversation text.
"""

import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Literal

import apsw
import msgspec

from coffer.errors import UnavailableError

SECONDS_PER_DAY = 86_400
_RETENTION_SECONDS = 400 * SECONDS_PER_DAY
_SCHEMA = """
CREATE TABLE IF NOT EXISTS calls (
    id INTEGER PRIMARY KEY, time REAL, task TEXT, model TEXT, background INTEGER,
    input INTEGER, output INTEGER, estimated INTEGER, outcome TEXT
);
CREATE INDEX IF NOT EXISTS calls_by_time ON calls (time);
CREATE TABLE IF NOT EXISTS memos (kind TEXT, key TEXT, value TEXT, PRIMARY KEY (kind, key)) WITHOUT ROWID;
"""
_lock = threading.Lock()

type MemoKind = Literal["pause", "failure", "verdict", "reorg", "thread", "message", "remote", "rejection"]


class ModelPause(msgspec.Struct, frozen=True):
    """A pause of background calls. If `until` is None, it lasts until the user fixes the cause."""

    reason: str
    until: float | None = None
    failure_count: int = msgspec.field(default=0, name="strikes")


class RequestRejection(msgspec.Struct, frozen=True):
    """The last request that the endpoint rejected or truncated. It is kept until one of that size succeeds."""

    reason: str
    tokens: int


class UsageDatabase(msgspec.Struct, frozen=True):
    home: Path

    @property
    def path(self) -> Path:
        return self.home / "state/model.sqlite"

    def begin_call(self, now: float, task: str, model: str, *, background: bool, token_count: int) -> int:
        """Record a call before it is sent, and return its id.

        If recording fails, the call is not sent, so a crash leaves no call unrecorded.
        """
        with self._open_connection(write=True) as connection:
            connection.execute("DELETE FROM calls WHERE time < ?", (now - _RETENTION_SECONDS,))
            row = (now, task, model, background, token_count)
            connection.execute("INSERT INTO calls VALUES (NULL, ?, ?, ?, ?, ?, 0, 1, 'unanswered')", row)
            return connection.last_insert_rowid()

    def end_call(self, call_id: int, outcome: str, token_counts: tuple[int, int], *, estimated: bool) -> None:
        with self._open_connection(write=True) as connection:
            sql = "UPDATE calls SET outcome = ?, input = ?, output = ?, estimated = ? WHERE id = ?"
            connection.execute(sql, (outcome, *token_counts, estimated, call_id))

    def get_tokens_used_today(self, now: float) -> int:
        day_start = now - now % SECONDS_PER_DAY
        [(token_count,)] = self._fetch_rows("SELECT total(input + output) FROM calls WHERE time >= ?", day_start)
        return int(token_count)

    def list_daily_totals(self, since: float) -> list[tuple[Any, ...]]:
        """Return one row per day, task and model from the timestamp `since`, newest first.

        The other columns are the counts of calls, failed calls, estimated calls, input tokens and output tokens.
        """
        sql = """SELECT date(time, 'unixepoch') AS day, task, model,
            count(*), sum(outcome != 'ok'), sum(estimated), sum(input), sum(output)
            FROM calls WHERE time >= ? GROUP BY day, task, model ORDER BY day DESC, task, model"""
        return self._fetch_rows(sql, since)

    def get_memo[T](self, kind: MemoKind, key: str, value_type: type[T]) -> T | None:
        rows = self._fetch_rows("SELECT value FROM memos WHERE kind = ? AND key = ?", kind, key)
        return msgspec.json.decode(rows[0][0], type=value_type) if rows else None

    def get_memos[T](self, kind: MemoKind, keys: Iterable[str], value_type: type[T]) -> dict[str, T]:
        sql = "SELECT key, value FROM memos WHERE kind = ? AND key IN (SELECT value FROM json_each(?))"
        rows = self._fetch_rows(sql, kind, msgspec.json.encode([*keys]).decode())
        return {key: msgspec.json.decode(value, type=value_type) for key, value in rows}

    def set_memos(self, kind: MemoKind, keys: Iterable[str], value: object) -> None:
        encoded = msgspec.json.encode(value).decode()
        with self._open_connection(write=True) as connection:
            connection.executemany("REPLACE INTO memos VALUES (?, ?, ?)", [(kind, key, encoded) for key in keys])

    def delete_memos(self, kind: MemoKind, key: str | None = None) -> None:
        with self._open_connection() as connection:
            connection.execute("DELETE FROM memos WHERE kind = ?1 AND (?2 IS NULL OR key = ?2)", (kind, key))

    def erase_memos_containing(self, names: Collection[str]) -> None:
        """Delete each memo whose key or value contains one of `names`, and overwrite the file's free pages."""
        if not self.path.exists():
            return
        with self._open_connection(transaction=False) as connection:
            connection.executemany(
                "DELETE FROM memos WHERE instr(key, ?1) OR instr(value, ?1)", [(name,) for name in names if name]
            )
            connection.execute("VACUUM")

    def get_pause(self) -> ModelPause | None:
        return self.get_memo("pause", "", ModelPause)

    def get_rejection(self) -> RequestRejection | None:
        return self.get_memo("rejection", "", RequestRejection)

    def _fetch_rows(self, sql: str, *params: Any) -> list[tuple[Any, ...]]:
        with self._open_connection() as connection:
            return connection.execute(sql, params).fetchall()

    def _get_filename(self, write: bool) -> str:
        return str(self.path) if write or self.path.exists() else ":memory:"

    @contextmanager
    def _open_connection(self, *, write: bool = False, transaction: bool = True) -> Iterator[apsw.Connection]:
        """Open the database. If the file does not exist, create it only if `write` is true."""
        try:
            with _lock, closing(apsw.Connection(self._get_filename(write))) as connection:
                connection.set_busy_timeout(5000)
                with connection if transaction else nullcontext():
                    connection.execute(_SCHEMA)
                    yield connection
        except apsw.Error as error:
            raise UnavailableError(
                f"The usage database {self.path} can't be used: {error}.", code="BAD_LEDGER"
            ) from error
