"""Memory search, through `workspace/symbol` and `coffer/search`."""

import os
from contextlib import suppress

import msgspec
from lsprotocol import types

from coffer.errors import NotFoundError
from coffer.lsp import protocol, rendering, ui, uris
from coffer.lsp.editor_session import CONVERTER, EditorSession
from coffer.lsp.feature import Feature
from coffer.lsp.protocol import CommandArgument, SearchItem
from coffer.memory import browsing
from coffer.memory.catalog import SearchResult
from coffer.projects import access
from coffer.search.chunking import PASSAGE_CHARS
from coffer.text import truncate_line

_MAX_HITS = 10


class EditorSearchParams(msgspec.Struct):
    source: str
    query: str


def handle_workspace_symbol(
    session: EditorSession, params: types.WorkspaceSymbolParams
) -> list[types.SymbolInformation]:
    # VS Code drops the symbols whose names do not match the query, and sorts the rest by name.
    needs_rank_prefix = bool(params.query.strip()) and "filtersSymbols" in session.experimental_capabilities
    symbols = []
    for rank, (hit, store_name) in enumerate(_search_open_stores(session, params.query), 1):
        name = truncate_line(hit.metadata.title) or hit.id
        if needs_rank_prefix:
            name = f"{params.query} {rank:02} {name}"
        location = _get_hit_location(session, hit)
        symbols.append(
            types.SymbolInformation(location, name, session.client.workspace_symbol_kind, container_name=store_name)
        )
    return symbols


def handle_search(session: EditorSession, params: object) -> object:
    request = protocol.parse_params(params, EditorSearchParams)
    sources = session.features.search_sources
    if request.source not in sources:
        raise NotFoundError(f"There is no search source {request.source!r}. Use one of: {', '.join(sources)}.")
    return msgspec.to_builtins(sources[request.source](session, request.query))


def list_memory_search_items(session: EditorSession, query: str) -> list[SearchItem]:
    return [
        SearchItem(
            label=hit.metadata.title,
            description=f"{store_name} · {rendering.format_relative_time(session, hit.metadata.updated)}",
            detail=rendering.remove_title_prefix(hit.metadata.title, hit.text) or None,
            icon="calendar" if hit.file.startswith("journal/") else "note",
            command=protocol.create_open_command(uris.format_file_uri(hit.path, hit.metadata.line)),
            preview=CONVERTER.unstructure(_get_hit_location(session, hit)),
        )
        for hit, store_name in _search_open_stores(session, query)
    ]


async def handle_recall_command(session: EditorSession, argument: CommandArgument) -> None:
    await ui.show_search(session, "memory", "Recall", argument.text)


def _search_open_stores(session: EditorSession, query: str) -> list[tuple[SearchResult, str]]:
    hits = browsing.search_with_prefix(session.app, session.list_stores(), query, _MAX_HITS)
    names = {store: truncate_line(access.get_display_name(store)) for store in {hit.store for hit in hits}}
    return [(hit, names[hit.store]) for hit in hits]


def _get_hit_location(session: EditorSession, hit: SearchResult) -> types.Location:
    """Return the location of `hit`. Its file is read only if the passage may be a part of one long line."""
    first_line = hit.metadata.line - 1
    last_line = hit.metadata.end_line - 1
    last_line_text = hit.text.rpartition("\n")[2]
    end_character = session.create_line_index(last_line_text).to_position(0).character
    span = types.Range(types.Position(first_line, 0), types.Position(last_line, end_character))
    with suppress(OSError, ValueError):
        if first_line == last_line and os.path.getsize(f"{hit.store.root}/{hit.file}") > PASSAGE_CHARS:
            lines = session.load_file_lines(hit.store, hit.file)
            start = lines[first_line].index(last_line_text)
            span = lines.get_line_range(first_line, start, start + len(last_line_text))
    return types.Location(uris.format_store_file_uri(hit.store, hit.file), span)


FEATURE = Feature(
    handlers={types.WORKSPACE_SYMBOL: handle_workspace_symbol, "coffer/search": handle_search},
    commands={"recall": handle_recall_command},
    search_sources={"memory": list_memory_search_items},
)
