"""The commands that add, move, delete and restore memories, and rename or clear stores."""

import textwrap
from collections.abc import Iterator
from pathlib import Path

from coffer import timestamps
from coffer.deletion.operations import RestoreReply, clear_facts, delete_fact, list_trash, restore_entry
from coffer.deletion.permanent import DeleteReply
from coffer.lsp import documents, markdown, open_files, rendering, ui, uris
from coffer.lsp.editor_session import EditorSession
from coffer.lsp.feature import Feature
from coffer.lsp.protocol import CommandArgument, EditorCommand, PickItem, create_command
from coffer.memory import browsing, facts, lanes, stores
from coffer.memory.catalog import StoredEntry
from coffer.memory.move import convert_fact_to_rule, move_fact
from coffer.operation import Caller
from coffer.store.layout import Store
from coffer.text import format_count, truncate_line

_MAX_PICK_ITEMS = 500
_PROSE_SUFFIXES = (".md", ".txt", ".rst", ".adoc")


def get_fact_commands(_session: EditorSession, subject: object) -> Iterator[EditorCommand]:
    if isinstance(subject, StoredEntry) and subject.entry.lane == "knowledge":
        path = str(subject.path)
        kind = rendering.get_entry_kind(subject.entry)
        if kind == "fact":
            yield create_command("Turn this fact into a rule", "to-rule", id=path)
        yield create_command(
            f"Move this {kind} to {'the project' if subject.store.scope == 'global' else 'global'}", "move", id=path
        )
        yield create_command(f"Delete this {kind}", "delete", id=path)


async def handle_remember_command(session: EditorSession, argument: CommandArgument) -> facts.RememberReply:
    caller, store, name = await _confirm_destination(session, argument)
    selection = await session.run_in_thread(_format_selection, argument)
    if argument.text or (selection and "prompts" not in session.experimental_capabilities):
        description = argument.text or ""
    else:
        description = await ui.prompt_text(
            session, "What should agents know about this? (optional)" if selection else f"Remember in {name}"
        )
    text = "\n\n".join(filter(None, (description.strip(), selection)))
    reply = await session.call_operation(facts.remember_fact, caller, text=text, store=store)
    ui.show_status(
        session,
        f"Remembered in {name}." if reply.status == "created" else f"{name} already contains this fact.",
        reply.note,
    )
    return reply


async def handle_add_rule_command(session: EditorSession, argument: CommandArgument) -> lanes.AddEntryReply:
    caller, store, name = await _confirm_destination(session, argument)
    text = argument.text or await ui.prompt_text(session, f"A rule for {name}")
    reply = await session.call_operation(lanes.add_rule, caller, text=text, store=store)
    ui.show_status(
        session,
        f"Added to the rules of {name}." if reply.status == "created" else "This rule already exists.",
        reply.note,
    )
    return reply


async def handle_to_rule_command(session: EditorSession, argument: CommandArgument) -> lanes.AddEntryReply:
    stored_entry = await _select_fact(session, argument, "Turn into a rule")
    stored_entry = await session.run_in_thread(open_files.get_edited_entry, stored_entry)
    text = argument.text or await ui.prompt_text_edit(
        session, "The rule, as agents will get it", stored_entry.entry.text
    )
    await open_files.save_files(session, [stored_entry.path])
    reply = await session.call_operation(
        convert_fact_to_rule, id=str(stored_entry.path), text=None if text == stored_entry.entry.text else text
    )
    ui.show_status(session, "It is now a rule.", reply.note)
    await open_files.redirect_open_tabs(session, stored_entry.path, reply.path)
    return reply


async def handle_move_command(session: EditorSession, argument: CommandArgument) -> facts.FactReply:
    stored_entry = await _select_fact(session, argument, "Move between project and global")
    caller = session.create_caller()
    name = "global"
    if stored_entry.store.scope == "global":
        caller, _, name = await ui.select_destination(session, CommandArgument())
    await open_files.save_files(session, [stored_entry.path])
    reply = await session.call_operation(move_fact, caller, id=str(stored_entry.path))
    ui.show_status(session, f"Moved to {name}.")
    await open_files.redirect_open_tabs(session, stored_entry.path, reply.path)
    return reply


async def handle_delete_command(session: EditorSession, argument: CommandArgument) -> DeleteReply:
    stored_entry = await _select_fact(session, argument, "Delete")
    await open_files.save_files(session, [stored_entry.path])
    reply = await session.call_operation(delete_fact, id=str(stored_entry.path))
    ui.show_status(
        session, f"Deleted “{truncate_line(stored_entry.entry.title, 40)}”. It stays in the trash for 30 days."
    )
    await open_files.redirect_open_tabs(session, stored_entry.path, None)
    return reply


