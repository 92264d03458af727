"""Tests that setup, uninstall and the native memory switch preserve the rest of the agents' config files."""

import json
import stat
import subprocess
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coffer.agents.config_files import jsonc_edit
from coffer.agents.config_files.document import ABSENT, ConfigDocument
from tests.support.sandbox import COFFER_EXECUTABLE, read_directory_tree, write_file

AGENTS = ["claude_code", "codex", "opencode"]
USER_HOOK = {"matcher": "startup", "hooks": [{"type": "command", "command": "echo mine"}]}
CONFIGS = {
    ".claude.json": '{"numStartups":3,"mcpServers":{"other":{"command":"x"}},"n":1.50}',
    ".claude/settings.json": "\ufeff"
    + json.dumps({"permissions": {"allow": ["Bash(ls)"]}, "hooks": {"SessionStart": [USER_HOOK]}}, indent="\t").replace(
        "\n", "\r\n"
    ),
    ".codex/config.toml": '# Mine.\nmodel = "m" # Why.\n\n[mcp_servers.b]\nurl = "x"\n\n# On.\n[features]\na = true',
    ".codex/hooks.json": '{\n  "hooks": {}\n}\n',
    ".config/opencode/opencode.jsonc": '{\n  // Mine.\n  "mcp": {\n    "b": {"url": "http://x"}, // B.\n  },\n}\n',
}


@pytest.fixture
def sandbox(sandbox):
    sandbox.env["HF_HUB_OFFLINE"] = "1"
    return sandbox


def write_agent_configs(sandbox, configs=CONFIGS):
    for name, text in configs.items():
        write_file(sandbox.user_home / name, text)
    return read_user_files(sandbox)


def read_user_files(sandbox):
    return {
        name: content
        for name, content in read_directory_tree(sandbox.user_home).items()
        if not name.startswith((".coffer/", ".cache/"))
    }


def exclude_backups(files):
    return {name: content for name, content in files.items() if not name.endswith(".bak")}


def parse_config(sandbox, name):
    text = (sandbox.user_home / name).read_text("utf-8-sig")
    return tomllib.loads(text) if name.endswith(".toml") else jsonc_edit.parse_document(text)


def is_subsequence(subsequence, sequence):
    remaining = iter(sequence)
    return all(byte in remaining for byte in subsequence)


@pytest.mark.acceptance("setup-keeps-config")
def test_setup_preserves_existing_config_and_is_idempotent(sandbox):
    write_agent_configs(sandbox)
    settings = sandbox.user_home / ".claude/settings.json"
    settings.symlink_to(link_target := settings.rename(sandbox.user_home / "dotfiles.json"))
    link_target.chmod(0o640)
    write_file(sandbox.user_home / ".claude.json.bak", "the user's own backup")
    original_files = read_user_files(sandbox)
    assert str(settings) in sandbox.run_cli("setup", "--dry-run")
    assert "--yes" in sandbox.run_cli_expect_error("setup")
    assert read_user_files(sandbox) == original_files and not sandbox.home.exists()

    inode = link_target.stat().st_ino
    sandbox.run_cli("setup", "--yes")
    modified_files = read_user_files(sandbox)
    for name in CONFIGS:
        assert b"coffer" in modified_files[name] and is_subsequence(original_files[name], modified_files[name]), name
        assert modified_files[f"{name}-2.bak" if name == ".claude.json" else f"{name}.bak"] == original_files[name]
    assert modified_files[".claude.json.bak"] == b"the user's own backup"
    assert settings.is_symlink() and stat.S_IMODE(link_target.stat().st_mode) == 0o640
    assert link_target.stat().st_ino != inode, "expected the file to be replaced by a rename"
    assert parse_config(sandbox, ".claude/settings.json")["hooks"]["SessionStart"][0] == USER_HOOK
    assert b"\n" not in modified_files[".claude/settings.json"].replace(b"\r\n", b"")
    assert parse_config(sandbox, ".claude.json")["mcpServers"]["coffer"]["command"] == COFFER_EXECUTABLE
    assert parse_config(sandbox, ".coffer/config.toml")["agents"]["codex"] == {
        "folder": str(sandbox.user_home / ".codex")
    }
    assert "scaffolding" in (sandbox.global_store / "rules/magic-words.md").read_text()
    audited_paths = [record["file"] for record in sandbox.read_log_records("audit") if record["action"] == "setup"]
    assert {str(sandbox.user_home / name) for name in CONFIGS} <= set(audited_paths)

    records = sandbox.read_log_records("audit")
    assert sandbox.run_cli("setup", "--yes").count("nothing to change") == 3
    assert (read_user_files(sandbox), sandbox.read_log_records("audit")) == (modified_files, records)

    for invalid_text, cause in (
        ('{"hooks": ', "line 2"),
        ('{"hooks": []}', "hooks is not a table"),
        ("[]", "not a table"),
    ):
        link_target.write_text(invalid_text)
        error = sandbox.run_cli_expect_error("setup", "--yes")
        assert str(settings) in error and cause in error and link_target.read_text() == invalid_text
    assert str(settings) in sandbox.list_doctor_findings("agents")[0]["message"]


