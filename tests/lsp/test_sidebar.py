"""The identity of sidebar nodes, and failures of background refreshes."""

import shutil

import pytest

from tests.support.lsp import LspError
from tests.support.sandbox import wait_until, write_file


@pytest.mark.acceptance("editor-row-target")
def test_node_keys_are_unique_and_stable_after_insertion(sandbox):
    path = write_file(sandbox.global_store / "rules/rules.md", "- Use tabs.\n- Squash commits.\n- Use tabs.\n")
    editor = sandbox.start_lsp_client()
    keys = {node["key"]: node["label"] for node in editor.get_tree_nodes("global", "Rules")}
    write_file(path, "- Sign commits.\n" + path.read_text())
    new_keys = {node["key"]: node["label"] for node in editor.get_tree_nodes("global", "Rules")}
    assert len(new_keys) == len(keys) + 1 and keys.items() < new_keys.items()


@pytest.mark.acceptance("editor-row-target")
@pytest.mark.parametrize("name", ["delete", "move", "to-rule", "accept-rule", "decline-rule", "keep-version"])
def test_command_for_missing_node_fails_without_using_open_file(sandbox, name):
    open_file = write_file(sandbox.global_store / "knowledge/inbox/open.md", "The open memory.")
    editor = sandbox.start_lsp_client()
    editor.open_document(open_file)
    with pytest.raises(LspError):
        editor.execute_named_command(name, id=str(open_file.with_name("missing.md")), uri=open_file.as_uri())
    assert open_file.read_text() == "The open memory."
    assert not [message for message in editor.received if message["method"] == "coffer/pick"]


def test_failed_refresh_logs_one_line(sandbox):
    sandbox.start_mcp_client(blog := sandbox.create_repo("blog")).remember(text="Posts are short.")
    store = sandbox.get_store_directory(blog)
    editor = sandbox.start_lsp_client(workspace_folders=[])
    editor.open_document(uri := f"coffer:/project-{store.name}/knowledge.md")
    shutil.rmtree(store)

    def list_log_lines():
        return [line for line in (sandbox.home / "state/daemon.log").read_text().splitlines() if uri in line]

    editor.notify("coffer/focused", {})
    wait_until(list_log_lines)
    for _ in range(2):
        editor.received.clear()
        editor.notify("coffer/focused", {})
        editor.wait_for_message("coffer/changed")
    assert len(list_log_lines()) == 1
