"""The events lane: one file per event. docs/events.md describes the format."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec.structs import replace

from coffer import timestamps
from coffer.errors import ConflictError
from coffer.store import frontmatter, writes
from coffer.store.entries import Diagnostic, Entry, ParsedFile
from coffer.store.ids import derive_id
from coffer.store.layout import Store
from coffer.system import files

type Trigger = Literal["human_brake", "agent_brake", "agent_request", "self_fix", "lesson"]
type Mark = Literal[
    "self_brake",
    "coordinate_correction",
    "capability_gap",
    "scope_correction",
    "aha",
    "repeated_need",
    "harness_internalized",
    "lesson_crystallized",
]
type Transition = Literal["user_brake"] | Mark
type Confidence = Literal["low", "mid", "high"]
type ResolutionKind = Literal["commit", "hook", "skill", "rule"]
type Track = Literal["human", "agent"]
type _Name = Annotated[str, msgspec.Meta(min_length=1, max_length=300)]

CONFIDENCES: tuple[Confidence, ...] = get_args(Confidence.__value__)
_FREE_TEXT_KEYS = ("type", "agent", "evidence")
_BOOLEAN_ALIASES = {"yes": "true", "on": "true", "no": "false", "off": "false"}


class Resolution(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: ResolutionKind
    ref: str
    time: float
    title: str | None = None
    """The title of the resolution at the time it was linked."""

    @property
    def key(self) -> tuple[ResolutionKind, str]:
        return self.kind, self.ref


class LinkRevision(msgspec.Struct, frozen=True):
    """The number of times that a link was removed or added again.

    The count is odd while the link is removed. A merge takes the higher count.
    """

    kind: ResolutionKind
    ref: str
    count: Annotated[int, msgspec.Meta(ge=1)]


class Event(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: _Name
    owner: _Name
    type: _Name
    trigger: Trigger
    cognitive_transition: Transition | None = None
    confidence: Confidence
    agent: _Name
    thread_id: str | None = None
    message_id: str | None = None
    timestamp: float
    evidence: str | None = None
    dismissed: bool = False
    project_unknown: bool = False
    """The thread's directory did not exist when the event was detected, so its project is unknown."""
    related_harness: tuple[Resolution, ...] = ()
    link_revisions: tuple[LinkRevision, ...] = ()
    summary: str

    def __post_init__(self) -> None:
        if self.cognitive_transition and (self.cognitive_transition == "user_brake") != (self.track == "human"):
            raise ValueError("the trigger `human_brake` and the transition `user_brake` are valid only with each other")

    @property
    def track(self) -> Track:
        return "human" if self.trigger == "human_brake" else "agent"


def derive_event_id(owner: str, thread_id: str, message_id: str, type: str) -> str:
    return derive_id("\n".join((owner, thread_id, message_id, type.casefold())))


def get_event_file_name(event: Event) -> str:
    return f"events/{event.id}.md"


def parse_event_file(name: str, text: str, mtime: float) -> ParsedFile:
    """Parse the event file `name`. An invalid event produces a diagnostic and no entry.

    The entry's `meta` contains the validated fields, for `entry_to_event`.
    """
    note = frontmatter.parse_document(text)
    if not (event := _validate_event(note, name)):
        return ParsedFile([], note.diagnostics)
    meta = msgspec.to_builtins(event)
    entry = Entry(
        id=meta.pop("id"),
        lane="events",
        file=name,
        title=event.type,
        text=meta.pop("summary"),
        line=note.line,
        created=event.timestamp,
        updated=event.timestamp,
        actor="user" if event.track == "human" else "agent",
        meta=meta,
    )
    return ParsedFile([entry], note.diagnostics)


def entry_to_event(entry: Entry) -> Event:
    return msgspec.convert({**entry.meta, "id": entry.id, "summary": entry.text}, Event)


def render_event(event: Event) -> bytes:
    return frontmatter.render_document(_build_frontmatter(event), event.summary).encode()


