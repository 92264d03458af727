import http.server
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.remotes import MANUAL_SYNC_CONFIG, call_operation, read_synced_files, sync_until_converged
from tests.support.sandbox import SAMPLE_STORE_ID, read_directory_tree, wait_until, write_file


@pytest.mark.acceptance("sync-offline")
def test_unreachable_remote_is_reported_and_blocks_no_operation(join_machine, git_server):
    first = join_machine(git_server.url, "[sync]\ninterval_seconds = 1\ntimeout_seconds = 3600\n")
    git_server.mode = "mute"
    connection_count = git_server.connection_count
    first.run_cli("memory", "add", "Written while the link hangs.")
    wait_until(lambda: git_server.connection_count > connection_count)
    agent = first.start_mcp_client()
    agent.remember(text="And one more.")
    agent.set_handoff(body="Nothing waits.")
    assert agent.recall_texts("link hangs")
    assert first.run_cli_json("sync", "status")["state"] == "syncing"

    git_server.mode = "down"
    wait_until(lambda: first.run_cli_json("sync", "status")["state"] == "error")
    status = first.run_cli_json("sync", "status")
    assert (
        status["pending"] >= 3
        and git_server.url in status["error"]
        and git_server.url in first.run_cli("sync", "status")
    )
    [finding] = first.list_doctor_findings("sync")
    assert git_server.url in finding["message"] and finding["fix"] == "coffer sync"
    assert git_server.url in first.run_cli_expect_error("sync")

    git_server.mode = "up"
    wait_until(lambda: first.run_cli_json("sync", "status")["state"] == "ok")
    assert not first.list_doctor_findings("sync")


@pytest.mark.acceptance("sync-offline")
def test_sync_uses_credential_helper_and_never_prompts_or_prints_password(make_sandbox):
    authorization_headers = []

    class UnauthorizedHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            authorization_headers.append(self.headers["Authorization"])
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            self.end_headers()

    sandbox = make_sandbox()
    prompt_marker = make_sandbox().user_home / "asked"
    prompt = write_file(sandbox.user_home / "prompt", f"#!/bin/sh\ntouch {prompt_marker}\n")
    prompt.chmod(0o755)
    sandbox.env |= {"GIT_ASKPASS": str(prompt), "SSH_ASKPASS": str(prompt), "DISPLAY": ":0"}
    sandbox.run_git("config", "--global", "core.askPass", str(prompt))
    with http.server.HTTPServer(("127.0.0.1", 0), UnauthorizedHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}/memory.git"
        sandbox.write_config(f'[sync]\nremote = "http://{address}"\n')
        assert "prompts disabled" in wait_until(lambda: sandbox.run_cli_json("sync", "status").get("error"))

        sandbox.run_git("config", "--global", "credential.helper", "!f() { echo username=me; echo password=pw; }; f")
        assert "Authentication failed" in sandbox.run_cli_expect_error("sync")
        assert "Basic bWU6cHc=" in authorization_headers

        sandbox.write_config(f'[sync]\nremote = "http://me:hunter2@{address}"\n')
        assert (
            "hunter2"
            not in sandbox.run_cli_expect_error("sync")
            + sandbox.run_cli("sync", "status")
            + sandbox.run_cli_unchecked("doctor").stdout
        )
        server.shutdown()
    assert not prompt_marker.exists()


def test_sync_times_out_when_remote_is_unresponsive(join_machine, git_server):
    first = join_machine(git_server.url)
    first.write_config(f'{MANUAL_SYNC_CONFIG}remote = "{git_server.url}"\ntimeout_seconds = 1\n')
    git_server.mode = "mute"
    assert "no answer for 1 seconds" in first.run_cli_expect_error("sync")


@pytest.mark.parametrize("mode", ["cut", "deaf"])
def test_interrupted_push_loses_no_edit_and_restores_no_deletion(join_machine, git_server, mode):
    first, second = join_machine(git_server.url), join_machine(git_server.url)
    rules = (first.project_store / "rules/rules.md").read_text()
    first.run_cli("memory", "rules", "add", "Short-lived.")
    fact_id = first.run_cli_json("memory", "add", "First wording.")["id"]
    git_server.mode = mode
    first.run_cli_expect_error("sync")
    assert git_server.drop_count == 1
    write_file(first.project_store / "rules/rules.md", rules)
    first.run_cli("memory", "edit", fact_id, "Second wording.")
    git_server.mode = "up"
    sync_until_converged(second, first)
    assert (second.project_store / "rules/rules.md").read_text() == rules
    assert second.start_mcp_client().recall_texts("wording") == ["Second wording."]


