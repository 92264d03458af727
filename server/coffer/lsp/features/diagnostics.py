"""Publishes diagnostics of memory files: from the editor's text for open files, and from disk for the others."""

import asyncio
from itertools import islice
from pathlib import Path

from lsprotocol import types

from coffer.agents import rule_diagnostics
from coffer.lsp import documents, uris
from coffer.lsp.editor_session import EditorSession
from coffer.lsp.feature import Feature
from coffer.lsp.features.refresh import run_refresh_loop
from coffer.lsp.positions import LineIndex
from coffer.memory.diagnostics import RelatedDiagnostic, get_store_diagnostics, get_text_diagnostics
from coffer.store import layout, secrets
from coffer.store.entries import Diagnostic, get_severity
from coffer.store.layout import Store
from coffer.text import truncate_line

type DiagnosticsByPath = dict[Path, tuple[str, list[types.Diagnostic]]]

_MAX_CLOSED_FILES = 200
_LSP_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "information": types.DiagnosticSeverity.Information,
}


def get_document_diagnostics(session: EditorSession, uri: str) -> list[tuple[Diagnostic, types.Diagnostic]]:
    """Return each diagnostic of the editor's text of `uri`, paired with its LSP representation."""
    if not (file := documents.find_memory_file(session, uri)):
        return []
    lines = documents.get_document_lines(session, uri)
    diagnostics = get_text_diagnostics(session.app, *file, lines.text, documents.find_checkout(session, file.store))
    if layout.get_lane(file.name) == "rules" and lines.text == session.load_file_lines(*file).text:
        omitted_rules = rule_diagnostics.get_omitted_rule_diagnostics(session.app, session.list_stores(), file.store)
        diagnostics += omitted_rules.get(file.name, [])
    return [(diagnostic, _to_lsp_diagnostic(session, file.store, lines, diagnostic)) for diagnostic in diagnostics]


async def run_diagnostics_loop(session: EditorSession) -> None:
    open_file_diagnostics: DiagnosticsByPath = {}
    saved_file_diagnostics: DiagnosticsByPath = {}
    published: DiagnosticsByPath = {}

    def publish_diagnostics(target: DiagnosticsByPath, collected: DiagnosticsByPath) -> None:
        target.clear()
        target.update(collected)
        current = saved_file_diagnostics | open_file_diagnostics
        for path in current.keys() | published.keys():
            uri, diagnostics = current.get(path) or (published[path][0], [])
            if (uri, diagnostics) != published.get(path):
                session.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, diagnostics))
        published.clear()
        published.update(current)

    # The deletion of a source file causes no notification, so both loops also poll.
    await asyncio.gather(
        run_refresh_loop(
            session,
            _collect_open_file_diagnostics,
            lambda collected: publish_diagnostics(open_file_diagnostics, collected),
            interval_seconds=3,
            wake_on_document_change=True,
        ),
        run_refresh_loop(
            session,
            _collect_saved_file_diagnostics,
            lambda collected: publish_diagnostics(saved_file_diagnostics, collected),
            interval_seconds=30,
        ),
    )


def _collect_open_file_diagnostics(session: EditorSession) -> DiagnosticsByPath:
    return {
        file.store.get_path(file.name): (uri, [diagnostic for _, diagnostic in get_document_diagnostics(session, uri)])
        for uri in session.list_open_uris()
        if (file := documents.find_memory_file(session, uri))
    }


def _collect_saved_file_diagnostics(session: EditorSession) -> DiagnosticsByPath:
    collected: DiagnosticsByPath = {}
    for store in session.list_stores():
        checkout = documents.find_checkout(session, store)
        diagnostics_by_name = get_store_diagnostics(session.app, store, checkout, check_duplicates=False)
        omitted_rules = rule_diagnostics.get_omitted_rule_diagnostics(session.app, session.list_stores(), store)
        for name, diagnostics in omitted_rules.items():
            diagnostics_by_name.setdefault(name, []).extend(diagnostics)
        # Files with only `missing-path` diagnostics sort last, so the limit drops them first.
        sorted_files = sorted(
            diagnostics_by_name.items(),
            key=lambda item: all(diagnostic.code == "missing-path" for diagnostic in item[1]),
        )
        for name, diagnostics in islice(sorted_files, _MAX_CLOSED_FILES):
            path = store.get_path(name)
            lines = session.load_file_lines(store, name)
            lsp_diagnostics = [_to_lsp_diagnostic(session, store, lines, diagnostic) for diagnostic in diagnostics]
            collected[path] = (path.as_uri(), lsp_diagnostics)
    return collected


def _to_lsp_diagnostic(
    session: EditorSession, store: Store, lines: LineIndex, diagnostic: Diagnostic
) -> types.Diagnostic:
    line = min(diagnostic.line, len(lines.lines)) - 1
    related_path = diagnostic.related_path if isinstance(diagnostic, RelatedDiagnostic) else ""
    span = lines.get_line_range(line)
    related_information = None
    if diagnostic.code == "likely-secret" and (secret_spans := secrets.find_secret_spans(lines[line])):
        span = lines.get_line_range(line, secret_spans[0][0], secret_spans[-1][1])
    elif diagnostic.code == "missing-path" and related_path in lines[line]:
        start = lines[line].index(related_path)
        span = lines.get_line_range(line, start, start + len(related_path))
    elif related_path and diagnostic.code != "missing-path" and session.client.has_related_information:
        location = types.Location(uris.format_file_uri(store.get_path(related_path)), lines.get_line_range(0, 0, 0))
        related_information = [types.DiagnosticRelatedInformation(location, "The other file")]
    severity = _LSP_SEVERITIES[get_severity(diagnostic.code)]
    message = truncate_line(diagnostic.message, 500)
    return types.Diagnostic(
        span, message, severity, diagnostic.code, source="coffer", related_information=related_information
    )


FEATURE = Feature(background_tasks=[run_diagnostics_loop])
