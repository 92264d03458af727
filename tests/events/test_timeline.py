import re
import time

import pytest

from tests.events import scene
from tests.events.helpers import (
    SECONDS_PER_DAY,
    expect_tool_error,
    list_event_summaries,
    list_events,
    write_event,
    write_mark_event,
)
from tests.support.agents_files import INTERRUPTED_ROW, make_assistant_row, make_user_row, write_claude_transcript
from tests.support.sandbox import read_directory_tree


@pytest.mark.acceptance("timeline")
def test_event_list_sorts_filters_searches_and_hides_low_confidence(repo_sandbox):
    scene.write_thread_history(repo_sandbox)
    client = repo_sandbox.start_mcp_client(name="opencode")
    client.mark_event(type="capability_gap", summary="I can't read the staging logs.", evidence="HTTP 403")
    unfiltered_reply = repo_sandbox.run_cli_json("events", "list")
    assert (unfiltered_reply["total"], unfiltered_reply["folded"]) == (6, 1)
    event_timestamps = [event["timestamp"] for event in unfiltered_reply["events"]]
    assert event_timestamps == sorted(event_timestamps, reverse=True)
    assert [event["confidence"] for event in list_events(repo_sandbox, "--all")].count("low") == 1
    assert list_events(repo_sandbox, "--limit", 2, "--offset", 1) == unfiltered_reply["events"][1:3]

    result = repo_sandbox.run_cli_unchecked("events", "list")
    row_pattern = (
        r"(\w{8})  \d{4}-\d\d-\d\d \d\d:\d\d  ■ interrupt  claude_code  Tidy the migrations\n    Never edit a merged"
    )
    assert "1 more with low confidence" in result.stderr and "coffer events jump ID" in result.stderr
    assert "Never edit a merged migration." in repo_sandbox.run_cli(
        "events", "jump", re.search(row_pattern, result.stdout)[1].lower()
    )

    for filters, expected_total in [
        ({"word": "Scaffolding"}, 4),
        ({"word": "interrupt"}, 0),
        ({"type": "interrupt"}, 1),
        ({"transition": "capability_gap"}, 1),
        ({"transition": "user_brake"}, 5),
        ({"track": "agent"}, 1),
        ({"track": "human", "agent": "claude-code"}, 5),
        ({"agent": "codex"}, 0),
        ({"query": "merged MIGRATION"}, 1),
        ({"query": "403"}, 1),
        ({"query": "临时脚本"}, 1),
        ({"query": "scaffolding", "track": "agent"}, 0),
        ({"query": "editing migrations"}, 1),
        ({"query": "zebra"}, 0),
    ]:
        options = [value if name == "query" else f"--{name}={value}" for name, value in filters.items()]
        mcp_reply, cli_reply = client.list_events(**filters), repo_sandbox.run_cli_json("events", "list", *options)
        assert mcp_reply["total"] == cli_reply["total"] == expected_total, filters
        assert [event["id"] for event in mcp_reply["events"]] == [event["id"] for event in cli_reply["events"]]
    assert "scaffolding (4): Throwaway work where" in repo_sandbox.run_cli("events", "list", "--word", "scaffolding")
    assert client.list_events(word="scaffolding", all=True)["word"]["count"] == 4
    with expect_tool_error("INVALID_ARGUMENT", match=r"human\|agent|agent\|human"):
        client.list_events(track="both")


def test_cli_escapes_control_characters_in_event_fields(repo_sandbox):
    write_event(repo_sandbox.global_store, "E", "\x1b[31mred\x07", type="\x1b]0;x", agent="\x9b2J")
    for command in ("list",), ("show", "E"), ("to-rule", "E"), ("rules",), ("trend",), ("dismiss", "E"):
        assert not re.search(r"[\x1b\x07\x9b]", repo_sandbox.run_cli("events", *command))


@pytest.mark.acceptance("repeats-grouped")
def test_similar_events_are_grouped_when_in_different_threads(repo_sandbox):
    corrections = [
        "Use pnpm, not npm.",
        "please use pnpm and not npm",
        "No! pnpm, not npm, in this repo",
        "Use yarn, not npm.",
    ]
    for index, text in enumerate(
        [*corrections, "continue", "continue", "不要修改已经合并的迁移", "别修改已经合并的迁移文件"]
    ):
        write_claude_transcript(
            repo_sandbox,
            f"t{index}",
            make_user_row("Go."),
            make_assistant_row("On it."),
            INTERRUPTED_ROW,
            make_user_row(text),
            start_timestamp=1.7e9 + index * SECONDS_PER_DAY,
        )
    write_claude_transcript(repo_sandbox, "one", *[make_user_row("off track!")] * 3)
    for event_id, summary, agent in [
        ("A", "I need access to the staging database.", "codex"),
        ("B", "I can't reach the staging database, and need access.", "codex"),
        ("C", "I need access to the staging database.", "opencode"),
        ("D", "I need access to the production database.", "codex"),
    ]:
        write_mark_event(
            repo_sandbox.get_store_directory(), event_id, summary, agent=agent, timestamp=time.time() + ord(event_id)
        )
    repo_sandbox.run_cli("events", "backfill")
    original_tree = read_directory_tree(repo_sandbox.home / "memory")

    timeline = repo_sandbox.run_cli_json("events", "list")
    assert [(group["count"], group["threads"], group["agent"]) for group in timeline["groups"]] == [
        (3, 3, "claude_code"),
        (2, 2, "codex"),
        (2, 2, "claude_code"),
    ]
    pnpm_group_id, staging_group_id, _ = (group["id"] for group in timeline["groups"])
    assert list_event_summaries(repo_sandbox, "--group", pnpm_group_id) == corrections[2::-1]
    assert [event["id"] for event in list_events(repo_sandbox, "--group", staging_group_id)] == ["B", "A"]
    assert f"g-{pnpm_group_id[-8:]}  ×3 in 3 threads" in repo_sandbox.run_cli("events", "list")
    assert [group["count"] for group in repo_sandbox.start_mcp_client().list_events(track="agent")["groups"]] == [2]
    assert timeline["total"] == 15 and read_directory_tree(repo_sandbox.home / "memory") == original_tree

    assert "is a group id" in repo_sandbox.run_cli_expect_error("events", "dismiss", staging_group_id)
    repo_sandbox.run_cli("events", "dismiss", "B")
    assert "groups" not in repo_sandbox.run_cli_json("events", "list", "--track", "agent")


def test_demo_scenario_teleports_and_reports_recurrence(sandbox):
    sandbox.create_repo()
    output_lines = []
    teleport_reply = scene.run_scenario(sandbox, output_lines.append)
    assert teleport_reply["uri"].endswith("thread-3.md#thread-3-3")
    assert "×4 in 4 threads" in "\n".join(output_lines) and "The same has come once since." in "\n".join(output_lines)
