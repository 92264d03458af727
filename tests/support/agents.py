"""Runs the real Claude Code, Codex and OpenCode, headless, against a scripted model in a loopback-only namespace.

    run = run_agent("codex", home, repo, "What is the port?", make_tool_call_step("coffer__recall", query="port"))
    assert "8443" in run.requests[-1]

Each run has a namespace and a model of its own, so `start_agent` can run several concurrently.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import agents_model

AGENT_BIN_DIRECTORY = Path(__file__).parents[2] / ".tools/agents/node_modules/.bin"
OPENCODE_2_EXECUTABLE = Path(__file__).parents[2] / ".tools/opencode-2/node_modules/.bin/opencode"
AGENTS = ["claude_code", "codex", "opencode"]
INTERRUPT_STEP = {"interrupt": True}
"""A step at which the user presses Ctrl+C."""

_PROVIDER = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{agents_model.URL}/v1", "apiKey": "dummy"}}
_ENV = {
    "DO_NOT_TRACK": "1",
    "ANTHROPIC_BASE_URL": agents_model.URL,
    "ANTHROPIC_API_KEY": "dummy",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "MOCK_KEY": "dummy",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_CONFIG_CONTENT": json.dumps({"model": "mock/m", "provider": {"mock": _PROVIDER | {"models": {"m": {}}}}}),
    "npm_config_offline": "true",
}
_CODEX_OPTIONS = [
    *("-c", "mcp_optional_startup_grace_ms=60000"),  # A loaded machine starts the daemon slowly.
    *("-c", 'model_provider="mock"', "-c", "analytics.enabled=false", "-c"),
    f'model_providers.mock={{name="mock",base_url="{agents_model.URL}/v1",env_key="MOCK_KEY",wire_api="responses"}}',
]
_COMMANDS = {
    "claude_code": ["claude", "-p"],
    "codex": ["codex", *_CODEX_OPTIONS, "exec"],
    "opencode": ["opencode", "run"],
    "opencode_2": [OPENCODE_2_EXECUTABLE, "run", "--standalone"],
}
TRUST_HOOKS_OPTIONS = {
    "claude_code": [],
    "codex": ["--dangerously-bypass-hook-trust"],
    "opencode": [],
    "opencode_2": [],
}
"""The options that simulate a user who has trusted the hooks."""


def make_text_step(text):
    return {"text": text}


def make_tool_call_step(tool, /, **arguments):
    """Return a step that calls `tool`, which is Coffer's or the agent's own. Combine steps with `|`."""
    return {"calls": [[tool, arguments]]}


def require_agents():
    """Skip the test if the agents can't run, or fail it in CI."""
    if not ((AGENT_BIN_DIRECTORY / "claude").exists() and OPENCODE_2_EXECUTABLE.exists()):
        reason = "the agents' programs are not installed: run `make agent-tools`"
    elif not shutil.which("unshare") or subprocess.run(["unshare", "-rn", "true"], capture_output=True).returncode:
        reason = "`unshare -rn` can't make a loopback-only namespace here"
    else:
        return
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@dataclass
class AgentRun:
    process: subprocess.Popen
    directory: Path
    requests: list[str] | None = None
    """Each request that reached the model, as JSON text."""
    output: str = ""

    def wait(self, check=True):
        try:
            self.process.wait(240)
        finally:
            self.process.terminate()
        self.output = (self.directory / "output").read_text()
        lines = (self.directory / "requests").read_bytes().splitlines()
        self.requests = [json.dumps(json.loads(line), ensure_ascii=False) for line in lines]
        shutil.rmtree(self.directory)
        assert not check or self.process.returncode == 0, self.output
        return self


def build_agent_environment(home):
    """Return an environment whose PATH has node but not Coffer, as is common for agents."""
    path = [AGENT_BIN_DIRECTORY, Path(shutil.which("node")).parent, "/usr/bin", "/bin"]
    return _ENV | {"HOME": str(home), "PATH": os.pathsep.join(map(str, path)), "LANG": "C.UTF-8"}


def start_agent(agent, home, cwd, prompt, *steps, options=(), env=None):
    """Start `agent`. `options` precede `prompt` on its command line, and `env` extends its environment."""
    require_agents()
    directory = Path(tempfile.mkdtemp(prefix="coffer-agent-"))
    (directory / "script").write_text(json.dumps(steps))
    (directory / "requests").touch()
    model = [sys.executable, "-P", agents_model.__file__, directory / "script", directory / "requests"]
    with (directory / "output").open("w") as output:
        process = subprocess.Popen(
            ["unshare", "-rn", *model, *_COMMANDS[agent], *options, prompt],
            cwd=cwd,
            env=build_agent_environment(home) | {"PWD": str(cwd)} | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    return AgentRun(process, directory)


def run_agent(agent, home, cwd, prompt, *steps, options=(), env=None, check=True):
    return start_agent(agent, home, cwd, prompt, *steps, options=options, env=env).wait(check)
