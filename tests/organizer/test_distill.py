import json
import time

import pytest

from coffer.app import App
from tests.organizer.stores import run_daemon_until_idle
from tests.support.agents_files import make_assistant_row, make_tool_result_row, make_user_row, write_claude_transcript
from tests.support.model import make_error_reply, parse_task_input
from tests.support.sandbox import read_directory_tree, wait_until

USER_STATEMENT = "We dropped Redis because its failover lost queued jobs."
INSIGHT = {"name": "Redis", "description": "Choosing a queue", "body": USER_STATEMENT}
INSIGHT_RESPONSE = {"insights": [INSIGHT | {"message": 1}]}
EMPTY_RESPONSE = {"insights": []}


def run_distill(sandbox, *args, **options):
    return sandbox.run_cli_json("transcript", "distill", "claude_code", *args, **options)


def get_sent_texts(request):
    return [message["text"] for message in parse_task_input(request)["messages"]]


def list_journal_entries(sandbox):
    return sandbox.run_cli_json("memory", "journal")["entries"]


def run_session_end_hook(sandbox, thread_id, path):
    sandbox.run_cli(
        "hook",
        "session-end",
        input=json.dumps({"session_id": thread_id, "transcript_path": str(path), "cwd": str(sandbox.cwd)}),
    )


@pytest.mark.acceptance("distill-to-journal")
def test_distill_appends_insights_to_journal_with_origin(sandbox, model, store):
    write_claude_transcript(sandbox, "t1", make_user_row(USER_STATEMENT), make_assistant_row("Noted."))
    write_claude_transcript(sandbox, "outside", make_user_row(USER_STATEMENT), cwd=sandbox.user_home)
    model.default_response = INSIGHT_RESPONSE

    assert INSIGHT["body"] in sandbox.run_cli("transcript", "distill", "claude_code", "--dry-run")
    assert not store.exists()
    assert not (sandbox.home / "state/quotes").exists()

    [insight] = run_distill(sandbox, "--project", sandbox.cwd, cwd=sandbox.user_home)["insights"]
    [entry] = list_journal_entries(sandbox)
    assert entry["text"] == f"Redis: Choosing a queue\n\n{USER_STATEMENT}"
    assert (entry["id"], entry["origin"]) == (insight["id"], "t1#t1-0")
    assert "type" not in insight
    assert sandbox.start_mcp_client().recall_texts("why no redis") == [entry["text"]]
    assert USER_STATEMENT in sandbox.run_cli("transcript", "show", "--fact", entry["id"])
    assert run_distill(sandbox, "--thread", "outside")["skipped"] == 1
    assert len(model.requests) == 2
    assert "unsupported agent" in sandbox.run_cli_expect_error("transcript", "distill", "cursor").lower()
    assert "another agent's" in sandbox.run_cli_expect_error("transcript", "distill", "codex", "--thread", "t1")


@pytest.mark.acceptance("distill-scrubs")
def test_distill_omits_secrets_code_and_tool_output_from_requests(sandbox, model, store):
    token = "ghp_" + "a1B2" * 9
    long_text = " ".join(f"Remark {index} about the queue." for index in range(30))
    write_claude_transcript(
        sandbox,
        "t1",
        make_user_row(f"Use the token {token}. Here is the file:\n```python\nPASTED = 1\n```\n{long_text}"),
        make_assistant_row("Reading it.", call_id="toolu_1"),
        make_tool_result_row("TOOL OUTPUT"),
        *(make_assistant_row(f"Turn {index}. " + "More words follow here. " * 200) for index in range(7)),
    )
    unsupported_insight = {"name": "Made up", "body": "Penguins prefer Kubernetes."}
    model.set_responses({"insights": [{"name": "Copy", "body": long_text}, unsupported_insight]})
    model.default_response = EMPTY_RESPONSE
    assert run_distill(sandbox)["threads"] == 1

    request_json = json.dumps(model.requests)
    assert not [word for word in (token, "PASTED", "TOOL OUTPUT", "toolu_1") if word in request_json]
    assert len(model.requests) == 3
    assert all(request_json.count(f"Turn {index}.") == 1 for index in range(7))
    assert list_journal_entries(sandbox) == []
    assert b"Remark" not in (sandbox.home / "state/model.sqlite").read_bytes()


@pytest.mark.acceptance("distill-once")
def test_distill_sends_each_message_once(sandbox, model, store):
    path = write_claude_transcript(sandbox, "t1", make_user_row(USER_STATEMENT), make_assistant_row("Noted."))
    model.default_response = INSIGHT_RESPONSE
    assert [run_distill(sandbox)["status"] for _ in range(2)] == ["done", "empty"]

    write_claude_transcript(sandbox, "t1", make_user_row("So Redis was dropped, as failover lost jobs."))
    assert run_distill(sandbox)["insights"] == []
    assert get_sent_texts(model.requests[1]) == ["So Redis was dropped, as failover lost jobs."]

    path.with_stem("fork").write_text(path.read_text().replace('"sessionId": "t1"', '"sessionId": "fork"'))
    write_claude_transcript(sandbox, "fork", make_user_row("Only the fork has this."))
    run_distill(sandbox)
    assert get_sent_texts(model.requests[2]) == ["Only the fork has this."]
    assert len(model.requests) == 3
    assert len(list_journal_entries(sandbox)) == 1


