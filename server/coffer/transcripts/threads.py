"""Queries on the transcript index. Access control is the responsibility of the calling operations."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec

from coffer.agents.transcript_reader import TranscriptMessage
from coffer.errors import NotFoundError
from coffer.store.layout import Store
from coffer.transcripts import partitions
from coffer.transcripts.index import TranscriptIndex
from coffer.transcripts.transcript_schema import MESSAGE_COLUMNS, MessagePassageMetadata, to_message

if TYPE_CHECKING:
    from coffer.app import App


class IndexedThread(msgspec.Struct, frozen=True):
    id: str
    agent: str
    title: str
    cwd: str
    partition: str
    store: Store | None
    """None outside git. The store may not exist yet."""
    path: str
    message_count: int
    started_at: float
    ended_at: float


class MessageMatch(msgspec.Struct, frozen=True):
    metadata: MessagePassageMetadata
    message_id: str
    text: str
    time: float
    score: float
    rewound: bool = False
    automated: bool = False
    pasted: bool = False
    """The passage overlaps a pasted block."""


def list_indexed_threads(app: App, thread_ids: Sequence[str] | None = None) -> list[IndexedThread]:
    """Return the threads that have messages, optionally only those in `thread_ids`."""
    id_condition = "" if thread_ids is None else "AND thread IN (SELECT value FROM json_each(?))"
    rows = app.transcript_index.query_rows(
        "SELECT thread, agent, title, opening, cwd, space, path, count, coalesce(started, 0), ended FROM sources"
        f" WHERE count {id_condition} ORDER BY key",
        () if thread_ids is None else (json.dumps(thread_ids),),
    )
    threads_by_id: dict[str, IndexedThread] = {}
    for thread_id, agent, title, first_prompt, cwd, partition, path, message_count, started_at, ended_at in rows:
        if existing := threads_by_id.get(thread_id):
            title = title or existing.title
            message_count += existing.message_count
            started_at = min(started_at, existing.started_at)
            ended_at = max(ended_at, existing.ended_at)
        store = partitions.get_partition_store(app.home, partition)
        threads_by_id[thread_id] = IndexedThread(
            thread_id,
            agent,
            title or first_prompt or "",
            cwd,
            partition,
            store,
            path,
            message_count,
            started_at,
            ended_at,
        )
    return [
        thread if thread.title else msgspec.structs.replace(thread, title="Untitled")
        for thread in threads_by_id.values()
    ]


def get_thread(app: App, thread_id: str) -> IndexedThread:
    if matches := list_indexed_threads(app, [thread_id]):
        return matches[0]
    raise make_not_found_error(app, thread_id)


def make_not_found_error(app: App, thread_id: str) -> NotFoundError:
    pending_count = app.transcript_index.pending_count
    cause = "Transcripts are still being indexed." if pending_count else "The agent may have deleted it."
    return NotFoundError(f"There is no thread {thread_id!r}. {cause}", code="THREAD_NOT_FOUND")


def list_messages(app: App, thread_id: str) -> list[TranscriptMessage]:
    """Return the messages of `thread_id` in order, including those that a fork copied from another thread."""
    rows = app.transcript_index.query_rows(
        f"SELECT {MESSAGE_COLUMNS} FROM sources JOIN messages ON source = sources.n WHERE thread = ? AND copy < 2"
        " ORDER BY key, position",
        (thread_id,),
    )
    return [to_message(row) for row in rows]


def get_message_context(
    app: App, thread_id: str, message_id: str, before_count: int, after_count: int
) -> list[TranscriptMessage]:
    """Return the message `message_id` and its neighbors, or an empty list if the thread has no such message."""
    rows = app.transcript_index.query_rows(
        f"""WITH target AS (SELECT source AS target_source, position AS target_position
            FROM sources JOIN messages ON source = sources.n
            WHERE thread = ? AND messages.id = ? AND copy < 2 LIMIT 1)
        SELECT {MESSAGE_COLUMNS} FROM target
        JOIN messages ON source = target_source AND position BETWEEN target_position - ? AND target_position + ?
        WHERE copy < 2 ORDER BY position""",
        (thread_id, message_id, before_count, after_count),
    )
    return [to_message(row) for row in rows]


def list_prompts_since(
    app: App, cursor: str, limit: int = 5000
) -> tuple[list[tuple[IndexedThread, TranscriptMessage]], str]:
    """Return up to `limit` user messages after `cursor`, in indexing order, and the next cursor.

    An empty cursor, or one from before the index was rebuilt, starts at the first message.
    """
    transcript_index = app.transcript_index

    def query_prompts() -> tuple[list[tuple[IndexedThread, TranscriptMessage]], str]:
        [(epoch,)] = transcript_index.index.execute_query("SELECT id FROM epoch")
        last_row_id = int(cursor.partition(":")[2]) if cursor.startswith(f"{epoch}:") else 0
        rows = transcript_index.index.execute_query(
            f"SELECT messages.n, thread, {MESSAGE_COLUMNS}"
            " FROM messages NOT INDEXED CROSS JOIN sources ON source = sources.n"
            " WHERE messages.n > ? AND role = 'user' AND copy = 0 ORDER BY messages.n LIMIT ?",
            (last_row_id, limit),
        )
        threads_by_id = (
            {thread.id: thread for thread in list_indexed_threads(app, [*{row[1] for row in rows}])} if rows else {}
        )
        prompts = [
            (threads_by_id[thread_id], to_message(columns))
            for _, thread_id, *columns in rows
            if thread_id in threads_by_id
        ]
        return prompts, f"{epoch}:{rows[-1][0] if rows else last_row_id}"

    return transcript_index.run_when_current(query_prompts)


def list_rewound_messages(app: App) -> set[tuple[str, str]]:
    """Return the thread id and message id of every rewound message."""
    sql = """SELECT thread, id FROM messages INDEXED BY rewound_messages CROSS JOIN sources ON source = sources.n
        WHERE rewound UNION ALL SELECT thread, id FROM deleted_messages CROSS JOIN sources ON source = sources.n"""
    return set(app.transcript_index.query_rows(sql))


def list_unreadable_transcripts(app: App, agent: str, since: float) -> list[str]:
    """Return the paths, newest first, of the transcripts in an unknown format that no readable one is newer than."""
    rows = app.transcript_index.query_rows(
        """SELECT path FROM sources WHERE agent = ?1 AND unknown_format AND space != ?3 AND modified_at >= max(?2,
            (SELECT coalesce(max(modified_at), 0) FROM sources WHERE agent = ?1 AND count))
        ORDER BY modified_at DESC""",
        (agent, since, partitions.SKIPPED_PARTITION),
    )
    return [path for (path,) in rows]


def count_prompts_by_week(app: App) -> list[tuple[str, str, str, int]]:
    """Count the user's messages by partition, agent and week. A week is identified by its Monday in UTC."""
    return app.transcript_index.query_rows(
        "SELECT space, agent, date(time, 'unixepoch', '-6 days', 'weekday 1'), count(*) FROM sources"
        " JOIN messages ON source = sources.n WHERE copy = 0 AND role = 'user' AND NOT rewound AND NOT automated"
        " AND time GROUP BY 1, 2, 3"
    )


