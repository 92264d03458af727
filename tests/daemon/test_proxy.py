"""Endpoints and sync behind a proxy, when a client drops the proxy and CA variables."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.model import SCRIPTED_MODEL_NAME
from tests.support.proxy import HOST, PASSWORD, run_proxy
from tests.support.sandbox import COFFER_EXECUTABLE, wait_until

pytestmark = pytest.mark.acceptance("daemon-proxy")
FACT = "The walrus service listens on port 8443."
ENDPOINT = f'base_url = "https://{HOST}/v1"\nname = "{SCRIPTED_MODEL_NAME}"\n'


@contextmanager
def set_variables(sandbox, variables):
    original_environment = sandbox.env
    sandbox.env = original_environment | variables
    try:
        yield
    finally:
        sandbox.env = original_environment


def is_proxy_reported(sandbox, port):
    return f"127.0.0.1:{port}" in sandbox.run_cli_unchecked("doctor").stdout


def test_endpoints_and_sync_use_proxy_when_first_client_dropped_variables(sandbox):
    sandbox.create_repo()
    with run_proxy(sandbox) as proxy:
        with set_variables(sandbox, proxy.variables):
            sandbox.run_cli("sync", "init", f"https://{HOST}/memory.git", "--yes")
            sandbox.run_cli("daemon", "stop")
        config = (sandbox.home / "config.toml").read_text()
        sandbox.write_config(f"{config}\n[embedding]\n{ENDPOINT}[model]\n{ENDPOINT}[distill]\nauto = false\n")

        sandbox.start_mcp_client().remember(text=FACT)

        wait_until(
            lambda: sandbox.run_git("grep", "-l", "walrus", "main", cwd=sandbox.user_home / "memory.git", check=False)
        )
        wait_until(lambda: "/v1/embeddings" in proxy.paths)
        sandbox.run_cli("memory", "organize")
        assert "/v1/chat/completions" in proxy.paths
        assert is_proxy_reported(sandbox, proxy.server_port)
        assert PASSWORD not in sandbox.run_cli_unchecked("doctor").stdout
        sandbox.close()

    files = [path for path in sandbox.home.rglob("*") if path.is_file() and PASSWORD.encode() in path.read_bytes()]
    assert [(path.name, path.stat().st_mode & 0o777) for path in files] == [("network.json", 0o600)]


def test_running_daemon_adopts_variables_of_later_client(sandbox):
    sandbox.start_mcp_client()
    pid = sandbox.get_daemon_pid()
    with run_proxy(sandbox) as proxy:
        with set_variables(sandbox, proxy.variables):
            sandbox.start_mcp_client()
        assert is_proxy_reported(sandbox, proxy.server_port)
        sandbox.run_cli("sync", "init", f"https://{HOST}/memory.git", "--yes")
        assert proxy.paths
        assert sandbox.get_daemon_pid() == pid
        sandbox.close()


def test_agent_does_not_override_working_proxy(sandbox):
    with run_proxy(sandbox) as proxy, run_proxy(sandbox) as other_proxy:
        with set_variables(sandbox, proxy.variables):
            sandbox.run_cli("daemon", "start")
        with set_variables(sandbox, other_proxy.variables):
            sandbox.start_mcp_client()
        assert is_proxy_reported(sandbox, proxy.server_port)


def test_proxy_record_is_cleared_when_terminal_has_no_variables(sandbox):
    with run_proxy(sandbox) as proxy:
        with set_variables(sandbox, proxy.variables):
            sandbox.run_cli("daemon", "start")
        assert is_proxy_reported(sandbox, proxy.server_port)

        controller, terminal = os.openpty()
        subprocess.run(
            [COFFER_EXECUTABLE, "daemon", "status"], env=sandbox.env, stdin=terminal, capture_output=True, check=True
        )
        os.close(controller)
        os.close(terminal)

        assert not is_proxy_reported(sandbox, proxy.server_port)


def test_proxy_record_is_cleared_when_unreachable_and_command_has_no_variables(sandbox):
    with run_proxy(sandbox) as proxy, set_variables(sandbox, proxy.variables):
        sandbox.run_cli("daemon", "start")
    assert not is_proxy_reported(sandbox, proxy.server_port)
