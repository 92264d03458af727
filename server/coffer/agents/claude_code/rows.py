"""Defines the rows of a Claude Code transcript, and extracts the user's input from a row."""

import re
from hashlib import blake2b

import msgspec

from coffer.agents.prompt_markup import format_command, join_paragraphs, strip_blocks
from coffer.agents.transcript_reader import Brake, decode_json

_INJECTED_TAGS = (
    r"system[-_](?:reminder|instruction)|ide_\w+|[\w-]+-hook|task-notification|teammate-message|local-command-\w+"
    r"|bash-\w+|terminal|browser(?:_instruction)?"
)
_GENERATED_PREFIXES = ("Caveat: The messages below", "This session is being continued from a previous conversation")
_INTERRUPT = re.compile(r"\[Request interrupted by user[^\]]*\]?")
_REJECTION_PREFIXES = ("The user doesn't want to proceed with this tool use", "Permission for this tool use was denied")
_REJECTION_REASON = re.compile(r"[Tt]he user said:|following reason for the rejection:")
_REJECTION_SUFFIX = "\nNote: The user's next message may contain a correction"
_CLARIFICATION_PREFIX = "The user wants to clarify these questions."
_CLARIFICATION_ANSWER = re.compile(r"^  (?:Answer|User notes): (.*(?:\n(?!  User notes: |- \").*)*)", re.MULTILINE)
_ANSWERS_SUFFIX = re.compile(r"\. (?:You can now continue|Read the answers carefully)|\.\s*\Z")
_ANSWER = re.compile(
    r'"=(?:"(.*?)"|\(no option selected\))( (?:selected preview|(?:user )?notes):.*?)?(?=, "|\Z)', re.DOTALL
)
_COMMAND_NAME = re.compile(r"<command-name>(.*?)</command-name>")
_COMMAND_ARGUMENTS = re.compile(r"<command-args>(.*)</command-args>", re.DOTALL)
# The argument of these commands is a value for the program, not a message to the agent.
_SETTINGS_COMMANDS = re.compile(
    r"/?(?:add-dir|cd|color|config|effort|export|fast|login|mcp|model|output-style|permissions|plugin|rename|resume|theme)"
)


class ClaudeContentBlock(msgspec.Struct):
    type: str = ""
    text: str = ""
    id: str = ""
    name: str = ""
    tool_use_id: str = ""
    is_error: bool | None = None
    content: msgspec.Raw = msgspec.Raw()


class _Origin(msgspec.Struct):
    kind: str = "human"


class _Message(msgspec.Struct):
    content: str | list[ClaudeContentBlock] = []
    model: str | None = None


class _Attachment(msgspec.Struct, rename="camel"):
    type: str = ""
    prompt: str | list[ClaudeContentBlock] = ""
    command_mode: str = "prompt"
    origin: _Origin | None = None
    is_meta: bool | None = None
    source_uuid: str | None = msgspec.field(default=None, name="source_uuid")


class ClaudeRow(msgspec.Struct, rename="camel"):
    type: str = ""
    subtype: str | None = None
    uuid: str = ""
    parent_uuid: str | msgspec.UnsetType | None = msgspec.UNSET
    session_id: str = ""
    timestamp: str | None = None
    cwd: str | None = None
    entrypoint: str | None = None
    message: _Message | None = None
    attachment: _Attachment | None = None
    content: msgspec.Raw = msgspec.Raw()
    origin: _Origin | None = None
    prompt_source: str | None = None
    is_sidechain: bool | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    tool_denial_kind: str | None = None
    tool_use_result: msgspec.Raw = msgspec.Raw()
    custom_title: str = ""
    ai_title: str = ""
    summary: str = ""
    leaf_uuid: str | None = None
    explicit: bool | None = None

    def get_blocks(self) -> list[ClaudeContentBlock]:
        return _to_blocks(self.message.content) if self.message else []


class _Annotation(msgspec.Struct):
    notes: str | None = None


class _Answers(msgspec.Struct, rename="camel"):
    """The `toolUseResult` of AskUserQuestion."""

    questions: msgspec.Raw
    answers: dict[str, str | list[str]]
    response: str | None = None
    annotations: dict[str, _Annotation] = {}
    afk_timeout_ms: float | None = None


class UserInput(msgspec.Struct):
    texts: list[str] = []
    brake: Brake | None = None
    starts_turn: bool = False
    """The row is a prompt or a command, to which the user can rewind."""
    is_duplicate: bool = False


ROW_DECODER = msgspec.json.Decoder(ClaudeRow)
_ANSWERS_DECODER = msgspec.json.Decoder(_Answers)
_CONTENT_DECODER: msgspec.json.Decoder[str | list[ClaudeContentBlock]] = msgspec.json.Decoder(
    str | list[ClaudeContentBlock]
)


