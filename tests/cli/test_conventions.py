"""The conventions that apply to every command."""

import json
import os
import pty
import random
import re
import subprocess
from contextlib import suppress

import click
import pytest

from tests.bench.measure import generate_sentence
from tests.support.commands import extract_examples, walk_commands
from tests.support.sandbox import COFFER_EXECUTABLE, write_file

# These print no data: they serve a protocol, print a script, or only report their actions.
COMMANDS_WITHOUT_JSON = {"mcp", "lsp", "hook", "completion", "daemon stop", "setup", "uninstall", "agent native-memory"}


def run_cli_in_terminal(sandbox, *args):
    controller, terminal = pty.openpty()
    env = sandbox.env | {"TERM": "xterm"}
    output = b""
    with subprocess.Popen(
        [COFFER_EXECUTABLE, *args], cwd=sandbox.cwd, env=env, stdin=terminal, stdout=terminal, stderr=terminal
    ):
        os.close(terminal)
        with suppress(OSError):
            while data := os.read(controller, 2**16):
                output += data
    os.close(controller)
    return output.decode()


@pytest.mark.acceptance("cli-conventions")
@pytest.mark.parametrize("context", [*walk_commands()], ids=lambda context: context.command_path)
def test_command_has_help_example_and_json_option(context):
    name = context.command_path.removeprefix("coffer").strip()
    assert "Example: " in context.get_help()
    assert any(context.command_path in example for example in extract_examples(context.command))
    if not isinstance(context.command, click.Group):
        assert ("--json" in context.get_help()) == (name not in COMMANDS_WITHOUT_JSON)


@pytest.mark.acceptance("cli-conventions")
def test_json_output_matches_mcp_reply(sandbox):
    sandbox.install_sample_store()
    agent = sandbox.start_mcp_client()
    assert sandbox.run_cli_json("memory", "recall", "release") == agent.recall(query="release")
    assert sandbox.run_cli_json("memory", "add", "A fact.").keys() == agent.remember(text="Another.").keys()
    assert sandbox.run_cli_json("memory", "list").keys() == agent.list_memory().keys()


@pytest.mark.acceptance("cli-conventions")
def test_errors_are_written_to_stderr_with_cause(sandbox):
    for args, cause in [
        (["memory", "get", "nothing"], "no fact with the id"),
        (["memory", "recall", "a", "-k", "21"], "1<=x<=20"),
        (["memory", "add", os.fsdecode(b"caf\xe9"), "--scope", "global"], "UTF-8"),
        (["remember"], "No such command"),
    ]:
        assert cause in sandbox.run_cli_expect_error(*args)
        assert sandbox.run_cli_unchecked(*args).stdout == ""
    sandbox.write_config("max_fact_chars = 'many'")
    assert re.search(
        r"config.toml: .*max_fact_chars", sandbox.run_cli_expect_error("memory", "add", "A fact.", "--scope", "global")
    )
    sandbox.write_config("[embedding")
    assert "config.toml is not valid TOML" in sandbox.run_cli_expect_error("memory", "recall", "anything")


@pytest.mark.acceptance("cli-conventions")
def test_terminal_output_escapes_stored_control_characters(sandbox):
    sandbox.create_repo()
    text = "Walrus \x1b]0;owned\x07 \x9b2J \rover \u202eesrever"
    fact_id = sandbox.run_cli_json("memory", "add", text)["id"]
    sandbox.start_mcp_client().set_handoff(body=text)
    for command in (["rules", "add"], ["journal", "add"], ["label"]):
        sandbox.run_cli("memory", *command, text)
    write_file(sandbox.get_store_directory() / "knowledge/\x1b]0;owned\x07.md", b"\xff")
    commands = ["memory recall walrus", "memory list", f"memory get {fact_id}", "memory rules", "memory journal"]
    for command in [*commands, "memory handoff", "memory stores", "doctor", f"memory get {fact_id} --json"]:
        output = re.sub(r"\x1b\[\d*m|\r\n", "", run_cli_in_terminal(sandbox, *command.split()))
        assert "owned" in output and not re.search("[\x00-\x1f\x7f-\x9f\u202e]", output), command
    assert json.loads(output)["text"] == text


@pytest.mark.acceptance("cli-conventions")
def test_reindex_shows_progress_only_in_terminal(sandbox, model_directory):
    sandbox.use_model(model_directory)
    rng = random.Random(0)
    for index in range(600):
        write_file(sandbox.global_store / f"knowledge/inbox/{index}.md", generate_sentence(rng))
    assert re.search(r"(Reading files|Embedding).*/\d+", run_cli_in_terminal(sandbox, "reindex", "--wait"))
    assert sandbox.run_cli_unchecked("reindex", "--wait").stderr == ""


def test_output_escapes_characters_when_encoding_lacks_them(sandbox):
    sandbox.install_sample_store()
    sandbox.env["PYTHONIOENCODING"] = "latin-1"
    assert "\\u652f\\u4ed8" in sandbox.run_cli("memory", "list")


def test_bash_completes_commands_and_options(sandbox):
    def get_completions(line):
        words = f"COMP_WORDS=({line}); COMP_CWORD={len(line.split()) - 1}"
        script = f'eval "$(coffer completion bash)"; {words}; _coffer_completion coffer; echo "${{COMPREPLY[@]}}"'
        return subprocess.run(["bash", "-c", script], env=sandbox.env, capture_output=True, text=True).stdout.split()

    assert get_completions("coffer mem") == ["memory"]
    assert get_completions("coffer memory rec") == ["recall"]
    assert get_completions("coffer memory recall --scope g") == ["global"]
