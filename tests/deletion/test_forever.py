"""`--forever` and `transcript forget`, checked against the bytes and names of all files in the home."""

import json
import shutil
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coffer.app import App
from coffer.deletion import derived_data, thread_erasure
from coffer.deletion.text_erasure import remove_whole_text
from tests.events.helpers import list_event_summaries, list_events
from tests.support.agents_files import (
    INTERRUPTED_ROW,
    list_threads,
    make_assistant_row,
    make_user_row,
    write_claude_transcript,
)
from tests.support.mcp import ToolError
from tests.support.model import ScriptedModel, parse_task_input
from tests.support.remotes import MANUAL_SYNC_CONFIG, create_bare_remote, sync_until_converged
from tests.support.sandbox import read_directory_tree, wait_until, write_file

pytestmark = pytest.mark.acceptance("delete-forever")
MARKER = "zebraquux"
FACT = f"The salary band is the {MARKER}."
OTHER_FACT = "Payroll runs on the last Friday."


@pytest.fixture
def project_sandbox(sandbox):
    sandbox.create_repo(files={"cart.py": ""})
    return sandbox


def find_marker(sandbox):
    """Return the files with `MARKER` in their name or content. The daemon keeps running, so its WAL is included."""

    def read_home():
        try:
            return read_directory_tree(sandbox.home)
        except FileNotFoundError:  # The daemon has renamed a temporary file.
            return None

    return sorted(
        name for name, data in wait_until(read_home).items() if MARKER.encode() in name.encode() + data.lower()
    )


def add_fact(sandbox, text):
    return sandbox.run_cli_json("memory", "add", text)["id"]


def remember_in_thread(sandbox, text):
    """Return the id of a fact whose origin is the message `t-1`, and the path of the transcript."""
    transcript = write_claude_transcript(
        sandbox, "t", make_user_row("Remember it."), make_assistant_row(f"Saving {MARKER} as the band.", "toolu_1")
    )
    fact_id = sandbox.start_mcp_client().call_tool(
        "coffer__remember", {"text": text}, {"claudecode/toolUseId": "toolu_1"}
    )["id"]
    wait_until(lambda: not [*sandbox.home.glob("state/awaited/*.json")])
    assert [*sandbox.home.glob("state/quotes/*.json")]
    return fact_id, transcript


def organize_into_one_topic(sandbox, title="Salary"):
    """Organize the two facts in the inbox, and return the id of their topic."""

    def merge_into_offered_topic(request):
        return json.dumps({"action": "merge", "topic": parse_task_input(request)["topics"][0]["name"]})

    with ScriptedModel() as model:
        model.configure_sandbox(sandbox)
        model.set_responses(json.dumps({"action": "new", "title": title}), merge_into_offered_topic)
        sandbox.run_cli("memory", "organize")
    [topic] = sandbox.run_cli_json("memory", "list")["facts"]
    return topic["id"]


def list_texts(sandbox):
    return [fact["text"] for fact in sandbox.run_cli_json("memory", "list")["facts"]]


def test_delete_forever_removes_fact_quote_view_log_line_and_index_rows(project_sandbox):
    add_fact(project_sandbox, OTHER_FACT)
    fact_id, transcript = remember_in_thread(project_sandbox, FACT)
    write_file(project_sandbox.home / "cache/views/_/facts.md", FACT)
    with (project_sandbox.home / "state/daemon.log").open("a") as log:
        log.write(f"An error quoted: {FACT}\nAn unrelated error.\n")

    reply = project_sandbox.run_cli_json("memory", "delete", fact_id, "--forever")

    [notice] = reply["remaining"]
    assert "coffer transcript forget t" in notice
    assert {name.rpartition("/")[0] for name in find_marker(project_sandbox)} == {"cache/messages"}
    transcript.unlink()
    project_sandbox.run_cli("reindex", "--wait")
    assert find_marker(project_sandbox) == []
    assert list_texts(project_sandbox) == [OTHER_FACT]
    assert "An unrelated error." in (project_sandbox.home / "state/daemon.log").read_text()


@pytest.mark.parametrize("title", ["The payroll", f"Band {MARKER}"])
def test_delete_forever_removes_organized_note_and_keeps_rest_of_topic(project_sandbox, title):
    fact_id = add_fact(project_sandbox, FACT)
    add_fact(project_sandbox, OTHER_FACT)
    organize_into_one_topic(project_sandbox, title)
    assert "merged into the topic" in project_sandbox.run_cli_expect_error("memory", "delete", fact_id)

    assert "remaining" not in project_sandbox.run_cli_json("memory", "delete", fact_id, "--forever")

    assert find_marker(project_sandbox) == []
    assert list_texts(project_sandbox) == [OTHER_FACT]
    assert project_sandbox.start_mcp_client().recall_texts("payroll") == [OTHER_FACT]


