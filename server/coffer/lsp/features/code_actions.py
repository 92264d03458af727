"""Code actions: quick fixes, and commands for the selection or the entry under the cursor."""

import re
from collections.abc import Iterator
from itertools import takewhile

from lsprotocol import types

from coffer.errors import ConflictError, NotFoundError
from coffer.lsp import capabilities, documents, protocol, rendering, ui
from coffer.lsp.editor_session import CONVERTER, EditorSession
from coffer.lsp.feature import Feature
from coffer.lsp.features import clashes, diagnostics, hover, navigation
from coffer.lsp.positions import LineIndex
from coffer.lsp.protocol import CommandArgument, EditorCommand, PickItem
from coffer.memory.diagnostics import RelatedDiagnostic
from coffer.projects import renames
from coffer.store import fact_files, frontmatter, secret_marks, secrets
from coffer.store.entries import Diagnostic, normalize_newlines
from coffer.store.ids import generate_id
from coffer.text import truncate_line

# Never the preferred fix, which editors apply without showing the list.
_MARK_TITLE = "Mark as not a secret"


def handle_code_action(
    session: EditorSession, params: types.CodeActionParams
) -> list[types.CodeAction] | list[types.Command]:
    uri = params.text_document.uri
    span = params.range
    requested_kinds = params.context.only
    candidates = _list_quick_fixes(session, uri, span)
    # Editors send an automatic request at each cursor move to decide on the light bulb. Source files get none.
    is_automatic = params.context.trigger_kind == types.CodeActionTriggerKind.Automatic
    if not is_automatic or not documents.is_source_file(session, uri):
        candidates += (
            types.CodeAction(command.title, types.CodeActionKind.Refactor, command=protocol.to_lsp_command(command))
            for command in _iter_commands(session, uri, span)
        )
    actions_by_title: dict[str, types.CodeAction] = {}
    for action in candidates:
        if not requested_kinds or action.kind in requested_kinds:
            actions_by_title.setdefault(action.title, action)
    edit_argument = {"uri": uri, "range": CONVERTER.unstructure(span)}
    return capabilities.adapt_code_actions(session, [*actions_by_title.values()], edit_argument)


def _list_quick_fixes(session: EditorSession, uri: str, span: types.Range) -> list[types.CodeAction]:
    actions = []
    for diagnostic, lsp_diagnostic in diagnostics.get_document_diagnostics(session, uri):
        if not span.start.line <= lsp_diagnostic.range.start.line <= span.end.line:
            continue
        for title, fix in _iter_fixes(session, uri, diagnostic):
            action = types.CodeAction(
                truncate_line(title), types.CodeActionKind.QuickFix, [lsp_diagnostic], is_preferred=False
            )
            if isinstance(fix, str):
                text_edit = _create_text_edit(documents.get_document_lines(session, uri), fix)
                action.edit = types.WorkspaceEdit({uri: [text_edit]})
                action.is_preferred = title != _MARK_TITLE
            else:
                action.command = protocol.to_lsp_command(fix)
            actions.append(action)
    return actions


async def _apply_quick_fix(session: EditorSession, argument: CommandArgument) -> None:
    fixes = await session.run_in_thread(_list_quick_fixes, argument.uri or "", argument.selection)
    edit = next((fix.edit for fix in fixes if fix.title == argument.text), None)
    if edit is None or not session.client.has_apply_edit:
        raise NotFoundError(f"There is no quick fix {argument.text!r} that this editor can apply at this position.")
    params = types.ApplyWorkspaceEditParams(edit, argument.text)
    result = await ui.send_request(session, types.WORKSPACE_APPLY_EDIT, params)
    if not (result and result.applied):
        raise ConflictError(f"The editor did not apply the quick fix {argument.text!r}.")


async def handle_actions_command(session: EditorSession, argument: CommandArgument) -> object:
    """Apply the quick fix titled `argument.text`, or else show a picker, since a rendered view has no code actions."""
    if argument.text:
        await _apply_quick_fix(session, argument)
        return None
    uri = argument.uri or ""
    commands = await session.run_in_thread(
        lambda session: {command.title: command for command in _iter_commands(session, uri, argument.selection)}
    )
    page = await session.run_in_thread(documents.get_current_page, uri)
    headings = page.headings if page else []
    prompt = next((heading.title for heading in headings if heading.line == argument.selection.start.line), "Actions")
    options = [(PickItem(label=title), command) for title, command in commands.items()]
    selected_command = await ui.pick_option(session, prompt, options, "No action is available at this position.")
    return await ui.execute_command(session, selected_command)


