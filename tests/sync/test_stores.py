import pytest

from tests.support.model import ScriptedModel
from tests.support.remotes import read_synced_files, sync_until_converged
from tests.support.sandbox import wait_until, write_file

LOWER_ID = "1" * 26
HIGHER_ID = "2" * 26


@pytest.fixture
def machine_pair(join_machine):
    first, second = join_machine(), join_machine()
    for store in (LOWER_ID, HIGHER_ID):
        root = first.home / "memory/projects" / store
        write_file(root / "store.toml", f'format = 1\nlabel = "store {store[0]}"\n')
        write_file(root / f"knowledge/inbox/only-{store[0]}.md", f"Only in {store[0]}.\n")
        write_file(root / "knowledge/inbox/same.md", "In both.\n")
        write_file(root / "rules/rules.md", f"- Rule {store[0]}.\n")
    sync_until_converged(first, second)
    return first, second


def list_fact_texts(sandbox, store):
    return sorted(fact["text"] for fact in sandbox.run_cli_json("memory", "list", "--store", store)["facts"])


@pytest.mark.acceptance("sync-merged-stores")
@pytest.mark.parametrize("order", [1, -1])
def test_sync_moves_changes_of_retired_store_to_successor(machine_pair, order):
    first, second = machine_pair
    first.run_cli("memory", "merge", LOWER_ID, HIGHER_ID)
    second.run_cli("memory", "add", "--store", LOWER_ID, "Written meanwhile.")
    write_file(second.home / f"memory/projects/{LOWER_ID}/knowledge/inbox/only-1.md", "Edited meanwhile.\n")
    sync_until_converged(*machine_pair[::order])
    for sandbox in machine_pair:
        assert list_fact_texts(sandbox, HIGHER_ID) == [
            "Edited meanwhile.",
            "In both.",
            "Only in 2.",
            "Written meanwhile.",
        ]
        assert [name for name in read_synced_files(sandbox) if LOWER_ID in name] == [f"projects/{LOWER_ID}/merged-into"]


@pytest.mark.acceptance("sync-merged-stores")
@pytest.mark.parametrize("order", [1, -1])
def test_opposite_store_merges_keep_lower_id(machine_pair, order):
    first, second = machine_pair
    first.run_cli("memory", "merge", LOWER_ID, HIGHER_ID)
    second.run_cli("memory", "merge", HIGHER_ID, LOWER_ID)
    sync_until_converged(*machine_pair[::order])
    for sandbox in machine_pair:
        [store] = [store for store in sandbox.run_cli_json("memory", "stores")["stores"] if store["merged_identities"]]
        assert (store["name"], store["merged_identities"]) == (f"project-{LOWER_ID}", [HIGHER_ID])
        assert store["label"] in ("store 1", "store 2")
        assert list_fact_texts(sandbox, HIGHER_ID) == ["In both.", "Only in 1.", "Only in 2."]
        assert sorted(
            rule["text"] for rule in sandbox.run_cli_json("memory", "rules", "--store", LOWER_ID)["rules"]
        ) == [
            "Rule 1.",
            "Rule 2.",
        ]
        assert not (sandbox.home / f"memory/projects/{LOWER_ID}/merged-into").exists()


def test_sync_removes_empty_store_after_id_change(join_machine):
    first, second = join_machine(), join_machine()
    notes_repo = first.create_repo("notes")
    first.run_cli("memory", "add", "Before it had a remote.", cwd=notes_repo)
    sync_until_converged(first, second)
    first.run_git("remote", "add", "origin", "https://git.example.com/me/notes.git", cwd=notes_repo)
    first.run_cli("memory", "list", cwd=notes_repo)
    sync_until_converged(first, second)
    assert [store["name"] for store in second.run_cli_json("memory", "stores")["stores"]] == [
        store["name"] for store in first.run_cli_json("memory", "stores")["stores"]
    ]


@pytest.mark.acceptance("sync-one-organizer")
def test_automatic_organizing_runs_only_on_organizer_machine(join_machine):
    first, second = join_machine(), join_machine()
    first_machine_name = first.run_cli_json("sync", "status")["machine"]
    assert f'organizer = "{first_machine_name}"' in (second.global_store / "sync.toml").read_text()
    with ScriptedModel() as first_model, ScriptedModel() as second_model:
        for model, sandbox in ((second_model, second), (first_model, first)):
            model.set_responses(*[{"action": "new", "title": f"Topic {index}"} for index in range(20)])
            sandbox.write_config(
                (sandbox.home / "config.toml").read_text() + model.build_config(organize="idle_seconds = 0.2")
            )
            sandbox.run_cli("daemon", "stop")
            sandbox.run_cli("memory", "add", f"Written on {sandbox.user_home.name}.")
        wait_until(lambda: not list((first.project_store / "knowledge/inbox").iterdir()))
        assert not second_model.requests

        second.run_cli("sync", "organize-here")
        sync_until_converged(second, first)
        assert (
            first.run_cli_json("sync", "status")["organizer"]
            == second.run_cli_json("sync", "status")["machine"]
            != first_machine_name
        )
        second.run_cli("memory", "add", "Now this machine organizes.")
        wait_until(lambda: not list((second.project_store / "knowledge/inbox").iterdir()))
