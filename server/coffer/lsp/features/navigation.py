"""Hover previews, definitions, document links and the outline of memory files and views."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path

from lsprotocol import types

from coffer.errors import CofferError, NotFoundError
from coffer.lsp import capabilities, documents, markdown, rendering, ui, uris
from coffer.lsp.editor_session import EditorSession
from coffer.lsp.feature import Feature
from coffer.lsp.features import lanes, teleport
from coffer.lsp.features.hover import get_source_hover
from coffer.lsp.page import LinkSpan, PageHeading
from coffer.lsp.protocol import CommandArgument, PickItem
from coffer.memory import browsing
from coffer.store import file_content, layout, parser, secrets
from coffer.store.ids import ID_PATTERN
from coffer.store.layout import Store
from coffer.text import truncate_line

# Matches the content of a code span or wiki link, or a word. A word must also match `_IDENTIFIER_PATTERN`.
_LINK_CANDIDATE_PATTERN = re.compile(
    r"(?<=`)[^`\s][^`]{0,300}(?=`)|(?<=\[\[)[^\]|#]{1,200}|(?<![\w@.#%/+-])[\w@.#%/+-]{3,300}"
)
_IDENTIFIER_PATTERN = re.compile(r"[/\d_]|\w\.\w")
_MAX_LINKED_LINES = 1500
_MAX_PREVIEW_LINES = 15


async def handle_hover(session: EditorSession, params: types.HoverParams) -> types.Hover | None:
    uri = params.text_document.uri
    if uri in session.projects_by_uri or documents.is_source_file(session, uri):
        return capabilities.adapt_hover(session, await get_source_hover(session, uri, params.position))
    return capabilities.adapt_hover(session, await session.run_in_thread(_get_link_hover, uri, params.position))


def _get_link_hover(session: EditorSession, uri: str, position: types.Position) -> types.Hover | None:
    link_span = find_link_at_position(session, uri, position)
    if not link_span:
        return None
    text = _render_preview(session, link_span.target)
    if not text:
        return None
    span = documents.get_document_lines(session, uri).get_line_range(link_span.line, link_span.start, link_span.end)
    return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, text), span)


async def handle_definition(session: EditorSession, params: types.DefinitionParams) -> types.Location | None:
    link_span = await session.run_in_thread(find_link_at_position, params.text_document.uri, params.position)
    if not link_span:
        return None
    uri, line = await ui.resolve_link_location(session, await teleport.resolve_message_link(session, link_span.target))
    return types.Location(uri, session.create_line_index("").get_line_range(line or 0))


def handle_document_link(session: EditorSession, params: types.DocumentLinkParams) -> list[types.DocumentLink]:
    uri = params.text_document.uri
    lines = documents.get_document_lines(session, uri)
    return [
        types.DocumentLink(
            lines.get_line_range(link_span.line, link_span.start, link_span.end),
            rendering.get_link_target(session, link_span.target),
        )
        for link_span in iter_link_spans(session, uri, range(_MAX_LINKED_LINES))
        if link_span.target.startswith("file:") or session.client.has_virtual_documents
    ]


def handle_document_symbol(
    session: EditorSession, params: types.DocumentSymbolParams
) -> list[types.DocumentSymbol] | list[types.SymbolInformation] | None:
    uri = params.text_document.uri
    if page := documents.get_current_page(session, uri):
        lines = session.create_line_index("\n".join(page.lines))
        headings = page.headings
    elif file := documents.find_memory_file(session, uri):
        lines = documents.get_document_lines(session, uri)
        headings = _list_file_headings(file.name, lines.text)
    else:
        return None
    kind = session.client.document_symbol_kind
    root_symbols: list[types.DocumentSymbol] = []
    ancestors: list[tuple[int, list[types.DocumentSymbol]]] = [(0, root_symbols)]
    for index, (line, level, title) in enumerate(headings):
        next_section_lines = (heading.line for heading in headings[index + 1 :] if heading.level <= level)
        last_line = max(next(next_section_lines, len(lines.lines)) - 1, line)
        span = lines.get_block_range(line, last_line)
        children: list[types.DocumentSymbol] = []
        while ancestors[-1][0] >= level:
            ancestors.pop()
        _, siblings = ancestors[-1]
        siblings.append(types.DocumentSymbol(title, kind, span, lines.get_line_range(line), children=children))
        ancestors.append((level, children))
    return capabilities.adapt_outline(session, uri, root_symbols)


async def handle_open_command(session: EditorSession, argument: CommandArgument) -> None:
    """Open `argument.link`, else the link nearest to the cursor, else a view that the user picks."""
    link = argument.link or await session.run_in_thread(
        _find_nearest_link, argument.uri or "", argument.selection.start
    )
    if not link:
        store = await ui.select_store(session, argument)
        titles_by_view = lanes.LANE_TITLES | {"events": "Events", "threads": "Threads"}
        options = [
            (PickItem(label=title), rendering.create_project_view(store.name, name).to_link())
            for name, title in titles_by_view.items()
        ]
        link = await ui.pick_option(session, "Open", options)
    if (path := uris.parse_file_uri(link)) and path.is_dir():
        raise NotFoundError(f"{path} is a directory. Only a file can be opened.")
    await ui.show_document(session, await teleport.resolve_message_link(session, link))


def find_link_at_position(session: EditorSession, uri: str, position: types.Position) -> LinkSpan | None:
    column = documents.get_document_lines(session, uri).to_column(position)
    return next(
        (
            link_span
            for link_span in iter_link_spans(session, uri, [position.line])
            if link_span.start <= column < link_span.end
        ),
        None,
    )


def iter_link_spans(session: EditorSession, uri: str, line_indexes: Iterable[int]) -> Iterator[LinkSpan]:
    """Yield the links at `line_indexes` of `uri`: a view's own links, and the ids and paths that have a target."""
    if documents.is_source_file(session, uri):
        return
    page = documents.get_current_page(session, uri)
    file = documents.find_memory_file(session, uri)
    lines: list[str] = []
    if page:
        lines = page.lines
    elif file:
        lines = documents.get_document_lines(session, uri).lines
    store = documents.find_document_store(session, uri)
    stores = [*dict.fromkeys([store, layout.get_global_store(session.app.home)])] if store else session.list_stores()
    document_path = file.store.get_path(file.name) if file else None
    candidate_directories = [
        documents.find_checkout(session, stores[0]),
        document_path.parent if document_path else None,
        store.root if store else None,
    ]
    base_directories = [directory for directory in candidate_directories if directory]
    resolve_target = cache(partial(_resolve_link_target, session, stores, base_directories))
    for index in line_indexes:
        if index >= len(lines):
            continue
        page_links = [link for link in page.link_spans if link.line == index] if page else []
        yield from page_links
        for match in _LINK_CANDIDATE_PATTERN.finditer(lines[index][:2000]):
            word = match[0].rstrip("./")
            start = match.start()
            is_delimited = lines[index][start - 1 : start] in ("`", "[")
            if not word or not (is_delimited or _IDENTIFIER_PATTERN.search(word)):
                continue
            if any(link.start <= start < link.end for link in page_links):
                continue
            target = resolve_target(word)
            if target and not (document_path and uris.parse_file_uri(target) == document_path):
                yield LinkSpan(index, start, start + len(word), target)


