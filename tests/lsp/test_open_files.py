"""Commands on files with unsaved text, in a client that has no plug-in to save them."""

import os
import time
from pathlib import Path

import pytest

from tests.support.lsp import STANDARD_CAPABILITIES, LspError
from tests.support.sandbox import write_file

pytestmark = pytest.mark.acceptance("editor-unsaved-text")


@pytest.fixture
def note(sandbox):
    sandbox.create_repo()
    sandbox.start_mcp_client().remember(text="Prices include tax.")
    return write_file(sandbox.get_store_directory() / "knowledge/inbox/ports.md", "\ufeffPort 8443\r\n")


def test_move_uses_unsaved_text_and_shows_new_file(sandbox, note):
    editor = sandbox.start_lsp_client(capabilities=STANDARD_CAPABILITIES)
    editor.open_document(note)
    editor.change_document(note, "Port 9443\r\n")
    new_path = Path(editor.execute_named_command("move", uri=note.as_uri())["path"])
    assert (new_path.read_bytes(), note.exists()) == ("\ufeffPort 9443\r\n".encode(), False)
    assert editor.wait_for_show_document()[0] == new_path.as_uri()


def test_to_rule_uses_unsaved_text_when_given_an_id(sandbox, note):
    editor = sandbox.start_lsp_client(capabilities=STANDARD_CAPABILITIES)
    editor.open_document(note)
    editor.change_document(note, "Use port 9443.\r\n")
    editor.execute_named_command("to-rule", id=str(note))
    assert sandbox.run_cli_json("memory", "rules")["text"].endswith("- Use port 9443.")


def test_move_never_overwrites_a_newer_file_with_older_editor_text(sandbox, note):
    editor = sandbox.start_lsp_client(capabilities=STANDARD_CAPABILITIES)
    editor.open_document(note)
    editor.change_document(note, "Port 9443\r\n")
    os.utime(write_file(note, "Port 7000\n"), (time.time() + 60,) * 2)
    with pytest.raises(LspError) as error:
        editor.execute_named_command("move", uri=note.as_uri())
    assert (error.value.data["code"], note.read_text()) == ("UNSAVED_TEXT", "Port 7000\n")

    editor.open_document(note, "Port 8443\r\n")  # Outdated, but not edited.
    assert editor.execute_named_command("move", uri=note.as_uri())["text"] == "Port 7000"
