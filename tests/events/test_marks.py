import json
import time

import pytest

from tests.events.helpers import expect_tool_error, list_events
from tests.support import agents
from tests.support.agents_files import make_assistant_row, make_user_row, write_claude_transcript
from tests.support.sandbox import wait_until

TRIGGERS = {
    "self_brake": "agent_brake",
    "capability_gap": "agent_request",
    "repeated_need": "agent_request",
    "coordinate_correction": "self_fix",
    "scope_correction": "self_fix",
    "aha": "lesson",
    "harness_internalized": "lesson",
    "lesson_crystallized": "lesson",
}


def create_mark(client, call_id, summary):
    arguments = {"type": "aha", "summary": summary}
    return client.call_tool("coffer__mark_event", arguments, {"claudecode/toolUseId": call_id})["id"]


def get_origins_by_summary(sandbox):
    return {event["summary"]: (event["thread_id"], event["message_id"]) for event in list_events(sandbox)}


@pytest.mark.acceptance("mark-event")
def test_mark_is_listed_immediately_with_verbatim_summary(repo_sandbox):
    client = repo_sandbox.start_mcp_client(name="codex-mcp-client")
    summary = "  ---\nI misread: `a: b`\r\n\n脚手架  "
    for mark_type, trigger in TRIGGERS.items():
        reply = client.mark_event(type=mark_type, summary=summary, evidence="tests/test_cart.py:12\nfails")
        [event] = client.list_events(type=mark_type)["events"]
        assert (event["id"], reply["status"], event["summary"]) == (reply["id"], "created", summary)
        assert (event["trigger"], event["cognitive_transition"], event["confidence"]) == (trigger, mark_type, "high")
        assert (event["agent"], event["evidence"]) == ("codex", "tests/test_cart.py:12\nfails")


@pytest.mark.acceptance("mark-event")
def test_mark_origin_is_resolved_only_from_tool_call_id(repo_sandbox):
    first_client, second_client = (
        repo_sandbox.start_mcp_client(name="claude-code"),
        repo_sandbox.start_mcp_client(name="claude-code"),
    )
    write_claude_transcript(
        repo_sandbox,
        "a",
        make_user_row("Fix the cart."),
        make_assistant_row("I was wrong.", "toolu_a", "coffer__mark_event"),
    )
    write_claude_transcript(repo_sandbox, "b", make_user_row("Fix the mailer."))
    create_mark(first_client, "toolu_a", "In a.")
    create_mark(first_client, "toolu_a", "In a, again.")
    create_mark(second_client, "toolu_b", "In b.")
    create_mark(second_client, "toolu_nowhere", "Never written.")
    mark_without_origin = second_client.mark_event(type="aha", summary="With no ids.")
    unknown_origins = {"Never written.": (None, None), "With no ids.": (None, None)}
    assert get_origins_by_summary(repo_sandbox) == {
        "In a.": ("a", "a-1"),
        "In a, again.": ("a", "a-1"),
        "In b.": (None, None),
        **unknown_origins,
    }

    repo_sandbox.run_cli("daemon", "stop")
    write_claude_transcript(
        repo_sandbox, "b", make_assistant_row("So was I.", "toolu_b", "coffer__mark_event"), make_user_row("Go on.")
    )
    assert get_origins_by_summary(repo_sandbox) == {
        "In a.": ("a", "a-1"),
        "In a, again.": ("a", "a-1"),
        "In b.": ("b", "b-1"),
        **unknown_origins,
    }
    assert first_client.teleport(thread_id="b", message_id="b-1")["uri"].endswith("b.md#b-1")
    assert "was marked is not known" in repo_sandbox.run_cli_expect_error("events", "jump", mark_without_origin["id"])


def test_mark_is_created_once_when_relay_retries_call(sandbox):
    client = sandbox.start_mcp_client()
    arguments = {"type": "aha", "summary": "Once."}
    earlier_id = client.mark_event(**arguments)["id"]
    wait_until(lambda: time.time() > sandbox.global_store.joinpath(f"events/{earlier_id}.md").stat().st_mtime + 0.1)
    retry_meta = {"coffer/first-sent": time.time()}
    retried_ids = {client.call_tool("coffer__mark_event", arguments, retry_meta)["id"] for _ in range(2)}
    assert len(retried_ids) == 1 and {event["id"] for event in list_events(sandbox)} == {earlier_id, *retried_ids}


