"""Operations that link events to commits, hooks, skills and rules, and create rules from events."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from coffer import timestamps
from coffer.errors import ConflictError, InvalidArgumentError, NotFoundError
from coffer.events import magic_words, queries, references, timeline
from coffer.events.event_visibility import load_visible_events
from coffer.events.groups import is_magic_word_event
from coffer.events.operations import EventReply, to_event_replies
from coffer.events.timeline import EventRow
from coffer.memory import text_validation
from coffer.operation import Caller, Reply
from coffer.projects import access
from coffer.store import event_files, layout, rule_files, writes
from coffer.store.event_files import Resolution, ResolutionKind
from coffer.store.ids import generate_id
from coffer.store.layout import Scope, Store
from coffer.text import format_count

if TYPE_CHECKING:
    from coffer.app import App


MAX_REF_CHARS = 4096
_MAX_LISTED_EVENTS = 20


class ResolveEventReply(Reply, kw_only=True):
    status: Literal["linked", "exists"]
    ref: str
    """The normalized reference, such as the full hash of a commit."""


class RemoveLinkReply(Reply, kw_only=True):
    kind: ResolutionKind
    ref: str
    unlinked: int
    """The number of events that had the link."""


class OpenResolutionReply(Reply, kw_only=True):
    """The path and line of the target, or the text of a commit."""

    kind: ResolutionKind
    ref: str
    path: str | None = None
    line: int | None = None
    text: str | None = None


class DraftRuleReply(Reply, kw_only=True):
    text: str


class CreateRuleReply(Reply, kw_only=True):
    status: Literal["created", "exists"]
    id: str
    text: str
    path: str
    line: int
    linked: int
    note: str | None = None


class RuleOriginInfo(Reply, kw_only=True):
    """A rule that events are linked to."""

    id: str
    text: str
    path: str
    line: int
    time: str
    came_from: int
    since: int
    summary: str
    """A sentence that states `came_from` and `since`."""
    events: list[EventReply]
    events_since: list[EventReply]
    """Each of the two lists has the latest `_MAX_LISTED_EVENTS` events."""


class ListRuleOriginsReply(Reply, kw_only=True):
    rules: list[RuleOriginInfo]


def resolve_event(
    app: App,
    caller: Caller,
    *,
    event_id: str,
    kind: ResolutionKind,
    ref: str,
    store: str | None = None,
    all_projects: bool = False,
) -> ResolveEventReply:
    """Link an event, or each event of a group, to the change that `kind` and `ref` identify."""
    ref = text_validation.validate_length(ref, "reference", MAX_REF_CHARS).strip()
    rows, _ = queries.find_event_rows(app, caller, event_id, store, all_projects)
    target = _resolve_target(app, caller, rows[0], kind, ref)
    link = Resolution(kind, target.ref, target.time or app.clock(), target.title)
    return ResolveEventReply(status="linked" if _add_links(app, caller, rows, link) else "exists", ref=link.ref)


def remove_link(
    app: App,
    caller: Caller,
    *,
    event_id: str,
    kind: ResolutionKind | None = None,
    ref: str | None = None,
    store: str | None = None,
    all_projects: bool = False,
) -> RemoveLinkReply:
    """Remove one link from an event, or from each event of a group. `kind` and `ref` select it among several.

    `ref` is the stored reference or a part of it or of the link's title. The link's target need not exist.
    """
    rows, _ = queries.find_event_rows(app, caller, event_id, store, all_projects)
    link = _select_link(rows, kind, ref)
    linked_rows = [row for row in rows if any(event_link.key == link.key for event_link in row.event.related_harness)]
    for row in linked_rows:
        timeline.update_event(app, row, partial(event_files.remove_link, kind=link.kind, ref=link.ref))
        app.record_audit(caller, "event-unlink", row.store, id=row.event.id, kind=link.kind, events=1)
    return RemoveLinkReply(kind=link.kind, ref=link.ref, unlinked=len(linked_rows))


def list_links(app: App, caller: Caller, *, event_id: str) -> list[Resolution]:
    """Return the distinct links of an event, or of the events of a group."""
    return _get_distinct_links(queries.find_event_rows(app, caller, event_id)[0])


def open_resolution(
    app: App, caller: Caller, *, event_id: str, number: int = 1, store: str | None = None
) -> OpenResolutionReply:
    """Return the current target of the event's resolution `number`, counted from 1."""
    [row, *_], _ = queries.find_event_rows(app, caller, event_id, store)
    links = row.event.related_harness
    if not 1 <= number <= len(links):
        raise NotFoundError(f"There is no resolution {number} to open: the event has {len(links) or 'none'}.")
    link = links[number - 1]
    if link.kind == "commit":
        return OpenResolutionReply(
            kind=link.kind, ref=link.ref, text=references.format_commit(link.ref, _get_checkout(app, caller, row))
        )
    target = _resolve_target(app, caller, row, link.kind, link.ref)
    return OpenResolutionReply(kind=link.kind, ref=link.ref, path=str(target.path), line=target.line)


