"""Lists and parses Claude Code's transcripts."""

import re
from collections.abc import Iterator
from functools import cached_property
from zlib import crc32

from coffer.agents.claude_code.message_tree import MessageTree, build_message_tree
from coffer.agents.claude_code.rows import ROW_DECODER, ClaudeRow, UserInput, parse_user_input, record_block
from coffer.agents.prompt_markup import extract_pasted_spans, join_paragraphs
from coffer.agents.protocol import AgentPaths
from coffer.agents.transcript_reader import FileLister, TranscriptBatch, TranscriptSource
from coffer.store.ids import derive_id

# `claude -p` has the entrypoint `sdk-cli`, and users run that manually.
_PROGRAM_ENTRYPOINT = re.compile(r"sdk-(?!cli$).+|mcp|claude-code-github-action")
_TITLE_PRIORITIES = {"summary": "1", "ai-title": "2", "custom-title": "3"}
_KNOWN_BLOCK_TYPES = {"text", "thinking", "redacted_thinking", "tool_use", "tool_result", "image", "document"}
_MESSAGE_KEYS = re.compile(rb'"(?:message|messages|role|content|text|parts|payload)"\s*:')
_BOOKKEEPING_TYPE = re.compile(r"system|attachment|progress|queue-operation|api-request-.*|file-history-.*")
_OTHER_TRANSCRIPT_NAME = re.compile(r"[0-9a-f-]{36}\.(?:jsonl?\.)?[a-z0-9]+")


def list_sources(agent_paths: AgentPaths, list_files: FileLister) -> Iterator[TranscriptSource]:
    other_files = []
    names: set[str] = set()
    for file in list_files(f"{agent_paths['folder']}/projects", depth=3):
        if file.name.endswith(".jsonl"):
            names.add(file.name)
            yield TranscriptSource(file.path, file.path, file.signature, file.mtime, modified_at=file.mtime)
        elif _OTHER_TRANSCRIPT_NAME.fullmatch(file.name) and file.path.split("/")[-3] == "projects":
            other_files.append(file)
    for file in other_files:
        if f"{file.name[:36]}.jsonl" not in names:
            yield TranscriptSource(
                file.path, file.path, file.signature, file.mtime, modified_at=file.mtime, has_unknown_format=True
            )


def read_source(source: TranscriptSource, batch: TranscriptBatch) -> None:
    _Parser(source, batch).read_rows()


