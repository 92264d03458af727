"""Parses Codex's rollout files."""

import json
import re
from typing import Any

import msgspec

from coffer.agents.codex import prompts
from coffer.agents.codex.rollout_files import get_thread_id
from coffer.agents.prompt_markup import extract_pasted_spans, format_command
from coffer.agents.transcript_reader import Role, TranscriptBatch, TranscriptCursor, TranscriptSource, decode_json
from coffer.store.ids import derive_id

# Codex records one message in up to three forms: model input, a legacy event and a completed item.
_MODEL_INPUT = "i"
_FORMS = {"message": _MODEL_INPUT, "user_message": "e", "agent_message": "e", "UserMessage": "c", "AgentMessage": "c"}
# `codex exec` has the originator `codex_exec`, and users run that manually.
_SDK_ORIGINATOR = re.compile(r"codex_sdk\w*|codex_\w+_sdk")
_PROGRAM_THREAD_SOURCES = ("automation", "automated_review", "agent_created_thread")
_KNOWN_TYPES = re.compile(
    r"(?:task|turn)_(?:started|complete|aborted)|token_count|error|warning|thread_\w+|CommandExecution|exec_command_\w+"
)
_CONTEXT_ROW_TYPES = ("session_meta", "turn_context", "world_state")
_CITATION = re.compile(r"<oai-mem-citation>.*?(?:</oai-mem-citation>|\Z)", re.DOTALL)
_PLAN = re.compile(r"^<proposed_plan>.*?(?:</proposed_plan>|\Z)", re.DOTALL | re.MULTILINE)
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/]*@")


class _Text(msgspec.Struct):
    text: str = ""


class _Git(msgspec.Struct):
    repository_url: str | None = None


class _Item(msgspec.Struct):
    """A row, its payload, or the payload's item. In the oldest rollouts, each row is a payload."""

    type: str = ""
    id: str | None = None
    timestamp: str | None = None
    ordinal: Any = None
    payload: _Item | None = None
    item: _Item | None = None
    role: str = ""
    content: list[_Text] | None = None
    message: str = ""
    status: str | None = None
    reason: str | None = None
    name: str = ""
    tool: str = ""
    input: msgspec.Raw = msgspec.Raw()
    arguments: msgspec.Raw = msgspec.Raw()
    output: msgspec.Raw = msgspec.Raw()
    call_id: str | None = None
    num_turns: int = 0
    target: Any = None
    cwd: str | None = None
    git: _Git | None = None
    session_id: str | None = None
    forked_from_id: str | None = None
    source: Any = None
    thread_source: Any = None
    originator: str | None = None
    labels: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="internal_chat_message_metadata_passthrough")


_ROW_DECODER = msgspec.json.Decoder(_Item)


def read_source(source: TranscriptSource, batch: TranscriptBatch) -> None:
    parser = _Parser(source, batch)
    for row in batch.read_rows(source.path, _ROW_DECODER):
        parser.read_row(row)
    if parser.has_rollback or source.rewound_from is not None:
        # The rewound turns may be in an earlier batch, so this is a second pass over the whole file.
        replay_batch = TranscriptBatch(TranscriptCursor(), batch.yield_control)
        parser = _Parser(source, replay_batch)
        for row in batch.read_all_rows(source.path, _ROW_DECODER):
            parser.read_row(row)
            replay_batch.messages.clear()
        batch.rewound_ids = parser.rewound_ids