def draft_rule(app: App, caller: Caller, *, event_id: str, store: str | None = None) -> DraftRuleReply:
    """Return a default rule text: the event's summary, or the meaning and action of its magic word."""
    [row, *_], _ = queries.find_event_rows(app, caller, event_id, store)
    word = None
    if is_magic_word_event(row.event):
        word = magic_words.load_effective_words(row.store).get(row.event.type.casefold())
    if not word or not (word.meaning or word.action):
        return DraftRuleReply(text=" ".join(row.event.summary.split()))
    return DraftRuleReply(text=" ".join(filter(None, (f"{word.word}:", word.meaning, word.action))))


def create_rule_from_event(
    app: App,
    caller: Caller,
    *,
    event_id: str,
    text: str | None = None,
    scope: Scope | None = None,
    store: str | None = None,
    all_projects: bool = False,
) -> CreateRuleReply:
    """Write a rule and link the event, or the group, to it. Events of several stores get a global rule."""
    rows, _ = queries.find_event_rows(app, caller, event_id, store, all_projects)
    if text is None:
        text = draft_rule(app, caller, event_id=rows[0].event.id, store=store).text
    text, note = text_validation.sanitize_text(text, "rule", app.config.settings.max_fact_chars)
    with writes.lock_for_writing(_select_rule_store(app, caller, rows, scope)) as target_store:
        if not (existing_rule := app.catalog.find_rule(target_store, text)):
            # The id in the rule's attributes preserves the link when the user edits the text.
            rule_files.append_rule(
                target_store, text, {"id": generate_id(), "at": timestamps.format_timestamp(app.clock())}
            )
            app.record_audit(caller, "rule-add", target_store, rules=1)
        if not (rule := app.catalog.find_rule(target_store, text)):
            raise ConflictError(
                f"{target_store.get_path(rule_files.MAIN_RULES_FILE)} was modified concurrently. Add the rule again."
            )
    _add_links(app, caller, rows, Resolution("rule", rule.entry.id, app.clock(), rule.entry.title))
    status: Literal["created", "exists"] = "exists" if existing_rule else "created"
    entry = rule.entry
    return CreateRuleReply(
        status=status, id=entry.id, text=entry.text, path=str(rule.path), line=entry.line, linked=len(rows), note=note
    )


def list_rule_origins(
    app: App, caller: Caller, *, store: str | None = None, all_projects: bool = False
) -> ListRuleOriginsReply:
    """List each rule that is linked to events, with its recurrences for any agent that receives the rule."""
    origins = []
    can_access_all = access.can_access_all_stores(app, caller)
    for rule_store in queries.load_current_events(app, caller, store, all_projects).stores:
        applies_everywhere = rule_store.scope == "global" and can_access_all
        affected_stores = (
            layout.list_active_stores(app.home)
            if applies_everywhere
            else [rule_store, layout.get_global_store(app.home)]
        )
        event_set = load_visible_events(app, caller, affected_stores)
        for rule in reversed(app.catalog.list_entries([rule_store], "rules") if event_set.by_rule else ()):
            if not (linked_rows := event_set.by_rule.get(rule.entry.id)):
                continue
            linked_at = min(
                link.time for row in linked_rows for link in row.event.related_harness if link.ref == rule.entry.id
            )
            source_rows = [row for row in linked_rows if row.event.timestamp <= linked_at + 1] or linked_rows[-1:]
            cluster_keys = {row.cluster_key for row in linked_rows}
            source_ids = {row.event.id for row in source_rows}
            recurrences = [
                row
                for row in event_set.unfiltered.confident
                if row.event.timestamp > linked_at
                and row.cluster_key in cluster_keys
                and row.event.id not in source_ids
                if applies_everywhere or row.store == rule_store
            ]
            origin = RuleOriginInfo(
                id=rule.entry.id,
                text=rule.entry.text,
                path=str(rule.path),
                line=rule.entry.line,
                time=timestamps.format_timestamp(linked_at),
                came_from=len(source_rows),
                since=len(recurrences),
                summary=_format_origin_summary(source_rows, len(recurrences), app.clock() - linked_at),
                events=to_event_replies(app, caller, event_set, source_rows[:_MAX_LISTED_EVENTS]),
                events_since=to_event_replies(app, caller, event_set, recurrences[:_MAX_LISTED_EVENTS]),
            )
            origins.append(origin)
    return ListRuleOriginsReply(rules=origins)


