"""Converts results to the formats that the client declared in `initialize`."""

from collections.abc import Iterator

from lsprotocol import types

from coffer.lsp import markdown
from coffer.lsp.editor_session import EditorSession


def adapt_hover(session: EditorSession, hover: types.Hover | None) -> types.Hover | None:
    """Convert a markdown `hover` to plain text, unless markdown is the client's preferred `contentFormat`."""
    if hover is None or session.client.prefers_markdown_hover:
        return hover
    assert isinstance(hover.contents, types.MarkupContent)
    text = markdown.to_plain_text(hover.contents.value)
    return types.Hover(types.MarkupContent(types.MarkupKind.PlainText, text), hover.range)


def adapt_outline(
    session: EditorSession, uri: str, symbols: list[types.DocumentSymbol]
) -> list[types.DocumentSymbol] | list[types.SymbolInformation]:
    """Flatten `symbols` for a client without `hierarchicalDocumentSymbolSupport`."""
    if session.client.has_hierarchical_symbols:
        return symbols
    return [*_flatten_symbols(uri, symbols, None)]


def _flatten_symbols(
    uri: str, symbols: list[types.DocumentSymbol], container_name: str | None
) -> Iterator[types.SymbolInformation]:
    for symbol in symbols:
        location = types.Location(uri, symbol.range)
        yield types.SymbolInformation(location, symbol.name, symbol.kind, container_name=container_name)
        yield from _flatten_symbols(uri, [*(symbol.children or [])], symbol.name)


def adapt_code_actions(
    session: EditorSession, actions: list[types.CodeAction], edit_argument: dict[str, object]
) -> list[types.CodeAction] | list[types.Command]:
    """Remove undeclared properties from `actions`, or convert them to commands for a client without literals.

    A command cannot contain an edit. An action with one becomes `coffer.actions` with `edit_argument`, which sends
    `workspace/applyEdit`, and is omitted if the client does not support that request.
    """
    if session.client.has_action_literals:
        for action in actions:
            if action.kind not in session.client.code_action_kinds:
                action.kind = None
            if not session.client.has_preferred_actions:
                action.is_preferred = None
        return actions
    commands = []
    for action in actions:
        if action.command:
            commands.append(types.Command(action.title, action.command.command, arguments=action.command.arguments))
        elif session.client.has_apply_edit:
            argument = edit_argument | {"text": action.title}
            commands.append(types.Command(action.title, "coffer.actions", arguments=[argument]))
    return commands