class _Parser:
    def __init__(self, source: TranscriptSource, batch: TranscriptBatch) -> None:
        self.has_rollback = False
        self.rewound_ids: set[str] = set()
        """Complete only if this parser has read the file from its start."""
        self._turns: list[list[str]] = []
        self._is_rewound = False
        self._source = source
        self._batch = batch
        self._cursor = batch.cursor
        self._cursor.thread_id = self._cursor.thread_id or get_thread_id(source.key)

    def read_row(self, row: _Item) -> None:
        batch = self._batch
        payload = row.payload or row
        cutoff = self._source.rewound_from
        item = payload.item if payload.item and payload.type == "item_completed" else payload
        self._is_rewound = cutoff is not None and isinstance(row.ordinal, int) and row.ordinal >= cutoff
        if row.type == "session_meta" or (not row.type and row.id):
            self._read_header(payload)
            batch.set_time(row.timestamp)
        elif item.type in _FORMS:
            batch.set_time(row.timestamp)
            self._read_message(item)
        elif item.status == "declined":
            batch.record_brake("rejection")
        elif item.type == "turn_aborted" and item.reason == "interrupted":
            batch.record_brake("interrupt")
        elif item.type == "thread_rolled_back":
            self._roll_back_turns(item.num_turns)
        elif item.name == "request_user_input" or f"question {item.call_id}" in self._cursor.parser_state:
            batch.set_time(row.timestamp)
            self._read_question(item)
        elif item.type in ("entered_review_mode", "EnteredReviewMode") and isinstance(item.target, dict):
            batch.set_time(row.timestamp)
            command = format_command("review", str(item.target.get("instructions") or ""))
            self._add_prompt(command, _FORMS["UserMessage"], item.id or derive_id(f"{row.timestamp} {command}"))
        elif "coffer__" in item.name + item.tool or (item.name == "exec" and b"coffer__" in bytes(item.input)):
            batch.add_tool_call(item.id)
            batch.add_tool_call(item.call_id)
        elif not (self._cursor.last_message_id or row.type in _CONTEXT_ROW_TYPES or _KNOWN_TYPES.fullmatch(item.type)):
            self._cursor.has_unknown_rows = True

    def _read_header(self, header: _Item) -> None:
        """Read the thread's metadata. A fork repeats its ancestors' headers after its own, the root's last."""
        cursor = self._cursor
        if "chain" not in cursor.parser_state:
            source_keys = header.source if isinstance(header.source, dict) else ()
            cursor.is_subagent = "subagent" in source_keys or "internal" in source_keys
            parent_thread_id = header.session_id if cursor.is_subagent else None
            cursor.thread_id = parent_thread_id or header.id or cursor.thread_id
            cursor.cwd = header.cwd or ""
            if header.git and header.git.repository_url:
                cursor.repository_url = _URL_CREDENTIALS.sub("", header.git.repository_url)
            if header.source == "mcp" or _SDK_ORIGINATOR.fullmatch(header.originator or ""):
                cursor.parser_state["automated"] = "all"
            elif header.thread_source in _PROGRAM_THREAD_SOURCES:  # The user can continue such a thread.
                cursor.parser_state["automated"] = "first"
        if not cursor.last_message_id:
            cursor.parser_state["chain"] = header.forked_from_id or header.id or ""

    def _read_message(self, item: _Item) -> None:
        cursor = self._cursor
        form = _FORMS[item.type]
        role: Role = "user" if (item.role or item.type).lower().startswith("user") else "assistant"
        parts = [item.message] if item.type.endswith("_message") else [part.text for part in item.content or ()]
        if not any(parts) and not item.content:
            cursor.has_unknown_rows |= not cursor.last_message_id
        if item.role not in ("", role):
            return
        if role == "assistant":
            self._add_answer("\n".join(filter(None, parts)), form, item.id)
        elif form != _MODEL_INPUT:
            text = "\n".join(filter(None, map(prompts.extract_request, parts)))
            if text:
                cursor.parser_state["events"] = ""
            else:  # A prompt of only an image is a turn too.
                self._turns.append([])
            self._add_prompt(text, form, item.id)
        elif goal := prompts.extract_goal("".join(parts)):
            self._add_message(item.id or derive_id(goal), "user", goal)
        elif not item.labels and "events" not in cursor.parser_state:  # Otherwise only events are the user's prompts.
            if not cursor.cwd and (
                cwd := re.search(r"<cwd>(.+)</cwd>|Current working directory: (.+)", "".join(parts))
            ):
                cursor.cwd = cwd[1] or cwd[2]
            self._add_prompt("\n".join(filter(None, map(prompts.extract_request, parts))), form, item.id)

    def _add_prompt(self, text: str, form: str, id: str | None) -> None:
        if text and self._record_form("user", text, form):
            self._turns.append([])
            self._add_message(self._get_message_id(id, text), "user", text)

    def _add_answer(self, text: str, form: str, id: str | None) -> None:
        """Add the prose and the plan in `text` as separate messages, because events omit plans and citations."""
        text = _CITATION.sub("", text)
        prose = _PLAN.sub("", text).strip()
        plan = _PLAN.search(text)
        if prose and self._record_form("assistant", prose, form):
            self._add_message(self._get_message_id(id, prose), "assistant", prose)
        if plan and self._record_form("assistant", plan[0], form):
            plan_text = plan[0].removeprefix("<proposed_plan>").removesuffix("</proposed_plan>")
            self._add_message(f"{id or self._cursor.parser_state.get('chain')}-plan", "assistant", plan_text)

    def _record_form(self, role: Role, text: str, form: str) -> bool:
        """Return False if a recent message in another form is the same message."""
        digest = derive_id("".join(text.split()))
        recent_entries = [entry.split(":") for entry in self._cursor.parser_state.get("recent", "").split()]
        for entry in recent_entries:
            other_role, other_digest, forms = entry
            # The model's input can differ from the event of the same prompt, as by an image's label.
            is_same = other_digest == digest or (role == "user" and forms == _MODEL_INPUT)
            if other_role == role and is_same and form not in forms:
                entry[2] = forms + form
                is_new = False
                break
        else:
            retained = recent_entries[-7:] if role == "assistant" else []
            recent_entries = [*retained, [role, digest, form]]
            is_new = True
        self._cursor.parser_state["recent"] = " ".join(":".join(entry) for entry in recent_entries)
        return is_new

    def _get_message_id(self, id: str | None, text: str) -> str:
        """Return `id`, or derive one from `text`: older rollouts have no ids.

        The derived id is stable as the file grows, and is the same in a fork's copy.
        """
        parser_state = self._cursor.parser_state
        parser_state["chain"] = derive_id(parser_state.get("chain", self._cursor.thread_id) + text)
        return id or parser_state["chain"]

    def _read_question(self, item: _Item) -> None:
        parser_state = self._cursor.parser_state
        key = f"question {item.call_id}"
        if item.type == "function_call":
            arguments = decode_json(bytes(item.arguments), prompts.STRING_DECODER) or ""
            parser_state[key] = json.dumps(prompts.list_secret_questions(arguments))
        elif item.type == "function_call_output" and item.call_id and key in parser_state:
            output = decode_json(bytes(item.output), prompts.STRING_DECODER) or ""
            self._add_message(item.call_id, "user", prompts.extract_answers(output, json.loads(parser_state.pop(key))))

    def _add_message(self, id: str, role: Role, text: str) -> None:
        parser_state = self._cursor.parser_state
        if role == "user":
            # `codex exec` appends piped input in this tag.
            text, pasted = extract_pasted_spans(text, "stdin") if text.endswith("\n</stdin>") else (text, [])
            self._batch.add_message(id, role, text, automated="automated" in parser_state, pasted=pasted)
            if parser_state.get("automated") == "first":
                del parser_state["automated"]
        else:
            self._batch.add_message(id, role, text)
        if self._turns:
            self._turns[-1].append(id)
        if self._is_rewound:
            self.rewound_ids.add(id)

    def _roll_back_turns(self, turn_count: int) -> None:
        self.has_rollback = True
        self._cursor.pending_brake = None
        for _ in range(min(turn_count, len(self._turns))):
            self.rewound_ids.update(self._turns.pop())
