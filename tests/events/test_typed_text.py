"""Only text that the user typed raises an event."""

import pytest

from tests.events.helpers import list_event_summaries, list_events
from tests.support.agents_files import INTERRUPTED_ROW, make_assistant_row, make_user_row, write_claude_transcript

pytestmark = pytest.mark.acceptance("read-typed-text")
PASTED_BLOCK = '<pasted_content id="a">\nThis is scaffolding.\n</pasted_content id="a">'


def test_pasted_blocks_and_sdk_prompts_raise_no_event(repo_sandbox):
    write_claude_transcript(repo_sandbox, "sdk", make_user_row("That is scaffolding.", entrypoint="sdk-ts"))
    write_claude_transcript(
        repo_sandbox,
        "paste",
        make_user_row(f"Summarize this. {PASTED_BLOCK}"),
        make_assistant_row("Reading."),
        INTERRUPTED_ROW,
        make_user_row(PASTED_BLOCK),
    )
    write_claude_transcript(
        repo_sandbox,
        "typed",
        make_user_row("Go."),
        make_assistant_row("Going."),
        INTERRUPTED_ROW,
        make_user_row(f"Read this first. {PASTED_BLOCK}"),
    )
    assert list_event_summaries(repo_sandbox, "--all") == ["Read this first."]


def test_event_is_dismissed_when_its_turn_is_rewound_after_scan(repo_sandbox):
    rows = make_user_row("Add coupons.", parentUuid=None), make_assistant_row("A dict will do.", parentUuid="t-0")
    write_claude_transcript(
        repo_sandbox,
        "t",
        *rows,
        make_user_row("That is scaffolding.", parentUuid="t-1"),
        make_assistant_row("Right.", parentUuid="t-2"),
    )
    [event] = list_events(repo_sandbox)
    write_claude_transcript(
        repo_sandbox, "t", make_user_row("Go ahead.", parentUuid="t-1"), make_assistant_row("Done.", parentUuid="t-4")
    )
    assert list_events(repo_sandbox, "--all") == []
    repo_sandbox.run_cli("events", "dismiss", event["id"], "--undo")
    repo_sandbox.run_cli("events", "backfill")
    assert list_event_summaries(repo_sandbox) == ["That is scaffolding."]
