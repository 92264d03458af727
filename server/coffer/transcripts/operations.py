"""Operations that list, read and search threads."""

import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta

from coffer import timestamps
from coffer.agents import registry
from coffer.agents.transcript_reader import Brake, Role, Span, TranscriptMessage
from coffer.errors import InvalidArgumentError
from coffer.memory import text_validation
from coffer.memory.facts import NonNegativeInt
from coffer.operation import Caller, Reply
from coffer.projects import access
from coffer.store import usage_log
from coffer.transcripts import partitions, threads

if TYPE_CHECKING:
    from coffer.app import App


type ThreadSort = Literal["started", "activity", "count"]

_SORT_KEYS: dict[ThreadSort, Callable[[threads.IndexedThread], tuple[float, str]]] = {
    "started": lambda thread: (thread.started_at, thread.id),
    "activity": lambda thread: (thread.ended_at, thread.id),
    "count": lambda thread: (thread.message_count, thread.id),
}


class ThreadReply(Reply, kw_only=True):
    id: str
    agent: str
    title: str
    project: str
    """The working directory of the agent."""
    store: str | None = None
    message_count: int
    started_at: str
    last_activity_at: str
    source_path: str
    resume_command: str


class ListThreadsReply(Reply, kw_only=True):
    total: int
    threads: list[ThreadReply]
    note: str | None = None


class MessageReply(Reply, kw_only=True):
    id: str
    role: Role
    time: str
    text: str
    after: Brake | None = None
    rewound: bool = False
    """The user rewound the thread to before this message."""
    automated: bool = False
    """A program sent this prompt, through an SDK."""
    pasted: tuple[Span, ...] = ()
    """The start and end of each pasted block of `text`, in code points."""


class ReadThreadReply(Reply, kw_only=True):
    thread: ThreadReply
    messages: list[MessageReply]


class MessageSearchHit(Reply, kw_only=True):
    thread_id: str
    message_id: str
    agent: str
    role: Role
    text: str
    score: float
    time: str
    rewound: bool = False
    automated: bool = False
    pasted: bool = False
    """`text` contains text that the user pasted."""


class SearchMessagesReply(Reply, kw_only=True):
    hits: list[MessageSearchHit]
    note: str | None = None


def list_threads(
    app: App,
    caller: Caller,
    *,
    agent: str | None = None,
    query: str | None = None,
    project: str | None = None,
    since: str | None = None,
    until: str | None = None,
    sort: ThreadSort = "activity",
    order: Literal["asc", "desc"] = "desc",
    limit: NonNegativeInt = 50,
    offset: NonNegativeInt = 0,
) -> ListThreadsReply:
    """List the threads of all projects. `query` matches titles and directories; `project` is a directory or a store."""
    if agent:
        agent = registry.validate_agent_name(agent)
    allowed_partitions = _resolve_partitions(
        app, caller, project, all_projects=access.can_access_all_stores(app, caller)
    )
    query_words = (query or "").casefold().split()
    start_time = _parse_time_bound(since, "since", 0)
    end_time = _parse_time_bound(until, "until", 86_399.999)
    matching_threads = [
        thread
        for thread in threads.list_indexed_threads(app)
        if agent in (None, thread.agent)
        and (allowed_partitions is None or thread.partition in allowed_partitions)
        and (start_time is None or thread.ended_at >= start_time)
        and (end_time is None or thread.started_at <= end_time)
        and all(word in f"{thread.title}\n{thread.cwd}".casefold() for word in query_words)
    ]
    matching_threads.sort(key=_SORT_KEYS[sort], reverse=order == "desc")
    return ListThreadsReply(
        total=len(matching_threads),
        threads=[*map(to_thread_reply, matching_threads[offset : offset + limit])],
        note=_format_backlog_note(app),
    )


def read_thread(app: App, caller: Caller, *, thread_id: str) -> ReadThreadReply:
    thread = threads.get_thread(app, thread_id)
    if not can_access_partition(app, caller, thread.partition):
        raise threads.make_not_found_error(app, thread_id)
    return ReadThreadReply(
        thread=to_thread_reply(thread), messages=[*map(to_message_reply, threads.list_messages(app, thread.id))]
    )


