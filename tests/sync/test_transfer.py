import shutil

import pytest

from tests.support.remotes import MANUAL_SYNC_CONFIG, create_bare_remote, read_synced_files, sync_until_converged
from tests.support.sandbox import SAMPLE_REMOTE, wait_until, write_file


def list_remote_paths(sandbox, remote):
    return sandbox.run_git("-C", str(remote), "ls-tree", "-r", "--name-only", "HEAD").splitlines()


def mark_event(sandbox, summary):
    return sandbox.start_mcp_client().mark_event(type="aha", summary=summary)["id"]


@pytest.mark.acceptance("sync-two-machines")
@pytest.mark.parametrize("transport", ["path", "daemon"])
def test_sync_transfers_all_lanes_and_excludes_other_files(join_machine, remote, git_server, transport):
    url = remote if transport == "path" else git_server.url
    first, second = join_machine(url), join_machine(url)
    fact_id = first.start_mcp_client().remember(text="Staging listens on port 8443.")["id"]
    first.start_mcp_client().set_handoff(body="Next: the coupon tests.")
    first.run_cli("memory", "rules", "add", "Never push on Fridays.")
    first.run_cli("memory", "journal", "add", "The deploy failed twice.")
    first.run_cli("memory", "label", "Web shop")
    event_id = mark_event(first, "The cache was the cause.")
    old_repo = first.create_repo("old")
    first.run_cli("memory", "add", "The old name was Bazaar.", cwd=old_repo)
    alias = first.get_store_directory(old_repo).name
    first.run_cli("memory", "merge", "old", ".")
    write_file(first.home / "state/model.key", "sk-private")
    write_file(first.project_store / ".env", "private")
    sync_until_converged(first, second)

    assert read_synced_files(second) == {
        name: content
        for name, content in read_synced_files(first).items()
        if not name.endswith((".env", "MEMORY.md", "d-note.md"))
    }
    assert second.start_mcp_client().recall_texts("which port has staging")[0] == "Staging listens on port 8443."
    assert second.start_mcp_client().resume()["body"] == "Next: the coupon tests."
    assert "Never push on Fridays." in second.run_cli("memory", "rules")
    assert "The deploy failed twice." in second.run_cli("memory", "journal")
    assert event_id in second.run_cli("events", "list", "--json")
    assert (
        second.run_cli_json("memory", "get", "releasing")["title"]
        == first.run_cli_json("memory", "get", "releasing")["title"]
    )
    assert (second.project_store / "superseded/releasing-20260621T172005.md").exists()
    [_, store] = second.run_cli_json("memory", "stores")["stores"]
    assert (store["label"], store["merged_identities"]) == ("Web shop", [alias])
    remote_paths = list_remote_paths(first, remote)
    assert all(name.startswith(("global/", "projects/")) for name in remote_paths)
    assert not [name for name in remote_paths if name.endswith(("INDEX.md", "consolidation-log.md", ".env", ".key"))]
    assert "releasing.md" in (second.project_store / "knowledge/INDEX.md").read_text()

    second.run_cli("memory", "delete", fact_id)
    second.run_cli("memory", "label", "")
    assert second.run_cli_json("sync")["sent"] == 2
    assert first.run_cli_json("sync")["received"] == 2
    assert "no fact" in first.run_cli_expect_error("memory", "get", fact_id)
    assert first.run_cli_json("memory", "stores")["stores"][1]["label"] is None