def test_delete_forever_removes_reworded_note_from_crlf_topic(project_sandbox):
    add_fact(project_sandbox, "Create the store.")
    store = project_sandbox.get_store_directory()
    write_file(store / "superseded/note-20260101T000000.md", f"---\nid: NOTE\n---\n\n{FACT}\n")
    topic = (
        f"---\ntitle: Pay\nsources: [NOTE]\n---\n\n## Band\n\n- Salary band: {MARKER}\n\n## Dates\n\n- {OTHER_FACT}\n"
    )
    path = write_file(store / "knowledge/pay.md", "\ufeff" + topic.replace("\n", "\r\n"))
    archived = write_file(store / "superseded/pay-20260102T000000.md", topic + "- An outdated line.\n")

    project_sandbox.run_cli("memory", "delete", "NOTE", "--forever")

    assert find_marker(project_sandbox) == []
    assert path.read_bytes().decode() == f"\ufeff---\r\ntitle: Pay\r\n---\r\n\r\n## Dates\r\n\r\n- {OTHER_FACT}\r\n"
    assert "An outdated line." in archived.read_text()


@pytest.mark.parametrize("is_trashed", [False, True])
def test_delete_forever_removes_topic_with_versions_and_source_notes(project_sandbox, is_trashed):
    add_fact(project_sandbox, FACT)
    add_fact(project_sandbox, OTHER_FACT)
    topic_id = organize_into_one_topic(project_sandbox)
    if is_trashed:
        project_sandbox.run_cli("memory", "delete", topic_id)
    project_sandbox.run_cli("memory", "delete", topic_id, "--forever")
    assert find_marker(project_sandbox) == []
    assert not [*project_sandbox.get_store_directory().glob("superseded/*")]


@pytest.mark.parametrize("key", ["note", "topic"])
def test_delete_forever_follows_topic_moved_to_other_store(project_sandbox, key):
    fact_id = add_fact(project_sandbox, FACT)
    add_fact(project_sandbox, OTHER_FACT)
    topic_id = organize_into_one_topic(project_sandbox)
    project_sandbox.run_cli("memory", "move", topic_id)
    project_sandbox.run_cli("memory", "delete", fact_id if key == "note" else topic_id, "--forever")
    assert find_marker(project_sandbox) == []
    assert project_sandbox.start_mcp_client().recall_texts("payroll") == ([OTHER_FACT] if key == "note" else [])


@pytest.mark.parametrize("key", ["fact", "deletion"])
def test_delete_forever_removes_trashed_fact(project_sandbox, key):
    fact_id = add_fact(project_sandbox, FACT)
    other_id = add_fact(project_sandbox, OTHER_FACT)
    project_sandbox.run_cli("memory", "delete", other_id)
    deletion_id = project_sandbox.run_cli_json("memory", "delete", fact_id)["trash_id"]
    project_sandbox.run_cli("memory", "delete", fact_id if key == "fact" else deletion_id, "--forever")
    assert find_marker(project_sandbox) == []
    project_sandbox.run_cli("memory", "restore", other_id)
    assert list_texts(project_sandbox) == [OTHER_FACT]
    assert "no fact" in project_sandbox.run_cli_expect_error("memory", "delete", fact_id, "--forever")


def test_clear_forever_removes_archived_and_trashed_knowledge_and_keeps_other_lanes(project_sandbox):
    add_fact(project_sandbox, FACT)
    add_fact(project_sandbox, OTHER_FACT)
    organize_into_one_topic(project_sandbox)
    project_sandbox.run_cli("memory", "delete", add_fact(project_sandbox, f"The bonus is {MARKER} too."))
    write_file(project_sandbox.get_store_directory() / "knowledge/notes.txt", MARKER)
    client = project_sandbox.start_mcp_client()
    for body in ("First handoff.", "Second handoff."):
        client.set_handoff(body=body)
    project_sandbox.run_cli("memory", "rules", "add", OTHER_FACT)

    [notice] = project_sandbox.run_cli_json("memory", "clear", "--forever", "--yes")["remaining"]

    assert "rules/rules.md" in notice
    assert find_marker(project_sandbox) == []
    [archived] = project_sandbox.get_store_directory().glob("superseded/*")
    assert "First handoff." in archived.read_text()


def test_delete_forever_reports_sync_history_and_reaches_other_machine(make_sandbox):
    first, second = make_sandbox(), make_sandbox()
    fact_id = first.run_cli_json("memory", "add", FACT, "--scope", "global")["id"]
    remote = create_bare_remote(first)
    for sandbox in (first, second):
        sandbox.write_config(MANUAL_SYNC_CONFIG)
        sandbox.run_cli("sync", "init", remote, "--yes")
    assert "git history" in first.run_cli("memory", "delete", fact_id, "--forever")
    sync_until_converged(first, second)
    assert not [name for name in find_marker(first) if not name.startswith("state/sync/")]
    assert not [name for name in find_marker(second) if name.startswith(("memory/", "state/trash/"))]


