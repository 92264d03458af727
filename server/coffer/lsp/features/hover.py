"""Hovers and code lenses for source files: the memories that mention an identifier or the file."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from lsprotocol import types

from coffer.errors import InvalidArgumentError
from coffer.lsp import documents, markdown, protocol, rendering, ui, uris
from coffer.lsp.editor_session import EditorSession
from coffer.lsp.feature import Feature
from coffer.lsp.page import PAGE_SIZE, ViewPage, get_page_offset
from coffer.lsp.protocol import CommandArgument
from coffer.lsp.uris import ViewUri
from coffer.memory import browsing, catalog_queries, mentions
from coffer.memory.catalog import Catalog
from coffer.projects import access
from coffer.projects.resolver import Project
from coffer.search.index import WouldBlockError
from coffer.store import layout
from coffer.store.entries import Entry
from coffer.store.layout import Store
from coffer.text import format_count, truncate_line

_MAX_HOVER_ENTRIES = 3
_MIN_EXCERPT_SOURCE_CHARS = 400
_MAX_EXCERPT_PREFIX_CHARS = 600

type _MentionLookup = Callable[[Catalog, Sequence[Store], Sequence[str], int], catalog_queries.MentionMatches]


class CursorMentions(NamedTuple):
    """The memories that mention the identifier or path under the cursor."""

    matches: catalog_queries.MentionMatches
    names: list[str]
    store: Store
    span: types.Range


async def _run_lookup[T](session: EditorSession, uri: str, query: Callable[[Project | None, _MentionLookup], T]) -> T:
    """Run `query` for the project of `uri` on the event loop, which is faster than a thread, unless it would block."""
    if uri in session.projects_by_uri:
        project = session.projects_by_uri[uri]
    else:
        project = await session.run_in_thread(EditorSession.find_project_for_uri, uri)
    try:
        return query(project, catalog_queries.find_mentions_nowait)
    except WouldBlockError:
        return await session.app.run_operation(lambda _: query(project, catalog_queries.find_mentions))


def find_mentions_at_position(
    session: EditorSession,
    project: Project | None,
    uri: str,
    position: types.Position,
    lookup: _MentionLookup = catalog_queries.find_mentions,
) -> CursorMentions | None:
    lines = session.create_line_index(session.get_open_text(uri))
    line = lines[position.line]
    if not (spans := mentions.find_name_spans(line, lines.to_column(position))):
        return None
    names = [line[start:end].removeprefix("./") for start, end in spans]
    word = line[slice(*spans[0])]
    if "/" in word and (path := uris.parse_file_uri(uri)):
        names += browsing.get_file_aliases(project, os.path.join(path.parent, word))
    stores = access.list_readable_stores(session.app, project, None)
    matches = lookup(session.app.catalog, stores, names, _MAX_HOVER_ENTRIES)
    if not matches.total:
        return None
    span = next((span for span in spans if line[slice(*span)] in matches.items[0].entry.text), spans[0])
    return CursorMentions(matches, names, stores[0], lines.get_line_range(position.line, *span))


def get_mention_commands(
    session: EditorSession, uri: str, position: types.Position
) -> Iterator[protocol.EditorCommand]:
    """Yield the links of the hover and the code lens as commands, for keyboard access."""
    project = session.find_project_for_uri(uri)
    if cursor_mentions := find_mentions_at_position(session, project, uri, position):
        for stored_entry in cursor_mentions.matches.items:
            link = uris.format_file_uri(
                stored_entry.path, _find_mention_excerpt(stored_entry.entry, cursor_mentions.names)[1]
            )
            kind = rendering.get_entry_kind(stored_entry.entry)
            title = truncate_line(stored_entry.entry.title, 60)
            yield protocol.create_open_command(link, f"Open the {kind} “{title}”")
        if cursor_mentions.matches.total > _MAX_HOVER_ENTRIES:
            yield protocol.create_open_command(
                _create_about_view(cursor_mentions.store, cursor_mentions.names).to_link(),
                f"Show all {cursor_mentions.matches.total:,} memories",
            )
    if count_label := _format_mention_count(session, project, uri):
        yield protocol.create_command(f"Show {count_label}", "about", uri=uri)


async def get_source_hover(session: EditorSession, uri: str, position: types.Position) -> types.Hover | None:
    cursor_mentions = await _run_lookup(
        session, uri, lambda project, lookup: find_mentions_at_position(session, project, uri, position, lookup)
    )
    if not cursor_mentions:
        return None
    matches, names, store, span = cursor_mentions
    sections = [
        rendering.format_entry_hover(session, stored_entry, _find_mention_excerpt(stored_entry.entry, names))
        for stored_entry in matches.items
    ]
    if matches.total > _MAX_HOVER_ENTRIES:
        sections.append(
            rendering.format_link(
                session, f"All {matches.total:,} memories", _create_about_view(store, names).to_link()
            )
        )
    return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, "\n\n---\n\n".join(sections)), span)


async def handle_code_lens(session: EditorSession, params: types.CodeLensParams) -> list[types.CodeLens]:
    uri = params.text_document.uri
    lenses = []
    if uri in session.projects_by_uri or documents.is_source_file(session, uri):
        title = await _run_lookup(
            session, uri, lambda project, lookup: _format_mention_count(session, project, uri, lookup)
        )
        lenses = [(0, protocol.create_command(title, "about", uri=uri))] if title else []
    elif file := documents.find_memory_file(session, uri):
        lenses = await session.run_in_thread(_get_memory_file_lenses, uri, file)
    return [
        types.CodeLens(session.create_line_index("").get_line_range(line), protocol.to_lsp_command(command))
        for line, command in lenses
    ]


def _get_memory_file_lenses(
    session: EditorSession, uri: str, file: documents.MemoryFile
) -> list[tuple[int, protocol.EditorCommand]]:
    """Return the lenses of `file`, or none if it has unsaved changes: their line indexes refer to the saved text."""
    if session.get_open_text(uri) not in (None, session.load_file_lines(*file).text):
        return []
    return [lens for provider in session.features.lens_providers for lens in provider(session, file)]


def _format_mention_count(
    session: EditorSession, project: Project | None, uri: str, lookup: _MentionLookup = catalog_queries.find_mentions
) -> str | None:
    if not (path := uris.parse_file_uri(uri)):
        return None
    stores = access.list_readable_stores(session.app, project, None)
    total = lookup(session.app.catalog, stores, browsing.get_file_aliases(project, str(path)), 0).total
    return f"{format_count(total, 'memory', 'memories')} about this file" if total else None


async def handle_about_command(session: EditorSession, argument: CommandArgument) -> None:
    """Open a view of the memories that mention `argument.text`, or else the open file."""
    path = uris.parse_file_uri(argument.uri or "")
    if not (argument.text or path):
        raise InvalidArgumentError("No file is open. Open a file, or pass a name in `text`.")
    project = await session.run_in_thread(
        lambda session: session.find_project_for_uri(argument.uri or "") or next(iter(session.list_projects()), None)
    )
    names = [argument.text] if argument.text else browsing.get_file_aliases(project, str(path))
    await ui.show_document(
        session, _create_about_view(access.list_readable_stores(session.app, project, None)[0], names).to_link()
    )


def render_about(session: EditorSession, view: ViewUri) -> ViewPage:
    stores = [
        *dict.fromkeys(
            [documents.get_store_by_name(session, view.namespace), layout.get_global_store(session.app.home)]
        )
    ]
    names = (view.get_parameter("names") or "").split("|")
    matches = catalog_queries.find_mentions(session.app.catalog, stores, names, PAGE_SIZE, get_page_offset(view))
    page = ViewPage(f"About {names[0]}")
    if matches.total:
        page.add_byline(format_count(matches.total, "memory", "memories"))
    else:
        page.add_paragraph(
            f"No memory mentions {markdown.escape_inline(names[0])}. To add one, select some code and choose Remember."
        )
    for stored_entry in matches.items:
        rendering.add_entry_section(session, page, stored_entry, 2, rendering.format_scoped_kind(stored_entry).lower())
    page.add_pagination(view, matches.total)
    return page


def _create_about_view(store: Store, names: list[str]) -> ViewUri:
    return ViewUri(store.name, "about").with_query(names="|".join(dict.fromkeys(names)))


def _find_mention_excerpt(entry: Entry, names: list[str]) -> tuple[str, int]:
    """Return the first paragraph or list item that mentions one of `names`, or all of a short text, and its line."""
    text = entry.text
    if len(text) < _MIN_EXCERPT_SOURCE_CHARS:
        return text, entry.line
    mention_offset = min((offset for name in names if (offset := text.find(name)) >= 0), default=0)
    newline_offset = max(text.rfind("\n\n", 0, mention_offset) + 1, text.rfind("\n- ", 0, mention_offset))
    start = newline_offset + 1 if newline_offset else 0
    end_offsets = (offset for separator in ("\n\n", "\n- ") if (offset := text.find(separator, mention_offset)) >= 0)
    excerpt = text[max(start, mention_offset - _MAX_EXCERPT_PREFIX_CHARS) : min(end_offsets, default=None)]
    return excerpt, entry.line + text.count("\n", 0, start)


FEATURE = Feature(
    handlers={types.TEXT_DOCUMENT_CODE_LENS: handle_code_lens},
    commands={"about": handle_about_command},
    store_views={"about": render_about},
)
