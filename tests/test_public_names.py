"""Snapshots of the names that programs and stored files depend on. `UPDATE_SNAPSHOTS=1` rewrites them."""

import json
import os
import re
from pathlib import Path

from tests.support.agents_files import make_user_row, write_claude_transcript
from tests.support.commands import walk_commands
from tests.support.rest import RestClient
from tests.support.sandbox import wait_until, write_file

SNAPSHOT_DIRECTORY = Path(__file__).with_name("snapshots")
# Keys and file names that are ids, hashes, paths or dates.
VARIABLE_NAME = re.compile(r"^/.*|.*\.md$|[0-9A-Z]{26}|[0-9a-f]{16,}|\d{4}-\d\d-\d\d|thread-1")


def assert_matches_snapshot(name, actual):
    path, text = SNAPSHOT_DIRECTORY / f"{name}.json", json.dumps(actual, indent=1, sort_keys=True) + "\n"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        write_file(path, text)
    assert text == path.read_text()


def remove_prose(value):
    """Return `value` without the descriptions and summaries of a JSON schema or an OpenAPI document."""
    if isinstance(value, list):
        return [remove_prose(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: remove_prose(item)
        for key, item in value.items()
        if not (key in ("description", "summary") and isinstance(item, str))
    }


def iter_key_paths(value, prefix=""):
    for key, item in value.items() if isinstance(value, dict) else ():
        path = f"{prefix}.{VARIABLE_NAME.sub('*', key)}"
        yield path
        yield from iter_key_paths(item, path)
    for item in value if isinstance(value, list) else ():
        yield from iter_key_paths(item, f"{prefix}[]")


def describe_parameter(parameter):
    info = parameter.to_info_dict()
    names = "/".join(info["opts"] + info["secondary_opts"])
    return f"{names} {info['type'].get('choices', info['type']['name'])} default={info['default']!r}"


def test_mcp_tools_match_snapshot(sandbox):
    agent = sandbox.start_mcp_client()
    tools = agent.request("tools/list", {})["tools"]
    assert_matches_snapshot("mcp", {"instructions": agent.initialize_result["instructions"], "tools": tools})


def test_openapi_document_matches_snapshot(sandbox):
    rest = RestClient(sandbox)
    document = rest.get("/openapi.json")
    rest.close()
    assert_matches_snapshot("openapi", remove_prose({key: document[key] for key in ("paths", "components")}))


def test_commands_and_options_match_snapshot():
    commands = {
        context.command_path: [describe_parameter(parameter) for parameter in context.command.params]
        for context in walk_commands()
    }
    assert_matches_snapshot("cli", commands)


def test_lsp_capabilities_match_snapshot(sandbox):
    capabilities = sandbox.start_lsp_client().capabilities
    capabilities["executeCommandProvider"]["commands"].sort()
    assert_matches_snapshot("lsp", capabilities)


def test_state_files_match_snapshot(sandbox):
    sandbox.env["HF_HUB_OFFLINE"] = "1"
    sandbox.create_repo(files={"notes/a.md": "Deploys go out on Tuesdays."})
    sandbox.run_cli("setup", "claude_code", "--yes")
    write_claude_transcript(sandbox, "thread-1", make_user_row("That is scaffolding."))
    sandbox.start_mcp_client().call_tool(
        "coffer__remember", {"text": "Keep money in cents."}, meta={"claudecode/toolUseId": "call-1"}
    )
    sandbox.run_cli("import", "markdown", "notes")
    sandbox.run_cli("memory", "delete", sandbox.run_cli_json("memory", "add", "The cart test is flaky.")["id"])
    sandbox.run_cli("reindex", "--wait")
    sandbox.run_cli("events", "list")
    sandbox.run_git("init", "-q", "--bare", sandbox.user_home / "remote.git")
    sandbox.run_cli("sync", "init", sandbox.user_home / "remote.git", "--yes")
    state_directory = sandbox.home / "state"
    wait_until((state_directory / "event-scopes.json").exists)
    sandbox.run_cli("daemon", "stop")

    key_paths = {}
    for path in state_directory.rglob("*.json"):
        name = VARIABLE_NAME.sub("*", str(path.relative_to(state_directory)))
        key_paths[name] = sorted({*key_paths.get(name, ()), *iter_key_paths(json.loads(path.read_text()))})
    for log in ("audit", "calls", "usage"):
        key_paths[f"{log}.jsonl"] = sorted(set(iter_key_paths(sandbox.read_log_records(log))))
    assert_matches_snapshot("state", key_paths)