def test_forget_removes_thread_events_and_quotes_permanently(project_sandbox):
    _, transcript = remember_in_thread(project_sandbox, OTHER_FACT)
    write_claude_transcript(
        project_sandbox,
        "t",
        INTERRUPTED_ROW,
        make_user_row(f"No, it is {MARKER}."),
        make_assistant_row("I see.", "toolu_2"),
    )
    write_claude_transcript(
        project_sandbox, "other", make_user_row("Go."), INTERRUPTED_ROW, make_user_row("Use cents.")
    )
    client = project_sandbox.start_mcp_client()
    client.call_tool("coffer__mark_event", {"type": "aha", "summary": FACT}, {"claudecode/toolUseId": "toolu_2"})
    events = list_events(project_sandbox)
    assert len(events) == 3
    backup = {event["path"]: Path(event["path"]).read_bytes() for event in events}
    write_file(project_sandbox.home / "cache/views/_/threads/t.md", MARKER)
    original = transcript.read_bytes()

    reply = project_sandbox.run_cli_json("transcript", "forget", "t")

    assert (reply["messages"], reply["events"]) == (4, 2) and str(transcript) in reply["remaining"][0]
    assert find_marker(project_sandbox) == [] and transcript.read_bytes() == original
    with pytest.raises(ToolError) as raised:
        client.teleport(thread_id="t", message_id="t-1")
    assert raised.value.code == "THREAD_NOT_FOUND"
    client.close()
    project_sandbox.run_cli("daemon", "stop")
    shutil.rmtree(project_sandbox.home / "cache")
    write_claude_transcript(project_sandbox, "t", INTERRUPTED_ROW, make_user_row(f"Still {MARKER}."))
    for path, data in backup.items():
        write_file(Path(path), data)
    project_sandbox.run_cli("events", "backfill")
    assert list_event_summaries(project_sandbox) == ["Use cents."]
    project_sandbox.run_cli("reindex", "--wait")
    assert find_marker(project_sandbox) == []
    assert ([thread["id"] for thread in list_threads(project_sandbox)], list_event_summaries(project_sandbox)) == (
        ["other"],
        ["Use cents."],
    )
    assert list_texts(project_sandbox) == [OTHER_FACT]


def test_forget_accepts_purged_thread_and_rejects_unknown_id(project_sandbox):
    transcript = write_claude_transcript(
        project_sandbox, "t", make_user_row("Go."), INTERRUPTED_ROW, make_user_row(f"No, {MARKER}.")
    )
    assert len(list_events(project_sandbox)) == 1
    transcript.unlink()
    assert project_sandbox.run_cli_json("transcript", "forget", "t")["events"] == 1
    assert find_marker(project_sandbox) == []
    assert "no thread" in project_sandbox.run_cli_expect_error("transcript", "forget", "typo")


@given(st.lists(st.lists(st.sampled_from(["a b", "- c", "d."]), min_size=1, max_size=3), max_size=4), st.data())
def test_remove_whole_text_keeps_other_paragraphs(paragraphs, data):
    other_paragraphs = ["\n".join(lines) for lines in paragraphs]
    note = data.draw(st.sampled_from([FACT, f"Run:\n\n```\n{MARKER}\n```", f"- c\n- {MARKER}"]))
    index = data.draw(st.integers(0, len(other_paragraphs)))
    assert remove_whole_text(
        "\n\n".join([*other_paragraphs[:index], note, *other_paragraphs[index:]]), note
    ) == "\n\n".join(other_paragraphs)


def test_remove_whole_text_removes_sentence_but_not_fragment():
    assert (
        remove_whole_text("- One. Use pnpm. Two.\n- Never Use pnpm.", "Use pnpm.") == "- One. Two.\n- Never Use pnpm."
    )


def test_erase_thread_counts_events_when_scan_job_runs_concurrently(project_sandbox, monkeypatch):
    write_claude_transcript(
        project_sandbox,
        "t",
        make_user_row("Add it."),
        make_assistant_row("Running npm."),
        INTERRUPTED_ROW,
        make_user_row("No."),
    )
    assert len(list_event_summaries(project_sandbox)) == 1
    project_sandbox.run_cli("daemon", "stop")
    for name, value in project_sandbox.env.items():
        monkeypatch.setenv(name, value)
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    app = App(project_sandbox.home)
    scan_thread = threading.Thread(target=thread_erasure.erase_restored_events, args=(app,))

    def run_scan_job(_app):
        scan_thread.start()
        scan_thread.join(timeout=1)

    # `remove_views` runs after the thread is marked as forgotten, and before its events are erased.
    monkeypatch.setattr(derived_data, "remove_views", run_scan_job)
    result = thread_erasure.erase_thread(app, "t")
    scan_thread.join()
    assert result.event_count == 1
