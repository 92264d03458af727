"""Checks the invariants of Coffer's own parsers on arbitrary text, for the fuzzer and the tests."""

import json
import tempfile
from pathlib import Path
from unittest.mock import patch

import msgspec

from coffer.agents.claude_code import adapter as claude_code
from coffer.agents.codex import adapter as codex
from coffer.agents.opencode import storage, transcript_parser
from coffer.agents.opencode.rows import PART_DECODER, OpenCodeSession
from coffer.agents.transcript_reader import TranscriptBatch, TranscriptCursor, TranscriptSource, decode_json
from coffer.store import journal_files, rule_files
from coffer.store.entries import normalize_newlines, trim_blank_lines
from tests.support.agents_files import INTERRUPTED_ROW, REJECTED_ROW, make_assistant_row, make_user_row

JOURNAL_FILE = "journal/2026-06-20.md"


def check_journal_invariants(text):
    entries = journal_files.parse_journal(JOURNAL_FILE, text, 0).entries
    assert all(1 <= entry.line <= normalize_newlines(text).count("\n") + 1 and entry.text.strip() for entry in entries)
    assert journal_files.merge_journals(JOURNAL_FILE, text, text) == text
    copied = journal_files.parse_journal(
        JOURNAL_FILE, journal_files.merge_journals(JOURNAL_FILE, "# 2026-06-20\n", text), 0
    ).entries
    assert {(entry.created, entry.text) for entry in copied} == {(entry.created, entry.text) for entry in entries}
    if text.strip():
        appended = journal_files.parse_journal(
            JOURNAL_FILE, text + "\n" + journal_files._format_entry("ID", 1.5, None, text), 0
        ).entries
        assert [entry.text for entry in appended] == [
            *(entry.text for entry in entries),
            trim_blank_lines(normalize_newlines(text), 1)[0],
        ]


def check_rule_invariants(text):
    lines = normalize_newlines(text).split("\n")
    assert all(
        1 <= rule.line <= rule.end_line <= len(lines)
        for rule in rule_files.parse_rules(rule_files.MAIN_RULES_FILE, text, 0).entries
    )
    if text.strip():
        [rule] = rule_files.parse_rules(
            rule_files.MAIN_RULES_FILE, "# Rules\n\n" + rule_files.format_bullet(text, {"by": "model"}), 0
        ).entries
        assert rule.actor == "model"
        assert rule.text.split() == text.split()


def check_transcript_invariants(text):
    """Check that each reader accepts any lines, and that an incremental read equals a full read."""
    lines = [f"{line}\n".encode() for line in text.split("\n")]
    with tempfile.TemporaryDirectory() as directory:
        source = TranscriptSource("thread.jsonl", f"{directory}/thread.jsonl", "", 0)
        for agent_adapter in (claude_code, codex):
            results = []
            for line_counts in ([len(lines)], [len(lines) // 2, len(lines)]):
                batch = TranscriptBatch(TranscriptCursor(), lambda: None)
                for line_count in line_counts:
                    Path(source.path).write_bytes(b"".join(lines[:line_count]))
                    agent_adapter.read_transcript(source, batch, {"folder": directory})
                results.append(msgspec.json.encode([batch.messages, batch.tool_calls]))
            assert results[0] == results[1]
        _check_opencode_invariants(source, lines, directory)


def _check_opencode_invariants(source, lines, directory):
    parts = [decode_json(line, PART_DECODER) for line in lines]
    messages = [
        storage._decode_message(str(index), line, parts[index + 1 : index + 3]) for index, line in enumerate(lines)
    ]
    batch = TranscriptBatch(TranscriptCursor(), lambda: None)
    with patch.object(
        transcript_parser, "load_session", return_value=(OpenCodeSession("session", directory), messages)
    ):
        transcript_parser.read_source(source, batch, {"folder": directory})
    assert all(message.text.strip() and 0 <= message.time < 2**35 for message, _ in batch.messages)


def _format_json_lines(*rows):
    return "\n".join(json.dumps(row, separators=(",", ":")) for row in rows)


_TEXT = [{"type": "text", "text": "<system-reminder>a</system-reminder> Words \u4e2d"}]
_ROWS = [
    make_user_row(_TEXT),
    make_assistant_row("Done.", call_id="toolu_1"),
    INTERRUPTED_ROW,
    REJECTED_ROW,
    {"type": "summary", "summary": "Title"},
]
_ITEMS = [
    {"type": "message", "role": "user", "content": [{"text": "<cwd>/a</cwd>"}]},
    {"type": "user_message", "message": "# Context from my IDE setup ## My request for Codex: go"},
    {"type": "item_completed", "item": {"type": "AgentMessage", "id": "m", "content": _TEXT}},
    {"type": "turn_aborted", "reason": "interrupted"},
    {"name": "exec", "input": "coffer__recall", "call_id": "c", "status": "completed"},
]
_TRANSCRIPTS = [
    *(
        _format_json_lines(make_user_row("Go.", uuid="0"), row | {"uuid": "1", "timestamp": "2026-06-20T10:00:00Z"})
        for row in _ROWS
    ),
    *(
        _format_json_lines({"type": "session_meta", "payload": {"id": "t", "source": "cli"}}, {"payload": item})
        for item in _ITEMS
    ),
    _format_json_lines({"role": "user", "time": {"created": 1e12}}, {"type": "text", "text": '"a \\" b"'}),
    _format_json_lines(
        {"role": "assistant", "error": {"name": "E"}}, {"type": "tool", "tool": "coffer__", "state": {"error": ""}}
    ),
]


def _read_samples(lane):
    return [path.read_text() for path in (Path(__file__).parents[2] / "fixtures").glob(f"**/{lane}/*.md")]


PARSERS = {
    "journal": (check_journal_invariants, _read_samples("journal")),
    "rules": (check_rule_invariants, _read_samples("rules")),
    "transcripts": (check_transcript_invariants, _TRANSCRIPTS),
}
