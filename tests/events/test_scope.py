"""An event or quote has the scope of its thread."""

import json

import pytest

from tests.events.helpers import expect_tool_error, list_event_summaries, list_events, write_event, write_mark_event
from tests.support.agents_files import INTERRUPTED_ROW, make_assistant_row, make_user_row, write_claude_transcript
from tests.support.sandbox import wait_until

pytestmark = pytest.mark.acceptance("events-stay-in-scope")
CORRECTION = "No, leave the diagnosis out of the letter."


def write_interrupted_thread(sandbox, thread_id, cwd):
    return write_claude_transcript(
        sandbox,
        thread_id,
        make_user_row("Draft it."),
        make_assistant_row("Starting."),
        INTERRUPTED_ROW,
        make_user_row(CORRECTION),
        cwd=cwd,
    )


def create_directory(sandbox, name):
    directory = sandbox.user_home / name
    directory.mkdir(parents=True)
    return directory


def assert_hidden(client, event):
    for arguments in ({"all": True}, {"query": "diagnosis"}, {"query": "medical letters"}):
        assert client.list_events(**arguments) == {"total": 0, "events": []}
    for event_id in (event["id"], f"g-{event['id']}"):
        with expect_tool_error("EVENT_NOT_FOUND"):
            client.resolve_event(event_id=event_id, kind="commit", ref="HEAD")
    if event["thread_id"]:
        with expect_tool_error("THREAD_NOT_FOUND"):
            client.teleport(thread_id=event["thread_id"], message_id=event["message_id"])


def test_events_outside_git_are_visible_only_in_their_directory_also_after_purge(repo_sandbox):
    diary_directory, other_directory = create_directory(repo_sandbox, "diary"), create_directory(repo_sandbox, "other")
    transcripts = [write_interrupted_thread(repo_sandbox, thread_id, diary_directory) for thread_id in ("d1", "d2")]
    repo_sandbox.start_mcp_client(diary_directory).mark_event(type="aha", summary="The diagnosis is confidential.")
    events = list_events(repo_sandbox)
    assert len(events) == 3
    for is_purged in (False, True):
        if is_purged:
            for transcript in transcripts:
                transcript.unlink()
            repo_sandbox.run_cli("daemon", "stop")
        for client in (repo_sandbox.start_mcp_client(), repo_sandbox.start_mcp_client(other_directory)):
            for event in events:
                assert_hidden(client, event)
        client = repo_sandbox.start_mcp_client(diary_directory)
        reply = client.list_events()
        assert (reply["total"], reply["groups"][0]["count"]) == (3, 2)
        assert CORRECTION in json.dumps(client.teleport(thread_id="d1", message_id="d1-3"))
    repo_sandbox.write_config("share_across_projects = true\n" + (repo_sandbox.home / "config.toml").read_text())
    assert repo_sandbox.start_mcp_client().list_events()["total"] == 3


def test_stored_events_without_recorded_scope_follow_their_thread_or_store(repo_sandbox):
    """Cover event files that an earlier release wrote, or that arrived by sync."""
    diary_directory = create_directory(repo_sandbox, "diary")
    write_claude_transcript(repo_sandbox, "local", make_user_row("Draft it."), cwd=diary_directory)
    repo_sandbox.run_cli("memory", "add", "Create the store.")
    write_event(repo_sandbox.global_store, "REMOTE000", CORRECTION)
    write_mark_event(repo_sandbox.global_store, "MARK00000", CORRECTION, thread_id=None, message_id=None)
    write_event(repo_sandbox.global_store, "LOCAL0000", "From the diary.", thread_id="local")
    write_event(repo_sandbox.get_store_directory(), "MISFILED0", "Also from the diary.", thread_id="local")
    write_event(repo_sandbox.get_store_directory(), "PROJECT00", "From this project on another machine.")

    assert len(list_events(repo_sandbox)) == 5
    assert [event["id"] for event in repo_sandbox.start_mcp_client().list_events()["events"]] == ["PROJECT00"]
    assert [event["id"] for event in repo_sandbox.start_mcp_client(diary_directory).list_events()["events"]] == [
        "LOCAL0000"
    ]


@pytest.mark.parametrize(
    ("skipped_project", "is_purged"), [("~/shop", False), ("shop", True), ("~/shop/private", True)]
)
def test_skip_projects_hides_existing_events_and_quotes_until_removed(repo_sandbox, skipped_project, is_purged):
    private_directory = create_directory(repo_sandbox, "shop/private")
    transcript = write_interrupted_thread(repo_sandbox, "t", private_directory)
    write_claude_transcript(
        repo_sandbox, "t", make_assistant_row("Saving the diagnosis.", "toolu_1"), cwd=private_directory
    )
    client = repo_sandbox.start_mcp_client()
    client.call_tool("coffer__remember", {"text": "Letters are signed."}, {"claudecode/toolUseId": "toolu_1"})
    wait_until(lambda: [*repo_sandbox.home.glob("state/quotes/*.json")])
    [event] = list_events(repo_sandbox)
    if is_purged:
        transcript.unlink()
    original_config = (repo_sandbox.home / "config.toml").read_text()

    repo_sandbox.write_config(f'{original_config}\n[transcripts]\nskip_projects = ["{skipped_project}"]\n')
    assert_hidden(client, event)
    with expect_tool_error("THREAD_NOT_FOUND"):
        client.teleport(thread_id="t", message_id="t-4")
    assert list_events(repo_sandbox, "--all") == []

    repo_sandbox.write_config(original_config)
    assert list_event_summaries(repo_sandbox) == [CORRECTION]
    assert "Saving the diagnosis." in json.dumps(client.teleport(thread_id="t", message_id="t-4"))


@pytest.mark.parametrize("setting", ["enabled = false", 'skip_agents = ["claude_code"]'])
def test_events_of_unsearchable_agent_are_visible_to_user_only(repo_sandbox, setting):
    write_interrupted_thread(repo_sandbox, "t", repo_sandbox.cwd)
    [event] = list_events(repo_sandbox)
    repo_sandbox.write_config(f"{(repo_sandbox.home / 'config.toml').read_text()}\n[transcripts]\n{setting}\n")
    assert_hidden(repo_sandbox.start_mcp_client(), event)
    assert list_event_summaries(repo_sandbox) == [CORRECTION]
