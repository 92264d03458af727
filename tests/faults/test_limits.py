"""Tests each documented limit at and far above its value, in a daemon with capped memory and CPU time."""

import json
import resource
import sys

import pytest

from tests.support.agents_files import make_assistant_row, make_user_row, write_claude_transcript
from tests.support.mcp import ToolError
from tests.support.remotes import call_operation
from tests.support.sandbox import write_file

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="requires prlimit")
MIB = 2**20


@pytest.fixture
def limited_sandbox(sandbox):
    sandbox.create_repo(files={"a.txt": "a"})
    pid = sandbox.run_cli_json("daemon", "start")["pid"]
    resource.prlimit(pid, resource.RLIMIT_DATA, (1024 * MIB,) * 2)
    resource.prlimit(pid, resource.RLIMIT_CPU, (60, 60))
    yield sandbox
    assert sandbox.get_daemon_pid() == pid and "Traceback" not in (sandbox.home / "state/daemon.log").read_text()


def generate_text(length, letter="a"):
    return (f"{letter * 5} " * length)[: length - 1] + letter


@pytest.mark.parametrize("letter", ["a", "😀"])
def test_text_is_accepted_at_limit_and_rejected_above(limited_sandbox, letter):
    client = limited_sandbox.start_mcp_client()
    limits = [
        (8192, lambda text: client.remember(text=text)),
        (4096, lambda text: client.recall(query=text)),
        (4096, lambda text: client.search_messages(query=text)),
        (4096, lambda text: client.list_events(query=text)),
        (65_536, lambda text: client.set_handoff(body=text)),
        (4096, lambda text: client.mark_event(type="aha", summary=text)),
        (4096, lambda text: client.mark_event(type="aha", summary="Seen.", evidence=text)),
        (8192, lambda text: call_operation(limited_sandbox, "add_rule", text=text)),
        (8192, lambda text: call_operation(limited_sandbox, "add_journal_entry", text=text)),
        (100, lambda text: call_operation(limited_sandbox, "set_store_label", label=text)),
    ]
    for limit, send_text in limits:
        send_text(generate_text(limit, letter))
        for length in (limit + 1, MIB):
            with pytest.raises((ToolError, RuntimeError), match=f"limit is {limit:,}"):
                send_text(generate_text(length, letter))
    assert client.list_memory()["facts"][0]["text"] == generate_text(8192, letter)
    assert limited_sandbox.run_cli_json("memory", "handoff")["handoffs"][0]["body"] == generate_text(65_536, letter)


def test_oversized_message_is_rejected_and_session_continues(limited_sandbox):
    client = limited_sandbox.start_mcp_client()
    with pytest.raises(ToolError, match="limit is 8,192"):
        client.remember(text="a" * (16 * MIB - 200))
    with pytest.raises(ToolError, match="16 MiB"):
        client.remember(text="a" * 100 * MIB)
    assert "2 MiB" in limited_sandbox.run_cli_expect_error("memory", "add", "-", input="a" * 20 * MIB)
    assert client.remember(text="Still here.")["status"] == "created"


def test_count_arguments_are_bounded(limited_sandbox):
    client = limited_sandbox.start_mcp_client()
    assert client.recall(query="a", top_k=20)["hits"] == []
    for top_k in (0, 21, 10**30):
        with pytest.raises(ToolError, match="top_k"):
            client.recall(query="a", top_k=top_k)
    for operation in ("list_facts", "read_journal", "list_timeline_events", "list_threads"):
        assert call_operation(limited_sandbox, operation, limit=10**30, offset=10**30)["total"] == 0


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("knowledge/long.md", "A line of an ordinary note, which goes on for a while.\n"),
        ("journal/2026-06-20.md", f"<!-- coffer:journal 2026-06-20 -->\n{'An entry. ' * 40}\n"),
        ("rules/rules.md", f"- {'A rule. ' * 20}\n"),
    ],
    ids=["note", "journal", "rules"],
)
def test_file_is_read_at_size_limit_and_skipped_above(limited_sandbox, name, line):
    path = write_file(
        limited_sandbox.global_store / name,
        (line * (4 * MIB // len(line)))[:-20].ljust(4 * MIB - 12) + "\n\nxylophone\n",
    )
    assert not limited_sandbox.list_doctor_findings("files")
    assert "xylophone" in json.dumps(
        limited_sandbox.run_cli_json("memory", "rules", "--scope", "global")
        if "rules" in name
        else limited_sandbox.start_mcp_client().recall_texts("xylophone")
    )
    with path.open("ab") as file:
        file.truncate(64 * 1024 * MIB)
    assert "4 MiB" in limited_sandbox.list_doctor_findings("files")[0]["message"]
    if "rules" in name:
        assert "4 MiB" in limited_sandbox.run_cli_expect_error("memory", "rules", "add", "--scope", "global", "More.")
    path.unlink()


def test_indexer_skips_only_oversized_transcript_line(limited_sandbox):
    path = write_claude_transcript(limited_sandbox, "t1", make_user_row("Before the flood."))
    with path.open("ab") as file:
        file.truncate(200 * MIB)
        file.write(b"\n")
    with path.open("a") as file:
        print(json.dumps(make_assistant_row("After the flood.", uuid="last")), file=file)
    limited_sandbox.run_cli("reindex", "--wait")
    assert len(limited_sandbox.start_mcp_client().search_messages(query="flood")["hits"]) == 2
    path.unlink()
