"""Organizes one inbox note with one model call, whose input is the note and the three most similar topics."""

import heapq
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

import msgspec

from coffer.llm.model_client import ModelClient, get_exhausted_items
from coffer.llm.responses import InvalidResponseError
from coffer.memory import topic_index
from coffer.operation import Reply
from coffer.organizer import labels, note_insertion, rule_proposals, topics
from coffer.organizer.tasks import StructuredTask
from coffer.organizer.topics import MAX_TOPIC_CHARS, mask_text
from coffer.store import provenance, writes
from coffer.store.entries import Entry, derive_title, normalize_newlines
from coffer.store.ids import derive_id, make_slug
from coffer.store.layout import INBOX_DIRECTORY, Store
from coffer.text import truncate_line

if TYPE_CHECKING:
    from coffer.app import App


MAX_NOTE_CHARS = 16_000
_MAX_CANDIDATE_TOPICS = 3
_MAX_QUERY_CHARS = 1000


class OrganizeResponse(msgspec.Struct):
    action: Literal["merge", "new", "rule"]
    topic: str = ""
    title: str = ""
    description: str = ""
    heading: str = ""
    outdated: list[str] = []


ORGANIZE_TASK = StructuredTask("organize", OrganizeResponse, {OrganizeResponse: "Answer"})


class NoteResult(Reply, kw_only=True):
    id: str
    title: str
    outcome: Literal["merged", "created", "rule", "proposed", "skipped"]
    target: str | None = None
    outdated: list[str] = []  # noqa: RUF012
    reason: str | None = None


def list_pending_notes(app: App, store: Store) -> list[Entry]:
    """Return the inbox notes of `store`, oldest first, so that only a later note outdates another."""
    entries = (item.entry for item in reversed(app.catalog.list_entries([store], "knowledge")))
    return [
        entry
        for entry in entries
        if entry.file.startswith(f"{INBOX_DIRECTORY}/") and not rule_proposals.is_pending_proposal(entry)
    ]


def get_exhausted_note_files(app: App, store: Store, notes: list[Entry]) -> set[str]:
    """Return the files of the `notes` that background work no longer retries."""
    items = get_exhausted_items(app, dict(_get_attempt_key(store, note) for note in notes))
    return {item.partition("/")[2] for item in items}


def organize_note(model: ModelClient, store: Store, indexed_note: Entry, *, dry_run: bool) -> NoteResult:
    try:
        note = topics.load_editable_entry(store, indexed_note.file)
        if not 0 < len(note.text.strip()) <= MAX_NOTE_CHARS:
            raise InvalidResponseError(f"A note is organized only if it has 1 to {MAX_NOTE_CHARS:,} characters.")
        candidates = _find_candidate_topics(model.app, store, note)
        with model.track_attempt(*_get_attempt_key(store, note)):
            response = ORGANIZE_TASK.request_response(model, _build_model_input(note, candidates))
            with writes.lock_for_writing(store) as locked_store:
                if locked_store != store:
                    raise InvalidResponseError(f"{store.name} was concurrently merged into {locked_store.name}.")
                topics.require_unchanged(store, note)
                if response.action == "rule":
                    return _convert_to_rule(model.app, store, note, dry_run)
                return _add_to_topic(model.app, store, note, response, candidates, dry_run)
    except InvalidResponseError as error:
        return NoteResult(id=indexed_note.id, title=indexed_note.title, outcome="skipped", reason=error.message)


def _get_attempt_key(store: Store, note: Entry) -> tuple[str, str]:
    return f"{store.id}/{note.file}", derive_id(note.text)


def _find_candidate_topics(app: App, store: Store, note: Entry) -> list[Entry]:
    """Return the topics within the size limit that are most similar to `note`.

    If the search finds too few, add the most recently updated ones, since a topic may use other words for the subject.
    """
    query = note.text[:_MAX_QUERY_CHARS]
    hits = app.catalog.search_passages([store], query, limit=30, embedder=app.embedders.get_embedder(), lane="topics")
    candidates: dict[str, Entry] = {}

    def add_candidates(names: list[str]) -> None:
        for name in dict.fromkeys(names):
            if len(candidates) >= _MAX_CANDIDATE_TOPICS:
                return
            with suppress(InvalidResponseError):
                topic = topics.load_editable_entry(store, name)
                if len(topic.text) <= MAX_TOPIC_CHARS:
                    candidates[name] = topic

    add_candidates([hit.file for hit in hits])
    if len(candidates) < _MAX_CANDIDATE_TOPICS:
        recent_topics = heapq.nlargest(10, app.catalog.list_topics(store), key=lambda item: item.entry.updated)
        add_candidates([item.entry.file for item in recent_topics])
    return [*candidates.values()]


def _can_be_rule(note: Entry) -> bool:
    """Return whether `note` may become a rule. A rule has no title, so the title must not restrict the text."""
    is_restricted = any(labels.changes_meaning(label, note.text) for label in _list_own_labels(note))
    return (
        len(note.text) <= rule_proposals.MAX_RULE_CHARS
        and not rule_proposals.is_declined_proposal(note)
        and not is_restricted
    )


def _build_model_input(note: Entry, candidates: list[Entry]) -> dict[str, object]:
    input_topics = [
        {
            "name": topic.id,
            "title": mask_text(topic.title),
            "about": mask_text(topic.description),
            "text": mask_text(topic.text),
        }
        for topic in candidates
    ]
    return {"topics": input_topics, "may_be_rule": _can_be_rule(note), "note": mask_text(_get_labeled_text(note))}


def _get_labeled_text(note: Entry) -> str:
    """Return the text of `note` after its own title and description, which may name the text's subject."""
    return "\n\n".join([*_list_own_labels(note), normalize_newlines(note.text).strip("\n")])