def _iter_commands(session: EditorSession, uri: str, span: types.Range) -> Iterator[EditorCommand]:
    if file := documents.find_memory_file(session, uri):
        yield from clashes.list_keep_commands(session, file)
    if not documents.is_source_file(session, uri):
        yield from rendering.get_commands(session, documents.find_subject_at_line(session, uri, span.start.line))
        for link_span in navigation.iter_link_spans(session, uri, [span.start.line]):
            yield from rendering.get_commands(session, link_span)
        return
    if documents.get_document_lines(session, uri).get_range_text(span).strip():
        yield protocol.create_command("Remember the selection", "remember", uri=uri, range=CONVERTER.unstructure(span))
    yield from hover.get_mention_commands(session, uri, span.start)


def _iter_fixes(session: EditorSession, uri: str, diagnostic: Diagnostic) -> Iterator[tuple[str, str | EditorCommand]]:
    """Yield the title of each fix for `diagnostic`, with the file's new text or a command."""
    file = documents.find_memory_file(session, uri)
    text = normalize_newlines(documents.get_document_lines(session, uri).text)
    assert file
    match diagnostic:
        case Diagnostic(code="likely-secret"):
            yield "Mask the secret", _mask_line_secrets(file.name, text, diagnostic.line)
            yield _MARK_TITLE, secret_marks.mark_line(file.name, text, diagnostic.line)
        case Diagnostic(code="repeated-id") if not fact_files.is_topic(file.name):
            yield "Give this file a new id", frontmatter.update_document(text, {"id": generate_id()})
        case Diagnostic(code="near-duplicate"):
            yield (
                "Delete this duplicate",
                protocol.create_command("Delete", "delete", id=str(file.store.get_path(file.name))),
            )
        case Diagnostic(code="sync-clash"):
            yield from ((command.title, command) for command in clashes.list_keep_commands(session, file))
            yield (
                "Compare the two versions",
                protocol.create_command("Compare", "compare", id=str(file.store.get_path(file.name))),
            )
        case RelatedDiagnostic(code="missing-path", related_path=old_path):
            document = frontmatter.parse_document(text)
            checkout = documents.find_checkout(session, file.store)
            remaining_paths = [path for path in document.get_strings("paths") if path != old_path]
            if checkout and (new_path := renames.follow_renames(checkout, old_path)):
                body = _replace_path(document.body, old_path, new_path)
                yield (
                    f"Follow the rename to {new_path}",
                    frontmatter.update_document(text, {"paths": [*dict.fromkeys([*remaining_paths, new_path])]}, body),
                )
            yield (
                f"Keep the text, and stop checking {old_path}",
                frontmatter.update_document(text, {"paths": remaining_paths or None}),
            )


def _replace_path(body: str, old_path: str, new_path: str) -> str:
    """Replace `old_path` in `body` by `new_path`, also where `body` contains only a suffix of it."""
    parts = old_path.split("/")
    suffix_pattern = "|".join(
        re.escape("/".join(parts[index:])) for index in range(len(parts) if "." in parts[-1] else 1)
    )
    return re.sub(rf"(?a)(?<![\w/.-])(?:\./)?(?:{suffix_pattern})(?![\w-]|\.\w)", lambda _: new_path, body)


def _mask_line_secrets(name: str, text: str, line: int) -> str:
    for start, end in reversed(secret_marks.find_unmarked(name, text)):
        if text.count("\n", 0, start) + 1 == line:
            text = text[:start] + secrets.MASK + text[end:]
    return text


def _create_text_edit(lines: LineIndex, new_text: str) -> types.TextEdit:
    """Return an edit that replaces only the lines that differ from `new_text`, preserving the line endings."""
    old_lines = lines.lines
    new_lines = new_text.split("\n")
    prefix_length = min(_count_common_prefix_lines(old_lines, new_lines), len(old_lines) - 1, len(new_lines) - 1)
    suffix_length = _count_common_prefix_lines(old_lines[:prefix_length:-1], new_lines[:prefix_length:-1])
    newline = "\r\n" if "\r\n" in lines.text else "\n"
    span = lines.get_block_range(prefix_length, len(old_lines) - suffix_length - 1)
    return types.TextEdit(span, newline.join(new_lines[prefix_length : len(new_lines) - suffix_length]))


def _count_common_prefix_lines(left_lines: list[str], right_lines: list[str]) -> int:
    return len([*takewhile(bool, map(str.__eq__, left_lines, right_lines, strict=False))])


FEATURE = Feature(
    handlers={types.TEXT_DOCUMENT_CODE_ACTION: handle_code_action}, commands={"actions": handle_actions_command}
)
