import json
import shutil

import pytest

from tests.support.remotes import call_operation, list_trash, read_synced_files, sync_until_converged
from tests.support.sandbox import read_directory_tree, write_file

FACT_ID = "01JY2D6K7M8P0R4S5TH3V8W1ZA"


@pytest.fixture
def machine_pair(join_machine):
    return join_machine(), join_machine()


def add_facts(machine, count, **arguments):
    return [
        call_operation(machine, "remember_fact", text=f"Server {index} is idle.", **arguments) for index in range(count)
    ]


def list_new_facts(machine):
    return sorted(machine.project_store.glob("knowledge/inbox/server-*"))


def copy_without_timestamps(source, target):
    for name, data in read_directory_tree(source).items():
        write_file(target / name, data)


@pytest.mark.acceptance("sync-restored-backup")
def test_restored_backup_is_updated_and_pushes_nothing(machine_pair):
    first, second = machine_pair
    memory_directory = first.home / "memory"
    backup = shutil.copytree(first.home / "memory", first.user_home / "backup")
    add_facts(second, 2)
    call_operation(second, "add_rule", text="New rule.")
    call_operation(second, "edit_fact", id=FACT_ID, text="The base path is /api/v3.")
    call_operation(second, "delete_fact", id="testing", forever=True)
    sync_until_converged(second, first)
    expected_files = read_synced_files(second)
    rules = first.project_store.relative_to(memory_directory) / "rules/rules.md"
    restorations = {
        "cp -a": lambda: (shutil.rmtree(memory_directory), shutil.copytree(backup, memory_directory)),
        "cp -r": lambda: (shutil.rmtree(memory_directory), copy_without_timestamps(backup, memory_directory)),
        "cp -r over the files": lambda: copy_without_timestamps(backup, memory_directory),
        "cp -p of one file": lambda: shutil.copy2(backup / rules, memory_directory / rules),
        "mv": lambda: (shutil.rmtree(memory_directory), backup.rename(memory_directory)),
    }
    for method, restore in restorations.items():
        restore()
        reply = call_operation(first, "run_sync")
        assert (reply["sent"], bool(reply["received"])) == (0, True), method
        assert expected_files.items() <= read_synced_files(first).items(), method
        assert not (first.project_store / "knowledge/testing.md").exists() and not list_trash(first), method
    assert call_operation(second, "run_sync")["received"] == 0


@pytest.mark.acceptance("sync-restored-backup")
def test_write_to_restored_file_before_next_sync_keeps_newer_rules(machine_pair):
    first, second = machine_pair
    backup = shutil.copy2(first.project_store / "rules/rules.md", first.user_home / "rules.md")
    call_operation(second, "add_rule", text="Newer rule.")
    sync_until_converged(second, first)
    shutil.copy2(backup, first.project_store / "rules/rules.md")
    call_operation(first, "add_rule", text="Rule after the restore.")
    sync_until_converged(first, second)
    assert (second.project_store / "rules/rules.md").read_text().endswith("- Rule after the restore.\n- Newer rule.\n")


@pytest.mark.acceptance("sync-restored-backup")
def test_lost_or_unmounted_directory_deletes_nothing(machine_pair):
    first, second = machine_pair
    expected_files = read_synced_files(second)
    projects = first.project_store.parent
    volume = projects.rename(first.user_home / "volume")
    projects.symlink_to(volume)
    volume.rename(first.user_home / "unmounted")
    assert call_operation(first, "run_sync")["sent"] == 0
    assert str(first.project_store / "rules/rules.md") in call_operation(first, "get_sync_status")["skipped"]
    projects.unlink()
    for directory in (None, first.project_store / "rules", first.global_store, first.project_store / "knowledge"):
        if directory:
            shutil.rmtree(directory)
        assert call_operation(first, "run_sync")["sent"] == 0
        assert read_synced_files(first) == expected_files

    assert "coffer sync confirm-deletions" in first.run_cli("sync", "status")
    first.run_cli("sync", "confirm-deletions")
    sync_until_converged(first, second)
    assert call_operation(second, "list_facts")["total"] == 0 and (second.project_store / "rules/rules.md").exists()


