"""Compares and restores other versions of a memory file: superseded versions and sync clashes."""

import difflib
import re
from collections.abc import Iterator
from pathlib import Path

from coffer.deletion.operations import RestoreReply, infer_original_name, restore_entry
from coffer.errors import NotFoundError
from coffer.lsp import documents, markdown, rendering, ui, uris
from coffer.lsp.documents import MemoryFile
from coffer.lsp.editor_session import EditorSession
from coffer.lsp.feature import Feature
from coffer.lsp.features.clashes import format_machine, list_clash_versions
from coffer.lsp.page import PageLink, ViewPage
from coffer.lsp.protocol import CommandArgument, EditorCommand, PickItem, create_command
from coffer.lsp.uris import ViewUri
from coffer.memory import lanes
from coffer.memory.catalog import StoredEntry
from coffer.store import file_content, layout
from coffer.system import clash_names
from coffer.text import truncate_line

_MAX_PICK_ITEMS = 500


def get_version_commands(session: EditorSession, subject: object) -> Iterator[EditorCommand]:
    if isinstance(subject, StoredEntry) and subject.entry.lane == "superseded":
        yield from _get_superseded_commands(subject.path)
    elif isinstance(subject, lanes.ChangeLogEntry):
        for name in re.findall(r"superseded/[^\s,;]+\.md", subject.text)[:1]:
            yield from _get_superseded_commands(Path(subject.folder_path, name))


def get_version_lenses(_session: EditorSession, file: MemoryFile) -> Iterator[tuple[int, EditorCommand]]:
    path = file.store.get_path(file.name)
    if layout.get_lane(file.name) == "superseded":
        yield from ((0, command) for command in _get_superseded_commands(path))


async def handle_compare_command(session: EditorSession, argument: CommandArgument) -> None:
    store, name = await _select_version(session, argument, "Compare with the current version")
    current_name = await session.run_in_thread(_get_current_file_name, MemoryFile(store, name))
    if "prompts" in session.experimental_capabilities and store.get_path(current_name).is_file():
        before, after = (store.get_path(file_name).as_uri() for file_name in (name, current_name))
        versions = await session.run_in_thread(list_clash_versions, MemoryFile(store, name))
        machine_labels = {version.path: f" from {format_machine(version)}" for version in versions}
        labels = (
            truncate_line(Path(file_name).name, 50) + machine_labels.get(str(store.get_path(file_name)), "")
            for file_name in (name, current_name)
        )
        title = truncate_line(" ↔ ".join(labels), 300)
        session.protocol.notify("coffer/showDiff", {"before": before, "after": after, "title": title})
    else:
        await ui.show_document(session, ViewUri(store.name, "difference").with_query(file=name).to_link())


async def handle_restore_command(session: EditorSession, argument: CommandArgument) -> RestoreReply:
    store, name = await _select_version(session, argument, "Restore")
    reply = await session.call_operation(restore_entry, id=str(store.get_path(name)))
    ui.show_status(session, f"Restored {Path(reply.paths[0]).name}. The replaced version is in superseded/.")
    await ui.show_document(session, uris.format_file_uri(reply.paths[0]))
    return reply


def render_diff(session: EditorSession, view: ViewUri) -> ViewPage:
    """Render a unified diff, for a client without `coffer/showDiff` or a version whose current file was deleted."""
    store = documents.get_store_by_name(session, view.namespace)
    name = view.get_parameter("file") or ""
    old_path = store.get_path(name)
    current_name = _get_current_file_name(session, MemoryFile(store, name))
    old_lines, current_lines = (session.load_file_lines(store, file_name).lines for file_name in (name, current_name))
    page = ViewPage(f"Changes to {Path(current_name).name}")
    page.set_subject(
        documents.find_entry_at_line(MemoryFile(store, name), file_content.load_content(store, name).text, 0)
    )
    current_link: PageLink | str = "the current file does not exist"
    if store.get_path(current_name).is_file():
        current_link = PageLink("the current version", uris.format_file_uri(store.get_path(current_name)))
    page.add_byline(PageLink("The other version", uris.format_file_uri(old_path)), current_link)
    page.add_paragraph(
        markdown.format_code_block(
            "\n".join(difflib.unified_diff(old_lines, current_lines, name, current_name, lineterm="")), "diff"
        )
    )
    return page


def _get_superseded_commands(path: Path) -> Iterator[EditorCommand]:
    yield create_command("Compare the superseded version with today's", "compare", id=str(path))
    yield create_command("Restore the superseded version", "restore", id=str(path))


def _get_current_file_name(_session: EditorSession, file: MemoryFile) -> str:
    if layout.get_lane(file.name) == "superseded":
        return infer_original_name(*file)
    return clash_names.get_original_name(file.name) or file.name


async def _select_version(session: EditorSession, argument: CommandArgument, prompt: str) -> MemoryFile:
    """Return the version in `argument.id` or in the open file.

    Otherwise prompt for a superseded version of the open file, or of any file in the store.
    """
    requested_uri = None
    if argument.id and argument.id.startswith("/"):
        requested_uri = uris.format_file_uri(argument.id)
    file = documents.find_memory_file(session, requested_uri or argument.uri or "")
    if file and (layout.get_lane(file.name) == "superseded" or clash_names.get_original_name(file.name)):
        if not file.store.get_path(file.name).is_file():
            raise NotFoundError(f"{file.store.get_path(file.name)} does not exist.")
        return file
    if requested_uri and not file:
        raise NotFoundError(f"{argument.id} is not a memory file.")
    store = await ui.select_store(session, argument)
    return await ui.pick_option(
        session,
        prompt,
        await session.run_in_thread(_list_superseded_options, store, file),
        "Nothing has been superseded.",
    )


def _list_superseded_options(
    session: EditorSession, store: layout.Store, current_file: MemoryFile | None
) -> list[tuple[PickItem, MemoryFile]]:
    versions = session.app.catalog.list_entries([store], "superseded", _MAX_PICK_ITEMS)
    file_versions = [
        version
        for version in versions
        if current_file and infer_original_name(store, version.entry.file) == current_file.name
    ]
    return [
        (
            PickItem(
                label=version.entry.title,
                description=rendering.format_relative_time(session, version.entry.updated),
                detail=version.path.name,
            ),
            MemoryFile(store, version.entry.file),
        )
        for version in file_versions or versions
    ]


FEATURE = Feature(
    commands={"compare": handle_compare_command, "restore": handle_restore_command},
    store_views={"difference": render_diff},
    command_providers=[get_version_commands],
    lens_providers=[get_version_lenses],
)
