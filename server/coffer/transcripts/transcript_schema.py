"""Defines the tables of the transcript index, and converts a batch of messages to rows and passages."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import msgspec

from coffer.agents.transcript_reader import Role, Span, TranscriptBatch, TranscriptMessage, TranscriptSource, clip_spans
from coffer.search.chunking import PASSAGE_CHARS
from coffer.search.index import IndexWriter, Passage, SearchIndex
from coffer.store import secrets
from coffer.text import truncate_line
from coffer.transcripts.partitions import SKIPPED_PARTITION

# The index is rebuilt when this text changes. Increment the number when the output of a transcript parser changes.
# Columns: `n` is the row id, `stamp` the source signature, `space` the partition, `opening` the first prompt.
SCHEMA = """
-- reading 7
CREATE TABLE epoch AS SELECT hex(randomblob(8)) AS id;
CREATE TABLE sources (
    n INTEGER PRIMARY KEY AUTOINCREMENT, agent TEXT, key TEXT, stamp TEXT, cursor BLOB, path TEXT, thread TEXT,
    cwd TEXT, space TEXT, title TEXT, opening TEXT, count INTEGER, started REAL, ended REAL,
    repository_url TEXT, modified_at REAL, unknown_format INTEGER, UNIQUE (agent, key)
);
CREATE INDEX sources_by_thread ON sources (thread);
-- copy: 0 for an original, 1 for a copy from another thread, 2 for a repeat within its thread, which is never shown.
CREATE TABLE messages (
    n INTEGER PRIMARY KEY AUTOINCREMENT, source INTEGER, position INTEGER, copy INTEGER,
    id TEXT, role TEXT, time REAL, after TEXT, fingerprint INTEGER, rewound INTEGER, automated INTEGER, pasted TEXT,
    text TEXT
);
CREATE INDEX messages_in_order ON messages (source, position);
CREATE INDEX originals ON messages (fingerprint, source) WHERE copy = 0;
CREATE INDEX copies ON messages (fingerprint, source) WHERE copy > 0;
CREATE INDEX prompts ON messages (source, time) WHERE copy = 0 AND role = 'user' AND NOT rewound AND NOT automated;
CREATE INDEX rewound_messages ON messages (source, id) WHERE rewound;
-- The messages that an agent deleted when the user rewound them.
CREATE TABLE deleted_messages (source INTEGER, id TEXT, PRIMARY KEY (source, id)) WITHOUT ROWID;
CREATE TABLE calls (source INTEGER, id TEXT, message TEXT, time REAL);
CREATE INDEX calls_by_id ON calls (id);
CREATE INDEX calls_by_source ON calls (source);
"""
MESSAGE_COLUMNS = "messages.id, role, time, text, after, fingerprint, rewound, automated, pasted"

type SourceKey = tuple[str, str]
"""An agent, and the key of one of its sources."""


class MessagePassageMetadata(msgspec.Struct, frozen=True, array_like=True):
    """The message attributes that are stored with each passage, and returned with a match."""

    agent: str
    thread_id: str
    role: Role
    fingerprint: int


@dataclass(frozen=True, slots=True)
class TranscriptIndexUpdate:
    agent: str
    source: TranscriptSource
    batch: TranscriptBatch
    partition: str
    from_start: bool
    messages: list[TranscriptMessage]
    passages: list[list[Passage]]

    @property
    def signature(self) -> str:
        return "" if self.batch.has_more else get_source_signature(self.source)


def prepare_update(
    agent: str, source: TranscriptSource, batch: TranscriptBatch, partition: str, *, from_start: bool
) -> TranscriptIndexUpdate:
    """Mask the secrets in `batch`, and split its messages into passages. All indexed text passes through here."""
    cursor = batch.cursor
    update = TranscriptIndexUpdate(agent, source, batch, partition, from_start, [], [])
    if partition == SKIPPED_PARTITION:
        cursor.title = ""
        return update
    cursor.title = truncate_line(secrets.mask_secrets(source.title or cursor.title)[0], 200)
    for message, identity in batch.messages:
        batch.yield_control()
        text = secrets.mask_secrets(message.text)[0]
        fingerprint = int.from_bytes(blake2b(f"{identity} {text}".encode(), digest_size=8).digest(), signed=True)
        metadata = msgspec.msgpack.encode(MessagePassageMetadata(agent, cursor.thread_id, message.role, fingerprint))
        pasted = message.pasted if text == message.text else _map_spans_to_masked(message, text)
        update.messages.append(msgspec.structs.replace(message, text=text, fingerprint=fingerprint, pasted=pasted))
        update.passages.append(
            [Passage(message.id, chunk, "", message.time, metadata) for chunk in _split_passages(text)]
        )
    return update


def to_message(row: Sequence[Any]) -> TranscriptMessage:
    """Convert a row of `MESSAGE_COLUMNS` to a message."""
    message_id, role, time, text, preceding_brake, fingerprint, rewound, automated, pasted = row
    spans = msgspec.json.decode(pasted, type=tuple[Span, ...]) if pasted else ()
    return TranscriptMessage(
        message_id, role, time, text, preceding_brake, fingerprint, bool(rewound), bool(automated), spans
    )


def get_source_signature(source: TranscriptSource) -> str:
    return f"{source.signature} {source.path} {source.title}"


def load_source_state(index: SearchIndex, key: SourceKey) -> tuple[bytes | None, str | None]:
    """Return the encoded cursor and the partition of the source `key`. Both are None if it is not indexed."""
    return index.execute_query("SELECT max(cursor), max(space) FROM sources WHERE agent = ? AND key = ?", key)[0]


def write_update(writer: IndexWriter, update: TranscriptIndexUpdate) -> None:
    cursor = update.batch.cursor
    partition = update.partition
    messages = update.messages
    row = (
        update.signature,
        msgspec.msgpack.encode(cursor),
        update.source.path,
        cursor.thread_id,
        cursor.cwd,
        partition,
        cursor.title,
    )
    [(source_id, first_prompt)] = writer.execute(
        "INSERT INTO sources (agent, key, stamp, cursor, path, thread, cwd, space, title, repository_url)"
        " VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) ON CONFLICT DO UPDATE"
        " SET (stamp, cursor, path, thread, cwd, space, title, repository_url) = (?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)"
        " RETURNING n, opening",
        (update.agent, update.source.key, *row, cursor.repository_url),
    )
    # A reindexed message keeps its row id, so that `list_prompts_since` does not return it again.
    row_ids = _clear_source(writer, source_id) if update.from_start else {}
    copy_kinds = _classify_copies(writer, messages, partition, cursor.thread_id)
    [(last_position,)] = writer.execute(
        "SELECT coalesce(max(position), 0) FROM messages WHERE source = ?", (source_id,)
    )
    writer.executemany(
        "INSERT INTO messages VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        [
            (row_ids.pop(message.id, None), source_id, position, copy_kind, *_to_columns(message))
            for position, (message, copy_kind) in enumerate(zip(messages, copy_kinds, strict=True), last_position + 1)
        ],
    )
    if update.batch.rewind_deletes_messages and partition != SKIPPED_PARTITION:
        writer.executemany(
            "REPLACE INTO deleted_messages VALUES (?, ?)", [(source_id, message_id) for message_id in row_ids]
        )
        writer.execute(
            "DELETE FROM deleted_messages WHERE source = ?1 AND id IN (SELECT id FROM messages WHERE source = ?1)",
            (source_id,),
        )
    if update.batch.rewound_ids is not None:
        writer.execute(
            "UPDATE messages SET rewound = NOT rewound"
            " WHERE source = ? AND rewound != (id IN (SELECT value FROM json_each(?)))",
            (source_id, json.dumps([*update.batch.rewound_ids])),
        )
    writer.executemany(
        "INSERT INTO calls VALUES (?, ?, ?, ?)", [(source_id, *call) for call in update.batch.tool_calls if partition]
    )
    if update.from_start or update.batch.rewound_ids is not None or not first_prompt:
        first_prompt = _get_first_prompt(writer, source_id)
    unknown_format = cursor.has_unknown_rows and not cursor.last_message_id and not cursor.is_subagent
    writer.execute(
        "UPDATE sources SET opening = ?2, modified_at = ?3, unknown_format = ?4, (count, started, ended) ="
        " (SELECT count(*), min(nullif(time, 0)), max(time) FROM messages WHERE source = ?1 AND copy < 2) WHERE n = ?1",
        (source_id, first_prompt, cursor.modified_at, unknown_format),
    )
    passages = [
        passage
        for message_passages, copy_kind in zip(update.passages, copy_kinds, strict=True)
        if not copy_kind
        for passage in message_passages
    ]
    if update.from_start:
        writer.replace_passages(str(source_id), partition, passages)
    else:
        writer.append_passages(str(source_id), partition, passages)


def remove_source(writer: IndexWriter, key: SourceKey) -> None:
    for (source_id,) in writer.execute("DELETE FROM sources WHERE agent = ? AND key = ? RETURNING n", key):
        _clear_source(writer, source_id)
        writer.execute("DELETE FROM deleted_messages WHERE source = ?", (source_id,))
        writer.remove_source(str(source_id))


def reset_orphaned_sources(writer: IndexWriter) -> list[SourceKey]:
    """Reset each source that contains a copy of a deleted original, so that it is reindexed. Return their keys."""
    return writer.execute(
        """UPDATE sources SET stamp = '', cursor = NULL WHERE n IN (
            SELECT c.source FROM messages c INDEXED BY copies JOIN sources cs ON cs.n = c.source
            WHERE c.copy > 0 AND NOT EXISTS (
                SELECT 1 FROM messages o JOIN sources os ON os.n = o.source
                WHERE o.copy = 0 AND o.fingerprint = c.fingerprint AND os.space = cs.space)
        ) RETURNING agent, key"""
    )


def _map_spans_to_masked(message: TranscriptMessage, masked_text: str) -> tuple[Span, ...]:
    """Return `message.pasted` as offsets in `masked_text`. Masking each span alone would miss a secret's label."""

    def map_offset(offset: int) -> int:
        return len(secrets.mask_secrets(message.text[:offset])[0])

    return clip_spans(((map_offset(start), map_offset(end)) for start, end in message.pasted), len(masked_text))


