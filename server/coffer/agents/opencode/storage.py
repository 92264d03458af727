"""Loads OpenCode's sessions from the tables of version 2, the tables of version 1, or the older tree of files."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import apsw
import msgspec

from coffer.agents.opencode.rows import (
    MESSAGE_DECODER,
    PART_DECODER,
    REVERT_DECODER,
    SESSION_DECODER,
    OpenCodeMessage,
    OpenCodePart,
    OpenCodeSession,
)
from coffer.agents.protocol import AgentPaths
from coffer.agents.transcript_reader import FileLister, TranscriptSource, decode_json

# For each table, SQL expressions whose values change when the messages of the session `s` change.
_SIGNATURE_SQL = {
    "session": """(SELECT count(*) FROM message WHERE session_id = s.id),
        (SELECT id || time_updated FROM part WHERE session_id = s.id ORDER BY rowid DESC LIMIT 1)""",
    "session_v2": """(SELECT count(*) FROM session_message WHERE session_id = s.id),
        (SELECT group_concat(id || time_updated) FROM
            (SELECT id, time_updated FROM session_message WHERE session_id = s.id ORDER BY seq DESC LIMIT 4))""",
}


class _Project(msgspec.Struct):
    worktree: str


_PROJECT_DECODER = msgspec.json.Decoder(_Project)


def list_sources(agent_paths: AgentPaths, list_files: FileLister) -> Iterator[TranscriptSource]:
    """Yield the sessions of the file tree and then those of the database, which take precedence after a migration."""
    storage = agent_paths["storage"]
    database = agent_paths["database"]
    message_signatures: defaultdict[str, list[str]] = defaultdict(list)
    for file in list_files(f"{storage}/message", depth=1):
        message_signatures[file.path.split("/")[-2]].append(file.signature)
    for file in list_files(f"{storage}/session", depth=1):
        if (key := file.name.removesuffix(".json")) != file.name:
            signature = " ".join(
                [file.signature, *sorted(message_signatures[key])[-3:], str(len(message_signatures[key]))]
            )
            yield TranscriptSource(key, file.path, signature, 0, modified_at=file.mtime)
    if mtimes := [
        file.mtime for file in list_files(os.path.dirname(database)) if file.path in (database, f"{database}-wal")
    ]:
        with _open_database(database) as db, db:
            yield from _list_database_sources(db, database, max(mtimes))


def load_session(source: TranscriptSource) -> tuple[OpenCodeSession, list[OpenCodeMessage]]:
    """Return the session and its messages in order. A row that can't be decoded has no `role`."""
    if source.path.endswith(".json"):
        return _load_tree_session(Path(source.path))
    with _open_database(source.path) as db, db:
        v1_session = _load_session_row(db, "session", source.key)
        v2_session = _load_session_row(db, "session_v2", source.key)
        if v1_session and not v2_session:
            return v1_session, _load_v1_messages(db, source.key, -math.inf)
        messages = _load_v2_messages(db, source.key) if v2_session else []
        if v1_session:  # Version 2 copies a session once, and version 1 can continue it afterwards.
            ids = {message.id for message in messages}
            copied_at = _get_migration_time(db) or max((message.time.created for message in messages), default=0)
            if later_messages := [
                message for message in _load_v1_messages(db, source.key, copied_at) if message.id not in ids
            ]:
                messages = sorted(messages + later_messages, key=lambda message: message.time.created)
    return v2_session or OpenCodeSession(source.key), messages


@contextmanager
def _open_database(path: str) -> Iterator[apsw.Connection]:
    # Without a WAL file no process has the database open, and `mode=ro` would create that file.
    options = "mode=ro" if os.path.exists(f"{path}-wal") else "immutable=1"
    try:
        flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
        with closing(apsw.Connection(f"{Path(path).as_uri()}?{options}", flags)) as db:
            db.set_busy_timeout(1000)
            yield db
    except apsw.Error as error:
        raise OSError(0, str(error), path) from error