class _Parser:
    """Parses one batch. The cursor stores the state between batches."""

    def __init__(self, source: TranscriptSource, batch: TranscriptBatch) -> None:
        self._source = source
        self._batch = batch
        self._cursor = batch.cursor
        self._has_all_uuids = not batch.cursor.offset
        """The batch starts at the beginning of the file, so `_uuids` contains every earlier row."""
        self._uuids: set[str] = set()
        self._previous_uuid: str | None = None

    @cached_property
    def _tree(self) -> MessageTree:
        """Build the message tree in a second pass over the whole file. Only a branch or a summary needs it."""
        tree = build_message_tree(self._batch.read_all_rows(self._source.path, ROW_DECODER))
        self._batch.rewound_ids = tree.get_rewound_ids()
        return tree

    def read_rows(self) -> None:
        cursor = self._cursor
        name = self._source.path.rpartition("/")[2].removesuffix(".jsonl")
        cursor.is_subagent = name.startswith("agent-") or "/subagents/" in self._source.path
        for row in self._batch.read_rows(self._source.path, ROW_DECODER):
            if not cursor.thread_id:
                cursor.thread_id = row.session_id if cursor.is_subagent else name
            if not cursor.cwd:
                cursor.cwd = row.cwd or ""
            if not cursor.last_message_id and not self._is_known_row(row):
                cursor.has_unknown_rows = True
            if row.type in _TITLE_PRIORITIES:
                self._read_title(row)
            elif row.explicit and row.leaf_uuid:  # A rewind that no prompt has followed yet.
                self._batch.rewound_ids = self._tree.get_rewound_ids()
                cursor.parser_state["branched"] = ""
            elif row.uuid and (cursor.is_subagent or not row.is_sidechain):
                self._read_row(row)
            self._uuids.add(row.uuid)

    def _is_known_row(self, row: ClaudeRow) -> bool:
        if row.type in ("user", "assistant"):
            return bool(row.uuid) and any(block.type in _KNOWN_BLOCK_TYPES for block in row.get_blocks())
        if _BOOKKEEPING_TYPE.fullmatch(row.type) or row.type in _TITLE_PRIORITIES:
            return True
        # Each version adds types of session metadata. Those rows have a session id and contain no message.
        return bool(row.session_id) and not row.uuid and not _MESSAGE_KEYS.search(self._batch.current_line)

    def _read_title(self, row: ClaudeRow) -> None:
        cursor = self._cursor
        priority = _TITLE_PRIORITIES[row.type]
        title = row.custom_title or row.ai_title or row.summary
        if (
            not title
            or priority < cursor.parser_state.get("title_priority", "")
            or row.session_id not in ("", cursor.thread_id)
        ):
            return
        # Versions up to 2.0 write the summaries of other threads into a file too.
        if row.type != "summary" or not row.leaf_uuid or row.leaf_uuid in self._tree.nodes:
            cursor.title = title
            cursor.parser_state["title_priority"] = priority

    def _read_row(self, row: ClaudeRow) -> None:
        cursor = self._cursor
        if row.type == "assistant":
            self._track_branch(row, starts_turn=False)
            self._read_assistant_row(row)
            return
        user_input = parse_user_input(row, cursor.block_hashes, cursor.parser_state.get("question_ids", ""))
        self._track_branch(row, starts_turn=user_input.starts_turn)
        if user_input.brake:
            self._batch.record_brake(user_input.brake)
        if user_input.texts:
            self._read_user_input(row, user_input)

    def _track_branch(self, row: ClaudeRow, *, starts_turn: bool) -> None:
        """Load the tree if a prompt does not descend from the previous turn."""
        cursor = self._cursor
        parent = row.parent_uuid
        if isinstance(parent, str) and parent == self._previous_uuid:  # Fast path for the most frequent case.
            is_branch = False
        elif isinstance(parent, str):
            # In the tree, a row whose parent is not in the file continues the previous row.
            is_parent_missing = self._has_all_uuids and parent not in self._uuids
            is_branch = not is_parent_missing and _hash_uuid(parent) not in cursor.turn_hashes
        else:  # A compaction boundary has a null parent too.
            is_branch = parent is None and starts_turn
        if is_branch and cursor.turn_hashes:
            cursor.parser_state["branched"] = ""
        if starts_turn:
            if cursor.parser_state.pop("branched", None) is not None and not cursor.is_subagent:
                cursor.pending_brake = self._tree.brakes_at_rewinds.get(row.uuid, cursor.pending_brake)
            cursor.turn_hashes.clear()
        cursor.turn_hashes.add(_hash_uuid(row.uuid))
        self._previous_uuid = row.uuid

    def _read_assistant_row(self, row: ClaudeRow) -> None:
        if not row.message or row.message.model == "<synthetic>":
            return
        cursor = self._cursor
        blocks = row.get_blocks()
        texts = [
            block.text for block in blocks if block.type == "text" and record_block(row, block, cursor.block_hashes)
        ]
        cursor.parser_state.pop("command", None)
        self._batch.set_time(row.timestamp)
        if texts:
            self._batch.add_message(row.uuid, "assistant", "\n\n".join(texts))
        for block in blocks:
            if block.type == "tool_use" and "coffer__" in block.name:
                self._batch.add_tool_call(block.id)
            elif block.name == "AskUserQuestion":
                recent_ids = cursor.parser_state.get("question_ids", "").split()[-15:]
                cursor.parser_state["question_ids"] = " ".join([*recent_ids, block.id])

    def _read_user_input(self, row: ClaudeRow, user_input: UserInput) -> None:
        if not (text := join_paragraphs(*user_input.texts)):
            return
        # A command can be recorded both as it was typed and in markup.
        command_hash = derive_id(text) if text.startswith("/") else ""
        if self._cursor.parser_state.pop("command", None) == command_hash:
            return
        if command_hash:
            self._cursor.parser_state["command"] = command_hash
        text, pasted = extract_pasted_spans(text, "pasted_content")
        automated = bool(_PROGRAM_ENTRYPOINT.fullmatch(row.entrypoint or ""))
        identity = row.attachment.source_uuid if row.attachment else None
        self._batch.set_time(row.timestamp)
        self._batch.add_message(row.uuid, "user", text, identity, automated=automated, pasted=pasted)


def _hash_uuid(uuid: str) -> int:
    return crc32(uuid.encode())
