import re
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from coffer import timestamps
from coffer.store.event_files import Resolution
from tests.events import scene
from tests.events.helpers import SECONDS_PER_DAY, expect_tool_error, list_events, write_event, write_mark_event
from tests.support.agents_files import INTERRUPTED_ROW, make_user_row, write_claude_transcript
from tests.support.sandbox import read_directory_tree, write_file


@pytest.mark.acceptance("resolution-link")
def test_resolve_validates_reference_and_open_prints_target(repo_sandbox):
    repo_sandbox.commit_files(
        {"cart.py": "total = 1\n", ".claude/skills/migrate/SKILL.md": "# Migrate\n"}, "Keep coupons in SQL"
    )
    write_file(repo_sandbox.cwd / ".git/hooks/pre-commit", "#!/bin/sh\n")
    write_file(repo_sandbox.user_home / "bin/guard.sh", "#!/bin/sh\n")
    for rule in "Never edit a merged migration.", "Never edit generated code.":
        repo_sandbox.run_cli("memory", "rules", "add", rule)
    client = repo_sandbox.start_mcp_client()
    event_id = client.mark_event(type="self_brake", summary="I edited a merged migration.")["id"]
    commit_id = repo_sandbox.run_git("rev-parse", "HEAD")

    original_tree = read_directory_tree(repo_sandbox.home / "memory")
    for kind, ref, code, cause in [
        ("commit", "deadbeef", "REFERENCE_NOT_FOUND", "has no commit"),
        ("commit", "HEAD:cart.py", "REFERENCE_NOT_FOUND", "has no commit"),
        ("commit", " ", "EMPTY", "empty"),
        ("hook", "pre-push", "REFERENCE_NOT_FOUND", "no hook"),
        ("hook", "x" * 4000, "REFERENCE_NOT_FOUND", "no hook"),
        ("skill", ".claude", "REFERENCE_NOT_FOUND", "no skill"),
        ("rule", "Always rebase.", "REFERENCE_NOT_FOUND", "no rule"),
        ("rule", "never edit", "AMBIGUOUS_RULE", "2 rules match"),
    ]:
        assert cause in repo_sandbox.run_cli_expect_error("events", "resolve", event_id, kind, ref)
        with expect_tool_error(code):
            client.resolve_event(event_id=event_id, kind=kind, ref=ref)
    with expect_tool_error("EVENT_NOT_FOUND"):
        repo_sandbox.start_mcp_client(repo_sandbox.create_repo("other", files={"a": "a"})).resolve_event(
            event_id=event_id, kind="commit", ref="HEAD"
        )
    assert read_directory_tree(repo_sandbox.home / "memory") == original_tree

    assert client.resolve_event(event_id=event_id, kind="commit", ref=commit_id[:8]) == {
        "status": "linked",
        "ref": commit_id,
    }
    assert repo_sandbox.run_cli_json("events", "resolve", event_id, "commit", "HEAD")["status"] == "exists"
    client.resolve_event(event_id=event_id, kind="rule", ref="merged  migration")
    for kind, ref in ("hook", "pre-commit"), ("hook", repo_sandbox.user_home / "bin/guard.sh"), ("skill", "migrate"):
        repo_sandbox.run_cli("events", "resolve", event_id, kind, ref)

    links = repo_sandbox.run_cli_json("events", "show", event_id)["related_harness"]
    assert all(abs(timestamps.parse_timestamp(link["time"]) - time.time()) < 600 for link in links)
    outputs_by_ref = {
        link["ref"]: repo_sandbox.run_cli("events", "open", event_id, link_number, cwd=repo_sandbox.user_home).strip()
        for link_number, link in enumerate(links, 1)
    }
    patch = outputs_by_ref.pop(commit_id)
    assert "Keep coupons in SQL" in patch and "+total = 1" in patch
    assert outputs_by_ref == {
        ".git/hooks/pre-commit": f"{repo_sandbox.cwd}/.git/hooks/pre-commit:1",
        "~/bin/guard.sh": f"{repo_sandbox.user_home}/bin/guard.sh:1",
        ".claude/skills/migrate/SKILL.md": f"{repo_sandbox.cwd}/.claude/skills/migrate/SKILL.md:1",
        repo_sandbox.run_cli_json("memory", "rules")["rules"][0][
            "id"
        ]: f"{repo_sandbox.get_store_directory()}/rules/rules.md:3",
    }
    assert "the event has 5" in repo_sandbox.run_cli_expect_error("events", "open", event_id, 6)


