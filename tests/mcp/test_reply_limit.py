"""The size of tools' replies."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coffer.mcp.reply_limit import limit_reply
from coffer.mcp.tool_table import TOOLS
from tests.support import agents_files
from tests.support.mcp import ToolError
from tests.support.sandbox import write_file

pytestmark = pytest.mark.acceptance("replies-bounded")
MAX_REPLY_CHARS = 25_000


def call_within_limit(agent, tool, **arguments):
    result = agent.request("tools/call", {"name": f"coffer__{tool}", "arguments": arguments})
    [content] = result["content"]
    assert len(content["text"]) <= MAX_REPLY_CHARS
    assert len(json.dumps(result["structuredContent"], ensure_ascii=False)) <= MAX_REPLY_CHARS
    return result["structuredContent"]


def test_list_memory_pages_contain_every_fact_untruncated(sandbox):
    sandbox.create_repo()
    agent = sandbox.start_mcp_client()
    expected = {f"Fact {index}: " + 'a "quoted" walrus. ' * 400 + "End." for index in range(12)}
    for text in expected:
        agent.remember(text=text)

    texts = []
    while len(texts) < len(expected):
        reply = call_within_limit(agent, "list_memory", limit=200, offset=len(texts))
        assert reply["facts"]
        texts += [fact["text"] for fact in reply["facts"]]
        assert (f"offset={len(texts)} " in reply.get("note", "")) == (len(texts) < len(expected))
    assert set(texts) == expected


def test_list_memory_truncates_large_topic_and_names_command(sandbox):
    write_file(
        sandbox.global_store / "knowledge/hosts.md", "# Hosts\n\n" + "A host serves the shop.\n\n" * 5000 + "Last line."
    )
    reply = call_within_limit(sandbox.start_mcp_client(), "list_memory")
    [fact] = reply["facts"]
    assert fact["text"].endswith("characters omitted]")
    assert "coffer memory get" in reply["note"]
    assert "Last line." in sandbox.run_cli("memory", "get", fact["id"])


def test_recall_omits_lowest_ranked_hits(sandbox):
    for index in range(20):
        write_file(sandbox.global_store / f"knowledge/note-{index}.md", f"Walrus {index} " + f'"x{index}" ' * 150)
    agent = sandbox.start_mcp_client()
    reply = call_within_limit(agent, "recall", query="walrus", top_k=20)
    assert f"omitted {20 - len(reply['hits'])} of 20" in reply["note"]
    assert reply["hits"][:3] == agent.recall(query="walrus", top_k=3)["hits"]


def test_resume_returns_large_handoff_in_parts(sandbox):
    sandbox.create_repo(files={"a.py": ""})
    agent = sandbox.start_mcp_client()
    expected = "\n".join(f"Step {index}." for index in range(5000))
    agent.set_handoff(body=expected)

    body = ""
    reply = call_within_limit(agent, "resume")
    while next_offset := re.search(r"offset=(\d+)", reply["note"]):
        body += reply["body"].rpartition("… [")[0]
        reply = call_within_limit(agent, "resume", offset=int(next_offset[1]))
    assert body + reply["body"] == expected


def test_message_tools_are_bounded_when_escapes_multiply_text(sandbox):
    sandbox.create_repo()
    rows = [agents_files.make_user_row(f"walrus {index} " + 'a"\x01\x02\x03 ' * 3000) for index in range(20)]
    agents_files.write_claude_transcript(sandbox, "thread", *rows)
    sandbox.run_cli("reindex", "--wait")
    agent = sandbox.start_mcp_client()
    assert "omitted" in call_within_limit(agent, "search_messages", query="walrus", top_k=20)["note"]
    reply = call_within_limit(agent, "teleport", thread_id="thread", message_id="thread-5")
    assert "thread-5" in [message["id"] for message in reply["messages"]]
    assert "coffer transcript show" in reply["note"]


def test_list_events_names_next_offset(sandbox):
    sandbox.create_repo()
    agent = sandbox.start_mcp_client()
    for index in range(60):
        agent.mark_event(type="aha", summary=f"Lesson {index}. " + "Check first. " * 20, evidence="log " * 70)
    reply = call_within_limit(agent, "list_events", limit=200)
    assert reply["total"] == 60
    assert f"offset={len(reply['events'])} " in reply["note"]


def test_errors_that_quote_large_input_are_bounded(sandbox):
    agent = sandbox.start_mcp_client()
    text = "x" * 100_000
    error = call_within_limit(agent, "recall", query="walrus", **{text: 1})["error"]
    assert error["code"] == "INVALID_ARGUMENT"
    assert "coffer__recall(query" in error["message"]
    assert "error" in call_within_limit(agent, "teleport", thread_id=text, message_id=text)
    assert "error" in call_within_limit(agent, "resolve_event", event_id=text, kind="commit", ref=text)
    with pytest.raises(ToolError, match="coffer__recall") as failure:
        agent.call_tool(text, {})
    assert len(str(failure.value)) <= MAX_REPLY_CHARS


_texts = st.builds(lambda text, count: text * count, st.text('a"\x01é😀', max_size=4), st.integers(0, 8000))
_lists = st.builds(lambda text, count: [text[:300]] * count, _texts, st.integers(0, 500))
_items = st.fixed_dictionaries({"text": _texts, "missing": _lists})


@settings(max_examples=40)
@given(st.lists(_items, max_size=6), _texts)
def test_limit_reply_fits_any_reply_and_keeps_an_item(hits, note):
    reply = limit_reply({"hits": hits, "note": note}, TOOLS["coffer__recall"], 0)
    assert len(json.dumps(reply, ensure_ascii=False)) <= MAX_REPLY_CHARS
    assert bool(reply["hits"]) == bool(hits)
