import os

import pytest

from coffer.app import App
from coffer.errors import CofferError
from coffer.sync import joining
from coffer.sync.engine import SyncEngine
from tests.support.git import use_recent_git
from tests.support.remotes import MANUAL_SYNC_CONFIG, call_operation, read_synced_files, sync_until_converged
from tests.support.sandbox import write_file

TOKEN = "gh" + "p_" + "x7Kq2LmZ9aBc4DeF6gHi8JkL0mNoP1qRsT3u"


def read_remote_history(machine, remote):
    return machine.run_git("-C", str(remote), "log", "--all", "--patch", "--text")


def list_texts(machine):
    return sorted(
        path.read_text() for path in (machine.global_store / "knowledge").rglob("*.md") if path.stem != "INDEX"
    )


@pytest.mark.acceptance("sync-holds-secrets")
@pytest.mark.parametrize("resolution", ["mask", "mark"])
def test_file_with_secret_is_held_and_merged_until_masked_or_marked(join_machine, remote, resolution):
    first, second = join_machine(), join_machine()
    write_file(path := first.project_store / "knowledge/ci.md", "Runners: 4.\n\nEnd.\n")
    sync_until_converged(first, second)
    write_file(path, f"Runners: 4.\n\nEnd.\n\nThe CI token is {TOKEN}\n")
    write_file(first.project_store / "knowledge/other.md", "No secret.\n")
    write_file(latin1_path := first.project_store / "knowledge/latin.md", f"Caf\xe9 {TOKEN}\n".encode("latin-1"))
    write_file(second.project_store / "knowledge/ci.md", "Runners: 8.\n\nEnd.\n")
    sync_until_converged(second, first)
    assert path.read_text() == f"Runners: 8.\n\nEnd.\n\nThe CI token is {TOKEN}\n"
    (second.project_store / "knowledge/ci.md").unlink()
    sync_until_converged(second, first)
    assert TOKEN in path.read_text() and (second.project_store / "knowledge/other.md").exists()
    assert not first.run_git("-C", str(remote), "log", "--all", "--format=%h", f"-S{TOKEN}")

    latin1_path.unlink()
    status = first.run_cli("sync", "status")
    assert str(path) in status and "coffer memory no-secret" in status and TOKEN not in status
    assert [row["path"] for row in first.start_lsp_client().get_tree_nodes("Sync")] == [str(path)]
    if resolution == "mask":
        write_file(path, path.read_text().replace(TOKEN, "in the vault"))
    else:
        first.run_cli("memory", "no-secret", path)
    sync_until_converged(first, second)
    assert (second.project_store / "knowledge/ci.md").read_text() == path.read_text()
    assert call_operation(first, "get_sync_status")["skipped"] == {}


@pytest.mark.acceptance("sync-case-collisions")
def test_case_collisions_lose_no_file_on_case_insensitive_machine(join_machine):
    case_sensitive = join_machine()
    case_insensitive = join_machine(ignores_case=True)
    knowledge = case_sensitive.global_store / "knowledge"
    names = ["Deploy.md", "deploy.md", "caf\xe9.md", "cafe\u0301.md", "Ops/a.md", "ops/a.md", "ops/b.md"]
    for index, name in enumerate(names[::2]):
        write_file(knowledge / name, f"Early {index}.\n")
    sync_until_converged(case_sensitive, case_insensitive)
    for index, name in enumerate(names[1::2]):
        write_file(knowledge / name, f"Late {index}.\n")
    expected_texts = list_texts(case_sensitive)
    sync_until_converged(case_sensitive, case_insensitive)
    assert list_texts(case_sensitive) == list_texts(case_insensitive) == expected_texts
    assert read_synced_files(case_insensitive).items() <= read_synced_files(case_sensitive).items()

    for machine, old_name, new_name in (
        (case_sensitive, "Deploy.md", "DEPLOY.md"),
        (case_insensitive, "DEPLOY.md", "dePloy.md"),
        (case_sensitive, "Ops", "OPS"),
    ):
        directory = machine.global_store / "knowledge"
        (directory / old_name).rename(directory / new_name)
        sync_until_converged(case_sensitive, case_insensitive)
        for peer in (case_sensitive, case_insensitive):
            assert list_texts(peer) == expected_texts and new_name in os.listdir(peer.global_store / "knowledge")


