"""Project identity: reused paths, a repository in HOME, remote URL forms, and stores that get a new id."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coffer.projects import remotes
from coffer.store.ids import derive_id
from tests.support.projects import (
    FACT,
    REMOTE,
    RULE,
    add_memory,
    get_start_context,
    recall_facts,
    search_threads,
    write_claude_thread,
)
from tests.support.sandbox import read_directory_tree, write_file


def assert_memory_is_shared(sandbox, checkout):
    assert RULE in get_start_context(sandbox, checkout)
    assert recall_facts(sandbox, checkout) == [FACT]
    assert "memory merge" not in get_start_context(sandbox, checkout)


def assert_memory_is_hidden(sandbox, checkout):
    context = get_start_context(sandbox, checkout)
    assert RULE not in context and "memory merge" not in context
    assert sandbox.start_mcp_client(checkout).recall(query="walrus") == {"hits": []}


def assert_merge_is_offered(sandbox, checkout, store_directory):
    command = f"coffer memory merge project-{store_directory.name} ."
    assert command in get_start_context(sandbox, checkout)
    reply = sandbox.start_mcp_client(checkout).recall(query="walrus")
    assert reply["hits"] == [] and command in reply["note"]
    assert [finding["fix"] for finding in sandbox.list_doctor_findings("files", cwd=checkout)] == [command]
    sandbox.run_cli(*command.split()[1:], cwd=checkout)
    assert_memory_is_shared(sandbox, checkout)


def create_store(sandbox, name):
    """Write the store whose id derives from `name`, as a sync or an earlier release would."""
    directory = sandbox.home / "memory/projects" / derive_id(name)
    write_file(directory / "knowledge/inbox/a.md", FACT)
    write_file(directory / "rules/rules.md", f"- {RULE}\n")
    write_file(directory / "store.toml", "format = 1\n")
    return directory


@pytest.mark.acceptance("scope-reused-path")
@pytest.mark.parametrize("has_commits", [True, False])
def test_unrelated_repository_inherits_nothing_and_moved_repository_finds_store(sandbox, has_commits):
    path = sandbox.create_repo(files={"a": "old"} if has_commits else None)
    store_directory = add_memory(sandbox, path)
    write_claude_thread(sandbox, path, "old")
    assert search_threads(sandbox, path) == ["old"]
    moved_path = path.rename(sandbox.user_home / "archive")
    sandbox.create_repo(files={"a": "new"} if has_commits else None)
    write_claude_thread(sandbox, path, "new")

    assert_memory_is_hidden(sandbox, path)
    assert search_threads(sandbox, path) == ["new"]
    sandbox.run_cli("memory", "add", "The new walrus fact.")
    sandbox.commit_files({"b": ""})
    assert_merge_is_offered(sandbox, moved_path, store_directory)

    sandbox.run_cli("daemon", "stop")
    shutil.rmtree(sandbox.home / "cache")
    assert recall_facts(sandbox, path) == ["The new walrus fact."]
    assert (search_threads(sandbox, path), search_threads(sandbox, moved_path)) == (["new"], ["old"])


@pytest.mark.acceptance("scope-reused-path")
@pytest.mark.parametrize("remote", [None, "https://git.example.com/acme/other.git"])
def test_recreated_repository_inherits_nothing_when_earlier_store_was_adopted(sandbox, remote):
    path = sandbox.create_repo(files={"a": "old"})
    add_memory(sandbox, path)
    sandbox.run_git("remote", "add", "origin", REMOTE)
    assert recall_facts(sandbox, path) == [FACT]
    sandbox.run_cli("daemon", "stop")
    write_claude_thread(sandbox, path, "old")
    shutil.rmtree(path)
    sandbox.create_repo(remote=remote, files={"a": "new"})

    assert_memory_is_hidden(sandbox, path)
    assert search_threads(sandbox, path) == []


@pytest.mark.acceptance("scope-reused-path")
@pytest.mark.parametrize("change", ["rewritten history", "restored copy"])
def test_repository_keeps_store_when_history_or_directory_is_replaced(sandbox, change):
    path = sandbox.create_repo(files={"a": ""})
    add_memory(sandbox, path)
    if change == "rewritten history":
        sandbox.run_git("commit", "--amend", "-qm", "Another root")
        sandbox.run_git("reflog", "expire", "--expire=now", "--all")
        sandbox.run_git("gc", "-q", "--prune=now")
    else:
        shutil.copytree(path.rename(sandbox.user_home / "backup"), path, copy_function=shutil.copy)
    assert_memory_is_shared(sandbox, path)


@pytest.mark.acceptance("scope-reused-path")
@pytest.mark.parametrize("is_replaced", [True, False])
def test_checkout_record_without_creation_time_identifies_repository(sandbox, is_replaced):
    path = sandbox.create_repo(files={"a": "old"})
    store_id = create_store(sandbox, str(path)).name
    inode = (path / ".git").stat().st_ino
    record = {"store": store_id, "path": str(path), "commit": sandbox.run_git("rev-parse", "HEAD"), "inode": inode}
    write_file(sandbox.home / "state/checkouts.json", json.dumps([record]))
    if is_replaced:
        shutil.rmtree(path)
        sandbox.create_repo(files={"a": "new"})
        assert_memory_is_hidden(sandbox, path)
    else:
        assert_memory_is_shared(sandbox, path)


@pytest.mark.acceptance("scope-home-repository")
def test_home_repository_contains_only_directories_with_tracked_files(sandbox):
    sandbox.run_git("init", "-q")
    sandbox.run_git("add", write_file(sandbox.user_home / ".config/nvim/init.lua", ""))
    sandbox.run_git("commit", "-qm", "Add dotfiles")
    first_directory, second_directory = (
        write_file(sandbox.user_home / f"clients/{name}/notes.txt", "").parent for name in ("first", "second")
    )
    add_memory(sandbox, sandbox.user_home)
    write_claude_thread(sandbox, first_directory, "confidential")

    assert_memory_is_shared(sandbox, sandbox.user_home / ".config/nvim")
    assert_memory_is_hidden(sandbox, first_directory)
    assert "scope=global" in sandbox.run_cli_expect_error("memory", "add", FACT, cwd=first_directory)
    assert [search_threads(sandbox, cwd) for cwd in (first_directory, second_directory, sandbox.user_home)] == [
        ["confidential"],
        [],
        [],
    ]
    assert_memory_is_hidden(sandbox, sandbox.create_repo("src/shop"))


@pytest.mark.acceptance("scope-remote-forms")
def test_equivalent_remote_urls_resolve_to_one_store(sandbox):
    write_file(
        sandbox.user_home / ".ssh/config", "\ufeffInclude conf.d/*\r\nHost other\r\n  HostName other.example.com\r\n"
    )
    write_file(
        sandbox.user_home / ".ssh/conf.d/work", 'Host work github.com-* !github.com-x\n\tHostname="github.com" # Work\n'
    )
    sandbox.run_git("config", "--global", "url.https://github.com/.insteadOf", "gh:")
    sandbox.run_git("config", "--global", "url.git@mirror.example.com:github/.insteadOf", "https://github.com/")
    url_groups = [
        [
            "work:acme/shop.git",
            "git@github.com-work:acme/shop",
            "gh:acme/shop",
            "https://github.com/acme/shop",
            "git@mirror.example.com:github/acme/shop",
            "ssh://git@ssh.github.com:443/acme/shop.git",
        ],
        [
            "git@ssh.dev.azure.com:v3/acme/Web%20Team/shop",
            "https://acme@dev.azure.com/acme/Web%20Team/_git/shop",
            "https://acme.visualstudio.com/DefaultCollection/Web%20Team/_git/shop",
            "git@ssh.dev.azure.com:v3/acme/Web Team/shop",
            "acme@vs-ssh.visualstudio.com:v3/acme/Web%20Team/shop",
        ],
        ["ssh://git@git.example.com:7999/web/shop.git", "https://git.example.com/scm/WEB/shop.git"],
        ["https://bitbucket.example.com/bitbucket/scm/web/shop.git", "git@bitbucket.example.com:web/shop.git"],
        ["other:acme/shop"],
        ["github.com-x:acme/shop"],
    ]
    for group_index, urls in enumerate(url_groups):
        fact = f"The walrus is in group {group_index}."
        for url_index, url in enumerate(urls):
            checkout = sandbox.create_repo(f"clone-{group_index}-{url_index}", url)
            agent = sandbox.start_mcp_client(checkout)
            if url_index == 0:
                agent.remember(text=fact)
            assert agent.recall_texts("walrus") == [fact], url
            assert fact.rstrip(".") in get_start_context(sandbox, checkout), url
            sandbox.clients.pop().close()


@given(
    st.from_regex(r"[a-z]{1,8}\.(com|org)", fullmatch=True),
    st.from_regex(r"[a-zA-Z0-9_-]{1,8}(/[a-zA-Z0-9_-]{1,8}){1,3}", fullmatch=True),
    st.sampled_from(["https://user:s3cr3t!@{}/{}.git", "git@{}:{}", "ssh://git@{}:2222/{}.git/", "git://{}/{}"]),
)
def test_remote_name_ignores_scheme_credentials_port_and_case(host, path, template):
    names = remotes.resolve_url(template.format(host, path), Path("/"), {}, [])
    assert f"{host}/{path}".lower() in [names.canonical, *names.equivalent]
    assert "s3cr3t!" not in repr(names)


@pytest.mark.acceptance("scope-remote-forms")
@pytest.mark.parametrize("remote", [REMOTE, None])
def test_local_clone_shares_store_after_source_is_deleted(sandbox, remote):
    source = sandbox.create_repo(remote=remote, files={"a": ""})
    add_memory(sandbox, source)
    sandbox.run_git("clone", "-q", source, sandbox.user_home / "copy")
    sandbox.run_git("clone", "-q", f"file://{sandbox.user_home}/copy/.git", sandbox.user_home / "second-copy")
    assert_memory_is_shared(sandbox, sandbox.user_home / "second-copy")
    shutil.rmtree(source)
    assert_memory_is_shared(sandbox, sandbox.user_home / "copy")
    sandbox.create_repo(files={"a": "unrelated"})
    assert_memory_is_shared(sandbox, sandbox.user_home / "copy")


@pytest.mark.acceptance("scope-reused-path")
def test_local_clone_does_not_join_unrelated_repository_at_its_source_path(sandbox):
    source = sandbox.create_repo(files={"a": "old"})
    sandbox.run_git("clone", "-q", source, sandbox.user_home / "copy")
    shutil.rmtree(source)
    add_memory(sandbox, sandbox.create_repo(files={"a": "unrelated"}))
    assert_memory_is_hidden(sandbox, sandbox.user_home / "copy")


@pytest.mark.acceptance("scope-remote-forms")
def test_sole_remote_identifies_project_after_second_remote_is_added(sandbox):
    add_memory(sandbox, sandbox.create_repo(remote=REMOTE))
    clone = sandbox.create_repo("clone")
    sandbox.run_git("remote", "add", "upstream", REMOTE, cwd=clone)
    assert_memory_is_shared(sandbox, clone)
    sandbox.run_git("remote", "add", "backup", "https://backup.example.com/shop.git", cwd=clone)
    assert_memory_is_shared(sandbox, clone)


@pytest.mark.acceptance("scope-remote-forms")
@pytest.mark.parametrize("relation", ["fork", "upstream remote", "rename", "submodule"])
def test_merge_command_is_suggested_when_repository_relation_is_uncertain(sandbox, relation):
    original_checkout = sandbox.create_repo(remote=REMOTE, files={"a": ""})
    other_url = "https://git.example.com/dev/other.git"
    checkout = sandbox.user_home / "other"
    if relation == "fork":
        sandbox.run_git("clone", "-q", original_checkout, checkout)
        sandbox.commit_files({"b": "The fork does not have this commit."})
    elif relation == "upstream remote":
        sandbox.run_git("remote", "add", "upstream", REMOTE, cwd=sandbox.create_repo("other", other_url))
    elif relation == "rename":
        checkout = original_checkout
    else:
        sandbox.run_git(
            "-c",
            "protocol.file.allow=always",
            "submodule",
            "add",
            sandbox.create_repo("library", files={"b": ""}),
            "lib",
        )
        checkout = original_checkout / "lib"
    store_directory = add_memory(sandbox, original_checkout)
    sandbox.run_git("remote", "set-url", "origin", other_url, cwd=checkout)
    assert_merge_is_offered(sandbox, checkout, store_directory)


@pytest.mark.acceptance("scope-remote-forms")
@pytest.mark.parametrize("is_merged", [False, True])
@pytest.mark.parametrize(
    ("url", "previous_name"),
    [
        (REMOTE, "mirror.example.com/acme/shop"),
        ("work:acme/shop.git", "work/acme/shop"),
        ("git@ssh.dev.azure.com:v3/acme/web/shop", "ssh.dev.azure.com/v3/acme/web/shop"),
        ("git@ssh.dev.azure.com:v3/acme/Web Team/shop", "dev.azure.com/acme/web team/_git/shop"),
    ],
)
def test_store_is_resolved_when_stored_under_previous_id(sandbox, url, previous_name, is_merged):
    sandbox.run_git("config", "--global", "url.git@mirror.example.com:.insteadOf", "https://git.example.com/")
    write_file(sandbox.user_home / ".ssh/config", "Match host work\n  HostName code.example.com\n")
    store_directory = create_store(sandbox, "remote:elsewhere" if is_merged else f"remote:{previous_name}")
    if is_merged:
        write_file(store_directory.parent / derive_id(f"remote:{previous_name}") / "merged-into", store_directory.name)
    checkout = sandbox.create_repo(remote=url)
    original_files = read_directory_tree(sandbox.home / "memory")
    assert RULE in get_start_context(sandbox, checkout)
    assert read_directory_tree(sandbox.home / "memory") == original_files
    assert_memory_is_shared(sandbox, checkout)
    assert len(sandbox.run_cli_json("memory", "stores")["stores"]) == 2


@pytest.mark.acceptance("scope-remote-forms")
def test_hook_and_daemon_follow_changes_of_included_git_config_and_ssh_config(sandbox):
    add_memory(sandbox, sandbox.create_repo(remote=REMOTE))
    sandbox.run_git("config", "--global", "include.path", "~/aliases.gitconfig")
    clone = sandbox.create_repo("clone", "short:shop")
    assert_memory_is_hidden(sandbox, clone)
    write_file(sandbox.user_home / "aliases.gitconfig", '[url "work:acme/"]\ninsteadOf = short:\n')
    assert_memory_is_hidden(sandbox, clone)
    write_file(sandbox.user_home / ".ssh/config", "Host work\nHostName git.example.com\n")
    assert_memory_is_shared(sandbox, clone)


@pytest.mark.acceptance("sync-moved-store")
def test_machine_with_previous_id_finds_moved_store(make_sandbox):
    first_machine, second_machine = make_sandbox(), make_sandbox()
    for machine in (first_machine, second_machine):
        machine.create_repo(remote="work:acme/shop.git")
    sync_remote = first_machine.user_home / "memory.git"
    first_machine.run_git("init", "-q", "--bare", sync_remote)
    previous_directory = add_memory(first_machine, first_machine.cwd)
    for machine in (first_machine, second_machine):
        machine.run_cli("sync", "init", sync_remote, "--yes")

    write_file(first_machine.user_home / ".ssh/config", "Host work\nHostName git.example.com\n")
    assert first_machine.get_store_directory().name != previous_directory.name
    second_machine.run_cli("memory", "add", "The walrus was seen before the sync.")
    for machine in (first_machine, second_machine, first_machine):
        machine.run_cli("sync")

    assert second_machine.get_store_directory().name == first_machine.get_store_directory().name
    assert RULE in get_start_context(second_machine, second_machine.cwd)
    for machine in (first_machine, second_machine):
        assert recall_facts(machine, machine.cwd) == [FACT, "The walrus was seen before the sync."]


@pytest.mark.acceptance("sync-moved-store")
def test_path_store_leaves_pointer_when_repository_gains_remote(sandbox):
    previous_directory = add_memory(sandbox, sandbox.create_repo())
    sandbox.run_git("remote", "add", "origin", REMOTE)
    current_id = sandbox.get_store_directory().name
    assert read_directory_tree(previous_directory) == {"merged-into": f"{current_id}\n".encode()}
    sandbox.run_git("remote", "remove", "origin")
    assert_memory_is_shared(sandbox, sandbox.cwd)


@pytest.mark.acceptance("threads-removed-worktree")
@pytest.mark.parametrize("recorded_by", ["daemon", "hook", "git worktree list"])
def test_thread_keeps_project_when_worktree_and_cache_are_deleted(sandbox, recorded_by):
    checkout = sandbox.create_repo(remote=REMOTE, files={"src/a": ""})
    worktree = sandbox.user_home / "hotfix"
    sandbox.home.mkdir()
    sandbox.run_git("worktree", "add", "-q", worktree)
    write_claude_thread(sandbox, worktree / "src", "hotfix")
    if recorded_by == "daemon":
        assert search_threads(sandbox, checkout) == ["hotfix"]
        sandbox.run_cli("daemon", "stop")
    elif recorded_by == "hook":
        get_start_context(sandbox, worktree)
    shutil.rmtree(worktree)
    if recorded_by != "git worktree list":
        sandbox.run_git("worktree", "prune")
    shutil.rmtree(sandbox.home / "cache", ignore_errors=True)

    assert search_threads(sandbox, checkout) == ["hotfix"]
    assert search_threads(sandbox, sandbox.create_repo("hotfix", files={"b": "unrelated"})) == []
    assert search_threads(sandbox, checkout) == ["hotfix"]


@pytest.mark.acceptance("threads-removed-worktree")
def test_codex_thread_is_assigned_by_repository_url_when_worktree_was_never_recorded(sandbox):
    checkout = sandbox.create_repo(remote=REMOTE)
    thread_id = "0199a213-81c0-7800-8aa1-bbab2a035a53"
    metadata = {
        "id": thread_id,
        "cwd": str(sandbox.user_home / ".codex/worktrees/ab12/shop"),
        "git": {"repository_url": "git@git.example.com:acme/shop.git"},
    }
    payloads = {"session_meta": metadata, "event_msg": {"type": "user_message", "message": "Rename the heron table."}}
    rows = [{"timestamp": "2026-12-01T10:00:00Z", "type": kind, "payload": value} for kind, value in payloads.items()]
    path = sandbox.user_home / f".codex/sessions/2026/12/01/rollout-2026-12-01T10-00-00-{thread_id}.jsonl"
    write_file(path, "".join(f"{json.dumps(row)}\n" for row in rows))
    assert search_threads(sandbox, checkout) == [thread_id]
    assert search_threads(sandbox, sandbox.create_repo("other")) == []
