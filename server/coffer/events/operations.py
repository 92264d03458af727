"""Operations that create, list and dismiss events."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Unpack

from msgspec.structs import replace

from coffer import timestamps
from coffer.errors import InvalidArgumentError
from coffer.events import event_scanner, group_status, magic_words, marks, owner, queries, timeline
from coffer.events.groups import is_magic_word_event, is_magic_word_type
from coffer.events.queries import EventFilter
from coffer.events.timeline import EventRow, EventSet
from coffer.memory import text_validation
from coffer.memory.facts import NonNegativeInt
from coffer.operation import Caller, Reply
from coffer.projects import access
from coffer.store import layout, usage_log
from coffer.store.event_files import Confidence, Mark, Resolution, ResolutionKind, Transition, Trigger
from coffer.store.layout import Store
from coffer.transcripts import threads

if TYPE_CHECKING:
    from coffer.app import App


MAX_MARK_CHARS = 4096


class EventLinkInfo(Reply, kw_only=True):
    kind: ResolutionKind
    ref: str
    time: str
    title: str | None = None


class EventReply(Reply, kw_only=True):
    id: str
    type: str
    trigger: Trigger
    agent: str
    thread_id: str | None
    message_id: str | None
    timestamp: str
    summary: str
    confidence: Confidence
    owner: str
    cognitive_transition: Transition | None = None
    related_harness: tuple[EventLinkInfo, ...] = ()
    evidence: str | None = None
    dismissed: bool = False
    thread: str | None = None
    """The title of the thread."""
    thread_gone: bool = False
    """This machine has no transcript of the thread."""
    group: str | None = None
    repeats: int | None = None
    """`group` and `repeats` are the id and the size of the event's group."""
    store: str | None = None
    path: str | None = None
    """`store` and `path` are returned only to the user."""

    @property
    def is_magic_word(self) -> bool:
        return is_magic_word_type(self.trigger, self.type)


class EventGroupInfo(Reply, kw_only=True):
    id: str
    type: str
    agent: str
    summary: str
    """The summary of the latest event."""
    count: int
    threads: int
    last: str
    resolved: bool
    linked: bool = False
    """Whether any event of the group has a link, even if the correction has recurred."""


class MagicWordInfo(Reply, kw_only=True):
    word: str
    meaning: str
    action: str
    count: int


class ListEventsReply(Reply, kw_only=True):
    total: int
    events: list[EventReply]
    folded: int = 0
    """The number of additional matches with low confidence."""
    groups: tuple[EventGroupInfo, ...] = ()
    word: MagicWordInfo | None = None


class ListMagicWordsReply(Reply, kw_only=True):
    words: list[MagicWordInfo]


class MarkEventReply(Reply, kw_only=True):
    id: str
    status: Literal["created"]
    note: str | None = None


def create_marked_event(
    app: App, caller: Caller, *, type: Mark, summary: str, evidence: str | None = None
) -> MarkEventReply:
    summary, note = text_validation.sanitize_text(summary, "summary", MAX_MARK_CHARS)
    if evidence and evidence.strip():
        evidence, evidence_note = text_validation.sanitize_text(evidence, "evidence", MAX_MARK_CHARS)
        note = note or evidence_note
    else:
        evidence = None
    # Both calls may run git, so they precede the store lock.
    owner_name = owner.get_or_create_owner(app)
    scope = marks.get_caller_scope(app, caller)
    with access.lock_writable_store(app, caller, None if access.find_project(app, caller) else "global") as store:
        event = marks.create_mark(app, caller, store, type, summary, evidence, owner=owner_name, scope=scope)
    app.record_audit(caller, "mark", store, id=event.id, events=1)
    return MarkEventReply(id=event.id, status="created", note=note)


def list_timeline_events(
    app: App,
    caller: Caller,
    *,
    show: timeline.EventSelection = "usual",
    store: str | None = None,
    all_projects: bool = False,
    limit: NonNegativeInt = 50,
    offset: NonNegativeInt = 0,
    groups: NonNegativeInt = 5,
    viewed: bool = True,
    **filters: Unpack[EventFilter],
) -> ListEventsReply:
    """List the matching events, newest first, and their largest groups. An automatic refresh passes `viewed=False`."""
    event_set = queries.load_current_events(app, caller, store, all_projects)
    filtered_events = queries.filter_events(app, event_set, filters)
    rows = filtered_events.get_rows(show)
    if viewed:
        usage_log.record_signal(app.home, "views")
        if filters.get("query") is not None and not filtered_events.active:
            usage_log.record_signal(app.home, "empty_searches")
    word = filters.get("word")
    magic_word = None if word is None else _load_words(event_set.stores).get(word.strip().casefold())
    return ListEventsReply(
        total=len(rows),
        events=to_event_replies(app, caller, event_set, rows[offset : offset + limit]),
        folded=len(filtered_events.low_confidence) if show == "usual" else 0,
        groups=tuple(
            _to_group_info(app, event_set, group)
            for group in filtered_events.groups[:groups]
            if show in ("usual", "all")
        ),
        word=_to_word_info(magic_word, _count_words(event_set)[magic_word.word.casefold()]) if magic_word else None,
    )