def find_message_matches(app: App, query: str, partition_ids: Sequence[str] | None, limit: int) -> list[MessageMatch]:
    """Return the best passage of each of the top `limit` messages in `partition_ids`, or in all partitions if None."""
    transcript_index = app.transcript_index
    embedder = transcript_index.get_local_embedder()
    matches_by_fingerprint: dict[int, MessageMatch] = {}
    for match in transcript_index.run_when_current(
        lambda: transcript_index.index.search_passages(query, spaces=partition_ids, limit=limit * 2, embedder=embedder)
    ):
        passage = match.passage
        metadata = msgspec.msgpack.decode(passage.data, type=MessagePassageMetadata)
        matches_by_fingerprint.setdefault(
            metadata.fingerprint, MessageMatch(metadata, passage.key, passage.text, passage.time, match.score)
        )
    return [_add_flags(transcript_index, hit) for hit in list(matches_by_fingerprint.values())[:limit]]


def list_threads_containing(app: App, texts: Sequence[str]) -> set[str]:
    """Return the ids of the indexed threads that have a message containing one of `texts`."""
    sql = "SELECT DISTINCT thread FROM messages JOIN sources ON source = sources.n WHERE instr(text, ?)"
    return {thread_id for text in texts for (thread_id,) in app.transcript_index.query_rows(sql, (text,))}


def list_fork_ids(app: App, thread_id: str) -> list[str]:
    """Return the ids of the other threads that contain copies of the messages of `thread_id`."""
    rows = app.transcript_index.query_rows(
        """SELECT DISTINCT other.thread FROM sources own JOIN messages m ON m.source = own.n
        JOIN messages c INDEXED BY copies ON c.fingerprint = m.fingerprint AND c.copy > 0
        JOIN sources other ON other.n = c.source WHERE own.thread = ?1 AND other.thread != ?1""",
        (thread_id,),
    )
    return [fork_id for (fork_id,) in rows]


def _add_flags(transcript_index: TranscriptIndex, hit: MessageMatch) -> MessageMatch:
    """Return `hit` with its message's flags.

    Passages don't store them, because a message can be rewound after indexing.
    """
    sql = f"SELECT {MESSAGE_COLUMNS} FROM messages WHERE fingerprint = ? AND copy = 0 LIMIT 1"
    rows = transcript_index.index.run_with_recovery(
        lambda: transcript_index.index.execute_query(sql, (hit.metadata.fingerprint,))
    )
    for message in map(to_message, rows):
        offset = message.text.find(hit.text)
        pasted = any(start < offset + len(hit.text) and offset < end for start, end in message.pasted)
        return msgspec.structs.replace(hit, rewound=message.rewound, automated=message.automated, pasted=pasted)
    return hit