@pytest.mark.acceptance("correction-to-rule")
def test_to_rule_links_group_and_counts_later_recurrences(repo_sandbox):
    scene.write_thread_history(repo_sandbox)
    # A read waits only `_SCAN_TIMEOUT_SECONDS` for the first scan, whereas `backfill` waits until it completes.
    repo_sandbox.run_cli("events", "backfill")
    [group] = repo_sandbox.run_cli_json("events", "list")["groups"]
    created_rule = repo_sandbox.run_cli_json("events", "to-rule", f"g-{group['id'][-8:]}")
    assert created_rule["linked"] == 4 and "Throwaway work where the final design was wanted." in created_rule["text"]
    assert created_rule["text"] in repo_sandbox.run_cli("memory", "rules")
    source_events = list_events(repo_sandbox, "--group", group["id"])
    assert [event["related_harness"][0]["ref"] for event in source_events] == [created_rule["id"]] * 4
    assert repo_sandbox.run_cli_json("events", "to-rule", group["id"])["status"] == "exists"

    rules_path = Path(created_rule["path"])
    rules_path.write_text(rules_path.read_text().replace(created_rule["text"], scene.RULE))
    [rule] = repo_sandbox.run_cli_json("events", "rules")["rules"]
    assert (rule["text"], rule["events"], rule["since"]) == (scene.RULE, source_events, 0)
    assert repo_sandbox.run_cli("events", "open", source_events[0]["id"]).strip() == f"{rules_path}:3"

    recurrence_time = time.time() + 5
    write_claude_transcript(
        repo_sandbox,
        "later",
        make_user_row("scaffolding!"),
        make_user_row("off track!"),
        make_user_row("What is scaffolding?"),
        start_timestamp=recurrence_time,
    )
    write_claude_transcript(
        repo_sandbox,
        "elsewhere",
        make_user_row("scaffolding!"),
        cwd=repo_sandbox.create_repo("other"),
        start_timestamp=recurrence_time,
    )
    write_event(
        repo_sandbox.get_store_directory(), "CODEX", "Scaffolding.", type="scaffolding", timestamp=recurrence_time
    )
    [rule] = repo_sandbox.run_cli_json("events", "rules")["rules"]
    assert {event["thread_id"] for event in rule["events_since"]} == {"later", "thread-CODEX"}
    assert re.search(
        r"From 4 events in 4 threads, .*\. The same has come 2 times since\.", repo_sandbox.run_cli("events", "rules")
    )


@pytest.mark.acceptance("correction-to-rule")
def test_to_rule_uses_given_text_and_scope_for_single_event(repo_sandbox):
    write_claude_transcript(repo_sandbox, "t", make_user_row("Go."), INTERRUPTED_ROW, make_user_row("no, pnpm not npm"))
    [event] = list_events(repo_sandbox)
    assert "empty" in repo_sandbox.run_cli_expect_error("events", "to-rule", event["id"], " ")
    repo_sandbox.run_cli("events", "to-rule", event["id"], "Use pnpm.\n\nNever npm.", "--scope", "global")
    assert "Use pnpm.\n\nNever npm." in [
        rule["text"] for rule in repo_sandbox.run_cli_json("memory", "rules", "--scope", "global")["rules"]
    ]
    other_repo = repo_sandbox.create_repo("other")
    write_claude_transcript(
        repo_sandbox,
        "o",
        make_user_row("Go."),
        INTERRUPTED_ROW,
        make_user_row("Use pnpm, not npm!"),
        cwd=other_repo,
        start_timestamp=time.time() + 5,
    )
    [rule] = repo_sandbox.run_cli_json("events", "rules")["rules"]
    assert (rule["came_from"], rule["since"]) == (1, 1)


