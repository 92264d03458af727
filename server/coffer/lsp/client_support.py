"""Reads the optional, nested capabilities of `initialize` into one flat, typed record."""

from collections.abc import Sequence
from dataclasses import dataclass

from lsprotocol import types


@dataclass(frozen=True, kw_only=True)
class ClientSupport:
    """The standard LSP capabilities that the server adapts to."""

    has_virtual_documents: bool
    has_apply_edit: bool
    has_code_lens_refresh: bool
    has_work_done_progress: bool
    has_show_document: bool
    has_related_information: bool
    has_hierarchical_symbols: bool
    has_action_literals: bool
    has_preferred_actions: bool
    prefers_markdown_hover: bool
    code_action_kinds: Sequence[str]
    document_symbol_kind: types.SymbolKind
    workspace_symbol_kind: types.SymbolKind


def parse_client_support(capabilities: types.ClientCapabilities) -> ClientSupport:
    """Flatten `capabilities`. An undeclared capability is unsupported."""
    workspace = capabilities.workspace or types.WorkspaceClientCapabilities()
    window = capabilities.window or types.WindowClientCapabilities()
    document = capabilities.text_document or types.TextDocumentClientCapabilities()
    diagnostics = document.publish_diagnostics or types.PublishDiagnosticsClientCapabilities()
    document_symbol = document.document_symbol or types.DocumentSymbolClientCapabilities()
    workspace_symbol = workspace.symbol or types.WorkspaceSymbolClientCapabilities()
    code_action = document.code_action or types.CodeActionClientCapabilities()
    hover = document.hover or types.HoverClientCapabilities()
    hover_formats = hover.content_format or [types.MarkupKind.PlainText]
    literals = code_action.code_action_literal_support
    return ClientSupport(
        has_virtual_documents=workspace.text_document_content is not None,
        has_apply_edit=bool(workspace.apply_edit),
        has_code_lens_refresh=bool(workspace.code_lens and workspace.code_lens.refresh_support),
        has_work_done_progress=bool(window.work_done_progress),
        has_show_document=bool(window.show_document and window.show_document.support),
        has_related_information=bool(diagnostics.related_information),
        has_hierarchical_symbols=bool(document_symbol.hierarchical_document_symbol_support),
        has_action_literals=literals is not None,
        has_preferred_actions=bool(code_action.is_preferred_support),
        prefers_markdown_hover=hover_formats[0] == types.MarkupKind.Markdown,
        code_action_kinds=literals.code_action_kind.value_set if literals else (),
        document_symbol_kind=_select_symbol_kind(document_symbol.symbol_kind),
        workspace_symbol_kind=_select_symbol_kind(workspace_symbol.symbol_kind),
    )


def _select_symbol_kind(options: types.ClientSymbolKindOptions | None) -> types.SymbolKind:
    """Return `String`, or the first kind in `options.value_set` if that excludes it."""
    if not options or not options.value_set or types.SymbolKind.String in options.value_set:
        return types.SymbolKind.String
    return types.SymbolKind(options.value_set[0])