def test_mark_event_rejects_invalid_arguments_and_masks_secrets(sandbox):
    client = sandbox.start_mcp_client()
    for arguments, code, cause in [
        ({"type": "user_brake", "summary": "x"}, "INVALID_ARGUMENT", r"\|self_brake"),
        ({"type": "aha", "summary": " "}, "EMPTY", "summary"),
        ({"type": "aha", "summary": "x" * 5000}, "TOO_LONG", "4,096"),
        ({"type": "aha", "summary": "x", "evidence": "x" * 5000}, "TOO_LONG", "evidence.*5,000"),
    ]:
        with expect_tool_error(code, match=cause):
            client.mark_event(**arguments)
    assert list_events(sandbox) == []
    secret = "ghp_" + "a1B2" * 9
    assert "Masked" in client.mark_event(type="aha", summary=f"Leaked {secret}", evidence=secret)["note"]
    [path] = (sandbox.global_store / "events").iterdir()
    assert secret not in path.read_text()
    assert "Leaked" not in json.dumps(sandbox.read_log_records("audit") + sandbox.read_log_records("calls"))


def test_event_tool_definitions_fit_size_budget(sandbox):
    tools = [tool for tool in sandbox.start_mcp_client().request("tools/list", {})["tools"] if "event" in tool["name"]]
    assert [tool["annotations"]["readOnlyHint"] for tool in tools] == [False, True, False]
    assert len(json.dumps(tools, separators=(",", ":"))) <= 2000


@pytest.mark.acceptance("mark-event")
@pytest.mark.parametrize("agent_names", [("claude_code", "codex"), ("opencode", "claude_code"), ("codex", "codex")])
def test_marks_resolve_to_own_message_when_real_agents_run_concurrently(repo_sandbox, model_directory, agent_names):
    agents.require_agents()
    repo_sandbox.use_model(model_directory)
    repo_sandbox.run_cli("setup", *set(agent_names), "--yes")
    client = repo_sandbox.start_mcp_client()  # Codex doesn't wait for a daemon that is still starting.
    runs = []
    for index, agent_name in enumerate(agent_names):
        first_call, second_call = (
            agents.make_tool_call_step("coffer__mark_event", type="aha", summary=f"{call_number} of {index}")
            for call_number in (1, 2)
        )
        marking_step = agents.make_text_step(f"I was wrong, says {index}.") | {
            "calls": first_call["calls"] + second_call["calls"],
            "delay": 2,
        }
        steps = (
            agents.make_text_step(f"Looking, says {index}.") | agents.make_tool_call_step("coffer__resume"),
            marking_step,
            agents.make_text_step("Done."),
        )
        runs.append(
            agents.start_agent(
                agent_name,
                repo_sandbox.user_home,
                repo_sandbox.cwd,
                f"Task {index}",
                *steps,
                options=agents.TRUST_HOOKS_OPTIONS[agent_name],
            )
        )
    for run in runs:
        run.wait()

    wait_until(lambda: len([*filter(all, get_origins_by_summary(repo_sandbox).values())]) == 4)
    for event in list_events(repo_sandbox):
        index = int(event["summary"][-1])
        assert event["agent"] == agent_names[index]
        reply = client.teleport(thread_id=event["thread_id"], message_id=event["message_id"])
        [origin_message] = [message for message in reply["messages"] if message["id"] == event["message_id"]]
        assert origin_message["text"] == f"I was wrong, says {index}."


@pytest.mark.acceptance("brakes-without-words")
@pytest.mark.parametrize(
    ("agent_name", "resume_options"), [("claude_code", ["--continue"]), ("codex", ["resume", "--last"])]
)
def test_scan_detects_brakes_and_ignores_injected_rules_with_real_agent(
    repo_sandbox, model_directory, agent_name, resume_options
):
    agents.require_agents()
    repo_sandbox.use_model(model_directory)
    repo_sandbox.run_cli("setup", agent_name, "--yes")
    options = agents.TRUST_HOOKS_OPTIONS[agent_name]
    first_run = agents.run_agent(
        agent_name,
        repo_sandbox.user_home,
        repo_sandbox.cwd,
        "Add coupons",
        agents.INTERRUPT_STEP,
        options=options,
        check=False,
    )
    assert "Throwaway work where the final design was wanted." in first_run.requests[0]
    for prompt in "Use the database instead", "scaffolding":
        agents.run_agent(
            agent_name,
            repo_sandbox.user_home,
            repo_sandbox.cwd,
            prompt,
            agents.make_text_step("No more scaffolding!"),
            options=options + resume_options,
        )
    actual = [
        (event["type"], event["confidence"], event["summary"], event["agent"])
        for event in list_events(repo_sandbox, "--all")
    ]
    assert actual == [
        ("scaffolding", "high", "scaffolding", agent_name),
        ("interrupt", "mid", "Use the database instead", agent_name),
    ]