@pytest.mark.acceptance("trend-with-evidence")
def test_trend_reports_events_messages_and_resolutions_without_conclusions(repo_sandbox):
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    mondays = [today - timedelta(today.weekday(), weeks=weeks_ago) for weeks_ago in (3, 2, 1, 0)]
    transcripts = [
        write_claude_transcript(
            repo_sandbox,
            f"t{brake_count}",
            *[make_user_row("scaffolding!")] * brake_count,
            *[make_user_row("Go on.")] * 5,
            start_timestamp=monday.timestamp() + 9,
        )
        for monday, brake_count in zip(mondays, (6, 3, 1), strict=False)
    ]
    write_claude_transcript(
        repo_sandbox,
        "talk",
        make_user_row("What is scaffolding?"),
        make_user_row("overbuilt, off track"),
        start_timestamp=mondays[2].timestamp() + 99,
    )
    write_mark_event(repo_sandbox.global_store, "MARK", "I lack a linter.", timestamp=mondays[1].timestamp() - 1)

    def get_weekly_counts(*options):
        summaries = repo_sandbox.run_cli_json("events", "trend", "--weeks", 4, *options)["weeks"]
        assert [week["start"] for week in summaries] == [str(monday.date()) for monday in mondays]
        return [(week["human"], week["agent"], week["messages"], len(week["resolutions"])) for week in summaries]

    assert get_weekly_counts() == [(6, 1, 11, 0), (3, 0, 8, 0), (2, 0, 8, 0), (0, 0, 0, 0)]
    assert get_weekly_counts("--agent", "codex") == [(0, 1, 0, 0), *[(0, 0, 0, 0)] * 3]
    output_without_links = repo_sandbox.run_cli("events", "trend")
    assert (
        "No resolution was linked in these weeks" in output_without_links
        and "less work, or events that were missed" in output_without_links
    )

    link = Resolution("hook", "guard.sh", mondays[1].timestamp() + SECONDS_PER_DAY)
    for event_id in "AB":
        write_event(
            repo_sandbox.global_store,
            event_id,
            timestamp=mondays[0].timestamp() - SECONDS_PER_DAY,
            related_harness=(link,),
        )
    transcripts[0].unlink()
    assert get_weekly_counts() == [(6, 1, 11, 0), (3, 0, 8, 1), (2, 0, 8, 0), (0, 0, 0, 0)]
    output_with_links = repo_sandbox.run_cli("events", "trend")
    assert re.search(rf"{mondays[1].date()} +3 ███ +8  ◆ hook: guard.sh\n", output_with_links)
    assert "No resolution" not in output_with_links and "less work, or events that were missed" in output_with_links
    assert not re.search(
        "improv|better|progress|success|[↓▼]",
        output_without_links + output_with_links + repo_sandbox.run_cli("events", "trend", "--json"),
    )


@pytest.mark.acceptance("usage-signals")
def test_usage_counts_signals_and_flags_marks_and_views_independently(repo_sandbox):
    def get_usage():
        reply = repo_sandbox.run_cli_json("events", "usage")
        flag_codes = [flag["code"] for flag in reply.pop("flags")]
        return flag_codes, {name: feature_usage["total"] for name, feature_usage in reply.items()}

    expired_timestamp = time.time() - 31 * SECONDS_PER_DAY
    write_mark_event(repo_sandbox.global_store, "OLD", "I lack a linter.", timestamp=expired_timestamp)
    expired_log_text = f'{{"time": "{timestamps.format_timestamp(expired_timestamp)}", "signal": "views"}}\n{{"torn\n'
    log_path = write_file(repo_sandbox.home / "state/usage.jsonl", expired_log_text)
    assert get_usage()[0] == ["no-marks", "no-views"]
    assert "No agent has marked an event in the last 30 days" in repo_sandbox.run_cli("events", "usage")
    write_claude_transcript(repo_sandbox, "t", make_user_row("scaffolding!"))
    list_events(repo_sandbox)
    assert get_usage()[0] == ["no-marks"]
    log_path.write_text(expired_log_text)
    client = repo_sandbox.start_mcp_client()
    client.mark_event(type="aha", summary="It was the cache.")
    assert get_usage()[0] == ["no-views"]

    client.list_events(query="cache")
    list_events(repo_sandbox, "zebra")
    client.teleport(thread_id="t", message_id="t-0")
    with expect_tool_error("MESSAGE_NOT_FOUND"):
        client.teleport(thread_id="t", message_id="nothing")
    assert get_usage() == ([], {"marks": 2, "views": 3, "teleports": 1, "empty_searches": 1, "failed_teleports": 1})
    assert "zebra" not in log_path.read_text()
