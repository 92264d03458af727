"""The message types of Coffer's LSP extensions. docs/lsp.md describes each message."""

from typing import Any, Literal

import msgspec
from lsprotocol import types

from coffer.errors import InvalidArgumentError
from coffer.text import truncate_line

type NodeColor = Literal["error", "warning", "info", "success"]


class EditorMessage(msgspec.Struct, kw_only=True, omit_defaults=True):
    pass


class CommandArgument(EditorMessage, kw_only=True):
    """The argument of every command: the cursor position or the selected item. Missing values are prompted for."""

    uri: str | None = None
    range: dict[Literal["start", "end"], dict[Literal["line", "character"], int]] | None = None
    text: str | None = None
    link: str | None = None
    store: str | None = None
    id: str | None = None
    """An entry's id, or the path of its file."""

    @property
    def selection(self) -> types.Range:
        positions = self.range or {}
        start = positions.get("start", {})
        end = positions.get("end", {})
        return types.Range(
            types.Position(start.get("line", 0), start.get("character", 0)),
            types.Position(end.get("line", 0), end.get("character", 0)),
        )


class EditorCommand(EditorMessage, kw_only=True):
    title: str
    command: str
    arguments: list[CommandArgument]


class PickItem(EditorMessage, kw_only=True):
    """An item of a picker. Its fields are plain text, truncated to one line on construction."""

    label: str
    description: str | None = None
    detail: str | None = None
    icon: str | None = None

    def __post_init__(self) -> None:
        self.label = truncate_line(self.label.replace("`", "")) or "(empty)"
        if self.description:
            self.description = truncate_line(self.description)
        if self.detail:
            self.detail = truncate_line(self.detail.replace("`", ""), 200)


class SearchItem(PickItem, kw_only=True):
    command: EditorCommand
    preview: object = None


class TreeNode(PickItem, kw_only=True):
    """A sidebar node. A node with children has an `id`: a key of `tree_branches` and its arguments, joined by `/`."""

    id: str | None = None
    key: str | None = None
    """Identifies the node across redraws, and is unique in the tree. `coffer/tree` sets it on every node."""
    tooltip: str | None = None
    color: NodeColor | None = None
    children: Literal["open", "closed"] | None = None
    path: str | None = None
    command: EditorCommand | None = None
    actions: list[EditorCommand] = []


def create_command(title: str, name: str, **argument: Any) -> EditorCommand:
    return EditorCommand(title=truncate_line(title), command=f"coffer.{name}", arguments=[CommandArgument(**argument)])


def create_open_command(link: str, title: str = "Open") -> EditorCommand:
    return create_command(title, "open", link=link)


def to_lsp_command(command: EditorCommand) -> types.Command:
    return types.Command(title=command.title, command=command.command, arguments=msgspec.to_builtins(command.arguments))


def parse_params[T](params: object, struct_type: type[T]) -> T:
    try:
        return msgspec.convert(params or {}, struct_type)
    except msgspec.ValidationError as error:
        raise InvalidArgumentError(f"Invalid request argument: {error}.") from error
