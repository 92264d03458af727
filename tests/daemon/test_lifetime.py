"""The daemon's start, exit, upgrade and crash, as its clients see them."""

import json
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import coffer
from tests.support.mcp import McpClient
from tests.support.sandbox import COFFER_EXECUTABLE, Sandbox, is_process_alive, wait_until, write_file

FACT = "The walrus service listens on port 8443."
requires_procfs = pytest.mark.skipif(not Path("/proc/self/environ").exists(), reason="Requires /proc.")


def read_process_environment(pid):
    """Return the `NAME=value` entries with which the process `pid` was started."""
    return os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")


def list_sandbox_pids(sandbox):
    """Return the ids of all processes whose HOME is that of `sandbox`."""
    pids = []
    for process_directory in Path("/proc").glob("[0-9]*"):
        try:
            if f"HOME={sandbox.user_home}" in read_process_environment(process_directory.name):
                pids.append(int(process_directory.name))
        except OSError:
            continue
    return pids


@requires_procfs
@pytest.mark.acceptance("daemon-one")
def test_concurrent_clients_share_one_daemon_before_and_after_crash(sandbox):
    def start_concurrent_clients():
        with ThreadPoolExecutor(20) as pool:
            agents = [*pool.map(lambda _: sandbox.start_mcp_client(), range(20))]
        assert {agent.list_memory()["total"] for agent in agents} == {0}
        for agent in agents:
            agent.close()
        wait_until(lambda: list_sandbox_pids(sandbox) == [sandbox.get_daemon_pid()])
        return sandbox.get_daemon_pid()

    first_pid = start_concurrent_clients()
    os.kill(first_pid, signal.SIGKILL)
    wait_until(lambda: not is_process_alive(first_pid))
    assert (sandbox.home / "state/daemon.sock").exists()
    assert start_concurrent_clients() != first_pid


@requires_procfs
@pytest.mark.acceptance("daemon-exits")
def test_daemon_exits_when_idle_unless_started_manually(sandbox):
    sandbox.write_config("idle_exit_seconds = 0.1")
    agent = sandbox.start_mcp_client()
    pid = sandbox.get_daemon_pid()
    time.sleep(2.5)
    assert sandbox.get_daemon_pid() == pid
    agent.close()
    assert agent.process.returncode == 0
    wait_until(lambda: list_sandbox_pids(sandbox) == [])

    pid = sandbox.run_cli_json("daemon", "start")["pid"]
    time.sleep(2.5)
    assert sandbox.get_daemon_pid() == pid
    sandbox.run_cli("daemon", "stop")
    wait_until(lambda: list_sandbox_pids(sandbox) == [])
    assert sandbox.run_cli_json("daemon", "status") == {"running": False, "pid": None}


def test_relay_exits_when_client_is_killed(sandbox):
    client = subprocess.Popen(["sleep", "600"], stdout=subprocess.PIPE)
    with (
        client,
        subprocess.Popen(
            [COFFER_EXECUTABLE, "mcp"], stdin=client.stdout, env=sandbox.env, cwd=sandbox.user_home
        ) as relay,
    ):
        wait_until(sandbox.get_daemon_pid)
        client.kill()
        assert relay.wait(60) == 0