def get_event(app: App, caller: Caller, *, id: str, store: str | None = None) -> EventReply:
    rows, event_set = queries.find_event_rows(app, caller, id, store)
    return to_event_replies(app, caller, event_set, rows[:1])[0]


def dismiss_event(app: App, caller: Caller, *, id: str, undo: bool = False, store: str | None = None) -> EventReply:
    """Mark the event `id` as a false positive. Its file is retained, so that no scan recreates it."""
    if id.startswith(queries.GROUP_ID_PREFIX):
        raise InvalidArgumentError(f"{id[:100]!r} is a group id. Dismiss its events individually.")
    [row], _ = queries.find_event_rows(app, caller, id, store)
    timeline.update_event(app, row, lambda event: replace(event, dismissed=not undo))
    app.record_audit(caller, "event-undismiss" if undo else "event-dismiss", row.store, id=row.event.id, events=1)
    return get_event(app, caller, id=row.event.id, store=store)


def list_magic_words(
    app: App, caller: Caller, *, store: str | None = None, all_projects: bool = False
) -> ListMagicWordsReply:
    """List the effective magic words, each with its event count."""
    event_set = queries.load_current_events(app, caller, store, all_projects)
    counts = _count_words(event_set)
    return ListMagicWordsReply(
        words=[_to_word_info(word, counts[word.word.casefold()]) for word in _load_words(event_set.stores).values()]
    )


def backfill_events(app: App, caller: Caller) -> event_scanner.EventScanReply:
    """Index all pending transcripts, and scan every message again."""
    app.transcript_index.index_pending(caller.report_progress)
    return event_scanner.scan_messages(
        app, layout.list_active_stores(app.home), rescan_all=True, report_progress=caller.report_progress
    )


def to_event_replies(app: App, caller: Caller, event_set: EventSet, rows: Sequence[EventRow]) -> list[EventReply]:
    thread_ids = [*{row.event.thread_id for row in rows if row.event.thread_id}]
    titles = {thread.id: thread.title for thread in threads.list_indexed_threads(app, thread_ids)} if thread_ids else {}
    store_roots = {store: str(store.root) for store in {row.store for row in rows} if caller.actor == "user"}
    replies = []
    for row in rows:
        event = row.event
        group_rows = event_set.get_group_rows(row)
        is_grouped = len(group_rows) > 1
        reply = EventReply(
            id=event.id,
            type=event.type,
            trigger=event.trigger,
            agent=event.agent,
            thread_id=event.thread_id,
            message_id=event.message_id,
            timestamp=timestamps.format_timestamp(event.timestamp),
            summary=event.summary,
            confidence=event.confidence,
            owner=event.owner,
            cognitive_transition=event.cognitive_transition,
            related_harness=tuple(map(_to_link_info, event.related_harness)),
            evidence=event.evidence,
            dismissed=event.dismissed,
            thread=titles.get(event.thread_id or ""),
            thread_gone=bool(event.thread_id) and event.thread_id not in titles,
            group=_get_group_id(group_rows) if is_grouped else None,
            repeats=len(group_rows) if is_grouped else None,
            store=row.store.name if store_roots else None,
            path=f"{store_roots[row.store]}/{row.file}" if store_roots else None,
        )
        replies.append(reply)
    return replies


def _to_link_info(resolution: Resolution) -> EventLinkInfo:
    return EventLinkInfo(
        kind=resolution.kind,
        ref=resolution.ref,
        time=timestamps.format_timestamp(resolution.time),
        title=resolution.title,
    )


def _get_group_id(rows: Sequence[EventRow]) -> str:
    return queries.GROUP_ID_PREFIX + rows[-1].event.id


def _to_group_info(app: App, event_set: EventSet, group: timeline.EventGroup) -> EventGroupInfo:
    latest = group.rows[0].event
    return EventGroupInfo(
        id=_get_group_id(group.rows),
        type=latest.type,
        agent=latest.agent,
        summary=latest.summary,
        count=len(group.rows),
        threads=group.thread_count,
        last=timestamps.format_timestamp(latest.timestamp),
        resolved=group_status.is_resolved(app, event_set, group),
        linked=any(row.event.related_harness for row in group.rows),
    )


def _load_words(stores: Sequence[Store]) -> dict[str, magic_words.MagicWord]:
    """Return the magic words of `stores`. A project's definition takes precedence only if it is the only project."""
    project_stores = [store for store in stores if store.scope == "project"]
    ordered_stores = (
        project_stores if len(project_stores) == 1 else sorted(stores, key=lambda store: store.scope == "global")
    )
    return {key: word for store in ordered_stores for key, word in magic_words.load_effective_words(store).items()}


def _count_words(event_set: EventSet) -> Counter[str]:
    """Count the uses of each casefolded magic word in `event_set`, without low-confidence and dismissed events."""
    return Counter(
        row.event.type.casefold() for row in event_set.unfiltered.confident if is_magic_word_event(row.event)
    )


def _to_word_info(word: magic_words.MagicWord, count: int) -> MagicWordInfo:
    return MagicWordInfo(word=word.word, meaning=word.meaning, action=word.action, count=count)


def initialize_events(app: App, caller: Caller) -> bool:
    """Persist the owner, and write the default magic words unless the file exists. Return whether it was written."""
    owner.get_or_create_owner(app)
    return magic_words.write_default_words(app.home)
