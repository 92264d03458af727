"""All tools: calls through the official client, the call log, and isolation between projects."""

import asyncio
import json

import pytest
from mcp import Client, StdioServerParameters

from tests.support import agents_files
from tests.support.mcp import ToolError
from tests.support.sandbox import COFFER_EXECUTABLE

FACT = "The walrus service listens on port 8443."
READ_ONLY_TOOLS = {"recall", "list_memory", "resume", "search_messages", "teleport", "list_events"}


def generate_tool_calls(sandbox):
    """Yield each tool's name, valid arguments and required reply fields. The caller sends back each reply."""
    agents_files.write_claude_transcript(sandbox, "t1", agents_files.make_user_row("Where does the walrus live?"))
    yield "remember", {"text": FACT}, {"id", "name", "scope", "status"}
    yield "recall", {"query": "walrus", "top_k": 1}, {"hits"}
    yield "list_memory", {}, {"scope", "total", "facts"}
    yield "set_handoff", {"body": "Feed the walrus."}, {"status", "branch", "scope"}
    yield "resume", {}, {"found", "branch", "body", "updated_at", "note"}
    [hit] = (yield "search_messages", {"query": "walrus"}, {"hits"})["hits"]
    assert hit.keys() >= {"thread_id", "message_id", "text", "score", "time"}
    yield "teleport", {key: hit[key] for key in ("thread_id", "message_id")}, {"opened", "uri", "messages"}
    mark = yield "mark_event", {"type": "aha", "summary": "The walrus was a seal."}, {"id", "status"}
    yield "list_events", {}, {"total", "events"}
    yield (
        "resolve_event",
        {"event_id": mark["id"], "kind": "commit", "ref": sandbox.run_git("rev-parse", "HEAD")},
        {"status"},
    )
    yield None


@pytest.mark.acceptance("tools-listed")
@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_official_client_lists_and_calls_each_tool(sandbox, mode):
    sandbox.create_repo(files={"a": ""})

    async def run_session():
        server = StdioServerParameters(command=COFFER_EXECUTABLE, args=["mcp"], env=sandbox.env, cwd=sandbox.cwd)
        async with Client(server, mode=mode) as client:
            hints = {tool.name: tool.annotations for tool in (await client.list_tools()).tools}
            assert "coffer__recall" in client.instructions
            tool_calls = generate_tool_calls(sandbox)
            reply = None
            while step := tool_calls.send(reply):
                name, arguments, fields = step
                result = await client.call_tool(f"coffer__{name}", arguments)
                assert not result.is_error, result
                reply = result.structured_content
                assert reply.keys() >= fields
                assert json.loads(result.content[0].text) == reply
                hint = hints.pop(f"coffer__{name}")
                assert (hint.read_only_hint, hint.destructive_hint) == (name in READ_ONLY_TOOLS, False)
            assert hints == {}
            invalid_result = await client.call_tool("coffer__recall", {"q": "walrus"})
            assert invalid_result.is_error and "coffer__recall(query: string" in invalid_result.content[0].text

    asyncio.run(run_session())


@pytest.mark.acceptance("tools-listed")
def test_tool_error_includes_usage_when_argument_is_invalid(sandbox):
    agent = sandbox.start_mcp_client()
    for tool, arguments, expected_pattern in [
        ("recall", {}, r"missing required field `query`.*query: string"),
        ("recall", {"query": "a", "top_k": 21}, r"top_k\?: integer 1-20"),
        ("remember", {"text": ["a"]}, r"got `array` - at `text`.*text: string"),
        ("remember", {"text": "a", "scope": "user"}, r"scope\?: global\|project"),
        ("recall", {"query": "a", "store": "global"}, r"unknown field `store`"),
        ("delete", {}, r"no tool.*coffer__remember"),
    ]:
        with pytest.raises(ToolError, match=expected_pattern) as failure:
            agent.call_tool(f"coffer__{tool}", arguments)
        if tool != "delete":  # An unknown tool is a JSON-RPC error, which has no Coffer error code.
            assert failure.value.code == "INVALID_ARGUMENT"


def test_tool_list_is_within_size_limit(sandbox):
    assert len(json.dumps(sandbox.start_mcp_client().request("tools/list", {}))) <= 6000


@pytest.mark.acceptance("invocation-log")
def test_tool_calls_are_logged_without_arguments(sandbox):
    sandbox.create_repo()
    agent = sandbox.start_mcp_client(name="some-agent")
    agent.remember(text=FACT)
    agent.recall(query="walrus")
    with pytest.raises(ToolError):
        agent.recall(query="walrus", scope="walrus")
    records = sandbox.read_log_records("calls")
    assert [(record["tool"], record["client"], record["outcome"]) for record in records] == [
        ("coffer__remember", "some-agent", "ok"),
        ("coffer__recall", "some-agent", "ok"),
        ("coffer__recall", "some-agent", "INVALID_ARGUMENT"),
    ]
    assert all(record.keys() == {"time", "tool", "client", "duration_ms", "outcome"} for record in records)
    assert "walrus" not in json.dumps(records)


@pytest.mark.acceptance("scope-no-leak")
def test_tools_exclude_other_projects_unless_sharing_is_enabled(sandbox):
    private_repo, other_repo = (
        sandbox.create_repo("secret", files={"a": ""}),
        sandbox.create_repo("other", files={"b": ""}),
    )
    project_agent = sandbox.start_mcp_client(private_repo)
    project_agent.remember(text=FACT)
    project_agent.set_handoff(body="Feed the walrus.")
    mark = project_agent.mark_event(type="aha", summary="The walrus was a seal.")
    agents_files.write_claude_transcript(
        sandbox, "t1", agents_files.make_user_row("Where does the walrus live?"), cwd=private_repo
    )
    arguments_by_tool = {
        "recall": {"query": "walrus"},
        "search_messages": {"query": "walrus", "all_projects": True},
        "teleport": {"thread_id": "t1", "message_id": "t1-0"},
        "list_events": {"query": "walrus"},
        "list_memory": {},
        "resume": {},
    }

    def find_exposing_tools(agent):
        def get_reply_text(tool):
            try:
                return json.dumps(agent.call_tool(f"coffer__{tool}", arguments_by_tool[tool]))
            except ToolError as error:
                return str(error)

        return {tool for tool in arguments_by_tool if "walrus" in get_reply_text(tool)}

    other_agent = sandbox.start_mcp_client(other_repo)
    assert find_exposing_tools(project_agent) == arguments_by_tool.keys() - {"search_messages"}
    assert project_agent.search_messages(query="walrus")["hits"]
    assert find_exposing_tools(other_agent) == find_exposing_tools(sandbox.start_mcp_client(sandbox.user_home)) == set()
    with pytest.raises(ToolError):
        other_agent.resolve_event(event_id=mark["id"], kind="commit", ref=sandbox.run_git("rev-parse", "HEAD"))

    for command in ("memory recall walrus --scope all", "transcript search walrus --all-projects"):
        assert "walrus" in sandbox.run_cli(*command.split(), cwd=other_repo)
    assert "walrus" in sandbox.run_cli("events", "list", "--all-projects", cwd=other_repo)
    sandbox.write_config("share_across_projects = true")
    assert find_exposing_tools(other_agent) >= {"recall", "search_messages", "teleport"}
