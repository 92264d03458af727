"""Writes Claude Code transcripts in the program's format, for tests that need specific text.

write_claude_transcript(sandbox, "t1", make_user_row("Use redis."), make_assistant_row("Will do."), INTERRUPTED_ROW)
"""

import json
import re
import shutil
import sqlite3
from contextlib import closing

from coffer import timestamps
from tests.support.sandbox import ROOT, write_file

START_TIMESTAMP = 1_790_000_000
CODEX_THREAD_ID = "0199aaaa-0000-7000-8000-000000000001"


def make_user_row(text, **fields):
    return {"type": "user", "message": {"role": "user", "content": text}, **fields}


def make_assistant_row(text="", call_id=None, tool="coffer__remember", **fields):
    """Return an assistant row. `call_id` is the `claudecode/toolUseId` of its MCP call, if it makes one."""
    blocks = [{"type": "text", "text": text}] if text else []
    blocks += [{"type": "tool_use", "id": call_id, "name": f"mcp__coffer__{tool}", "input": {}}] if call_id else []
    return {"type": "assistant", "message": {"role": "assistant", "content": blocks}, **fields}


def make_tool_result_row(output, **fields):
    return make_user_row([{"type": "tool_result", "tool_use_id": "toolu_0", "content": output}], **fields)


INTERRUPTED_ROW = make_user_row([{"type": "text", "text": "[Request interrupted by user]"}])
REJECTED_ROW = make_tool_result_row(
    "The user doesn't want to proceed with this tool use.", toolDenialKind="user-rejected"
)


def write_claude_transcript(sandbox, thread_id, *rows, cwd=None, start_timestamp=START_TIMESTAMP):
    """Append `rows` and return the path. Row N has the id `<thread_id>-N` and the time `start_timestamp` + N."""
    cwd = str(cwd or sandbox.cwd)
    path = sandbox.user_home / ".claude/projects" / re.sub(r"[^A-Za-z0-9]", "-", cwd) / f"{thread_id}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    first_index = path.read_bytes().count(b"\n") if path.exists() else 0
    with path.open("a", encoding="utf-8") as file:
        for index, row in enumerate(rows, first_index):
            common_fields = {
                "uuid": f"{thread_id}-{index}",
                "sessionId": thread_id,
                "cwd": cwd,
                "timestamp": timestamps.format_timestamp(start_timestamp + index),
            }
            print(json.dumps(common_fields | row, ensure_ascii=False), file=file)
    return path


def write_codex_rollout(sandbox, *rows, thread_id=CODEX_THREAD_ID, suffix="", first_ordinal=0, **header):
    """Append (type, payload) `rows` to a rollout, and return its path. A new file starts with `header`."""
    path = sandbox.user_home / f".codex/sessions/2026/09/21/rollout-2026-09-21T10-00-00-{thread_id}{suffix}.jsonl"
    lines = path.read_text().splitlines() if path.exists() else []
    if not lines:
        rows = [("session_meta", {"id": thread_id, "cwd": str(sandbox.cwd), **header}), *rows]
    for ordinal, (row_type, payload) in enumerate(rows, first_ordinal + len(lines)):
        row = {
            "timestamp": timestamps.format_timestamp(START_TIMESTAMP + ordinal),
            "ordinal": ordinal,
            "type": row_type,
            "payload": payload,
        }
        lines.append(json.dumps(row))
    return write_file(path, "\n".join(lines) + "\n")


def open_opencode_database(sandbox):
    path = sandbox.user_home / ".local/share/opencode/opencode.db"
    path.parent.mkdir(parents=True, exist_ok=True)
    return closing(sqlite3.connect(path, autocommit=True))


def write_opencode_session(sandbox, version, session_id, *messages, start_timestamp=START_TIMESTAMP):
    """Append (role, data) `messages` to the tables of a major `version`. Message N has the id `<session_id>-N`.

    `data` has the shape of version 2. For version 1, its `text` and `content` become parts.
    """
    session_table, message_table = ("session", "message") if version == 1 else ("session_v2", "session_message")
    with open_opencode_database(sandbox) as database:
        database.executescript(f"""
            CREATE TABLE IF NOT EXISTS {session_table}
                (id PRIMARY KEY, parent_id, directory, title, revert, time_created, time_updated);
            CREATE TABLE IF NOT EXISTS {message_table} (id, session_id, type, seq, time_created, time_updated, data);
            CREATE TABLE IF NOT EXISTS part (id, message_id, session_id, time_updated, data);
        """)
        session = (session_id, str(sandbox.cwd), start_timestamp * 1000, (start_timestamp + len(messages)) * 1000)
        database.execute(f"REPLACE INTO {session_table} VALUES (?, NULL, ?, NULL, NULL, ?, ?)", session)
        for index, (role, data) in enumerate(messages, start_timestamp - START_TIMESTAMP):
            message_id, created = f"{session_id}-{index}", (START_TIMESTAMP + index) * 1000
            if version == 1:
                parts = [{"type": "text", "text": data["text"]}] if "text" in data else []
                for part_index, part in enumerate([*parts, *data.get("content", ())]):
                    row = (f"{message_id}-{part_index}", message_id, session_id, created, json.dumps(part))
                    database.execute("INSERT INTO part VALUES (?, ?, ?, ?, ?)", row)
            fields = {"role": role} if version == 1 else data
            row = (
                message_id,
                session_id,
                role,
                index,
                created,
                created,
                json.dumps({"time": {"created": created}, **fields}),
            )
            database.execute(f"INSERT INTO {message_table} VALUES (?, ?, ?, ?, ?, ?, ?)", row)


def list_messages(sandbox, thread_id):
    return sandbox.run_cli_json("transcript", "show", thread_id)["messages"]


def install_recorded_transcripts(sandbox):
    """Install the transcripts that `tests/agents/record.py` recorded, and create their repository."""
    fixtures = ROOT / "fixtures/transcripts"
    sandbox.create_repo("harbour")

    def read_with_sandbox_paths(path):
        return path.read_text().replace("/home/dev", str(sandbox.user_home))

    for path in fixtures.glob("c*/**/*.jsonl"):
        write_file(sandbox.user_home / f".{path.relative_to(fixtures)}", read_with_sandbox_paths(path))
    shutil.copytree(fixtures / "opencode/commands", sandbox.user_home / ".config/opencode/commands")
    database = sandbox.user_home / ".local/share/opencode/opencode.db"
    database.parent.mkdir(parents=True)
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(
            "PRAGMA journal_mode = wal;" + read_with_sandbox_paths(fixtures / "opencode/opencode.sql")
        )
    return database


def list_threads(sandbox, *options):
    return sandbox.run_cli_json("transcript", "list", *options)["threads"]


def list_roles_and_texts(sandbox, thread_id):
    return [(message["role"], message["text"]) for message in list_messages(sandbox, thread_id)]