@pytest.mark.acceptance("distill-once")
def test_distill_omits_text_already_in_memory(sandbox, model, store):
    fact, rule = "The ledger service rounds half to even.", "Never edit a merged migration."
    sandbox.run_cli("memory", "add", fact)
    sandbox.run_cli("memory", "rules", "add", "--scope=global", rule)
    start_context = sandbox.run_cli("hook", "session-start", input=json.dumps({"cwd": str(sandbox.cwd)}))
    write_claude_transcript(
        sandbox,
        "t1",
        {"type": "attachment", "attachment": {"type": "hook_additional_context", "content": [start_context]}},
        make_user_row("How do we round?"),
        make_assistant_row(call_id="toolu_1", tool="recall"),
        make_tool_result_row(fact),
        make_assistant_row(f"I recall that {fact.lower()} {rule} Half rounds to even in the ledger service."),
    )
    model.default_response = {"insights": [{"name": "Rounding", "body": "Half rounds to even in the ledger service."}]}
    assert run_distill(sandbox)["insights"] == []
    assert list_journal_entries(sandbox) == []
    assert get_sent_texts(model.requests[0]) == ["How do we round?", "Half rounds to even in the ledger service."]


def test_distill_appends_user_statement_again_when_repeated_in_other_thread(sandbox, model, store):
    model.default_response = INSIGHT_RESPONSE
    write_claude_transcript(sandbox, "t1", make_user_row(USER_STATEMENT))
    write_claude_transcript(sandbox, "t2", make_user_row(f"Again: {USER_STATEMENT}"), start_timestamp=1_790_100_000)
    run_distill(sandbox)
    assert [entry["created_at"][:10] for entry in list_journal_entries(sandbox)] == ["2026-09-22", "2026-09-21"]


def test_distill_retries_only_failed_batch(sandbox, model, store):
    write_claude_transcript(
        sandbox, "t1", *(make_user_row(f"Turn {index}. " + "More words follow here. " * 240) for index in range(4))
    )
    model.set_responses("junk")
    model.default_response = EMPTY_RESPONSE
    assert [run_distill(sandbox)["failed"] for _ in range(2)] == [1, 0]
    assert len(model.requests) == 3
    assert model.requests[0] == model.requests[2]


@pytest.mark.acceptance("distill-sweep")
def test_distill_job_processes_twenty_idle_recent_threads_per_scan(sandbox, model):
    sandbox.create_repo()
    now = time.time()
    for index in range(22):
        write_claude_transcript(
            sandbox, f"t{index}", make_user_row(f"Thread {index}."), start_timestamp=now - 1000 - index
        )
    write_claude_transcript(sandbox, "busy", make_user_row("Busy."), start_timestamp=now - 60)
    write_claude_transcript(sandbox, "old", make_user_row("Old."), start_timestamp=now - 8 * 86_400)
    model.configure_sandbox(sandbox)
    run_daemon_until_idle(sandbox)
    assert model.requests == []

    sandbox.write_config(model.build_config(distill=""))
    model.set_responses(make_error_reply(400), "junk")
    model.default_response = EMPTY_RESPONSE
    run_daemon_until_idle(sandbox)
    assert [get_sent_texts(request) for request in model.requests] == [[f"Thread {index}."] for index in range(20)]
    run_daemon_until_idle(sandbox)
    assert [get_sent_texts(request) for request in model.requests[20:]] == [
        [f"Thread {index}."] for index in (0, 1, 20, 21)
    ]


@pytest.mark.acceptance("distill-sweep")
def test_distill_job_scans_hourly(sandbox, model, monkeypatch):
    sandbox.create_repo()
    model.configure_sandbox(sandbox, distill="")
    (sandbox.home / "state").mkdir()
    monkeypatch.setenv("HOME", str(sandbox.user_home))
    model.default_response = EMPTY_RESPONSE
    now = time.time()
    app = App(sandbox.home, clock=lambda: now)
    write_claude_transcript(sandbox, "t1", make_user_row(USER_STATEMENT), start_timestamp=now)
    for elapsed_seconds, expected_request_count in ((0, 0), (3500, 0), (101, 1)):
        now += elapsed_seconds
        app.jobs.distill.run()
        assert len(model.requests) == expected_request_count


@pytest.mark.acceptance("distill-on-end")
def test_session_end_hook_triggers_distill_immediately(sandbox, model):
    sandbox.create_repo()
    path = write_claude_transcript(sandbox, "t1", make_user_row(USER_STATEMENT), start_timestamp=time.time())
    run_session_end_hook(sandbox, "t1", path)
    run_daemon_until_idle(sandbox)
    assert read_directory_tree(sandbox.home / "memory") == {}

    model.configure_sandbox(sandbox, distill="")
    model.default_response = INSIGHT_RESPONSE
    run_session_end_hook(
        sandbox,
        "outside",
        write_claude_transcript(
            sandbox, "outside", make_user_row("Outside git."), cwd=sandbox.user_home, start_timestamp=time.time()
        ),
    )
    run_session_end_hook(sandbox, "t1", path)
    assert len(wait_until(lambda: list_journal_entries(sandbox))) == 1
    run_session_end_hook(sandbox, "t1", path)
    assert run_distill(sandbox)["insights"] == []
    assert [get_sent_texts(request) for request in model.requests] == [[USER_STATEMENT]]