def merge_events(ours: Event, theirs: Event) -> Event:
    """Merge two versions of an event without losing information from either. The merge is commutative."""
    primary, secondary = sorted(
        (ours, theirs), key=lambda event: (-CONFIDENCES.index(event.confidence), event.summary, event.timestamp)
    )
    origin_event = max(primary, secondary, key=lambda event: (event.message_id or "", event.thread_id or ""))
    revisions = _get_revisions(ours) | _get_revisions(theirs)
    current_links = {
        link
        for event in (ours, theirs)
        for link in event.related_harness
        if _get_revisions(event)[link.key] == revisions[link.key] and revisions[link.key] % 2 == 0
    }
    links = sorted(current_links, key=lambda link: (link.time, link.kind, link.ref, link.title or ""))
    earliest_links = {link.key: link for link in reversed(links)}.values()
    return replace(
        primary,
        agent=origin_event.agent,
        thread_id=origin_event.thread_id,
        message_id=origin_event.message_id,
        evidence=primary.evidence or secondary.evidence,
        dismissed=ours.dismissed or theirs.dismissed,
        project_unknown=ours.project_unknown or theirs.project_unknown,
        related_harness=tuple(link for link in links if link in earliest_links),
        link_revisions=_to_link_revisions(revisions),
    )


def add_link(event: Event, link: Resolution) -> Event:
    """Return `event` with `link`, even if that link was removed earlier."""
    revisions = _get_revisions(event)
    revisions[link.key] += revisions[link.key] % 2
    return merge_events(event, replace(event, related_harness=(link,), link_revisions=_to_link_revisions(revisions)))


def remove_link(event: Event, kind: ResolutionKind, ref: str) -> Event:
    """Return `event` without the link. A merge with a version that still has the link does not restore it."""
    revisions = _get_revisions(event)
    revisions[kind, ref] += 1 - revisions[kind, ref] % 2
    return merge_events(event, replace(event, link_revisions=_to_link_revisions(revisions)))


def _get_revisions(event: Event) -> Counter[tuple[ResolutionKind, str]]:
    return Counter({(revision.kind, revision.ref): revision.count for revision in event.link_revisions})


def _to_link_revisions(revisions: Counter[tuple[ResolutionKind, str]]) -> tuple[LinkRevision, ...]:
    return tuple(LinkRevision(kind, ref, count) for (kind, ref), count in sorted(revisions.items()) if count)


def merge_event_files(name: str, ours: bytes, theirs: bytes) -> bytes | None:
    """Merge two versions of the file `name`, commutatively. Return None unless both are the same valid event."""
    first_text, second_text = (data.decode("utf-8-sig", "replace") for data in sorted((ours, theirs)))
    first_note, second_note = map(frontmatter.parse_document, (first_text, second_text))
    first_event, second_event = _validate_event(first_note, name), _validate_event(second_note, name)
    if (
        not first_event
        or not second_event
        or (first_event.id, first_event.owner) != (second_event.id, second_event.owner)
    ):
        return None
    # One side edited the summary manually, so only the user can choose between the versions.
    if first_event.summary != second_event.summary and first_event.confidence == second_event.confidence:
        return None
    added_fields = {
        key: value
        for key, value in second_note.meta.items()
        if key not in first_note.meta and key not in Event.__struct_fields__
    }
    combined_text = frontmatter.update_document(first_text, added_fields)
    return _update_event_text(combined_text, first_event, merge_events(first_event, second_event)).encode()


def create_events(store: Store, events: Sequence[Event]) -> int:
    """Write each of `events` whose file does not exist, and return the number written.

    An existing file is never overwritten, even if it is invalid.
    """
    from concurrent.futures import ThreadPoolExecutor

    def create_file(path: Path, data: bytes) -> bool:
        with suppress(files.FileChangedError):
            files.replace_file(path, data, expected_content=None)
            return True
        return False

    # Write in parallel, so that the fsync calls overlap.
    with writes.lock_for_writing(store) as store, ThreadPoolExecutor(16) as pool:
        paths = [store.get_path(get_event_file_name(event)) for event in events]
        contents = [render_event(event) for event in events]
        return sum(pool.map(create_file, paths, contents))