@pytest.mark.acceptance("sync-first-join")
def test_first_sync_merges_existing_memories_of_both_machines(make_sandbox, remote):
    first, second = make_sandbox(), make_sandbox()
    for sandbox, name in ((first, "alpha"), (second, "beta")):
        sandbox.write_config(f'owner = "{name}@example.com"\n{MANUAL_SYNC_CONFIG}')
        sandbox.create_repo("shop", SAMPLE_REMOTE)
        sandbox.run_cli("memory", "add", f"Fact {name}.")
        for rule in ("Both have this.", f"Rule {name}."):
            sandbox.run_cli("memory", "rules", "add", rule)
        sandbox.run_cli("memory", "journal", "add", f"Entry {name}.")
        write_file(
            sandbox.get_store_directory() / "knowledge/deploys.md", f"# Deploys\n\nShared line.\n\nLine {name}.\n"
        )
        mark_event(sandbox, f"Insight {name}.")
        output = sandbox.run_cli("sync", "init", remote, "--yes")
        assert "2  facts and topics" in output and "1  events" in output and "quote your conversations" in output
    sync_until_converged(first, second)

    assert read_synced_files(first) == read_synced_files(second)
    for sandbox in (first, second):
        assert sandbox.run_cli_json("memory", "list")["total"] == 3
        rules = sorted(rule["text"] for rule in sandbox.run_cli_json("memory", "rules")["rules"])
        assert rules == ["Both have this.", "Rule alpha.", "Rule beta."]
        assert sandbox.run_cli_json("memory", "journal")["total"] == 2
        lines = sandbox.run_cli_json("memory", "get", "deploys")["text"].split("\n")
        assert sorted(filter(None, lines)) == ["# Deploys", "Line alpha.", "Line beta.", "Shared line."]
        assert [event["owner"] for event in sandbox.run_cli_json("events", "list")["events"]] == [
            "alpha@example.com"
        ] * 2
        assert not sandbox.list_doctor_findings("files") and not sandbox.list_doctor_findings("sync")


@pytest.mark.acceptance("sync-first-join")
def test_sync_excludes_events_when_disabled(make_sandbox, remote):
    first, second = make_sandbox(), make_sandbox()
    for sandbox in (first, second):
        sandbox.write_config(MANUAL_SYNC_CONFIG)
    first_event_id = mark_event(first, "Mine.")
    second_event_id = mark_event(second, "Theirs.")
    assert "Events are not synced" in first.run_cli("sync", "init", remote, "--no-events")
    assert not [name for name in list_remote_paths(first, remote) if "events" in name]
    second.run_cli("sync", "init", remote)
    sync_until_converged(first, second)
    assert [
        [event["id"] for event in sandbox.run_cli_json("events", "list")["events"]] for sandbox in (first, second)
    ] == [
        [first_event_id],
        [second_event_id],
    ]

    first.run_cli("sync", "init", remote, "--events")
    sync_until_converged(first, second)
    assert first.run_cli_json("events", "list")["total"] == second.run_cli_json("events", "list")["total"] == 2


def test_daemon_syncs_after_writes_and_at_intervals(join_machine):
    first = join_machine(settings="[sync]\ninterval_seconds = 3600\n")
    second = join_machine(settings="[sync]\ninterval_seconds = 1\n")
    for index in range(2):
        first.run_cli("memory", "add", f"Fact number {index}.")
        wait_until(lambda index=index: f"Fact number {index}" in second.run_cli("memory", "list"))
    write_file(first.project_store / "knowledge/by-hand.md", "Written in an editor.\n")
    wait_until((second.project_store / "knowledge/by-hand.md").exists)


def test_dry_run_and_failed_init_leave_sync_disabled(sandbox, remote):
    assert sandbox.run_cli_json("sync", "init", remote, "--dry-run")["files"]["knowledge"] == 0
    assert "does not exist" in sandbox.run_cli_expect_error("sync", "init", "nowhere.git")
    code_repo = sandbox.create_repo("code", files={"main.py": "print()"})
    assert "main.py" in sandbox.run_cli_expect_error("sync", "init", code_repo)
    assert sandbox.run_cli_json("sync", "status")["state"] == "off"
    assert "coffer sync init" in sandbox.run_cli_expect_error("sync")