def _list_own_labels(note: Entry) -> list[str]:
    """Return the title and description of `note`, unless they were derived from its text."""
    text_prefix = truncate_line(note.text, 500)
    is_derived_title = note.title == derive_title(note.text) or text_prefix.startswith(note.title.rstrip("…"))
    title = "" if is_derived_title else note.title
    description = "" if note.description.rstrip("…") in text_prefix else note.description
    return [*dict.fromkeys(filter(None, [title, description]))]


def _convert_to_rule(app: App, store: Store, note: Entry, dry_run: bool) -> NoteResult:
    if not _can_be_rule(note):
        raise InvalidResponseError(
            "The model classified the note as a rule, but it is too long, depends on its title, or was declined."
        )
    needs_consent = rule_proposals.is_consent_required(store, note)
    if needs_consent and not dry_run:
        rule_proposals.set_proposal_state(store, note, "rule", app.clock())
    elif not dry_run:
        rule_proposals.convert_note_to_rule(app, store, note)
    return NoteResult(id=note.id, title=note.title, outcome="proposed" if needs_consent else "rule")


def _add_to_topic(
    app: App, store: Store, note: Entry, response: OrganizeResponse, candidates: list[Entry], dry_run: bool
) -> NoteResult:
    text = _get_labeled_text(note)
    title = labels.select_title(response.title, text)
    topic = _select_target_topic(app, store, response, title, candidates)
    body = normalize_newlines(topic.text) if topic else ""
    removed_lines: list[str] = []
    replaced_index = None
    records = topics.load_records(app, store, topic) if topic else []
    fields: dict[str, str | list[str]] = {}
    if not topic:
        fields = {"title": title, "description": labels.select_label(response.description, text, 200)}
    elif labels.changes_meaning(labels.remove_file_number(topic.title, topic.id), text, topic.text):
        raise InvalidResponseError(
            f"The title of {topic.file} could change the note's meaning: {mask_text(topic.title)}"
        )
    elif response.action == "merge":
        body, removed_lines, replaced_index = note_insertion.remove_outdated_lines(
            body, labels.remove_file_number(topic.title, topic.id), records, text, note.updated, response.outdated
        )
    body = note_insertion.insert_note(body, text, labels.sanitize_label(response.heading, 80), replaced_index)
    if topic and removed_lines:
        fields |= _replace_stale_labels(topic, body)
    records.append(provenance.create_record(note, text))
    fields |= topics.build_source_fields(body, records, topic.sources if topic else ())
    fields["paths"] = [*(topic.paths if topic else ()), *note.paths]
    name = topic.id if topic else make_slug(title, f"topic-{derive_id(title)[-8:].lower()}")
    if not dry_run:
        name = _write_topic_and_archive_note(app, store, note, topic, name, body, fields, removed_lines)
    outcome: Literal["merged", "created"] = "merged" if topic else "created"
    return NoteResult(id=note.id, title=note.title, outcome=outcome, target=name, outdated=removed_lines)


def _replace_stale_labels(topic: Entry, body: str) -> dict[str, str]:
    """Return new values for a title or description of `topic` that quotes a line which `body` no longer has."""

    def is_stale(label: str) -> bool:
        return labels.is_supported(label, topic.text) and not labels.is_supported(label, body)

    fields = {}
    if is_stale(topic.title):
        fields["title"] = labels.select_title(topic.title, body)
    if is_stale(topic.description):
        fields["description"] = ""
    return fields


def _select_target_topic(
    app: App, store: Store, response: OrganizeResponse, title: str, candidates: list[Entry]
) -> Entry | None:
    """Return the topic that `response` selects, reloaded to include concurrent edits, or None to create one."""
    if response.action == "merge":
        selected = next((topic for topic in candidates if topic.id == response.topic), None)
        if not selected:
            raise InvalidResponseError("The response's `topic` is not one of the candidate topics.")
        topic = topics.load_editable_entry(store, selected.file)
        if len(topic.text) > MAX_TOPIC_CHARS:
            raise InvalidResponseError(f"{topic.file} grew beyond {MAX_TOPIC_CHARS:,} characters during the call.")
        return topic
    if not any(map(str.isalnum, response.title)):
        raise InvalidResponseError("The response has no `title` for the new topic.")
    for item in app.catalog.list_topics(store):
        if item.entry.title.casefold() == title.casefold() and len(item.entry.text) <= MAX_TOPIC_CHARS:
            return topics.load_editable_entry(store, item.entry.file)
    return None


def _write_topic_and_archive_note(
    app: App,
    store: Store,
    note: Entry,
    topic: Entry | None,
    name: str,
    body: str,
    fields: topics.FrontmatterFields,
    removed_lines: list[str],
) -> str:
    """Write the topic, then archive `note`, and return the topic's name.

    In this order, a crash between the two steps leaves the text in both files.
    """
    now = app.clock()
    if topic:
        archived_file = topics.rewrite_topic(store, topic, body, now, fields, copied_from=note)
        log_message = f"merged {note.file} into {name}"
        if archived_file:
            log_message += f"; the old text is in {archived_file}"
        topics.log_outdated_lines(store, name, removed_lines, now)
    else:
        topic_file = topics.create_topic(store, name, body, now, fields, copied_from=note)
        name = topics.load_editable_entry(store, topic_file).id
        log_message = f"created {name} from {note.file}"
    archived_note = topics.archive_entry(store, note)
    writes.append_change_log(store, f"{log_message}; the note is in {archived_note}", now)
    if not topic:
        topic_index.rebuild_topic_index(app, store)
    return name
