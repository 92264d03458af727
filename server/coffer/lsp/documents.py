"""Resolves a document URI to a view, a memory file or a source file, and loads its content."""

from pathlib import Path
from typing import NamedTuple

from coffer.errors import NotFoundError
from coffer.lsp import uris
from coffer.lsp.editor_session import EditorSession
from coffer.lsp.page import ViewPage
from coffer.lsp.positions import LineIndex
from coffer.lsp.uris import ViewUri
from coffer.memory.catalog import StoredEntry
from coffer.projects import access
from coffer.store import file_content, layout, parser
from coffer.store.layout import Store
from coffer.system import files, platform_calls


class MemoryFile(NamedTuple):
    store: Store
    name: str


def find_memory_file(session: EditorSession, uri: str) -> MemoryFile | None:
    path = uris.parse_file_uri(uri)
    if not path or ".." in path.parts or not ("global" in path.parts or "projects" in path.parts):
        return None
    location = layout.locate_file(session.app.home, path)
    return MemoryFile(*location) if location else None


def is_source_file(session: EditorSession, uri: str) -> bool:
    return not uris.parse_view_uri(session.app.home, uri) and not find_memory_file(session, uri)


def get_document_lines(session: EditorSession, uri: str) -> LineIndex:
    text = session.get_open_text(uri)
    if text is None and (file := find_memory_file(session, uri)):
        return session.load_file_lines(*file)
    return session.create_line_index(text)


def find_document_store(session: EditorSession, uri: str) -> Store | None:
    """Return the store that the view or memory file at `uri` belongs to."""
    if view := uris.parse_view_uri(session.app.home, uri):
        return (
            None if view.namespace in session.features.namespace_views else get_store_by_name(session, view.namespace)
        )
    file = find_memory_file(session, uri)
    return file.store if file else None


def get_store_by_name(session: EditorSession, name: str) -> Store:
    """Return the store called `name`, including an open project's store that has not been created yet."""
    for store in session.list_stores():
        if store.name == name:
            return store
    return access.find_store_by_name(session.app, session.create_caller(), name)


def find_checkout(session: EditorSession, store: Store) -> Path | None:
    return access.find_checkout(store, session.find_project_for_store(store))


def render_view(session: EditorSession, view: ViewUri) -> ViewPage:
    renderer = session.features.namespace_views.get(view.namespace) or session.features.store_views.get(view.name)
    if not renderer:
        raise NotFoundError(f"Coffer has no document {view.to_link()}.")
    return renderer(session, view)


def get_current_page(session: EditorSession, uri: str) -> ViewPage | None:
    """Return the page that the editor displays at `uri`, or `None` if that is not a view or its text is stale."""
    if not (view := uris.parse_view_uri(session.app.home, uri)):
        return None
    text = session.get_open_text(uri)
    if (page := session.pages.get(view)) and text in (None, page.to_markdown()):
        return page
    page = render_view(session, view)
    return page if text in (None, page.to_markdown()) else None


def materialize_view(session: EditorSession, view: ViewUri, page: ViewPage) -> str:
    """Return the URI at which this client can open `view`, writing a read-only mirror file if it needs one."""
    if session.client.has_virtual_documents:
        return view.to_link()
    path = view.get_mirror_path(session.app.home)
    data = page.to_markdown().encode(errors="replace")
    if files.read_bytes(path) != data:
        files.replace_file(path, data)
        platform_calls.make_read_only(path)
    return path.as_uri()


def find_subject_at_line(session: EditorSession, uri: str, line: int) -> object:
    """Return the entry, event or other object that is displayed at `line` of `uri`."""
    if page := get_current_page(session, uri):
        return page.get_subject(line)
    file = find_memory_file(session, uri)
    return find_entry_at_line(file, get_document_lines(session, uri).text, line) if file else None


def find_entry_at_line(file: MemoryFile, text: str, line: int) -> StoredEntry | None:
    entries = parser.parse_content(file.name, file_content.FileContent(text, _get_mtime(file))).entries
    if layout.get_lane(file.name) in ("journal", "rules"):
        marker_line_count = 1 if layout.get_lane(file.name) == "journal" else 0
        entries = [entry for entry in entries if entry.line - marker_line_count <= line + 1 <= entry.end_line]
    return StoredEntry(file.store, entries[0]) if entries else None


def _get_mtime(file: MemoryFile) -> float:
    path = file.store.get_path(file.name)
    return path.stat().st_mtime if path.exists() else 0
