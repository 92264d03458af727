"""Text formats, state files, the directory watcher, and the modules that the start hook imports."""

import json
import sys

import pytest

from coffer.store import text_edits
from coffer.system import state_files
from coffer.system.watcher import DirectoryWatcher


@pytest.mark.parametrize("text", ["", "a\nb\n", "\ufeffa\r\nb\r\n", "a\r\nb\n", "a\nb\r\n"])
def test_text_format_round_trips_when_preserving_mixed_newlines(text):
    text_format = text_edits.detect_text_format(text, preserve_mixed_newlines=True)
    assert text_format.encode_text(text_format.normalize_text(text)) == text.encode()


@pytest.mark.parametrize("content", [None, b"", b"[1", b'["a"]', b"\xff"])
def test_read_json_file_returns_default_when_file_is_missing_or_invalid(tmp_path, content):
    path = tmp_path / "state.json"
    if content is not None:
        path.write_bytes(content)
    assert state_files.read_json_file(path, list[int], "default") == "default"


@pytest.mark.skipif(sys.platform != "linux", reason="Requires inotify.")
def test_watcher_reports_completed_write_once(tmp_path):
    watcher = DirectoryWatcher(enabled=True)
    assert watcher.add_watch(str(tmp_path), "root")
    assert not watcher.add_watch(str(tmp_path / "missing"), "missing")
    (tmp_path / "a.md").write_text("text")
    assert {(event.key, event.name) for event in watcher.read_events()} == {("root", "a.md")}
    assert not watcher.read_events()


def test_start_hook_does_not_import_logging_secret_patterns_or_event_format(sandbox):
    sandbox.create_repo(files={"a": ""})
    sandbox.run_cli("memory", "add", "Totals are rounded.")
    sandbox.run_cli("memory", "rules", "add", "Keep money in cents.")
    sandbox.start_mcp_client().set_handoff(body="Half done.")
    sandbox.env["PYTHONPROFILEIMPORTTIME"] = "1"
    payload = json.dumps({"cwd": str(sandbox.cwd)})
    result = sandbox.run_cli_unchecked("hook", "session-start", "--agent", "claude_code", input=payload)
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "Keep money in cents." in result.stdout
    assert "coffer.store.rule_files" in imported_modules
    store_modules = ("event_files", "secret_names", "secret_syntax", "secret_tokens", "secret_values")
    assert not imported_modules & {"logging", *(f"coffer.store.{name}" for name in store_modules)}