def search_transcripts(
    app: App,
    caller: Caller,
    *,
    query: str,
    top_k: Annotated[int, Meta(ge=1, le=100)] = 5,
    all_projects: bool = False,
    project: str | None = None,
) -> SearchMessagesReply:
    """Search the messages of the caller's project, of `project`, or of all projects."""
    matches = threads.find_message_matches(
        app,
        text_validation.validate_query(query),
        _resolve_partitions(app, caller, project, all_projects=all_projects),
        top_k,
    )
    hits = [
        MessageSearchHit(
            thread_id=match.metadata.thread_id,
            message_id=match.message_id,
            agent=match.metadata.agent,
            role=match.metadata.role,
            text=match.text,
            score=round(match.score, 3),
            time=timestamps.format_timestamp(match.time),
            rewound=match.rewound,
            automated=match.automated,
            pasted=match.pasted,
        )
        for match in matches
    ]
    if not hits:
        usage_log.record_signal(app.home, "empty_searches")
    return SearchMessagesReply(hits=hits, note=_format_backlog_note(app))


def can_access_partition(app: App, caller: Caller, partition: str) -> bool:
    return access.can_access_all_stores(app, caller) or partition in (
        _resolve_partitions(app, caller, None, all_projects=False) or ()
    )


def to_thread_reply(thread: threads.IndexedThread) -> ThreadReply:
    resume_command = shlex.join([*registry.get_adapter(thread.agent).RESUME_COMMAND, thread.id])
    return ThreadReply(
        id=thread.id,
        agent=thread.agent,
        title=thread.title,
        project=thread.cwd,
        store=thread.store.name if thread.store else None,
        message_count=thread.message_count,
        started_at=timestamps.format_timestamp(thread.started_at),
        last_activity_at=timestamps.format_timestamp(thread.ended_at),
        source_path=thread.path,
        resume_command=f"cd {shlex.quote(thread.cwd)} && {resume_command}" if thread.cwd else resume_command,
    )


def to_message_reply(message: TranscriptMessage) -> MessageReply:
    return MessageReply(
        id=message.id,
        role=message.role,
        time=timestamps.format_timestamp(message.time),
        text=message.text,
        after=message.preceding_brake,
        rewound=message.rewound,
        automated=message.automated,
        pasted=message.pasted,
    )


def _resolve_partitions(app: App, caller: Caller, project: str | None, *, all_projects: bool) -> list[str] | None:
    if (all_projects or project) and not access.can_access_all_stores(app, caller):
        raise InvalidArgumentError(
            "Agents cannot access other projects' threads. Search without all_projects, "
            "or ask the user to set `share_across_projects = true` in Coffer's config.toml."
        )
    if project:
        return [partitions.find_partition_by_name(app, caller, project)]
    if all_projects:
        return None
    return [app.transcript_index.resolve_caller_partition(caller.cwd)] if caller.cwd else []


def _parse_time_bound(text: str | None, argument_name: str, date_only_offset_seconds: float) -> float | None:
    if text is None:
        return None
    try:
        return timestamps.parse_timestamp(text) + (0 if ":" in text else date_only_offset_seconds)
    except ValueError as error:
        raise InvalidArgumentError(f"`{argument_name}` is {text!r}, but {error}. Write it as YYYY-MM-DD.") from error


def _format_backlog_note(app: App) -> str | None:
    pending_count = app.transcript_index.pending_count
    return f"Transcripts are still being indexed: {pending_count:,} remaining." if pending_count else None


class EndThreadReply(Reply, kw_only=True):
    status: Literal["accepted"]


def end_thread(app: App, caller: Caller, *, thread_id: str, agent: str | None = None) -> EndThreadReply:
    """Report that `thread_id` has ended. A background job indexes it, and distills it if that is enabled."""
    if agent is not None:
        registry.validate_agent_name(agent)
    app.jobs.transcripts.end_thread(thread_id)
    return EndThreadReply(status="accepted")
