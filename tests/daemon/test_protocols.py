"""JSON-RPC errors, tool annotations and the language server's exit status."""

import json
import os
import signal

import pytest

from tests.support.lsp import LspError
from tests.support.rest import RestClient
from tests.support.sandbox import is_process_alive, wait_until

pytestmark = pytest.mark.acceptance("protocol-conformance")
PARSE_ERROR, INVALID_REQUEST = -32700, -32600
MALFORMED_MESSAGES = [
    (b"{broken", None, PARSE_ERROR),
    (b'{"jsonrpc": "2.0", "id": 7, "method": "ping"', None, PARSE_ERROR),
    (b'{"jsonrpc": "2.0", "id": 7, "method": "\xff"}', None, PARSE_ERROR),
    (b"[" * 1_000_000, None, PARSE_ERROR),
    (b"[]", None, INVALID_REQUEST),
    (b"42", None, INVALID_REQUEST),
    (b'[{"jsonrpc": "2.0", "id": 7, "method": "ping"}]', None, INVALID_REQUEST),
    (b'{"jsonrpc": "2.0", "id": 7}', 7, INVALID_REQUEST),
    (b'{"jsonrpc": "1.0", "id": "a", "method": "ping"}', "a", INVALID_REQUEST),
    (b'{"jsonrpc": "2.0", "method": 1}', None, INVALID_REQUEST),
    (b'{"jsonrpc": "2.0", "id": true, "method": "ping"}', None, INVALID_REQUEST),
    (b'{"jsonrpc": "2.0", "id": 7, "method": "ping", "params": 1}', 7, INVALID_REQUEST),
]


def test_mcp_answers_malformed_message_with_error_and_continues(sandbox):
    agent = sandbox.start_mcp_client()
    for line, expected_id, expected_code in MALFORMED_MESSAGES:
        agent.process.stdin.write(line + b"\n")
        agent.process.stdin.flush()
        reply = json.loads(agent.process.stdout.readline())
        assert (reply["id"], reply["error"]["code"]) == (expected_id, expected_code), line[:80]
    assert agent.list_memory()["total"] == 0


def test_mcp_over_http_answers_malformed_json_with_parse_error(sandbox):
    rest = RestClient(sandbox)
    headers = {"X-Coffer-Token": rest.token, "Content-Type": "application/json", "Accept": "application/json"}
    status, reply = rest.send_request("POST", "/mcp", "{broken", headers)
    rest.close()
    assert (status, reply["error"]["code"]) == (400, PARSE_ERROR)


def test_every_tool_declares_closed_world(sandbox):
    tools = sandbox.start_mcp_client().request("tools/list", {})["tools"]
    assert {tool["annotations"]["openWorldHint"] for tool in tools} == {False}


@pytest.mark.parametrize("is_daemon_killed", [False, True])
@pytest.mark.parametrize(("has_shutdown", "expected_status"), [(False, 1), (True, 0)])
def test_lsp_exit_status_depends_on_shutdown(sandbox, has_shutdown, expected_status, is_daemon_killed):
    editor = sandbox.start_lsp_client()
    if has_shutdown:
        assert editor.request("shutdown") is None
    if is_daemon_killed:
        pid = sandbox.get_daemon_pid()
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not is_process_alive(pid))
    if has_shutdown:
        with pytest.raises(LspError) as failure:
            editor.search_symbols("walrus")
        assert failure.value.code == INVALID_REQUEST

    editor.notify("exit")

    assert editor.process.wait(60) == expected_status


def test_lsp_shutdown_starts_no_daemon(sandbox):
    editor = sandbox.start_lsp_client()
    sandbox.run_cli("daemon", "stop")
    assert editor.request("shutdown") is None
    assert sandbox.get_daemon_pid() is None