def parse_user_input(row: ClaudeRow, block_hashes: set[int], question_ids: str = "") -> UserInput:
    """Return what the user typed or did in `row`. `question_ids` contains the ids of the AskUserQuestion calls.

    Some versions write a prompt again with new ids and the same time. `block_hashes` collects the earlier blocks.
    """
    user_input = UserInput()
    blocks = _get_user_blocks(row)
    if len(blocks) == 1 and blocks[0].type == "tool_result":  # Fast path for the most frequent row.
        _parse_tool_result(row, blocks[0], question_ids, user_input)
        return user_input
    has_tool_result = any(block.type == "tool_result" for block in blocks)
    for block in blocks:
        if block.type == "tool_result":
            _parse_tool_result(row, block, question_ids, user_input)
        elif block.type != "text" or (has_tool_result and block.text == "Tool loaded."):
            continue
        elif record_block(row, block, block_hashes):
            _parse_text(block.text, user_input)
            user_input.starts_turn = row.type == "user" and not has_tool_result and not user_input.brake
        else:
            user_input.is_duplicate = True
    user_input.is_duplicate &= not any(user_input.texts)
    return user_input


def record_block(row: ClaudeRow, block: ClaudeContentBlock, block_hashes: set[int]) -> bool:
    """Add `block` to `block_hashes`, and return whether it is new."""
    if not row.timestamp:
        return True
    digest = blake2b(f"{row.type} {row.timestamp} {block.text}".encode(), digest_size=8).digest()
    block_hash = int.from_bytes(digest)
    is_new = block_hash not in block_hashes
    block_hashes.add(block_hash)
    return is_new


def _get_user_blocks(row: ClaudeRow) -> list[ClaudeContentBlock]:
    if row.type == "user" and not (row.is_meta or row.is_compact_summary or row.prompt_source == "system"):
        return row.get_blocks() if _is_human(row.origin) else []
    if (queued := row.attachment) and (queued.type, queued.command_mode) == ("queued_command", "prompt"):
        return _to_blocks(queued.prompt) if _is_human(queued.origin) and not queued.is_meta else []
    if row.subtype == "local_command" and (text := _decode_content(row.content)).startswith("<command-"):
        return _to_blocks(text)
    return []


def _is_human(origin: _Origin | None) -> bool:
    return not origin or origin.kind == "human"


def _to_blocks(content: str | list[ClaudeContentBlock]) -> list[ClaudeContentBlock]:
    return [ClaudeContentBlock("text", content)] if isinstance(content, str) else content


def _decode_content(content: msgspec.Raw) -> str:
    return "\n".join(block.text for block in _to_blocks(decode_json(bytes(content), _CONTENT_DECODER) or ""))


def _parse_text(text: str, user_input: UserInput) -> None:
    if marker := _INTERRUPT.match(text):
        user_input.brake = user_input.brake or "interrupt"
        text = text[marker.end() :]
    text = strip_blocks(text, _INJECTED_TAGS)
    if text.startswith(("<command-name>", "<command-message>")):
        name, arguments = _COMMAND_NAME.search(text), _COMMAND_ARGUMENTS.search(text)
        if name and arguments and not _SETTINGS_COMMANDS.fullmatch(name[1]):
            user_input.texts.append(format_command(name[1], arguments[1]))
    elif text.startswith("Implement the following plan:\n\n") and "before exiting plan mode" in text:
        user_input.texts.append(text.partition("\nUser feedback on this plan:")[2])
    elif not text.startswith(_GENERATED_PREFIXES):
        user_input.texts.append(text.removeprefix("<user-memory-input>").removesuffix("</user-memory-input>"))


def _parse_tool_result(row: ClaudeRow, block: ClaudeContentBlock, question_ids: str, user_input: UserInput) -> None:
    if block.is_error and (text := _decode_content(block.content)).startswith(_REJECTION_PREFIXES):
        marker = _REJECTION_REASON.search(text)
        reason = strip_blocks(text[marker.end() :].partition(_REJECTION_SUFFIX)[0], _INJECTED_TAGS) if marker else ""
        if reason.startswith(_CLARIFICATION_PREFIX):
            user_input.texts += _CLARIFICATION_ANSWER.findall(reason)
        elif reason or text.startswith(_REJECTION_PREFIXES[0]):  # A deny rule also gives the second prefix.
            user_input.brake = "rejection"
            user_input.texts.append(reason)
    elif row.tool_denial_kind == "user-rejected":
        user_input.brake = "rejection"
    elif block.is_error:
        return
    elif result := _decode_answers(row.tool_use_result):
        user_input.texts.append(_format_answers(result))
    elif question_ids and block.tool_use_id in question_ids.split():
        text = strip_blocks(_decode_content(block.content), _INJECTED_TAGS)
        for answer, details in _ANSWER.findall(_ANSWERS_SUFFIX.split(text, maxsplit=1)[0]):
            user_input.texts += [answer, details.partition(" notes: ")[2]]


def _decode_answers(tool_use_result: msgspec.Raw) -> _Answers | None:
    data = bytes(tool_use_result)
    return decode_json(data, _ANSWERS_DECODER) if b'"answers"' in data else None


def _format_answers(result: _Answers) -> str:
    if result.afk_timeout_ms is not None:  # The dialog timed out, and chose the answers itself.
        return ""
    answers = [answer if isinstance(answer, str) else ", ".join(answer) for answer in result.answers.values()]
    notes = [annotation.notes for annotation in result.annotations.values()]
    user_answers = [answer for answer in answers if answer not in ("[No preference]", "(notes only)")]
    return join_paragraphs(*user_answers, *notes, result.response)