def test_sync_preserves_readme_and_default_branch_of_remote(join_machine, make_sandbox, remote):
    host = make_sandbox()
    host.create_repo(files={"README.md": "My memory"})
    host.run_git("push", "-q", str(remote), "main:trunk")
    host.run_git("-C", str(remote), "symbolic-ref", "HEAD", "refs/heads/trunk")
    first, second = join_machine(), join_machine()
    assert "README.md" in list_remote_paths(first, remote) and not (second.home / "memory/README.md").exists()
    assert second.run_cli_json("memory", "list")["total"] == 4


@pytest.mark.parametrize("lost_data", ["memory", "state", "history", "objects", "remote", "rewound"])
def test_sync_deletes_nothing_after_local_or_remote_data_loss(join_machine, remote, lost_data):
    first, second = join_machine(), join_machine()
    initial_commit = first.run_git("-C", str(remote), "rev-parse", "HEAD")
    first.run_cli("memory", "add", "A later fact.")
    sync_until_converged(first, second)
    expected_files = read_synced_files(second)
    second.run_cli("daemon", "stop")
    if lost_data == "rewound":
        first.run_git("-C", str(remote), "update-ref", "HEAD", initial_commit)
    elif lost_data == "objects":
        for path in (second.home / "state/sync/git/objects").glob("*/*"):
            path.unlink()
            path.touch()
    elif lost_data == "remote":
        shutil.rmtree(remote)
        first.run_git("init", "-q", "--bare", str(remote))
    else:
        shutil.rmtree(second.home / {"history": "state/sync/git"}.get(lost_data, lost_data))
    second.run_cli("sync")
    sync_until_converged(first, second)
    assert read_synced_files(second) == expected_files and expected_files.items() <= read_synced_files(first).items()
    assert sorted(list_remote_paths(first, remote)) == sorted(expected_files)


def test_remote_url_change_does_not_restore_deleted_files(join_machine, git_server):
    first = join_machine()
    first.run_cli("memory", "delete", "testing")
    assert first.run_cli_json("sync", "init", git_server.url)["received"] == 0
    assert not (join_machine().project_store / "knowledge/testing.md").exists()


def test_sync_off_keeps_memories_for_new_remote(join_machine):
    first = join_machine()
    assert first.run_cli_json("sync", "off")["state"] == "off"
    assert not (first.home / "state/sync").exists()
    first.run_cli("sync", "init", new_remote := create_bare_remote(first))
    assert len([name for name in list_remote_paths(first, new_remote) if "/knowledge/" in name]) == 5


def test_store_with_newer_format_is_skipped_until_supported(join_machine):
    first, second = join_machine(), join_machine()
    write_file(first.project_store / "store.toml", "format = 2\n")
    write_file(first.project_store / "knowledge/future.md", "From a later release.\n")
    sync_until_converged(first, second)
    assert (
        "format 2"
        in second.run_cli_json("sync", "status")["skipped"][str(second.project_store / "knowledge/future.md")]
    )
    write_file(second.project_store / "store.toml", "format = 1\n")
    sync_until_converged(second, first)
    assert (first.project_store / "knowledge/future.md").exists() and (
        second.project_store / "knowledge/future.md"
    ).exists()


def test_sync_skips_invalid_and_oversized_files(join_machine):
    first, second = join_machine(), join_machine()
    write_file(first.project_store / "store.toml", "label = \n")
    write_file(first.project_store / "knowledge/testing.md", "x" * (4 * 2**20 + 1))
    write_file(first.project_store / "knowledge/fits.md", "x\n" * 2**21)
    assert "not synced" in first.run_cli_json("sync")["note"]
    second.run_cli("sync")
    assert len(first.list_doctor_findings("sync")) == 2
    assert (second.project_store / "knowledge/fits.md").stat().st_size == 4 * 2**20
    assert (
        0 < (second.project_store / "knowledge/testing.md").stat().st_size < 1000
        and not (second.project_store / "store.toml").exists()
    )
