"""Parses OpenCode's sessions. Rows are updated in place, so each read parses the whole session."""

import re

from coffer.agents.opencode.commands import SlashCommand, load_commands
from coffer.agents.opencode.rows import TOOL_METADATA_DECODER, OpenCodeErrorInfo, OpenCodeMessage, OpenCodePart
from coffer.agents.opencode.storage import load_session
from coffer.agents.prompt_markup import format_command, join_paragraphs
from coffer.agents.protocol import AgentPaths
from coffer.agents.transcript_reader import TranscriptBatch, TranscriptSource, decode_json

_UNTITLED = re.compile(r"(?:New|Child) session - \d{4}-")
_QUOTED = re.compile(r'"((?:[^"\\]|\\"|\\)*+)"\s*')
_MISSING_ATTACHMENT = re.compile(r"(?:\n\n)?^\[Attachment unavailable after migration: .*\]$", re.MULTILINE)
_SKILL_FOOTER = re.compile(r"\nBase directory for this skill: (.+)\nRelative paths in this skill .*")
_OTHER_ROLES = re.compile(r"system|synthetic|shell|skill|compaction|idle|\w+-switched")
_KNOWN_PART_TYPES = {"text", "tool", "reasoning", "file", "agent", "subtask", "compaction", "step-start"}
# Version 2 gives a denial by a rule, or by `opencode run`, the same error type as the user's reason.
_AUTOMATIC_DENIALS = ("Permission denied", "This non-interactive run")


def read_source(source: TranscriptSource, batch: TranscriptBatch, agent_paths: AgentPaths) -> None:
    session, messages = load_session(source)
    cursor = batch.cursor
    cursor.thread_id = session.parent_id or session.id
    cursor.cwd = session.directory
    cursor.is_subagent = bool(session.parent_id)
    cursor.title = "" if _UNTITLED.match(session.title) else session.title
    # A title is generated from the first prompt, so a titled session had one.
    cursor.has_unknown_rows = not all(map(_is_known_message, messages)) if messages else bool(cursor.title)
    commands = load_commands(agent_paths["folder"], session.directory)
    first_rewound_index = None
    for message in messages:
        batch.yield_control()
        if session.revert and message.id == session.revert.message_id:
            first_rewound_index = len(batch.messages)
        batch.set_time(message.time.created / 1000)
        # A fork's copy has a new id and the old time.
        identity = str(float(message.time.created))
        if message.role == "user":
            batch.add_message(message.id, "user", _extract_prompt(message, commands), identity)
        elif message.role == "assistant" and bytes(message.summary) != b"true":
            batch.add_message(message.id, "assistant", _join_text_parts(message), identity)
            for part in message.content:
                if part.type == "tool":
                    _read_tool_call(session.id, message, part, batch)
        if _is_interrupted(message):
            batch.record_brake("interrupt")
    batch.rewind_deletes_messages = True
    if first_rewound_index is not None:
        batch.rewound_ids = {message.id for message, _ in batch.messages[first_rewound_index:]}


def _is_known_message(message: OpenCodeMessage) -> bool:
    if message.role in ("user", "assistant"):
        return bool(message.text or message.error) or any(part.type in _KNOWN_PART_TYPES for part in message.content)
    return bool(_OTHER_ROLES.fullmatch(message.role))


def _is_interrupted(message: OpenCodeMessage) -> bool:
    error = message.error or OpenCodeErrorInfo()
    return message.outcome == "interrupted" or error.name == "MessageAbortedError" or error.type == "aborted"


def _join_text_parts(message: OpenCodeMessage) -> str:
    parts = [part for part in message.content if part.type == "text" and not (part.synthetic or part.ignored)]
    return "\n\n".join(part.text for part in parts)


def _extract_prompt(message: OpenCodeMessage, commands: list[SlashCommand]) -> str:
    text = _MISSING_ATTACHMENT.sub("", message.text) or _join_text_parts(message)
    # The desktop app adds the user's comments on lines of code, each in a sentence of its own.
    comments = [part.metadata.opencode_comment for part in message.content if part.metadata]
    if message.metadata and message.metadata.display_text is not None:
        text = message.metadata.display_text
        comments = [*message.metadata.comments]
    subtask_prompt = next((part.prompt for part in message.content if part.type == "subtask"), "")
    if footer := _SKILL_FOOTER.search(text):  # A skill's instructions come before it, and its arguments after it.
        return format_command(footer[1].rpartition("/")[2], _strip_quotes(text[footer.end() :].strip()))
    for command in commands:
        if (arguments := command.match_arguments(text or subtask_prompt)) is not None:
            return format_command(command.name, _strip_quotes(arguments))
    return join_paragraphs(_strip_quotes(text), *(comment.comment for comment in comments if comment))


def _read_tool_call(session_id: str, message: OpenCodeMessage, part: OpenCodePart, batch: TranscriptBatch) -> None:
    tool = part.tool or part.name
    call_id = part.call_id or part.id
    reply = ""
    metadata = None
    if part.state and tool in ("execute", "question"):
        metadata = decode_json(bytes(part.state.metadata), TOOL_METADATA_DECODER)
    # Version 2 calls MCP tools from the code of an `execute` call, and passes that call's id to the plugin.
    if "coffer__" in tool or (metadata and any("coffer__" in call.tool for call in metadata.tool_calls)):
        batch.add_tool_call(f"{session_id}/{call_id}")
    if metadata and tool == "question":
        reply = join_paragraphs(*(", ".join(answer) for answer in metadata.answers))
    if part.state and (reason := _get_rejection_reason(part.state.error)) is not None:
        batch.record_brake("rejection")
        reply = reason
    batch.add_message(f"{message.id}-{call_id}", "user", reply, call_id)


def _get_rejection_reason(error: str | OpenCodeErrorInfo) -> str | None:
    """Return the user's reason for rejecting a tool call, "" if they gave none, or None for any other `error`."""
    error = OpenCodeErrorInfo(message=error) if isinstance(error, str) else error
    if "The user rejected permission" in error.message[:60]:
        return error.message.partition("with the following feedback:")[2]
    if error.message == "The user declined this tool call":
        return ""
    if error.type == "permission.rejected" and not error.message.startswith(_AUTOMATIC_DENIALS):
        return error.message
    return None


def _strip_quotes(text: str) -> str:
    """Remove the quotes that `opencode run` adds around an argument that contains a space."""
    return match[1].replace('\\"', '"') if " " in text and (match := _QUOTED.fullmatch(text)) else text