@pytest.mark.acceptance("uninstall-restores")
def test_uninstall_restores_config_and_preserves_later_edits(sandbox):
    original_files = write_agent_configs(sandbox)
    sandbox.run_cli("setup", *AGENTS, "nvim", "--yes")
    assert list(sandbox.user_home.glob(".local/share/nvim/**/coffer.lua"))
    sandbox.run_cli("memory", "add", "Kept.", "--scope", "global")
    sandbox.run_cli("uninstall", "--yes")
    assert exclude_backups(read_user_files(sandbox)) == original_files
    assert sandbox.run_cli_json("memory", "list")["total"] == 1

    sandbox.run_cli("setup", "--yes")
    settings = parse_config(sandbox, ".claude/settings.json")
    settings["permissions"]["allow"].append("Read")
    settings["hooks"]["SessionEnd"][0]["hooks"].append(added_hook := {"type": "command", "command": "echo bye"})
    write_file(sandbox.user_home / ".claude/settings.json", json.dumps(settings))
    toml_path = sandbox.user_home / ".codex/config.toml"
    appended_text = '\n\n# Added since.\n[projects."/x"]\ntrust_level = "trusted"\n'
    toml_path.write_text(toml_path.read_text() + appended_text)
    sandbox.run_cli("uninstall", "--yes")
    assert parse_config(sandbox, ".claude/settings.json") == {
        "permissions": {"allow": ["Bash(ls)", "Read"]},
        "hooks": {"SessionStart": [USER_HOOK], "SessionEnd": [{"hooks": [added_hook]}]},
    }
    assert toml_path.read_text() == CONFIGS[".codex/config.toml"] + appended_text


@pytest.mark.parametrize(
    "configs",
    [
        {},
        {".codex/config.toml": 'mcp_servers = { other = { command = "x" } }\n'},
        {".codex/config.toml": 'mcp_servers.other.command = "x"\nfeatures.memories = true\n'},
        {".codex/config.toml": '[mcp_servers.coffer]\ncommand = "old" # Mine.\nstartup_timeout_sec = 9\n\n[x]\n'},
        {".codex/config.toml": "[mcp_servers]\n\n[features]\n# Later.\n"},
        {".claude/settings.json": '{"permissions": {"allow": ["mcp__coffer"]}}'},
        {".claude/settings.json": '{"hooks":{"SessionEnd":[{"hooks":[{"command":"a; coffer hook session-end"}]}]}}'},
    ],
)
def test_uninstall_reverts_setup_with_custom_home(sandbox, configs):
    sandbox.env["COFFER_HOME"] = str(sandbox.user_home / ".coffer/it's $here")
    original_files = write_agent_configs(sandbox, configs)
    sandbox.run_cli("setup", *AGENTS, "--yes")
    sandbox.run_cli("agent", "native-memory", "codex", "off")
    assert parse_config(sandbox, ".codex/config.toml")["mcp_servers"]["coffer"]["env"] == {
        "COFFER_HOME": sandbox.env["COFFER_HOME"]
    }
    command = parse_config(sandbox, ".codex/hooks.json")["hooks"]["SessionStart"][0]["hooks"][0]["command"]
    hook_result = subprocess.run(
        command, shell=True, env={"HOME": sandbox.user_home}, input=b"{}", capture_output=True, cwd=sandbox.user_home
    )
    assert b"scaffolding" in hook_result.stdout
    sandbox.run_cli("uninstall", "--yes")
    assert exclude_backups(read_user_files(sandbox)) == original_files


