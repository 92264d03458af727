"""The commands that resolve an event: link it to a change, convert it to a rule, or dismiss it."""

from collections.abc import Iterator
from typing import get_args

from coffer.errors import NotFoundError
from coffer.events import resolutions
from coffer.events.operations import EventGroupInfo, EventReply, dismiss_event, get_event, list_timeline_events
from coffer.lsp import documents, markdown, protocol, rendering, ui, uris
from coffer.lsp.documents import MemoryFile
from coffer.lsp.editor_session import EditorSession
from coffer.lsp.feature import Feature
from coffer.lsp.features import timeline
from coffer.lsp.page import PAGE_SIZE, ViewPage
from coffer.lsp.protocol import CommandArgument, EditorCommand, PickItem, create_command
from coffer.lsp.uris import ViewUri
from coffer.memory.catalog import StoredEntry
from coffer.store import layout
from coffer.store.event_files import ResolutionKind
from coffer.store.layout import Store
from coffer.text import format_count

_REFERENCE_PROMPTS = {
    "commit": "The commit: a hash, tag or branch",
    "hook": "The hook's file",
    "skill": "The skill's name or file",
}


def get_event_commands(session: EditorSession, subject: object) -> Iterator[EditorCommand]:
    match _resolve_event_subject(session, subject):
        case EventGroupInfo(id=id, count=count, linked=subject_has_links):
            yield create_command(f"Turn these {count} into a rule…", "event-to-rule", id=id)
            yield create_command(f"Link these {count} to what changed…", "resolve", id=id)
            if subject_has_links:
                yield create_command("Remove a link…", "unlink", id=id)
        case EventReply(id=id) as event:
            if link := timeline.get_message_link(event):
                yield protocol.create_open_command(link, "Go to the message")
            yield create_command("Turn this event into a rule…", "event-to-rule", id=id)
            if event.group:
                yield create_command(f"Turn all {event.repeats} repeats into a rule…", "event-to-rule", id=event.group)
            yield create_command("Link to what changed…", "resolve", id=id)
            if event.related_harness:
                yield create_command("Open what changed", "open-resolution", id=id)
                yield create_command("Remove a link…", "unlink", id=id)
            yield create_command(
                "Bring this event back" if event.dismissed else "Dismiss: this was no event", "dismiss", id=id
            )


async def handle_event_to_rule_command(
    session: EditorSession, argument: CommandArgument
) -> resolutions.CreateRuleReply:
    event_id = await _select_event_id(session, argument, "Turn into a rule")
    caller = session.create_caller()
    draft = await session.call_operation(resolutions.draft_rule, caller, event_id=event_id)
    text = argument.text or await ui.prompt_text_edit(session, "The rule, as agents will get it", draft.text)
    reply = await session.call_operation(resolutions.create_rule_from_event, caller, event_id=event_id, text=text)
    ui.show_status(session, f"The rule is linked to {format_count(reply.linked, 'event')}.", reply.note)
    return reply


async def handle_resolve_command(session: EditorSession, argument: CommandArgument) -> resolutions.ResolveEventReply:
    event_id = await _select_event_id(session, argument, "Link to what changed")
    kind = await ui.pick_option(
        session, "What changed?", [(PickItem(label=f"A {kind}"), kind) for kind in get_args(ResolutionKind.__value__)]
    )
    if kind == "rule":
        ref = await ui.pick_option(
            session, "Which rule?", await session.run_in_thread(_list_rule_options), "There are no rules yet."
        )
    else:
        ref = await ui.prompt_text(session, _REFERENCE_PROMPTS[kind], "HEAD" if kind == "commit" else "")
    reply = await session.call_operation(resolutions.resolve_event, event_id=event_id, kind=kind, ref=ref)
    ui.show_status(session, f"Linked to the {kind}." if reply.status == "linked" else "They were linked already.")
    return reply


async def handle_unlink_command(session: EditorSession, argument: CommandArgument) -> resolutions.RemoveLinkReply:
    event_id = await _select_event_id(session, argument, "Remove a link")
    event_links = await session.call_operation(resolutions.list_links, event_id=event_id)
    options = [(PickItem(label=link.title or link.ref, description=link.kind), link) for link in event_links]
    link = await ui.pick_option(session, "Remove which link?", options, "Nothing is linked to this event.")
    reply = await session.call_operation(resolutions.remove_link, event_id=event_id, kind=link.kind, ref=link.ref)
    ui.show_status(session, f"Removed the link from {format_count(reply.unlinked, 'event')}.")
    return reply


