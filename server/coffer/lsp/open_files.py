"""Keeps the editor's buffers consistent with commands that move, replace or delete memory files."""

from collections.abc import Iterable
from pathlib import Path

from coffer.errors import ConflictError
from coffer.lsp import documents, ui, uris
from coffer.lsp.editor_session import EditorSession
from coffer.memory.catalog import StoredEntry
from coffer.store import file_content, writes
from coffer.store.entries import normalize_newlines


async def save_files(session: EditorSession, paths: Iterable[Path]) -> None:
    """Write the editor's unsaved text of `paths` to disk. Raises `ConflictError` if a file cannot be saved."""
    for path in paths:
        if "files" not in session.experimental_capabilities:
            for uri in _find_open_uris(session, path):
                await session.run_in_thread(_write_open_text, uri)
            continue
        for uri in _find_open_uris(session, path) or [path.as_uri()]:
            if await ui.send_request(session, "coffer/save", {"uri": uri}) is not True:
                raise ConflictError(
                    f"The editor could not save {path}. Save or revert it, and run the command again.",
                    code="UNSAVED_TEXT",
                )


async def redirect_open_tabs(session: EditorSession, old_path: Path, new_path: Path | str | None) -> None:
    """Replace the editor's tabs of `old_path`, which no longer exists, by `new_path`. With `None`, close them."""
    open_uris = _find_open_uris(session, old_path)
    target = uris.format_file_uri(new_path) if new_path else None
    if "files" in session.experimental_capabilities:
        for uri in open_uris or [old_path.as_uri()]:
            session.protocol.notify("coffer/fileMoved", {"uri": uri, "target": target})
    elif open_uris:
        # LSP has no request that closes a document.
        ui.show_message(session, f"{old_path} no longer exists. Close it without saving.")
        if target:
            await ui.show_document(session, target)


def get_edited_entry(session: EditorSession, stored_entry: StoredEntry) -> StoredEntry:
    """Return the fact or topic `stored_entry` with the editor's unsaved changes."""
    for uri in _find_open_uris(session, stored_entry.path):
        if isinstance(edited_entry := documents.find_subject_at_line(session, uri, 0), StoredEntry):
            return edited_entry
    return stored_entry


def list_open_paths(session: EditorSession, directory: Path) -> list[Path]:
    """Return the memory files under `directory` that are open in the editor."""
    files = filter(None, (documents.find_memory_file(session, uri) for uri in session.list_open_uris()))
    return [path for store, name in files if (path := store.get_path(name)).is_relative_to(directory)]


def _find_open_uris(session: EditorSession, path: Path) -> list[str]:
    """Return the open URIs of `path`, which may differ from `path.as_uri()` in escapes or symbolic links."""
    file = documents.find_memory_file(session, path.as_uri())
    return [uri for uri in session.list_open_uris() if documents.find_memory_file(session, uri) == file]


def _write_open_text(session: EditorSession, uri: str) -> None:
    """Save `uri` for a client without a plug-in. LSP has no dirty flag, so the old version goes to `superseded/`."""
    file = documents.find_memory_file(session, uri)
    text = session.get_open_text(uri)
    update = session.text_updates.get(uri)
    if file is None or text is None or update is None:
        return
    with writes.lock_for_writing(file.store) as store:
        saved_content = file_content.load_content(store, file.name)
        if saved_content.diagnostic or normalize_newlines(saved_content.text) == normalize_newlines(text):
            return
        if saved_content.mtime <= update.timestamp:
            writes.edit_file(store, file.name, lambda _: normalize_newlines(text).removeprefix("\ufeff"), archive=True)
        elif update.is_edit:
            raise ConflictError(
                f"{store.get_path(file.name)} changed on disk after it was edited here. Save or reload it, and run the "
                "command again.",
                code="UNSAVED_TEXT",
            )
