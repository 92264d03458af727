"""The project and branch of a call, after the agent has changed its directory."""

import asyncio
import json
import os
import signal

import mcp_types as types
import pytest
from mcp import Client, StdioServerParameters

from tests.support import agents
from tests.support.sandbox import COFFER_EXECUTABLE, write_file

pytestmark = pytest.mark.acceptance("scope-follows-agent")


@pytest.fixture
def shop_repo(sandbox):
    return sandbox.create_repo("shop", files={"src/cart.py": ""})


def add_worktree(sandbox, shop_repo, relative_path):
    sandbox.run_git("worktree", "add", "-b", "feature", relative_path, cwd=shop_repo)
    return (shop_repo / relative_path).resolve()


def get_branch(agent, meta=None):
    return agent.call_tool("coffer__set_handoff", {"body": "Next: tests."}, meta)["branch"]


def test_call_follows_roots_to_worktree_and_other_project(sandbox, shop_repo):
    agent = sandbox.start_mcp_client(roots=[shop_repo])
    agent.remember(text="The shop's walrus.")
    assert get_branch(agent) == "main"

    agent.roots = [add_worktree(sandbox, shop_repo, "../a #%41 深"), shop_repo]
    assert get_branch(agent) == "feature"
    assert agent.recall_texts("walrus") == ["The shop's walrus."]

    agent.roots = [sandbox.create_repo("blog", files={"index.md": "Blog"})]
    os.kill(sandbox.get_daemon_pid(), signal.SIGKILL)
    assert agent.recall_texts("walrus") == []
    agent.remember(text="The blog's walrus.")
    assert sandbox.start_mcp_client(sandbox.user_home / "blog").recall_texts("walrus") == ["The blog's walrus."]


def test_call_follows_roots_out_of_nested_worktree(sandbox, shop_repo):
    worktree = add_worktree(sandbox, shop_repo, ".claude/worktrees/feature")
    assert get_branch(sandbox.start_mcp_client(worktree, roots=[shop_repo])) == "main"


def test_start_directory_is_kept_when_roots_describe_its_workspace(sandbox, shop_repo):
    sandbox.start_mcp_client().remember(text="The shop's walrus.")
    blog_repo = sandbox.create_repo("blog")
    for roots in ([sandbox.user_home], [blog_repo, shop_repo], [], [sandbox.user_home / "missing"]):
        assert sandbox.start_mcp_client(shop_repo, roots=roots).recall_texts("walrus") == ["The shop's walrus."], roots


def test_call_completes_when_client_never_answers_roots(sandbox, shop_repo):
    agent = sandbox.start_mcp_client(roots=[])
    agent.roots = None
    assert [get_branch(agent), get_branch(agent)] == ["main", "main"]
    assert agent.roots_request_count == 2


def test_client_without_roots_is_never_asked(sandbox, shop_repo):
    agent = sandbox.start_mcp_client()
    assert get_branch(agent) == "main"
    assert agent.roots_request_count == 0


def test_call_follows_codex_workspace_but_not_an_argument(sandbox, shop_repo):
    meta = {"x-codex-turn-metadata": {"workspaces": {str(add_worktree(sandbox, shop_repo, "../feature")): {}}}}
    agent = sandbox.start_mcp_client()
    assert get_branch(agent, meta) == "feature"
    assert get_branch(agent, {"x-codex-turn-metadata": {"workspaces": 1}}) == "main"
    assert agent.set_handoff(body="Next: tests.", _meta=meta)["branch"] == "main"


@pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning")
@pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
def test_sdk_client_is_followed_in_each_protocol_version(sandbox, shop_repo, mode):
    worktree = add_worktree(sandbox, shop_repo, "../feature")
    roots = []

    async def list_roots(_context):
        return types.ListRootsResult(roots=[types.Root(uri=root.as_uri()) for root in roots])

    async def list_branches():
        server = StdioServerParameters(command=COFFER_EXECUTABLE, args=["mcp"], env=sandbox.env, cwd=shop_repo)
        branches = []
        async with Client(server, mode=mode, list_roots_callback=list_roots) as client:
            for root in (shop_repo, worktree, shop_repo):
                roots[:] = [root]
                result = await client.call_tool("coffer__set_handoff", {"body": "Next: tests."})
                branches.append(result.structured_content["branch"])
        return branches

    assert asyncio.run(list_branches()) == ["main", "feature", "main"]


def test_claude_code_saves_handoff_on_branch_of_entered_worktree(sandbox, shop_repo):
    agents.require_agents()
    write_file(
        sandbox.user_home / ".claude.json",
        json.dumps({"mcpServers": {"coffer": {"command": COFFER_EXECUTABLE, "args": ["mcp"]}}}),
    )
    sandbox.run_cli("daemon", "start")
    steps = [
        agents.make_tool_call_step("coffer__set_handoff", body="Before."),
        agents.make_tool_call_step("EnterWorktree", name="coupons"),
        agents.make_tool_call_step("coffer__set_handoff", body="Inside."),
        agents.make_text_step("Done."),
    ]

    agents.run_agent(
        "claude_code",
        sandbox.user_home,
        shop_repo,
        "Work in a worktree.",
        *steps,
        options=["--allowedTools=mcp__coffer,EnterWorktree"],
    )

    handoffs = {handoff["branch"]: handoff["body"] for handoff in sandbox.run_cli_json("memory", "handoff")["handoffs"]}
    assert handoffs == {"main": "Before.", "worktree-coupons": "Inside."}
