"""Failed writes and slow git neither lose an origin nor block a store."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.events.helpers import expect_tool_error, list_events
from tests.support.agents_files import make_assistant_row, make_user_row, write_claude_transcript
from tests.support.sandbox import wait_until, write_file

pytestmark = pytest.mark.acceptance("daemon-no-silent-failure")


def test_pending_origins_are_retained_until_written(repo_sandbox):
    client = repo_sandbox.start_mcp_client()
    fact_id = client.call_tool("coffer__remember", {"text": "Use cents."}, {"claudecode/toolUseId": "toolu_1"})["id"]
    client.call_tool("coffer__mark_event", {"type": "aha", "summary": "Cents."}, {"claudecode/toolUseId": "toolu_2"})
    metadata_path = repo_sandbox.get_store_directory() / "store.toml"
    original_metadata = metadata_path.read_text()
    metadata_path.write_text("format = 99\n")
    write_claude_transcript(
        repo_sandbox,
        "t",
        make_user_row("Go."),
        make_assistant_row("Saving.", "toolu_1"),
        make_assistant_row("Marking.", "toolu_2"),
    )
    for _ in range(2):
        repo_sandbox.run_cli("reindex", "--wait")
    assert len([*repo_sandbox.home.glob("state/awaited/*.json")]) == 2
    assert (repo_sandbox.home / "state/daemon.log").read_text().count("cannot write the pending origin") == 2

    metadata_path.write_text(original_metadata)
    repo_sandbox.run_cli("reindex", "--wait")
    assert not [*repo_sandbox.home.glob("state/awaited/*.json")]
    [fact] = repo_sandbox.run_cli_json("memory", "list")["facts"]
    assert (fact["id"], fact["origin"], list_events(repo_sandbox)[0]["message_id"]) == (fact_id, "t#t-1", "t-2")


def test_hanging_git_config_times_out_without_blocking_store(repo_sandbox):
    started_marker = repo_sandbox.user_home / "started"
    script = (
        f'[ "$*" = "config user.email" ] && touch "{started_marker}" && exec sleep 60\nexec {shutil.which("git")} "$@"'
    )
    write_file(repo_sandbox.user_home / "bin/git", f"#!/bin/sh\n{script}\n").chmod(0o755)
    repo_sandbox.env["PATH"] = f"{repo_sandbox.user_home / 'bin'}:{repo_sandbox.env['PATH']}"
    marking_client, writing_client = repo_sandbox.start_mcp_client(), repo_sandbox.start_mcp_client()
    with ThreadPoolExecutor(1) as pool:
        mark_future = pool.submit(marking_client.mark_event, type="aha", summary="Cents.")
        wait_until(started_marker.exists)
        assert writing_client.remember(text="Use cents.")["status"] == "created"
        with expect_tool_error("GIT_TIMEOUT"):
            mark_future.result()
    assert not (repo_sandbox.home / "config.toml").exists()
