"""Tests OpenCode's two major versions, which share one plugin and one database."""

import pytest

from tests.support.agents import make_text_step, make_tool_call_step, require_agents, run_agent
from tests.support.agents_files import (
    START_TIMESTAMP,
    list_messages,
    list_threads,
    open_opencode_database,
    write_opencode_session,
)
from tests.support.sandbox import wait_until

pytestmark = pytest.mark.acceptance("opencode-2")
RULE = "Never deploy on a Friday."


def get_origin_message(sandbox, text):
    [fact] = [fact for fact in sandbox.run_cli_json("memory", "list")["facts"] if fact["text"] == text]
    thread_id, _, message_id = (fact.get("origin") or "").partition("#")
    if not thread_id:
        return None
    return next(message["text"] for message in list_messages(sandbox, thread_id) if message["id"] == message_id)


def test_both_versions_receive_rules_and_record_origins_without_duplicate_threads(sandbox):
    require_agents()
    sandbox.create_repo("shop", files={"README.md": "A shop.\n"})
    sandbox.env["HF_HUB_OFFLINE"] = "1"
    sandbox.run_cli("setup", "opencode", "--yes")
    sandbox.run_cli("memory", "rules", "add", RULE)

    v1_run = run_agent(
        "opencode",
        sandbox.user_home,
        sandbox.cwd,
        "Save one.",
        make_text_step("Saving 1.") | make_tool_call_step("coffer__remember", text="Fact 1."),
    )
    [old_thread] = list_threads(sandbox)
    old_messages = list_messages(sandbox, old_thread["id"])
    # Version 2 connects to MCP servers in the background, so the code waits for the tool.
    wait_step = make_tool_call_step("shell", command="sleep 5", description="Wait")
    remember_step = make_tool_call_step("execute", code='return await tools.coffer.coffer__remember({text: "Fact 2."})')
    v2_run = run_agent(
        "opencode_2",
        sandbox.user_home,
        sandbox.cwd,
        "Save two.",
        wait_step,
        make_text_step("Saving 2.") | remember_step,
    )

    assert v1_run.requests[0].count(RULE) == v2_run.requests[0].count(RULE) == 1
    assert wait_until(lambda: get_origin_message(sandbox, "Fact 1.")) == "Saving 1."
    assert wait_until(lambda: get_origin_message(sandbox, "Fact 2.")) == "Saving 2."
    new_thread, migrated_thread = list_threads(sandbox)
    assert (migrated_thread, list_messages(sandbox, old_thread["id"])) == (old_thread, old_messages)
    assert [message["text"] for message in list_messages(sandbox, new_thread["id"])] == [
        "Save two.",
        "Saving 2.",
        "Done.",
    ]
    assert sandbox.list_doctor_findings("agents") == sandbox.list_doctor_findings("threads") == []

    run_agent("opencode_2", sandbox.user_home, sandbox.cwd, "Continue it.", options=["--session", old_thread["id"]])
    *unchanged, prompt, _ = list_messages(sandbox, old_thread["id"])
    assert (unchanged, prompt["text"]) == (old_messages, "Continue it.")


def test_index_reflects_changes_by_either_version_after_migration(sandbox):
    for version, session_id in ((1, "kept"), (2, "kept"), (1, "deleted")):
        write_opencode_session(sandbox, version, session_id, ("user", {"text": f"Hello, {session_id}."}))
    with open_opencode_database(sandbox) as db:
        db.execute("CREATE TABLE kv (key, value, time_updated)")
        db.execute(
            """INSERT INTO kv VALUES ('migration.v1-v2', '{"phase":"completed"}', ?)""", ((START_TIMESTAMP + 5) * 1000,)
        )
    assert [(thread["id"], thread["message_count"]) for thread in list_threads(sandbox)] == [("kept", 1)]

    write_opencode_session(sandbox, 1, "kept", ("user", {"text": "In 1."}), start_timestamp=START_TIMESTAMP + 10)
    write_opencode_session(sandbox, 2, "kept", ("user", {"text": "In 2."}), start_timestamp=START_TIMESTAMP + 20)
    write_opencode_session(sandbox, 1, "new", ("user", {"text": "New in 1."}), start_timestamp=START_TIMESTAMP + 30)
    assert [message["text"] for message in list_messages(sandbox, "kept")] == ["Hello, kept.", "In 1.", "In 2."]
    assert [thread["id"] for thread in list_threads(sandbox)] == ["new", "kept"]