def _to_columns(message: TranscriptMessage) -> tuple[Any, ...]:
    flags = message.rewound, message.automated, json.dumps(message.pasted) if message.pasted else None
    return message.id, message.role, message.time, message.preceding_brake, message.fingerprint, *flags, message.text


def _get_first_prompt(writer: IndexWriter, source_id: int) -> str | None:
    """Return the start of the first prompt that is not rewound, which is the title of an untitled thread."""
    sql = f"""SELECT {MESSAGE_COLUMNS} FROM messages WHERE source = ? AND role = 'user' AND NOT rewound
        ORDER BY position LIMIT 1"""
    for message in map(to_message, writer.execute(sql, (source_id,))):
        return truncate_line(message.get_typed_text() or message.text, 80)
    return None


def _clear_source(writer: IndexWriter, source_id: int) -> dict[str, int]:
    writer.execute("DELETE FROM calls WHERE source = ?", (source_id,))
    return dict(writer.execute("DELETE FROM messages WHERE source = ? RETURNING id, n", (source_id,)))


def _classify_copies(
    writer: IndexWriter, messages: list[TranscriptMessage], partition: str, thread_id: str
) -> list[int]:
    """Return the value of the `copy` column for each of `messages`. `SCHEMA` defines the values."""
    kinds_by_fingerprint = dict(
        writer.execute(
            "SELECT fingerprint, 1 + (thread = ?) FROM json_each(?) CROSS JOIN messages ON fingerprint = value"
            " CROSS JOIN sources ON sources.n = source WHERE copy = 0 AND space = ?",
            (thread_id, str([message.fingerprint for message in messages]), partition),
        )
    )
    copy_kinds = []
    for message in messages:
        copy_kinds.append(kinds_by_fingerprint.get(message.fingerprint, 0))
        kinds_by_fingerprint[message.fingerprint] = 2
    return copy_kinds


def _split_passages(text: str) -> Iterator[str]:
    """Split `text` at paragraph, line, sentence or word boundaries. A markdown parser would dominate indexing time."""
    start = 0
    while len(text) - start > PASSAGE_CHARS:
        end = start + PASSAGE_CHARS
        boundaries = (
            text.rfind(separator, start + PASSAGE_CHARS // 2, end) for separator in ("\n\n", "\n", ". ", "。", " ")
        )
        end = next((boundary + 1 for boundary in boundaries if boundary > 0), end)
        if chunk := text[start:end].strip():
            yield chunk
        start = end
    yield text[start:].strip()