def test_interrupted_fetch_modifies_no_file(join_machine, git_server):
    first, second = join_machine(git_server.url), join_machine(git_server.url)
    first.run_cli("memory", "add", "On its way.")
    first.run_cli("sync")
    git_server.mode = "cut"
    original_files = read_synced_files(second)
    second.run_cli_expect_error("sync")
    assert git_server.drop_count == 1 and read_synced_files(second) == original_files
    git_server.mode = "up"
    assert (
        second.run_cli_json("sync")["received"]
        and second.start_mcp_client().recall_texts("on its way")[0] == "On its way."
    )


def test_sync_preserves_writes_made_while_git_runs(join_machine, git_server):
    first, second = join_machine(git_server.url), join_machine(git_server.url)
    first.run_cli("memory", "rules", "add", "From the other machine.")
    first.run_cli("sync")
    git_server.mode = "mute"
    connection_count = git_server.connection_count
    with ThreadPoolExecutor() as pool:
        sync_future = pool.submit(call_operation, second, "run_sync")
        wait_until(lambda: git_server.connection_count > connection_count)
        second.run_cli("memory", "rules", "add", "By command.")
        with (second.project_store / "rules/rules.md").open("a") as file:
            file.write("- By hand.\n")
        git_server.mode = "up"
        sync_future.result()
    first.run_cli("sync")
    assert all(
        rule in first.run_cli("memory", "rules") for rule in ("From the other machine.", "By command.", "By hand.")
    )


@pytest.mark.acceptance("sync-stays-inside")
def test_sync_ignores_symlinks_and_path_traversal_from_remote(join_machine, make_sandbox, remote):
    first = join_machine()
    external_directory = make_sandbox().user_home / "outside"
    write_file(external_directory / "secret.md", "The secret word is xylophone.\n")

    def run_git(*arguments, stdin=""):
        result = subprocess.run(
            ["git", "-C", remote, *arguments], env=first.env, input=stdin.encode(), capture_output=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.decode().strip()

    def create_tree(*entries, base_tree=None):
        names = {name for *_, name in entries}
        retained_lines = [
            line
            for line in (run_git("ls-tree", base_tree).split("\n") if base_tree else ())
            if line.split("\t")[1] not in names
        ]
        object_types = {"040000": "tree", "160000": "commit"}
        new_lines = [
            f"{mode} {object_types.get(mode, 'blob')} {object_id}\t{name}" for mode, object_id, name in entries
        ]
        return run_git("mktree", "--missing", stdin="\n".join([*retained_lines, *new_lines]) + "\n")

    def create_blob(text):
        return run_git("hash-object", "-w", "--stdin", stdin=str(text))

    def commit_to_remote(*entries):
        root = create_tree(
            ("040000", create_tree(*entries, base_tree="HEAD:global"), "global"),
            ("040000", note_tree, ".."),
            base_tree="HEAD",
        )
        run_git("update-ref", "HEAD", run_git("commit-tree", root, "-p", "HEAD", "-m", "Odd things"))

    note_tree = traversal_tree = create_tree(("100644", create_blob("Planted.\n"), "planted.md"))
    for _ in range(4):
        traversal_tree = create_tree(("040000", traversal_tree, ".."))
    knowledge = create_tree(
        ("120000", create_blob(external_directory / "secret.md"), "leak.md"),
        ("120000", create_blob(external_directory), "door"),
        ("160000", "1" * 40, "module.md"),
        ("040000", traversal_tree, ".."),
        ("040000", note_tree, ".git"),
        ("100644", create_blob("Too long a name.\n"), "n" * 300 + ".md"),
        ("100755", create_blob("An honest note.\n"), "honest.md"),
    )
    commit_to_remote(("040000", knowledge, "knowledge"), ("120000", create_blob(external_directory), "journal"))
    first.run_cli("sync")
    commit_to_remote(("040000", create_tree(("040000", note_tree, "door"), base_tree=knowledge), "knowledge"))
    (first.global_store / "knowledge/door").symlink_to(external_directory)
    (first.global_store / "knowledge/mine.md").symlink_to(external_directory / "secret.md")
    first.run_cli("sync")

    assert (first.global_store / "knowledge/honest.md").stat().st_mode & 0o777 == 0o600
    assert sorted(path.name for path in (first.home / "memory").rglob("*") if path.is_symlink()) == ["door", "mine.md"]
    assert read_directory_tree(external_directory) == {"secret.md": b"The secret word is xylophone.\n"}
    assert not list(first.user_home.rglob("planted.md")) and not (first.user_home.parent / "planted.md").exists()
    assert "xylophone" not in run_git("log", "-p")
    assert (
        "link" in first.run_cli_json("sync", "status")["skipped"][str(first.global_store / "knowledge/door/planted.md")]
    )
    assert (first.home / "memory/projects" / SAMPLE_STORE_ID / "knowledge/testing.md").exists()