def _resolve_link_target(
    session: EditorSession, stores: list[Store], base_directories: list[Path], word: str
) -> str | None:
    for directory in base_directories if "\0" not in word else ():
        path = Path(os.path.normpath(directory / word))
        if (
            path != directory
            and path.is_relative_to(directory)
            and os.path.exists(path)
            and not ID_PATTERN.fullmatch(word)
        ):
            return uris.format_file_uri(path)
    if "/" in word or " " in word:
        return None
    if stored_entry := browsing.resolve_entry_id(session.app, stores, word):
        return uris.format_entry_uri(stored_entry)
    return next(filter(None, (resolver(session, word) for resolver in session.features.link_resolvers)), None)


def _find_nearest_link(session: EditorSession, uri: str, position: types.Position) -> str | None:
    link_span = find_link_at_position(session, uri, position) or next(
        iter_link_spans(session, uri, [position.line]), None
    )
    if not link_span and (page := documents.get_current_page(session, uri)):
        heading_line = max(heading.line for heading in page.headings if heading.line <= position.line)
        link_span = next((link for link in page.link_spans if link.line == heading_line), None)
    return link_span.target if link_span else None


def _render_preview(session: EditorSession, link: str) -> str | None:
    if view := uris.parse_view_uri(session.app.home, link):
        try:
            page = documents.render_view(session, view)
        except CofferError as error:
            return markdown.escape_inline(error.message, 300)
        if page.redirect_link:
            return _render_preview(session, page.redirect_link)
        return page.get_excerpt(page.anchors.get(uris.parse_anchor(link), 0), _MAX_PREVIEW_LINES)
    file = documents.find_memory_file(session, link)
    line = uris.parse_line_index(link) or 0
    if file and (stored_entry := documents.find_entry_at_line(file, file_content.load_content(*file).text, line)):
        return rendering.format_entry_hover(session, stored_entry)
    if not (path := uris.parse_file_uri(link)) or not (path.is_dir() or path.is_file()):
        return None
    if path.is_dir():
        return markdown.format_code_block(
            rendering.truncate_text("\n".join(sorted(os.listdir(path))), _MAX_PREVIEW_LINES)
        )
    with path.open(encoding="utf-8-sig", errors="replace") as source:
        text = "".join(source.read(2**20 if line else 2**12).splitlines(True)[line : line + _MAX_PREVIEW_LINES])
    if "\0" in text:
        return None
    return markdown.format_code_block(secrets.mask_secrets(text[:1500])[0], re.sub(r"\W", "", path.suffix))


def _list_file_headings(name: str, text: str) -> list[PageHeading]:
    entries = parser.parse_content(name, file_content.FileContent(text)).entries
    if layout.get_lane(name) in ("journal", "rules"):
        return [PageHeading(entry.line - 1, 1, truncate_line(entry.title) or "(empty)") for entry in entries]
    headings = [
        PageHeading(entry.line - 1 + line, level, title)
        for entry in entries
        for line, level, title in markdown.parse_headings(entry.text)
    ]
    return headings or [PageHeading(entry.line - 1, 1, truncate_line(entry.title) or "(empty)") for entry in entries]


FEATURE = Feature(
    handlers={
        types.TEXT_DOCUMENT_HOVER: handle_hover,
        types.TEXT_DOCUMENT_DEFINITION: handle_definition,
        types.TEXT_DOCUMENT_DOCUMENT_LINK: handle_document_link,
        types.TEXT_DOCUMENT_DOCUMENT_SYMBOL: handle_document_symbol,
    },
    commands={"open": handle_open_command},
)