def _format_origin_summary(source_rows: Sequence[EventRow], recurrence_count: int, age_seconds: float) -> str:
    thread_count = len({row.event.thread_id for row in source_rows} - {None})
    source_text = format_count(len(source_rows), "event")
    if thread_count > 1:
        source_text += f" in {thread_count} threads"
    match recurrence_count:
        case 0:
            recurrence_text = "has not been recorded again"
        case 1:
            recurrence_text = "has come once"
        case _:
            recurrence_text = f"has come {recurrence_count} times"
    return f"From {source_text}, {timestamps.format_age(age_seconds)}. The same {recurrence_text} since."


def _add_links(app: App, caller: Caller, rows: Sequence[EventRow], link: Resolution) -> int:
    """Add `link` to each of `rows` that lacks it, and return the number of updated events."""
    unlinked_rows = [row for row in rows if all(existing.key != link.key for existing in row.event.related_harness)]
    for row in unlinked_rows:
        timeline.update_event(app, row, partial(event_files.add_link, link=link))
        app.record_audit(caller, "event-resolve", row.store, id=row.event.id, kind=link.kind, events=1)
    return len(unlinked_rows)


def _get_distinct_links(rows: Sequence[EventRow]) -> list[Resolution]:
    return [*{link.key: link for row in rows for link in row.event.related_harness}.values()]


def _select_link(rows: Sequence[EventRow], kind: ResolutionKind | None, ref: str | None) -> Resolution:
    all_links = _get_distinct_links(rows)
    links = [link for link in all_links if kind in (None, link.kind)]
    if ref is not None:
        ref = text_validation.validate_length(ref, "reference", MAX_REF_CHARS).strip()
        exact_matches = [link for link in links if link.ref == ref]
        links = exact_matches or [
            link for link in links if ref.casefold() in f"{link.ref}\n{link.title or ''}".casefold()
        ]
    if len(links) == 1:
        return links[0]
    listing = "".join(f"\n  {link.kind} {link.ref}  {link.title or ''}".rstrip() for link in links or all_links)
    if links:
        raise InvalidArgumentError(
            f"{len(links)} links match. Pass the kind and ref of one:{listing}", code="AMBIGUOUS_LINK"
        )
    if not all_links:
        raise NotFoundError("The event or group has no link to remove.", code="LINK_NOT_FOUND")
    raise NotFoundError(f"No link matches the given kind and ref. The links are:{listing}", code="LINK_NOT_FOUND")


def _resolve_target(
    app: App, caller: Caller, row: EventRow, kind: ResolutionKind, ref: str
) -> references.ResolutionTarget:
    stores = [row.store, layout.get_global_store(app.home)]
    if row.store.scope == "global" and (current_project := access.find_project(app, caller)):
        stores.insert(0, current_project.store)
    return references.resolve_reference(app, kind, ref, [*dict.fromkeys(stores)], _get_checkout(app, caller, row))


def _get_checkout(app: App, caller: Caller, row: EventRow) -> Path | None:
    """Return a checkout of the event's project, or of the caller's project for a global event."""
    current_project = access.find_project(app, caller)
    store = current_project.store if current_project and row.store.scope == "global" else row.store
    return access.find_checkout(store, current_project)


def _select_rule_store(app: App, caller: Caller, rows: Sequence[EventRow], scope: Scope | None) -> Store:
    stores = {row.store for row in rows}
    projects = [store for store in stores if store.scope == "project"]
    if scope == "project":
        if len(projects) != 1:
            raise InvalidArgumentError(
                f"The scope `project` needs events of exactly one project, not {len(projects)}. Use the scope `global`."
            )
        return projects[0]
    return stores.pop() if scope is None and len(stores) == 1 else layout.get_global_store(app.home)
