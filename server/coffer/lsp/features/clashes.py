"""Resolves a sync clash by keeping one of its versions."""

import glob
from collections.abc import Iterator
from pathlib import Path

from coffer.errors import InvalidArgumentError
from coffer.lsp import documents, open_files, ui
from coffer.lsp.documents import MemoryFile
from coffer.lsp.editor_session import EditorSession
from coffer.lsp.feature import Feature
from coffer.lsp.protocol import CommandArgument, EditorCommand, PickItem, create_command
from coffer.memory.catalog import StoredEntry
from coffer.sync import clashes
from coffer.sync.operations import get_sync_status
from coffer.system import clash_names


def list_clash_versions(session: EditorSession, file: MemoryFile) -> list[clashes.ClashVersion]:
    """Return the versions of the clash that `file` belongs to, or an empty list."""
    path = file.store.get_path(file.name)
    siblings = path.parent.glob(f"{glob.escape(path.stem)}.clash-*")
    has_clash = clash_names.get_original_name(file.name) or any(
        clash_names.get_original_name(sibling.name) for sibling in siblings
    )
    if not has_clash or not path.is_file():
        return []
    return clashes.get_clash(session.app, session.create_caller(), path=str(path)).versions


def format_machine(version: clashes.ClashVersion) -> str:
    return f"{version.machine} (this machine)" if version.is_local else version.machine


def list_keep_commands(session: EditorSession, file: MemoryFile) -> list[EditorCommand]:
    """Return one command for each version of the clash, starting with the version in `file`."""
    versions = list_clash_versions(session, file)
    path = str(file.store.get_path(file.name))
    commands = []
    for version in sorted(versions, key=lambda version: version.path != path):
        if version.path == path:
            name = "this version"
        else:
            name = "the other version" if len(versions) == 2 else Path(version.path).name[-17:]
        commands.append(create_command(f"Keep {name}, from {format_machine(version)}", "keep-version", id=version.path))
    return commands


def get_clash_lenses(session: EditorSession, file: MemoryFile) -> Iterator[tuple[int, EditorCommand]]:
    keep_commands = list_keep_commands(session, file)
    yield from ((0, command) for command in keep_commands)
    paths = (command.arguments[0].id for command in keep_commands)
    if copy_path := next((path for path in paths if path and clash_names.get_original_name(path)), None):
        yield 0, create_command("Compare with the other version", "compare", id=copy_path)


def get_clash_commands(_session: EditorSession, subject: object) -> Iterator[EditorCommand]:
    if isinstance(subject, StoredEntry) and clash_names.get_original_name(subject.entry.file):
        yield create_command("Resolve the clash…", "resolve-clash", id=str(subject.path))


async def handle_resolve_clash_command(session: EditorSession, argument: CommandArgument) -> clashes.KeepVersionReply:
    """Prompt for the version to keep. The clash is `argument.id`, else the open file, else picked by the user."""
    path = argument.id or await _get_open_version_path(session, argument)
    if not path:
        paths = (await session.call_operation(get_sync_status)).clashes
        clash_options = [(PickItem(label=Path(clash_path).name, detail=clash_path), clash_path) for clash_path in paths]
        path = await ui.pick_option(session, "Which clash?", clash_options, "There is no clash to resolve.")
    options = [
        (
            PickItem(
                label=f"Keep this version, from {format_machine(version)}",
                description=version.text,
                detail=version.path,
            ),
            version,
        )
        for version in (await session.call_operation(clashes.get_clash, path=path)).versions
    ]
    version = await ui.pick_option(
        session, f"Resolve the clash in {Path(clash_names.get_original_name(path) or path).name}", options
    )
    return await handle_keep_version_command(session, CommandArgument(id=version.path))


async def handle_keep_version_command(session: EditorSession, argument: CommandArgument) -> clashes.KeepVersionReply:
    """Keep the version in `argument.id`, or else the one in the open file."""
    if not (path := argument.id or await _get_open_version_path(session, argument)):
        raise InvalidArgumentError("The open file is not a version of a clash. Open one, or run Resolve Clash.")
    version_paths = [
        Path(version.path) for version in (await session.call_operation(clashes.get_clash, path=path)).versions
    ]
    await open_files.save_files(session, version_paths)
    reply = await session.call_operation(clashes.keep_version, path=path)
    ui.show_status(session, f"Resolved the clash in {Path(reply.path).name}. The other version is in superseded/.")
    for version_path in version_paths:
        if str(version_path) != reply.path:
            await open_files.redirect_open_tabs(session, version_path, reply.path)
    return reply


async def _get_open_version_path(session: EditorSession, argument: CommandArgument) -> str | None:
    file = documents.find_memory_file(session, argument.uri or "")
    if file is None:
        return None
    return str(file.store.get_path(file.name)) if await session.run_in_thread(list_clash_versions, file) else None


FEATURE = Feature(
    commands={"resolve-clash": handle_resolve_clash_command, "keep-version": handle_keep_version_command},
    command_providers=[get_clash_commands],
    lens_providers=[get_clash_lenses],
)
