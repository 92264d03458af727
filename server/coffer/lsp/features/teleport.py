"""Teleport: opens the message that a memory or a link references."""

import asyncio
from collections.abc import Iterator

from coffer.errors import InvalidArgumentError
from coffer.lsp import documents, protocol, rendering, ui, uris
from coffer.lsp.editor_session import EditorSession
from coffer.lsp.feature import Feature
from coffer.lsp.features.threads import load_message_context, render_stored_quote
from coffer.lsp.page import LinkSpan
from coffer.lsp.protocol import CommandArgument, EditorCommand, PickItem
from coffer.memory.catalog import StoredEntry
from coffer.teleport.operations import format_thread_uri
from coffer.transcripts import message_origins, threads


def resolve_thread_reference(session: EditorSession, word: str) -> str | None:
    """Return the URI for `word` if it references an indexed thread or a message with a stored quote."""
    thread_id, message_id = message_origins.parse_origin(word)
    is_indexed = bool(threads.list_indexed_threads(session.app, [thread_id]))
    if is_indexed or (message_id and message_origins.load_quote(session.app, thread_id, message_id)):
        return format_thread_uri(thread_id, message_id)
    return None


def get_teleport_commands(session: EditorSession, subject: object) -> Iterator[EditorCommand]:
    if isinstance(subject, LinkSpan) and subject.target.startswith("coffer:/threads/"):
        yield protocol.create_open_command(
            subject.target, "Go to the message" if "#" in subject.target else "Open the thread"
        )
    elif (
        isinstance(subject, StoredEntry)
        and subject.entry.lane != "events"
        and (subject.entry.origin or subject.entry.sources)
    ):
        yield protocol.create_command(
            "Go to the message that it came from", "teleport", id=subject.entry.id, store=subject.store.name
        )


async def handle_teleport_command(session: EditorSession, argument: CommandArgument) -> None:
    """Open the origin message of a memory. A topic or rule has the origins of its source notes."""
    options = await session.run_in_thread(_list_origin_options, argument)
    if len(options) == 1:
        link = options[0][1]
    else:
        link = await ui.pick_option(session, "Which note's message?", options, "This memory has no recorded origin.")
    await ui.show_document(session, await resolve_message_link(session, link))


async def resolve_message_link(session: EditorSession, link: str) -> str:
    """Return the URI of the stored quote if `link` references a message of a deleted thread, and else `link`."""
    view = uris.parse_view_uri(session.app.home, link)
    message_id = uris.parse_anchor(link)
    if not (view and view.namespace == "threads" and message_id):
        return link
    reply = await session.run_in_thread(load_message_context, view.name, message_id)
    if not reply.note:
        return link
    view = view.with_query(quote=message_id)
    session.pages[view] = await asyncio.to_thread(render_stored_quote, view, reply)
    return view.to_link(message_id)


def _list_origin_options(session: EditorSession, argument: CommandArgument) -> list[tuple[PickItem, str]]:
    catalog = session.app.catalog
    if argument.id:
        message_origins.resolve_fact_origins(session.app)
        stores = [documents.get_store_by_name(session, argument.store)] if argument.store else session.list_stores()
        stored_entries = catalog.find_by_id(stores, argument.id)
    else:
        subject = documents.find_subject_at_line(session, argument.uri or "", argument.selection.start.line)
        if not isinstance(subject, StoredEntry):
            raise InvalidArgumentError("No memory is under the cursor. Move it to a fact, topic or journal entry.")
        stored_entries = [subject]
    stored_entries += [
        note
        for stored_entry in stored_entries
        for source_id in stored_entry.entry.sources
        for note in catalog.find_by_id([stored_entry.store], source_id)
    ]
    entries_by_origin = {
        stored_entry.entry.origin: stored_entry.entry for stored_entry in stored_entries if stored_entry.entry.origin
    }
    return [
        (
            PickItem(label=entry.title, description=rendering.format_relative_time(session, entry.created)),
            format_thread_uri(*message_origins.parse_origin(origin)),
        )
        for origin, entry in entries_by_origin.items()
    ]


FEATURE = Feature(
    commands={"teleport": handle_teleport_command},
    command_providers=[get_teleport_commands],
    link_resolvers=[resolve_thread_reference],
)