@pytest.mark.acceptance("daemon-upgrade")
def test_client_replaces_daemon_only_when_its_version_is_newer(sandbox):
    newer_package = shutil.copytree(Path(coffer.__file__).parent, sandbox.user_home / "newer/coffer")
    write_file(
        newer_package / "__init__.py", (newer_package / "__init__.py").read_text().replace(coffer.__version__, "99.0.0")
    )
    sandbox.create_repo()
    sandbox.write_config("max_fact_chars = 100")
    older_agent = sandbox.start_mcp_client()
    first_pid = sandbox.get_daemon_pid()

    with ThreadPoolExecutor(1) as pool:
        writes = pool.submit(lambda: [older_agent.remember(text=f"Fact {index}.")["id"] for index in range(300)])
        env = sandbox.env | {"PYTHONPATH": str(newer_package.parent)}
        newer_agent = McpClient([COFFER_EXECUTABLE, "mcp"], env, sandbox.cwd)
        sandbox.clients.append(newer_agent)
        assert len(set(writes.result())) == 300
    assert newer_agent.initialize_result["serverInfo"]["version"] == "99.0.0"
    assert newer_agent.list_memory()["total"] == 300
    wait_until(lambda: not is_process_alive(first_pid))

    status = sandbox.run_cli_json("daemon", "status")
    assert status["version"] == "99.0.0"
    assert older_agent.remember(text=FACT)["status"] == "created"
    assert sandbox.start_mcp_client().recall_texts("walrus") == [FACT]
    assert sandbox.get_daemon_pid() == status["pid"]
    assert "limit is 100" in sandbox.run_cli_expect_error("memory", "add", "x" * 101)


@requires_procfs
def test_daemon_does_not_inherit_model_and_git_variables_of_first_client(sandbox):
    excluded_names = {"OPENAI_API_KEY", "ANTHROPIC_BASE_URL", "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"}
    sandbox.env |= dict.fromkeys([*excluded_names, "UNRELATED_VARIABLE"], "value")
    pid = sandbox.run_cli_json("daemon", "start")["pid"]
    inherited_names = {entry.partition("=")[0] for entry in read_process_environment(pid)}
    assert "UNRELATED_VARIABLE" in inherited_names
    assert not inherited_names & excluded_names


@pytest.mark.acceptance("daemon-survives-kill")
def test_clients_reconnect_after_daemon_is_killed(sandbox):
    sandbox.create_repo()
    agent, editor = sandbox.start_mcp_client(), sandbox.start_lsp_client()
    agent.remember(text=FACT)
    for send_query in (lambda: agent.recall_texts("walrus"), lambda: editor.search_symbols("walrus")):
        pid = sandbox.get_daemon_pid()
        os.kill(pid, signal.SIGKILL)
        assert len(send_query()) == 1
        assert sandbox.get_daemon_pid() != pid
    assert agent.recall_texts("walrus") == [FACT]


@pytest.mark.acceptance("one-index")
def test_new_fact_is_visible_to_editor_and_other_agent(sandbox):
    sandbox.create_repo()
    writer, reader, editor = sandbox.start_mcp_client(), sandbox.start_mcp_client(), sandbox.start_lsp_client()
    for animal in ("walrus", "narwhal", "manatee"):
        writer.remember(text=f"The {animal} is new.")
        [symbol] = editor.search_symbols(animal)
        [hit] = reader.recall(query=animal)["hits"]
        assert symbol["location"]["uri"] == Path(hit["source"].removeprefix("project:")).as_uri()


def test_daemon_starts_when_home_path_is_long_with_special_characters(tmp_path):
    sandbox = Sandbox(tmp_path / ("深 #%" * 30))
    try:
        sandbox.run_cli("memory", "add", FACT, "--scope", "global")
        assert sandbox.start_mcp_client().recall_texts("walrus") == [FACT]
        assert sandbox.home.stat().st_mode & 0o777 == 0o700
    finally:
        sandbox.close()


def test_relay_sends_pending_replies_after_input_closes(sandbox):
    initialize_params = {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "script", "version": "1"},
    }
    call_params = {"name": "coffer__remember", "arguments": {"text": FACT, "scope": "global"}}
    messages = [
        {"id": 1, "method": "initialize", "params": initialize_params},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": call_params},
    ]
    output = sandbox.run_cli(
        "mcp", input="not json\n" + "".join(json.dumps({"jsonrpc": "2.0"} | message) + "\n" for message in messages)
    )
    assert json.loads(output.splitlines()[-1])["result"]["structuredContent"]["status"] == "created"