def _list_database_sources(db: apsw.Connection, path: str, modified_at: float) -> list[TranscriptSource]:
    tables = {name for (name,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")}
    sources: dict[str, TranscriptSource] = {}
    migrated_at = _get_migration_time(db)
    for table in (table for table in ("session_v2", "session") if table in tables):
        sql = f"""SELECT id, time_created, time_updated,
            concat_ws(' ', time_updated, title, {_get_revert_sql(db, table)}, {_SIGNATURE_SQL[table]}) FROM {table} s"""
        for id, created, updated, signature in db.execute(sql):
            if v2_source := sources.get(id):
                updated_at = max(v2_source.modified_at, updated / 1000)
                sources[id] = TranscriptSource(
                    id, path, f"{v2_source.signature} {signature}", created, modified_at=updated_at
                )
            # Version 1's tables still contain a migrated session that the user has deleted in version 2.
            elif table == "session_v2" or updated > migrated_at:
                sources[id] = TranscriptSource(id, path, signature, created, modified_at=updated / 1000)
    newer_tables = [table for table in tables - _SIGNATURE_SQL.keys() if re.fullmatch(r"session_v\d+", table)]
    if newer_tables or (tables and not tables & _SIGNATURE_SQL.keys()):
        sources[path] = TranscriptSource(
            path, path, str(modified_at), 0, modified_at=modified_at, has_unknown_format=True
        )
    return [*sources.values()]


def _get_migration_time(db: apsw.Connection) -> float:
    """Return when version 2 finished copying version 1's sessions, in milliseconds, or 0."""
    if not db.table_exists("main", "kv"):
        return 0
    sql = "SELECT time_updated FROM kv WHERE key = 'migration.v1-v2' AND value LIKE '%completed%'"
    return db.execute(sql).get or 0


def _get_revert_sql(db: apsw.Connection, table: str) -> str:
    if db.execute("SELECT count(*) FROM pragma_table_info(?) WHERE name = 'revert'", (table,)).get:
        return "CASE WHEN json_valid(revert) THEN json_object('messageID', revert ->> 'messageID') END"
    return "NULL"


def _load_session_row(db: apsw.Connection, table: str, id: str) -> OpenCodeSession | None:
    if not db.table_exists("main", table):
        return None
    sql = f"SELECT directory, title, parent_id, CAST({_get_revert_sql(db, table)} AS BLOB) FROM {table} WHERE id = ?"
    if not (row := db.execute(sql, (id,)).get):
        return None
    directory, title, parent_id, revert = row
    return OpenCodeSession(
        id, directory or "", title or "", parent_id, decode_json(revert, REVERT_DECODER) if revert else None
    )


def _decode_message(id: str, data: bytes, parts: list[OpenCodePart | None]) -> OpenCodeMessage:
    message = decode_json(data, MESSAGE_DECODER) or OpenCodeMessage()
    message.id = id
    message.content = [*filter(None, parts)]
    return message


def _load_v1_messages(db: apsw.Connection, session_id: str, created_after: float) -> list[OpenCodeMessage]:
    sql = (
        "SELECT id, CAST(data AS BLOB) FROM message WHERE session_id = ? AND time_created > ? ORDER BY time_created, id"
    )
    if not (rows := list(db.execute(sql, (session_id, created_after)))):
        return []
    sql = "SELECT id, message_id, CAST(data AS BLOB) FROM part WHERE session_id = ?"
    part_rows = [
        (id, message_id, decode_json(data, PART_DECODER)) for id, message_id, data in db.execute(sql, (session_id,))
    ]
    parts: defaultdict[str, list[OpenCodePart | None]] = defaultdict(list)
    for _, message_id, part in sorted(part_rows, key=lambda row: row[0]):
        parts[message_id].append(part)
    return [_decode_message(id, data, parts[id]) for id, data in rows]


def _load_v2_messages(db: apsw.Connection, session_id: str) -> list[OpenCodeMessage]:
    sql = "SELECT id, type, time_created, CAST(data AS BLOB) FROM session_message WHERE session_id = ? ORDER BY seq"
    messages = []
    for id, role, created, data in db.execute(sql, (session_id,)):
        decoded = decode_json(data, MESSAGE_DECODER)
        message = decoded or OpenCodeMessage()
        message.id = id
        message.role = role if decoded else ""
        message.time.created = message.time.created or created
        messages.append(message)
    return messages


def _load_tree_session(path: Path) -> tuple[OpenCodeSession, list[OpenCodeMessage]]:
    storage = path.parents[2]
    session = decode_json(path.read_bytes(), SESSION_DECODER) or OpenCodeSession(path.stem)
    project_path = storage / "project" / f"{path.parent.name}.json"
    if not session.directory and project_path.exists():
        project = decode_json(project_path.read_bytes(), _PROJECT_DECODER)
        session.directory = project.worktree if project else ""
    messages = []
    for file in sorted((storage / "message" / path.stem).glob("*.json")):
        part_files = sorted((storage / "part" / file.stem).glob("*.json"))
        parts = [decode_json(part_file.read_bytes(), PART_DECODER) for part_file in part_files]
        messages.append(_decode_message(file.stem, file.read_bytes(), parts))
    return session, messages
