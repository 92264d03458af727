"""A reinstall or a move of the package at the same version number."""

import shutil
from pathlib import Path

import pytest

import coffer
from tests.support.mcp import McpClient, ToolError
from tests.support.sandbox import COFFER_EXECUTABLE, is_process_alive, wait_until

pytestmark = pytest.mark.acceptance("daemon-reinstalled")


def install_package(sandbox, name):
    """Copy the package with its mtimes, as an installer does, and return the environment that selects it."""
    shutil.rmtree(sandbox.user_home / name, ignore_errors=True)
    shutil.copytree(Path(coffer.__file__).parent, sandbox.user_home / name / "coffer")
    return sandbox.env | {"PYTHONPATH": str(sandbox.user_home / name)}


def start_agent(sandbox, environment):
    sandbox.clients.append(agent := McpClient([COFFER_EXECUTABLE, "mcp"], environment, sandbox.cwd))
    return agent


def test_next_client_replaces_daemon_after_reinstall(sandbox):
    sandbox.env = install_package(sandbox, "site")
    sandbox.create_repo()
    agent = sandbox.start_mcp_client()
    agent.remember(text="The walrus is new.")
    first_pid = sandbox.get_daemon_pid()

    install_package(sandbox, "site")

    assert sandbox.run_cli_json("memory", "list")["total"] == 1
    second_pid = sandbox.get_daemon_pid()
    assert second_pid not in (first_pid, None)
    assert agent.recall_texts("walrus") == ["The walrus is new."]
    assert sandbox.get_daemon_pid() == second_pid


def test_manually_started_daemon_restarts_itself_after_reinstall(sandbox):
    original_environment = sandbox.env
    sandbox.env = install_package(sandbox, "site")
    first_status = sandbox.run_cli_json("daemon", "start")

    install_package(sandbox, "site")
    sandbox.env = original_environment  # An older installation, which replaces no daemon.

    wait_until(lambda: not is_process_alive(first_status["pid"]))
    wait_until(lambda: sandbox.run_cli_json("daemon", "status").get("exits_when_idle") is False)
    assert sandbox.run_cli_json("daemon", "status")["url"] == first_status["url"]


def test_next_client_replaces_daemon_after_move(sandbox):
    sandbox.env = install_package(sandbox, "site")
    agent = sandbox.start_mcp_client()
    first_pid = sandbox.get_daemon_pid()

    sandbox.env["PYTHONPATH"] = str((sandbox.user_home / "site").rename(sandbox.user_home / "moved"))

    assert sandbox.run_cli_json("memory", "list")["total"] == 0
    assert sandbox.get_daemon_pid() not in (first_pid, None)
    assert agent.list_memory()["total"] == 0
    sandbox.run_cli("daemon", "stop")
    with pytest.raises(ToolError, match="moved or removed"):
        agent.list_memory()


def test_two_installations_do_not_replace_each_other_repeatedly(sandbox):
    earlier_agent = sandbox.start_mcp_client()
    first_pid = sandbox.get_daemon_pid()
    later_environment = install_package(sandbox, "later")
    later_agent = start_agent(sandbox, later_environment)
    second_pid = sandbox.get_daemon_pid()
    assert second_pid != first_pid

    for agent in (earlier_agent, later_agent, sandbox.start_mcp_client(), start_agent(sandbox, later_environment)):
        assert agent.list_memory()["total"] == 0
        assert sandbox.get_daemon_pid() == second_pid