@pytest.mark.acceptance("sync-clock-skew")
@pytest.mark.parametrize("offset", [86_400, -86_400])
def test_newer_handoff_wins_when_other_clock_is_ahead(join_machine, offset):
    correct = join_machine()
    skewed = join_machine(clock_offset=offset)
    ahead, behind = (skewed, correct) if offset > 0 else (correct, skewed)
    for order in ((ahead, behind), (behind, ahead)):
        call_operation(ahead, "set_handoff", body=f"Older plan {order[0].user_home.name}.")
        call_operation(behind, "set_handoff", body=(newer := f"Newer plan {order[0].user_home.name}."))
        sync_until_converged(*order)
        assert [call_operation(machine, "resume_handoff")["body"] for machine in order] == [newer, newer]
    call_operation(ahead, "set_handoff", body="Dated tomorrow.")
    sync_until_converged(ahead, behind)
    assert "future" in call_operation(behind, "resume_handoff")["note"]
    call_operation(behind, "set_handoff", body="Last plan.")
    sync_until_converged(behind, ahead)
    assert call_operation(ahead, "resume_handoff")["body"] == "Last plan."


@pytest.mark.acceptance("sync-other-owner")
def test_joining_other_owners_repository_needs_confirmation(join_machine, make_sandbox, remote):
    first = join_machine()
    other = make_sandbox()
    other.write_config(settings := f'owner = "other@example.com"\n{MANUAL_SYNC_CONFIG}')
    other.run_cli("memory", "add", "--scope", "global", "A private note.")
    error = other.run_cli_expect_error("sync", "init", remote)
    assert "test@example.com" in error and "all projects and global rules" in error
    assert other.run_cli_json("sync", "status")["state"] == "off"
    other.write_config(f'{settings}remote = "{remote}"\n')
    assert "test@example.com" in other.run_cli_expect_error("sync")
    assert "private note" not in read_remote_history(first, remote) and not (other.home / "memory/projects").exists()

    result = other.run_cli_unchecked("sync", "init", remote, "--yes")
    assert result.returncode == 0 and "all projects and global rules" in result.stderr
    assert "private note" in read_remote_history(first, remote)


@pytest.mark.acceptance("scope-any-repository")
@pytest.mark.parametrize("source", ["config", "environment"])
def test_sync_repository_ignores_git_defaults_and_sha256_remote_is_refused(sandbox, remote, source):
    use_recent_git(sandbox)
    if source == "config":
        sandbox.run_git("config", "--global", "init.defaultObjectFormat", "sha256")
        sandbox.run_git("config", "--global", "init.defaultRefFormat", "reftable")
    else:
        sandbox.env |= {"GIT_DEFAULT_HASH": "sha256", "GIT_DEFAULT_REF_FORMAT": "reftable"}
    sandbox.run_git("init", "-q", "--bare", "sha256.git")
    assert "git init --bare --object-format=sha1" in sandbox.run_cli_expect_error("sync", "init", "sha256.git")
    assert sandbox.run_cli_json("sync", "status")["state"] == "off"
    sandbox.run_cli("memory", "add", "--scope", "global", "A note.")
    assert sandbox.run_cli_json("sync", "init", remote)["sent"]
    assert "extensions" not in (sandbox.home / "state/sync/git/config").read_text()


@pytest.mark.acceptance("daemon-no-silent-failure")
def test_programming_error_is_logged_and_does_not_replace_history(join_machine, monkeypatch, caplog):
    machine = join_machine()
    machine.run_cli("daemon", "stop")
    marker = write_file(machine.home / "state/sync/git/marker", "")
    monkeypatch.setattr(joining, "reconcile_shared_settings", lambda _app: {}["missing"])
    with pytest.raises(CofferError) as raised:
        SyncEngine(App(machine.home)).run_sync()
    assert raised.value.code == "INTERNAL" and "KeyError" in caplog.text and marker.exists()
