"""No language model or heuristic creates agent-track events."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.events.helpers import list_events
from tests.support.agents_files import INTERRUPTED_ROW, make_assistant_row, make_user_row, write_claude_transcript
from tests.support.sandbox import ROOT

PACKAGE_DIRECTORY = ROOT / "server/coffer"
pytestmark = pytest.mark.acceptance("no-classifier")


@pytest.mark.parametrize("forbidden_import", ["import openai", "import coffer.organizer"])
def test_import_contract_fails_when_events_import_language_model(tmp_path, forbidden_import):
    shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "coffer", ignore=shutil.ignore_patterns("__pycache__"))
    # Add the import to a dependency of `coffer.events`, to check that indirect imports are detected.
    with (tmp_path / "coffer/transcripts/threads.py").open("a") as file:
        print(forbidden_import, file=file)
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache", "--config", ROOT / "pyproject.toml"]
    result = subprocess.run(command, cwd=tmp_path, env=os.environ | {"COLUMNS": "200"}, capture_output=True, text=True)
    assert result.returncode == 1
    assert "The events reach no language model BROKEN" in result.stdout


def test_agent_track_event_is_created_only_by_mark_event(repo_sandbox):
    text = "Aha! capability_gap: this is scaffolding."
    write_claude_transcript(repo_sandbox, "t", make_assistant_row(text), INTERRUPTED_ROW, make_user_row(text))
    client = repo_sandbox.start_mcp_client()
    client.remember(text=text)
    repo_sandbox.run_cli("events", "backfill")
    [brake] = list_events(repo_sandbox, "--all")
    repo_sandbox.run_cli("events", "to-rule", brake["id"])
    client.resolve_event(event_id=brake["id"], kind="commit", ref="HEAD")
    repo_sandbox.run_cli("reindex", "--wait")
    assert [event["trigger"] for event in list_events(repo_sandbox, "--all")] == ["human_brake"]

    mark_id = client.mark_event(type="aha", summary=text)["id"]
    assert [event["id"] for event in list_events(repo_sandbox, "--all", "--track", "agent")] == [mark_id]


def test_scan_creates_no_event_from_agent_messages(repo_sandbox):
    insights = ["Aha! I was wrong.", "Lesson learned: self_brake.", "I lack a tool for this.", "我错了，这是脚手架。"]
    write_claude_transcript(
        repo_sandbox, "t", make_user_row("Aha, I see: capability_gap."), *map(make_assistant_row, insights)
    )
    repo_sandbox.run_cli("events", "backfill")
    repo_sandbox.run_cli("reindex", "--wait")
    assert list_events(repo_sandbox, "--all") == []
