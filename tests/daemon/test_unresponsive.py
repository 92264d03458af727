"""Clients of a daemon that is frozen, and of one that is only slow."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.lsp import LspError
from tests.support.mcp import ToolError
from tests.support.model import BlockedResponse, ScriptedModel
from tests.support.processes import suspend_process
from tests.support.sandbox import is_process_alive, write_file

pytestmark = pytest.mark.acceptance("daemon-unresponsive")
FACT = "The walrus service listens on port 8443."


def test_calls_fail_when_daemon_is_frozen_but_not_when_it_is_slow(make_sandbox):
    frozen_sandbox, slow_sandbox = make_sandbox(), make_sandbox()
    frozen_sandbox.create_repo()
    agent, writer, editor = (
        frozen_sandbox.start_mcp_client(),
        frozen_sandbox.start_mcp_client(),
        frozen_sandbox.start_lsp_client(),
    )
    agent.remember(text=FACT)
    pid = frozen_sandbox.get_daemon_pid()

    with ScriptedModel() as model, ThreadPoolExecutor(8) as pool:
        model.configure_sandbox(slow_sandbox)
        slow_sandbox.create_repo()
        slow_sandbox.run_cli("memory", "add", FACT)
        blocked_response = BlockedResponse({"action": "new", "title": "Walrus service"})
        model.set_responses(blocked_response)
        organize_future = pool.submit(slow_sandbox.run_cli_unchecked, "memory", "organize")
        blocked_response.wait()

        with suspend_process(pid):
            calls = [
                pool.submit(agent.recall, query="walrus"),
                pool.submit(writer.remember, text="Larger than the socket's buffer. " * 100_000),
                pool.submit(editor.search_symbols, "walrus"),
                pool.submit(frozen_sandbox.start_mcp_client),
            ]
            command_future = pool.submit(frozen_sandbox.run_cli_expect_error, "memory", "recall", "walrus")
            doctor = frozen_sandbox.run_cli_unchecked("doctor", "--json")
            for call in calls:
                with pytest.raises((ToolError, LspError), match=f"pid {pid}.*coffer daemon stop"):
                    call.result(120)
            assert f"pid {pid}" in command_future.result()

        [finding] = json.loads(doctor.stdout)["findings"]
        assert (doctor.returncode, finding["status"], finding["fix"]) == (1, "error", "coffer daemon stop")
        assert f"pid {pid}" in finding["message"]
        assert agent.recall_texts("walrus") == [FACT]
        assert len(editor.search_symbols("walrus")) == 1
        assert frozen_sandbox.get_daemon_pid() == pid

        assert not organize_future.done()
        blocked_response.release()
        assert organize_future.result().returncode == 0, organize_future.result().stderr


def test_stop_kills_frozen_daemon_and_no_other_process(make_sandbox):
    sandbox, other_sandbox = make_sandbox(), make_sandbox()
    sandbox.create_repo()
    agent = sandbox.start_mcp_client()  # This relay binds the socket, so it is the peer until the daemon listens.
    agent.remember(text=FACT)
    pid, other_pid = sandbox.get_daemon_pid(), other_sandbox.run_cli_json("daemon", "start")["pid"]

    with suspend_process(pid):
        sandbox.run_cli("daemon", "stop")
        assert not is_process_alive(pid)

    assert sandbox.get_daemon_pid() is None
    assert other_sandbox.get_daemon_pid() == other_pid
    assert agent.recall_texts("walrus") == [FACT]


def test_stop_ignores_pid_written_to_stale_lock_file(sandbox):
    with subprocess.Popen(["sleep", "600"]) as unrelated_process:
        try:
            write_file(sandbox.home / "state/daemon.lock", str(unrelated_process.pid))
            assert "not running" in sandbox.run_cli("daemon", "stop")
            assert unrelated_process.poll() is None
        finally:
            unrelated_process.kill()
