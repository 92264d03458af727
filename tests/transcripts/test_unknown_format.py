"""`doctor` reports an agent whose recent transcripts yield no messages."""

import os
import time

import pytest

from tests.support.agents_files import (
    CODEX_THREAD_ID,
    install_recorded_transcripts,
    make_user_row,
    open_opencode_database,
    write_claude_transcript,
    write_codex_rollout,
    write_opencode_session,
)
from tests.support.sandbox import write_file

pytestmark = pytest.mark.acceptance("read-unknown-format")


def create_opencode_table(sandbox, name):
    with open_opencode_database(sandbox) as connection:
        connection.execute(f"CREATE TABLE {name} (id)")


UNKNOWN_FORMAT_CASES = {
    "claude_row_type": (
        "Claude Code",
        lambda sandbox: write_claude_transcript(sandbox, "t", {"type": "turn", "body": "Hello"}),
    ),
    "claude_content": (
        "Claude Code",
        lambda sandbox: write_claude_transcript(sandbox, "t", make_user_row({"parts": ["Hello"]})),
    ),
    "claude_suffix": (
        "Claude Code",
        lambda sandbox: write_file(sandbox.user_home / f".claude/projects/p/{CODEX_THREAD_ID}.pb", "x"),
    ),
    "codex_event": ("Codex", lambda sandbox: write_codex_rollout(sandbox, ("event_msg", {"type": "user_turn"}))),
    "codex_suffix": (
        "Codex",
        lambda sandbox: write_file(sandbox.user_home / f".codex/sessions/rollout-{CODEX_THREAD_ID}.gz", "x"),
    ),
    "opencode_table": ("OpenCode", lambda sandbox: create_opencode_table(sandbox, "session_v3")),
    "opencode_data": (
        "OpenCode",
        lambda sandbox: write_opencode_session(
            sandbox, 2, "s", ("user", {"body": "Hello"}), start_timestamp=int(time.time()) + 1
        ),
    ),
}


@pytest.mark.parametrize(("agent_title", "write_transcript"), UNKNOWN_FORMAT_CASES.values(), ids=UNKNOWN_FORMAT_CASES)
def test_doctor_names_agent_whose_latest_transcript_has_unknown_format(sandbox, agent_title, write_transcript):
    install_recorded_transcripts(sandbox)
    assert sandbox.list_doctor_findings("threads") == []
    write_transcript(sandbox)
    [finding] = sandbox.list_doctor_findings("threads")
    assert finding["status"] == "warning" and finding["message"].startswith(agent_title)


def test_doctor_ignores_sessions_without_prompt(sandbox):
    metadata = {"type": "some-new-setting", "uuid": "", "value": 1}
    write_claude_transcript(
        sandbox, "t", metadata, {"type": "attachment"}, make_user_row("<command-name>/exit</command-name>")
    )
    write_codex_rollout(sandbox, ("turn_context", {}))
    write_opencode_session(sandbox, 2, "s", start_timestamp=int(time.time()))
    assert sandbox.list_doctor_findings("threads") == []


def test_doctor_ignores_unknown_format_that_is_old_or_superseded(sandbox):
    os.utime(write_codex_rollout(sandbox, ("event_msg", {"type": "user_turn"})), (0, time.time() - 40 * 86_400))
    os.utime(write_claude_transcript(sandbox, "a", {"type": "turn"}), (0, time.time() - 60))
    assert len(sandbox.list_doctor_findings("threads")) == 1
    write_claude_transcript(sandbox, "b", make_user_row("Hello"))
    assert sandbox.list_doctor_findings("threads") == []
