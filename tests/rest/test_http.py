"""The HTTP server: MCP over HTTP, the request guard, the port and the token."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from urllib.parse import quote

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from coffer.rest.routes import ROUTES
from tests.support.agents_files import make_assistant_row, make_user_row, write_claude_transcript
from tests.support.rest import RestClient
from tests.support.sandbox import Sandbox, is_process_alive, wait_until

ALL_ROUTES = [(route.method, route.path[1:].format(name="global", id="a")) for route in ROUTES]
ALL_ROUTES += [("POST", "/mcp"), ("GET", "/mcp"), ("GET", "/openapi.json"), ("GET", "/nowhere")]


def run_http_mcp_session(rest, query, mode, scenario):
    """Run `scenario` in an MCP session at `/mcp{query}`, and return the tools that it did not call."""

    async def run_session():
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {rest.token}"}, timeout=60, trust_env=False) as http,
            Client(streamable_http_client(f"{rest.url}/mcp{query}", http_client=http), mode=mode) as client,
        ):
            called_tools = set()

            async def call_tool(tool, **arguments):
                called_tools.add(f"coffer__{tool}")
                return (await client.call_tool(f"coffer__{tool}", arguments)).structured_content

            await scenario(call_tool)
            return {tool.name for tool in (await client.list_tools()).tools} - called_tools

    return asyncio.run(run_session())


@pytest.mark.acceptance("mcp-over-http")
@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_official_mcp_client_calls_each_tool_over_http(sandbox, rest, mode):
    sandbox.commit_files({"a.txt": "a"})
    write_claude_transcript(sandbox, "t1", make_user_row("Keep sessions in redis."), make_assistant_row("Will do."))

    async def check_tools_in_project(call_tool):
        assert (await call_tool("remember", text="Staging is on port 8443."))["scope"] == "project"
        assert (await call_tool("recall", query="staging port"))["hits"][0]["text"] == "Staging is on port 8443."
        assert (await call_tool("list_memory"))["total"] == 5
        await call_tool("set_handoff", body="Next: tests.")
        sandbox.run_cli("daemon", "stop")
        sandbox.run_cli("daemon", "start")
        assert (await call_tool("resume"))["body"] == "Next: tests."
        [hit] = (await call_tool("search_messages", query="redis", top_k=1))["hits"]
        assert (await call_tool("teleport", thread_id=hit["thread_id"], message_id=hit["message_id"]))["messages"]
        event = await call_tool("mark_event", type="aha", summary="The cache was the cause.")
        assert (await call_tool("list_events"))["total"] == 1
        assert (await call_tool("resolve_event", event_id=event["id"], kind="commit", ref="HEAD"))["status"] == "linked"

    async def check_tools_without_project(call_tool):
        assert (await call_tool("recall", query="staging port"))["hits"] == []
        assert (await call_tool("recall", query="tabs or spaces"))["hits"][0]["source"].startswith("global:")
        assert (await call_tool("search_messages", query="redis")).get("hits", []) == []
        assert (await call_tool("list_events"))["total"] == 0
        assert "scope=global" in (await call_tool("remember", text="Homeless."))["error"]["message"]

    assert run_http_mcp_session(rest, f"?cwd={quote(str(sandbox.cwd))}", mode, check_tools_in_project) == set()
    run_http_mcp_session(rest, "", mode, check_tools_without_project)
    assert rest.request_expect_error("POST", "/mcp?cwd=shop") == (400, "INVALID_ARGUMENT")


@pytest.mark.acceptance("http-guarded")
def test_every_route_rejects_invalid_token_host_or_origin(sandbox, rest):
    token_header = {"X-Coffer-Token": rest.token}
    rejected_cases = [
        ({}, (401, "UNAUTHORIZED")),
        ({"X-Coffer-Token": ""}, (401, "UNAUTHORIZED")),
        ({"X-Coffer-Token": rest.token[:-1] + "é"}, (401, "UNAUTHORIZED")),
        ({"Authorization": f"Bearer {rest.token}0"}, (401, "UNAUTHORIZED")),
        (token_header | {"Host": f"rebound.example:{rest.port}"}, (403, "FOREIGN_HOST")),
        (token_header | {"Host": f"localhost.example:{rest.port}"}, (403, "FOREIGN_HOST")),
        (token_header | {"Origin": "https://page.example"}, (403, "FOREIGN_ORIGIN")),
        (token_header | {"Origin": "http://localhost:3000"}, (403, "FOREIGN_ORIGIN")),
        (token_header | {"Origin": "null"}, (403, "FOREIGN_ORIGIN")),
    ]
    for method, path in ALL_ROUTES:
        for headers, expected_error in rejected_cases:
            assert rest.request_expect_error(method, path, headers=headers) == expected_error, (path, headers)
    assert sandbox.read_log_records("audit") == []
    valid_headers = {"Authorization": f"bearer {rest.token}", "Host": f"localhost:{rest.port}", "Origin": rest.url}
    assert rest.send_request("GET", "memory_stores", headers=valid_headers)[0] == 200
    assert rest.url.startswith("http://127.0.0.1:")


@pytest.mark.acceptance("http-guarded")
@pytest.mark.parametrize("path", ["/api/v1/memory_stores/global/facts", "/mcp"])
def test_oversized_body_is_rejected_before_upload(rest, path):
    with socket.create_connection(("127.0.0.1", rest.port), 60) as connection:
        headers = f"Host: 127.0.0.1:{rest.port}\r\nX-Coffer-Token: {rest.token}\r\nContent-Length: {2**40}"
        connection.sendall(f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    assert rest.request_expect_error("POST", path, b" " * (2**20 + 1)) == (413, "BODY_TOO_LARGE")
    assert rest.request_expect_error("POST", path, iter([b" " * 2**19] * 3)) == (413, "BODY_TOO_LARGE")
    assert rest.send_request("POST", "memory_stores/global/facts", json.dumps({"text": "Fits."}).ljust(2**20))[0] == 200


@pytest.mark.acceptance("http-guarded")
def test_socket_and_files_are_inaccessible_to_other_users():
    with tempfile.TemporaryDirectory() as directory:
        sandbox = Sandbox(directory)
        sandbox.home.mkdir(mode=0o755)
        sandbox.user_home.chmod(0o755)
        try:
            sandbox.run_cli("memory", "add", "--scope", "global", "Private.")
            accessible_paths = [
                path for path in (sandbox.home, *sandbox.home.rglob("*")) if path.stat().st_mode & 0o077
            ]
            assert accessible_paths == []
            if os.geteuid() == 0:  # Only root can run a process as another user.
                for name, is_reachable in (
                    ("../.gitconfig", True),
                    ("state/token", False),
                    ("state/daemon.sock", False),
                ):
                    result = subprocess.run(
                        ["stat", sandbox.user_home / os.path.normpath(f".coffer/{name}")], user=65534
                    )
                    assert (result.returncode == 0) == is_reachable
        finally:
            sandbox.close()


def test_port_and_token_persist_and_port_conflict_is_reported(sandbox, rest):
    sandbox.run_cli("daemon", "stop")
    restarted_rest = RestClient(sandbox)
    assert (restarted_rest.url, restarted_rest.token) == (rest.url, rest.token)
    sandbox.run_cli("daemon", "stop")
    with socket.create_server(("127.0.0.1", rest.port)):
        assert RestClient(sandbox).get("memory_stores")["stores"]
        assert str(rest.port) in sandbox.list_doctor_findings("http")[0]["message"]
    sandbox.run_cli("daemon", "stop")
    assert RestClient(sandbox).url == rest.url and not sandbox.list_doctor_findings("http")


def test_daemon_has_no_url_when_http_is_disabled(sandbox):
    sandbox.write_config("[http]\nenabled = false\n")
    assert sandbox.run_cli_json("daemon", "start")["url"] is None


def test_http_requests_reset_idle_timeout(sandbox):
    sandbox.write_config("idle_exit_seconds = 3\n")
    sandbox.run_cli("memory", "stores")
    status = sandbox.run_cli_json("daemon", "status")
    rest = RestClient(status=status)
    deadline = time.monotonic() + 6
    while time.monotonic() < deadline:
        rest.get("memory_stores")
    wait_until(lambda: not is_process_alive(status["pid"]))


def test_daemon_import_does_not_load_web_server():
    script = "import sys, coffer.daemon.server; print(*sys.modules)"
    loaded_modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"uvicorn", "starlette", "mcp", "pygit2", "coffer.rest.server", "coffer.rest.routes"} & set(
        loaded_modules
    )