@pytest.mark.acceptance("sync-restored-backup")
def test_manual_deletion_requires_confirmation_only_when_large(machine_pair):
    first, second = machine_pair
    add_facts(first, 12)
    sync_until_converged(first, second)
    for path in list_new_facts(first)[:3]:
        path.unlink()
    sync_until_converged(first, second)
    assert len(list_new_facts(second)) == 9

    for command, expected_count in (("restore-files", 9), ("confirm-deletions", 0)):
        for path in list_new_facts(first):
            path.unlink()
        sync_until_converged(first, second)
        first.run_cli("daemon", "stop")
        assert f"coffer sync {command}" in first.run_cli("sync", "status")
        sync_until_converged(first, second)
        assert len(call_operation(first, "get_sync_status")["held_deletions"]) == len(list_new_facts(second)) == 9
        first.run_cli("sync", command)
        sync_until_converged(first, second)
        assert len(list_new_facts(first)) == len(list_new_facts(second)) == expected_count
        assert call_operation(first, "get_sync_status")["state"] == "ok"


@pytest.mark.acceptance("sync-restored-backup")
@pytest.mark.acceptance("sync-deletions-to-trash")
def test_clear_propagates_after_restart_and_is_restorable_from_trash(machine_pair):
    first, second = machine_pair
    [fact, *_] = add_facts(first, 12)
    sync_until_converged(first, second)
    expected_files = read_synced_files(second)
    call_operation(first, "clear_facts")
    first.run_cli("daemon", "stop")
    first.run_cli("sync")
    sync_until_converged(first, second)
    assert call_operation(second, "list_facts")["total"] == 0

    second.run_cli("memory", "restore", fact["id"])
    assert call_operation(second, "list_facts")["total"] == 1
    [deletion] = second.run_cli_json("memory", "restore")["deletions"]
    second.run_cli("memory", "restore", deletion["id"])
    sync_until_converged(second, first)
    assert expected_files.items() <= read_synced_files(first).items()


@pytest.mark.acceptance("sync-restored-backup")
@pytest.mark.acceptance("sync-deletions-to-trash")
def test_moved_and_erased_files_propagate_and_leave_nothing_in_trash(machine_pair):
    first, second = machine_pair
    source = "1" * 26
    write_file(first.home / f"memory/projects/{source}/store.toml", "format = 1\n")
    facts = add_facts(first, 8, store=source)
    sync_until_converged(first, second)
    first.run_cli("memory", "merge", source, ".")
    sync_until_converged(first, second)
    assert len(list_new_facts(second)) == 8 and not list_trash(second)

    call_operation(first, "delete_fact", id=facts[0]["id"])
    sync_until_converged(first, second)
    assert len(list_trash(second)) == 1
    call_operation(first, "clear_facts", forever=True)
    sync_until_converged(first, second)
    assert call_operation(second, "list_facts")["total"] == 0 and not list_trash(second)


@pytest.mark.acceptance("sync-deletions-to-trash")
def test_manual_revert_propagates_and_moves_replaced_version_to_trash(machine_pair):
    first, second = machine_pair
    rules = (first.project_store / "rules/rules.md").read_text()
    call_operation(second, "add_rule", text="Short-lived.")
    sync_until_converged(second, first)
    write_file(first.project_store / "rules/rules.md", rules)
    sync_until_converged(first, second)
    assert (second.project_store / "rules/rules.md").read_text() == rules
    assert b"Short-lived." in list_trash(second)["rules/rules.md"]


@pytest.mark.acceptance("sync-restored-backup")
def test_restored_backup_is_not_pushed_when_state_has_no_check_time(machine_pair):
    first, second = machine_pair
    memory_directory = first.home / "memory"
    backup = shutil.copytree(first.home / "memory", first.user_home / "backup")
    add_facts(second, 2)
    sync_until_converged(second, first)
    expected_files = read_synced_files(second)
    first.run_cli("daemon", "stop")
    state_path = first.home / "state/sync/state.json"
    state = json.loads(state_path.read_text())
    del state["checked_ns"]
    write_file(state_path, json.dumps(state))
    shutil.rmtree(memory_directory)
    shutil.copytree(backup, memory_directory)
    assert first.run_cli_json("sync")["sent"] == 0
    assert expected_files.items() <= read_synced_files(first).items()


@pytest.mark.acceptance("sync-restored-backup")
def test_sync_restores_many_truncated_files_and_propagates_single_truncation(machine_pair):
    first, second = machine_pair
    add_facts(first, 3)
    sync_until_converged(first, second)
    expected_files = read_synced_files(second)
    for path in list_new_facts(first):
        path.write_bytes(b"")
    assert call_operation(first, "run_sync")["sent"] == 0
    assert expected_files.items() <= read_synced_files(first).items()

    rules = first.project_store / "rules/rules.md"
    previous_content = rules.read_bytes()
    rules.write_bytes(b"")
    sync_until_converged(first, second)
    assert (second.project_store / "rules/rules.md").read_bytes() == b""
    assert list_trash(second) == {"rules/rules.md": previous_content}