def update_event(store: Store, name: str, edit: Callable[[Event], Event]) -> None:
    """Apply `edit` to the event in the file `name`, preserving other keys and comments."""

    def apply_edit(text: str) -> str:
        if not (event := _validate_event(frontmatter.parse_document(text), name)):
            raise ConflictError(
                f"{store.get_path(name)} is no longer a valid event. Run `coffer doctor` for the cause."
            )
        return _update_event_text(text, event, edit(event))

    writes.edit_file(store, name, apply_edit)


def _update_event_text(text: str, old_event: Event, new_event: Event) -> str:
    if old_event == new_event:
        return text
    old_fields, new_fields = _build_frontmatter(old_event), _build_frontmatter(new_event)
    changes = {
        key: new_fields.get(key) for key in Event.__struct_fields__ if old_fields.get(key) != new_fields.get(key)
    }
    return frontmatter.update_document(text, changes, new_event.summary)


def _build_frontmatter(event: Event) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(event)
    del fields["summary"]
    fields["timestamp"] = timestamps.format_timestamp(event.timestamp, "milliseconds")
    if event.related_harness:
        fields["related_harness"] = [
            link | {"time": timestamps.format_timestamp(link["time"])} for link in fields["related_harness"]
        ]
    if event.link_revisions:
        fields["link_revisions"] = list(fields["link_revisions"])
    return fields


def _validate_event(note: frontmatter.FrontmatterDocument, name: str) -> Event | None:
    """Return the event in `note`, or return None and leave the cause in `note.diagnostics`."""
    if note.diagnostics:
        return None
    if not note.get_string("owner"):
        message = "This event has no owner, so it appears on no timeline. Add `owner:` to its frontmatter."
        note.diagnostics.append(Diagnostic("no-owner", message))
        return None
    try:
        return msgspec.convert(_extract_fields(note, name), Event, strict=False)
    except (msgspec.ValidationError, ValueError) as error:
        cause, _, path = str(error).partition(" - at `$.")
        key = path.rstrip("`").partition("[")[0]
        detail = f"{key}: {cause}" if key else cause
        message = f"This event is excluded from the timeline: {detail}."
        note.diagnostics.append(Diagnostic("bad-event", message, note.get_key_line(key) if key else 1))
        return None


def _extract_fields(note: frontmatter.FrontmatterDocument, name: str) -> dict[str, Any]:
    # In a free-text field, "null" is a valid string.
    present_keys = (
        key
        for key, value in note.meta.items()
        if note.get_string(key) or not isinstance(value, str) or (value and key in _FREE_TEXT_KEYS)
    )
    fields = {key: note.meta[key] for key in present_keys}
    for key in ("trigger", "cognitive_transition", "confidence", "dismissed", "project_unknown"):
        if value := note.get_string(key):
            fields[key] = _BOOLEAN_ALIASES.get(value.lower(), value.lower())
    if isinstance(links := fields.get("related_harness"), list):
        fields["related_harness"] = [_parse_time_field(link, "time", "related_harness") for link in links]
    return {
        "id": name.rpartition("/")[2][:-3],
        **_parse_time_field(fields, "timestamp", "timestamp"),
        "summary": note.body,
    }


def _parse_time_field(fields: Any, key: str, error_key: str) -> Any:
    if not isinstance(fields, dict) or not isinstance(fields.get(key), str):
        return fields
    try:
        return fields | {key: timestamps.parse_timestamp(fields[key])}
    except ValueError as error:
        raise ValueError(f"{fields[key]!r} is not a valid timestamp: {error} - at `$.{error_key}`") from error
