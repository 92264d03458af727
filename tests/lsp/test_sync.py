from pathlib import Path

from tests.support.sandbox import write_file


def test_sidebar_shows_sync_status_clash_and_error(make_sandbox):
    local = make_sandbox()
    peer = make_sandbox()
    local.run_git("init", "-q", "--bare", remote := local.user_home / "remote.git")
    editor = local.start_lsp_client()
    editor.execute_named_command("sync-status")
    assert "coffer sync init" in editor.wait_for_message("window/showMessage")["message"]
    for machine, text in ((peer, "Theirs."), (local, "Ours.")):
        write_file(machine.global_store / "knowledge/inbox/same.md", text)
        machine.run_cli("sync", "init", remote, "--yes")

    def get_sync_node():
        return editor.get_tree_nodes()[-1]

    assert get_sync_node()["label"] == "Sync" and get_sync_node()["description"].endswith("1 to reconcile")
    [clash] = editor.get_tree_nodes("Sync")
    [diagnostic] = editor.wait_for_diagnostics(path := Path(clash["path"]), "sync-clash")
    editor.execute_command(editor.get_code_actions(path, diagnostic["range"])["Compare the two versions"]["command"])
    diff = editor.wait_for_message("coffer/showDiff")
    assert {Path.from_uri(diff[side]).read_text() for side in ("before", "after")} == {"Ours.", "Theirs."}
    editor.execute_command(editor.get_code_actions(path, diagnostic["range"])["Delete this fact"]["command"])
    editor.execute_named_command("sync")
    editor.wait_for_status("Synced")
    assert "reconcile" not in get_sync_node()["description"] and "color" not in get_sync_node()

    remote.rename(local.user_home / "moved.git")
    local.run_cli_expect_error("sync")
    assert get_sync_node()["color"] == "error" and "remote.git" in editor.get_tree_nodes("Sync")[0]["tooltip"]
