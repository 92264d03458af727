"""The daemon's memory while a client sends requests and reads no reply."""

import json
import os
import select
import socket
import subprocess
from contextlib import suppress

import pytest

from tests.support.rest import RestClient
from tests.support.sandbox import COFFER_EXECUTABLE, wait_until, write_file

pytestmark = pytest.mark.acceptance("daemon-back-pressure")
MAX_GROWTH_MEGABYTES = 40
MAX_SENT_BYTES = 100 * 2**20


def get_resident_megabytes(pid):
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) / 1024


def write_until_blocked(descriptor, build_request):
    """Write requests until the peer accepts none for two seconds or disconnects. Return the number of requests."""
    os.set_blocking(descriptor, False)
    pending = b""
    request_count = sent_bytes = 0
    with suppress(ConnectionError):
        while select.select([], [descriptor], [], 2)[1]:
            if not pending:
                request_count += 1
                pending = build_request(request_count)
            with suppress(BlockingIOError):
                size = os.write(descriptor, pending)
                sent_bytes += size
                pending = pending[size:]
            assert sent_bytes < MAX_SENT_BYTES, "The daemon never stopped reading."
    return request_count


def encode_request(index, method, params):
    return json.dumps({"jsonrpc": "2.0", "id": 1000 + index, "method": method, "params": params}).encode()


@pytest.fixture
def populated_sandbox(sandbox):
    sandbox.create_repo()
    for index in range(100):
        write_file(sandbox.global_store / f"knowledge/note-{index}.md", f"# Walrus {index}\n\n" + "lorem ipsum " * 600)
    sandbox.run_cli("reindex", "--wait")
    return sandbox


def test_daemon_memory_is_bounded_when_agent_does_not_read(populated_sandbox):
    sandbox = populated_sandbox
    agent = sandbox.start_mcp_client()
    pid = sandbox.get_daemon_pid()
    params = {"name": "coffer__list_memory", "arguments": {"scope": "global", "limit": 200}}
    agent.request("tools/call", params)
    baseline = get_resident_megabytes(pid)

    write_until_blocked(agent.process.stdin.fileno(), lambda index: encode_request(index, "tools/call", params) + b"\n")

    assert get_resident_megabytes(pid) - baseline < MAX_GROWTH_MEGABYTES
    assert sandbox.start_mcp_client().recall_texts("walrus")
    assert all("result" in json.loads(agent.process.stdout.readline()) for _ in range(100))
    agent.process.kill()


def test_daemon_memory_is_bounded_when_editor_does_not_read(populated_sandbox):
    sandbox = populated_sandbox

    def frame_request(index, method, params):
        body = encode_request(index, method, params)
        return b"Content-Length: %d\r\n\r\n%b" % (len(body), body)

    assert sandbox.start_lsp_client().search_symbols("walrus")
    pid = sandbox.get_daemon_pid()
    baseline = get_resident_megabytes(pid)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([COFFER_EXECUTABLE, "lsp"], env=sandbox.env, cwd=sandbox.cwd, **pipes) as relay:
        try:
            relay.stdin.write(frame_request(0, "initialize", {"processId": None, "rootUri": None, "capabilities": {}}))
            params = {"query": "walrus"}
            write_until_blocked(relay.stdin.fileno(), lambda index: frame_request(index, "workspace/symbol", params))

            assert get_resident_megabytes(pid) - baseline < MAX_GROWTH_MEGABYTES
            assert sandbox.start_mcp_client().recall_texts("walrus")
        finally:
            relay.kill()


@pytest.mark.parametrize("limit", [0, 100])
def test_daemon_memory_is_bounded_when_http_client_does_not_read(populated_sandbox, limit):
    rest = RestClient(populated_sandbox)
    pid = populated_sandbox.get_daemon_pid()
    path = f"/api/v1/memory_stores/global/facts?limit={limit}"
    rest.get(path)
    baseline = get_resident_megabytes(pid)
    request = f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1:{rest.port}\r\nX-Coffer-Token: {rest.token}\r\n\r\n".encode()

    with socket.create_connection(("127.0.0.1", rest.port)) as connection:
        write_until_blocked(connection.fileno(), lambda _: request * 100)
        assert get_resident_megabytes(pid) - baseline < MAX_GROWTH_MEGABYTES

    assert rest.get(path)["total"] == 100
    rest.close()


def test_daemon_drops_commands_that_leave_large_replies_unread(populated_sandbox):
    """Send the requests on the daemon's socket, since a command can't reliably be suspended before it reads."""
    sandbox = populated_sandbox
    request = {"protocol": "call", "operation": "list_facts", "arguments": {"scope": "global", "limit": 100}}
    connections = [socket.socket(socket.AF_UNIX) for _ in range(60)]
    try:
        for connection in connections:
            connection.connect(str(sandbox.home / "state/daemon.sock"))
            connection.sendall(json.dumps(request).encode() + b"\n")
        assert sandbox.run_cli_json("daemon", "status")["clients"] > 50

        wait_until(lambda: sandbox.run_cli_json("daemon", "status")["clients"] < 40)
    finally:
        for connection in connections:
            connection.close()