async def handle_open_resolution_command(session: EditorSession, argument: CommandArgument) -> None:
    event = await session.call_operation(get_event, id=await _select_event_id(session, argument, "Open what changed"))
    options = [
        (PickItem(label=resolution.title or resolution.ref, description=resolution.kind), ordinal)
        for ordinal, resolution in enumerate(event.related_harness, 1)
    ]
    resolution_number = (
        1 if len(options) == 1 else await ui.pick_option(session, "Open", options, "Nothing is linked to this event.")
    )
    await ui.show_document(session, timeline.get_resolution_link(event.id, resolution_number))


async def handle_dismiss_command(session: EditorSession, argument: CommandArgument) -> EventReply:
    event = await session.call_operation(get_event, id=await _select_event_id(session, argument, "Dismiss"))
    reply = await session.call_operation(dismiss_event, id=event.id, undo=event.dismissed)
    ui.show_status(
        session, "Dismissed. The Dismissed filter still lists it." if reply.dismissed else "Restored the event."
    )
    return reply


def render_resolution(session: EditorSession, view: ViewUri) -> ViewPage:
    """Render the diff of a commit resolution. The other kinds redirect to their file."""
    number_parameter = view.get_parameter("number") or ""
    resolution_number = int(number_parameter) if number_parameter.isdecimal() else 1
    resolution = resolutions.open_resolution(
        session.app, session.create_caller(), event_id=view.name, number=resolution_number
    )
    page = ViewPage(f"{resolution.kind.capitalize()} {resolution.ref[:12] if resolution.text else resolution.ref}")
    if resolution.path:
        page.redirect_link = uris.format_file_uri(resolution.path, resolution.line)
    else:
        page.add_paragraph(markdown.format_code_block(resolution.text or "", "diff"))
    return page


def get_rule_origins_by_line(session: EditorSession, store: Store) -> dict[tuple[str, int], resolutions.RuleOriginInfo]:
    """Return the origins of the rules in `store` that were created from events, by path and line number."""
    if not store.root.is_dir():
        return {}
    origins = resolutions.list_rule_origins(session.app, session.create_caller(), store=store.name).rules
    return {(origin.path, origin.line): origin for origin in origins}


def get_origin_link(store: Store, origin: resolutions.RuleOriginInfo) -> str:
    event = origin.events[0]
    view = rendering.create_project_view(store.name, "events")
    return view.with_query(group=event.group or f"g-{event.id}").to_link()


def get_origin_lenses(session: EditorSession, file: MemoryFile) -> Iterator[tuple[int, EditorCommand]]:
    if layout.get_lane(file.name) == "rules":
        for (path, line), origin in get_rule_origins_by_line(session, file.store).items():
            if path == str(file.store.get_path(file.name)):
                yield line - 1, protocol.create_open_command(get_origin_link(file.store, origin), origin.summary)


def _resolve_event_subject(session: EditorSession, subject: object) -> object:
    if isinstance(subject, StoredEntry) and subject.entry.lane == "events":
        try:
            return get_event(session.app, session.create_caller(), id=subject.entry.id)
        except NotFoundError:  # The event belongs to another owner.
            return None
    return subject


async def _select_event_id(session: EditorSession, argument: CommandArgument, prompt: str) -> str:
    """Return `argument.id`, else the id of the event or group under the cursor, else one that the user picks."""
    if argument.id:
        return argument.id
    subject = await session.run_in_thread(
        documents.find_subject_at_line, argument.uri or "", argument.selection.start.line
    )
    subject = await session.run_in_thread(_resolve_event_subject, subject)
    if isinstance(subject, EventReply | EventGroupInfo):
        return subject.id
    reply = await session.call_operation(list_timeline_events, limit=PAGE_SIZE * 4, viewed=False)
    options = [(PickItem(label=event.summary, description=event.timestamp[:10]), event.id) for event in reply.events]
    return await ui.pick_option(session, prompt, options, "There are no events yet.")


def _list_rule_options(session: EditorSession) -> list[tuple[PickItem, str]]:
    rules = session.app.catalog.list_entries(session.list_stores(), "rules")
    return [
        (PickItem(label=rule.entry.text, description=rule.store.scope, icon="law"), rule.entry.id) for rule in rules
    ]


FEATURE = Feature(
    commands={
        "event-to-rule": handle_event_to_rule_command,
        "resolve": handle_resolve_command,
        "unlink": handle_unlink_command,
        "open-resolution": handle_open_resolution_command,
        "dismiss": handle_dismiss_command,
    },
    namespace_views={"resolutions": render_resolution},
    command_providers=[get_event_commands],
    lens_providers=[get_origin_lenses],
)