def test_uninstall_removes_entries_without_undo_records(sandbox):
    write_agent_configs(sandbox)
    sandbox.run_cli("setup", "--yes")
    for record in sandbox.home.glob("state/setup-*.json"):
        record.unlink()
    sandbox.run_cli("uninstall", "--yes")
    assert not any(b"coffer" in content for content in exclude_backups(read_user_files(sandbox)).values())


def test_setup_rejects_read_only_file_and_unmanaged_plugin(sandbox):
    original_files = write_agent_configs(
        sandbox, {".codex/config.toml": "", ".config/opencode/plugins/coffer.js": "// Mine.\n"}
    )
    (sandbox.user_home / ".codex/config.toml").chmod(0o444)
    error = sandbox.run_cli_expect_error("setup", "codex", "opencode", "--yes")
    assert "config.toml is read-only" in error and "coffer.js is not Coffer's" in error
    assert read_user_files(sandbox) == original_files


@pytest.mark.acceptance("native-memory-switch")
def test_native_memory_is_disabled_and_restored(sandbox):
    memory_files = {
        ".claude/CLAUDE.md": "Mine.",
        ".codex/AGENTS.md": "Mine.",
        ".claude/projects/-x/memory/MEMORY.md": "Mine.",
    }
    toml = "[features]\nmemories = true  # On, please.\n"
    original_files = write_agent_configs(
        sandbox, memory_files | {".claude/settings.json": '{\n  "model": "m"\n}\n', ".codex/config.toml": toml}
    )
    sandbox.run_cli("setup", "claude_code", "codex", "--yes")
    files_after_setup = exclude_backups(read_user_files(sandbox))
    assert "autoMemoryEnabled" not in parse_config(sandbox, ".claude/settings.json")
    assert parse_config(sandbox, ".codex/config.toml")["features"]["memories"] is True
    assert all(files_after_setup[name] == b"Mine." for name in memory_files)

    def set_native_memory(action):
        for agent in ("claude_code", "codex"):
            sandbox.run_cli("agent", "native-memory", agent, action)

    set_native_memory("off")
    set_native_memory("off")
    codex = parse_config(sandbox, ".codex/config.toml")
    assert parse_config(sandbox, ".claude/settings.json")["autoMemoryEnabled"] is False
    assert codex["features"]["memories"] is codex["memories"]["generate_memories"] is False
    set_native_memory("restore")
    assert exclude_backups(read_user_files(sandbox)) == files_after_setup
    set_native_memory("off")
    sandbox.run_cli("uninstall", "--yes")
    assert exclude_backups(read_user_files(sandbox)) == original_files
    assert "no memory of its own" in sandbox.run_cli_expect_error("agent", "native-memory", "opencode", "off")


_KEYS = st.text('ab"/,]} \\é', max_size=3)
_VALUES = st.recursive(
    st.none() | st.integers() | _KEYS,
    lambda children: st.lists(children, max_size=3) | st.dictionaries(_KEYS, children),
)
_TOKEN_SEPARATORS = st.sampled_from(["", " ", "\n", "\n  ", " /* , ] */ ", ' // "}\n'])


@given(content=st.dictionaries(_KEYS, _VALUES, max_size=4), value=_VALUES, draws=st.data())
def test_jsonc_edit_preserves_other_content_for_any_document(tmp_path_factory, content, value, draws):
    tokens = json.JSONEncoder(separators=(",", ":"), indent=0).iterencode(content)
    text = "".join(token.replace("\n", "") + draws.draw(_TOKEN_SEPARATORS) for token in tokens)
    document = ConfigDocument(write_file(tmp_path_factory.mktemp("config") / "a.jsonc", text))
    document.set_value(("new", "inner"), value)
    assert jsonc_edit.parse_document(document.text) == content | {"new": {"inner": value}}
    assert is_subsequence(text, document.text)
    document.set_value(("new",), ABSENT)
    assert "".join(document.text.split()) == "".join(text.split())
    for key in draws.draw(st.permutations([*content])):
        document.set_value((key,), ABSENT)
        del content[key]
        assert jsonc_edit.parse_document(document.text) == content
