"""OpenCode's sessions and messages. One set of types covers the JSON of both major versions."""

import msgspec


class OpenCodeRevert(msgspec.Struct):
    message_id: str = msgspec.field(name="messageID")


class OpenCodeSession(msgspec.Struct):
    id: str
    directory: str = ""
    title: str = ""
    parent_id: str | None = msgspec.field(default=None, name="parentID")
    revert: OpenCodeRevert | None = None
    """Set from `/undo` until the next prompt, which deletes the reverted messages."""


class OpenCodeErrorInfo(msgspec.Struct):
    name: str = ""
    type: str = ""
    message: str = ""


class _ToolCall(msgspec.Struct):
    tool: str = ""


class _ToolMetadata(msgspec.Struct, rename="camel"):
    answers: list[list[str]] = []
    tool_calls: list[_ToolCall] = []
    """The calls that the code of an `execute` call made."""


class _ToolState(msgspec.Struct):
    error: str | OpenCodeErrorInfo = ""
    metadata: msgspec.Raw = msgspec.Raw()


class OpenCodeComment(msgspec.Struct):
    comment: str = ""


class _PartMetadata(msgspec.Struct, rename="camel"):
    opencode_comment: OpenCodeComment | None = None


class OpenCodePart(msgspec.Struct):
    type: str
    id: str = ""
    text: str = ""
    synthetic: bool | None = None
    ignored: bool | None = None
    tool: str = ""
    name: str = ""
    call_id: str = msgspec.field(default="", name="callID")
    state: _ToolState | None = None
    prompt: str = ""
    metadata: _PartMetadata | None = None


class _Time(msgspec.Struct):
    created: float = 0


class _Presentation(msgspec.Struct, rename="camel"):
    """The parts of a prompt from the desktop app."""

    display_text: str | None = None
    comments: list[OpenCodeComment] = []


class OpenCodeMessage(msgspec.Struct):
    id: str = ""
    role: str = ""
    time: _Time = msgspec.field(default_factory=_Time)
    text: str = ""
    content: list[OpenCodePart] = []
    summary: msgspec.Raw = msgspec.Raw()
    error: OpenCodeErrorInfo | None = None
    outcome: str = ""
    metadata: _Presentation | None = None


SESSION_DECODER = msgspec.json.Decoder(OpenCodeSession)
REVERT_DECODER = msgspec.json.Decoder(OpenCodeRevert)
MESSAGE_DECODER = msgspec.json.Decoder(OpenCodeMessage)
PART_DECODER = msgspec.json.Decoder(OpenCodePart)
TOOL_METADATA_DECODER = msgspec.json.Decoder(_ToolMetadata)