async def handle_undelete_command(session: EditorSession, _argument: CommandArgument) -> RestoreReply:
    options = [
        (
            PickItem(
                label=deletion.summary,
                description=rendering.format_relative_time(session, timestamps.parse_timestamp(deletion.time)),
                icon="trash",
            ),
            deletion.id,
        )
        for deletion in (await session.call_operation(list_trash)).deletions
    ]
    reply = await session.call_operation(
        restore_entry, id=await ui.pick_option(session, "Restore", options, "The trash is empty.")
    )
    ui.show_status(session, f"Restored {format_count(len(reply.paths), 'file')}.")
    return reply


async def handle_rename_store_command(session: EditorSession, argument: CommandArgument) -> stores.StoreReply:
    caller, store, name = await ui.select_destination(session, argument)
    label = argument.text or await ui.prompt_text(session, "The store's name (leave it empty for the default)", name)
    return await session.call_operation(stores.set_store_label, caller, label=label, store=store)


async def handle_clear_store_command(session: EditorSession, argument: CommandArgument) -> DeleteReply:
    caller, store, name = await ui.select_destination(session, argument)
    store_info = await session.call_operation(stores.get_store, caller, store=store)
    formatted_count = format_count(store_info.facts, "memory", "memories")
    await ui.require_confirmation(
        session,
        f"Clear the knowledge of {name}? Its rules, journal and handoffs stay.",
        f"Move {formatted_count} to the trash",
    )
    open_paths = open_files.list_open_paths(session, Path(store_info.folder_path, "knowledge"))
    await open_files.save_files(session, open_paths)
    reply = await session.call_operation(clear_facts, caller, store=store)
    ui.show_status(session, f"Cleared {name}. It stays in the trash for 30 days.")
    for path in open_paths:
        await open_files.redirect_open_tabs(session, path, None)
    return reply


async def _confirm_destination(session: EditorSession, argument: CommandArgument) -> tuple[Caller, str, str]:
    """Select the destination store, and require confirmation if it is global only because no project is open."""
    caller, store, name = await ui.select_destination(session, argument)
    if store == "global" and not await session.run_in_thread(_has_explicit_store, argument):
        await ui.require_confirmation(
            session, "No git repository is open here.", "Keep it in global, for every project"
        )
    return caller, store, name


def _has_explicit_store(session: EditorSession, argument: CommandArgument) -> bool:
    return bool(argument.store or documents.find_document_store(session, argument.uri or ""))


def _format_selection(session: EditorSession, argument: CommandArgument) -> str:
    """Return the selected text. For a source file, format it as a quotation followed by the file name."""
    uri = argument.uri or ""
    text = textwrap.dedent(documents.get_document_lines(session, uri).get_range_text(argument.selection)).strip("\n")
    if not text.strip() or not documents.is_source_file(session, uri) or not (path := uris.parse_file_uri(uri)):
        return text
    name = browsing.get_file_aliases(session.find_project_for_uri(uri, bypass_cache=True), str(path))[0]
    if path.suffix not in _PROSE_SUFFIXES:
        text = markdown.format_code_block(text, path.suffix[1:])
    return f"{text}\n\nFrom `{name}`."


async def _select_fact(session: EditorSession, argument: CommandArgument, prompt: str) -> StoredEntry:
    """Return the fact or topic of `argument.id`, else the one under the cursor, else one that the user picks."""
    if argument.id:
        return await session.app.run_operation(facts.find_fact, session.create_caller(), argument.id, argument.store)
    subject = await session.run_in_thread(
        documents.find_subject_at_line, argument.uri or "", argument.selection.start.line
    )
    if isinstance(subject, StoredEntry) and subject.entry.lane == "knowledge":
        return subject
    return await ui.pick_option(
        session, prompt, await session.run_in_thread(_list_fact_options), "Nothing is remembered yet."
    )


def _list_fact_options(session: EditorSession) -> list[tuple[PickItem, StoredEntry]]:
    names: dict[Store, str] = {store: ui.get_store_display_name(session, store) for store in session.list_stores()}
    return [
        (
            PickItem(
                label=stored_entry.entry.title,
                description=names[stored_entry.store],
                icon=rendering.get_entry_icon(stored_entry.entry),
            ),
            stored_entry,
        )
        for stored_entry in session.app.catalog.list_entries([*names], "knowledge", _MAX_PICK_ITEMS)
    ]


FEATURE = Feature(
    commands={
        "remember": handle_remember_command,
        "add-rule": handle_add_rule_command,
        "to-rule": handle_to_rule_command,
        "move": handle_move_command,
        "delete": handle_delete_command,
        "undelete": handle_undelete_command,
        "rename-store": handle_rename_store_command,
        "clear-store": handle_clear_store_command,
    },
    command_providers=[get_fact_commands],
)
