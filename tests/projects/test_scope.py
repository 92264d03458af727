"""Resolution of a client's working directory to a store."""

import shutil

import pytest

from coffer.store.ids import derive_id
from tests.support.mcp import ToolError
from tests.support.sandbox import read_directory_tree, write_file

REMOTE = "https://gitlab.example.com/Team/App.git"
REMOTE_ID = "2XRZBJ2WC2FYR5XKH7A59JQW97"
FACT = "The walrus service listens on port 8443."


def list_active_store_ids(sandbox):
    directories = (sandbox.home / "memory/projects").glob("*")
    return sorted(path.name for path in directories if not (path / "merged-into").exists())


def recall_cli_texts(sandbox, cwd, query="walrus"):
    return [hit["text"] for hit in sandbox.run_cli_json("memory", "recall", query, cwd=cwd)["hits"]]


def test_derive_id_returns_documented_id_for_path():
    assert derive_id("/home/alice/src/notes") == "3XK2GJXMDF8BFEQXSBHYZA5S7E"


@pytest.mark.acceptance("scope-from-cwd")
def test_subdirectory_resolves_to_project_and_first_write_creates_store(sandbox):
    repo = sandbox.create_repo(files={"src/deep/a.py": ""})
    subdirectory_agent = sandbox.start_mcp_client(repo / "src/deep")
    assert subdirectory_agent.recall_texts("walrus") == []
    assert subdirectory_agent.list_memory()["total"] == 0
    assert not subdirectory_agent.resume()["found"]
    for command in ("rules", "journal", "handoff", "log", "metrics", "stores"):
        sandbox.run_cli("memory", command)
    assert list_active_store_ids(sandbox) == []

    subdirectory_agent.remember(text=FACT)
    assert list_active_store_ids(sandbox) == [derive_id(str(repo))]
    assert sandbox.start_mcp_client(repo).recall_texts("walrus") == [FACT]


@pytest.mark.acceptance("scope-follows-remote")
def test_clones_share_store_without_persisting_url_credentials(sandbox):
    first_clone = sandbox.create_repo("one", "https://deploy:s3cr3tpw@gitlab.example.com/Team/App.git")
    sandbox.start_mcp_client(first_clone).remember(text=FACT)
    equivalent_urls = [REMOTE, "git@gitlab.example.com:Team/App.git", "ssh://git@gitlab.example.com:2222/Team/App.git/"]
    for index, url in enumerate(equivalent_urls):
        assert recall_cli_texts(sandbox, sandbox.create_repo(f"clone{index}", url)) == [FACT]
    assert list_active_store_ids(sandbox) == [REMOTE_ID]
    assert not [
        name for name, data in read_directory_tree(sandbox.home).items() if b"s3cr3tpw" in data or b"deploy:" in data
    ]


@pytest.mark.acceptance("scope-worktrees")
def test_store_is_shared_by_worktrees_but_not_by_repositories_with_same_name(sandbox):
    repo = sandbox.create_repo("work/app", files={"a": ""})
    sandbox.run_git("worktree", "add", "-q", str(sandbox.user_home / "hotfix"))
    sandbox.start_mcp_client(sandbox.user_home / "hotfix").remember(text=FACT)
    assert recall_cli_texts(sandbox, repo) == [FACT]
    assert recall_cli_texts(sandbox, sandbox.create_repo("play/app")) == []


@pytest.mark.acceptance("scope-adopts-path-store")
def test_store_is_migrated_when_origin_is_added(sandbox):
    repo = sandbox.create_repo()
    agent = sandbox.start_mcp_client()
    agent.remember(text=FACT)
    sandbox.run_cli("memory", "label", "Web shop")
    sandbox.run_git("remote", "add", "origin", REMOTE)
    assert agent.recall_texts("walrus") == [FACT]
    assert list_active_store_ids(sandbox) == [REMOTE_ID]
    [_, store] = sandbox.run_cli_json("memory", "stores")["stores"]
    assert (store["label"], store["checkout"], store["facts"]) == ("Web shop", str(repo), 1)


def test_migration_merges_stores_when_remote_store_exists(sandbox):
    sandbox.run_cli("memory", "add", "The walrus clone came first.", cwd=sandbox.create_repo("first", REMOTE))
    second_clone = sandbox.create_repo("late")
    sandbox.run_cli("memory", "add", FACT, cwd=second_clone)
    sandbox.run_git("remote", "add", "origin", REMOTE, cwd=second_clone)
    assert sorted(recall_cli_texts(sandbox, second_clone)) == ["The walrus clone came first.", FACT]
    assert list_active_store_ids(sandbox) == [REMOTE_ID]


def test_store_is_migrated_when_its_id_includes_remote_port(sandbox):
    write_file(sandbox.home / "memory/projects/5TN0DMR4KMHXF1XAFX2F5VM9T4/knowledge/inbox/a.md", FACT)
    assert recall_cli_texts(sandbox, sandbox.create_repo("app", "ssh://git@gitlab.example.com:2222/Team/App.git/")) == [
        FACT
    ]
    assert list_active_store_ids(sandbox) == [REMOTE_ID]


def test_path_store_is_not_migrated_when_unrelated_repository_reuses_path(sandbox):
    repo = sandbox.create_repo(files={"a": "old"})
    sandbox.run_cli("memory", "add", FACT)
    shutil.rmtree(repo)
    sandbox.create_repo(remote=REMOTE, files={"b": "new"})
    assert recall_cli_texts(sandbox, repo) == []


@pytest.mark.acceptance("scope-id-changed")
@pytest.mark.parametrize("change", ["renamed", "moved", "moved before its first commit"])
def test_recall_and_doctor_report_merge_command_when_project_id_changes(sandbox, change):
    sandbox.create_repo(remote=REMOTE if change == "renamed" else None, files=None if "before" in change else {"a": ""})
    sandbox.run_cli("memory", "add", FACT)
    old_store_name = f"project-{sandbox.get_store_directory().name}"
    if change == "renamed":
        sandbox.run_git("remote", "set-url", "origin", "https://gitlab.example.com/fork/app.git")
    else:
        sandbox.cwd = sandbox.cwd.rename(sandbox.user_home / "elsewhere")

    agent = sandbox.start_mcp_client()
    reply = agent.recall(query="walrus")
    [finding] = sandbox.list_doctor_findings("files")
    assert reply["hits"] == []
    assert old_store_name in finding["message"]
    assert finding["fix"] in reply["note"]
    assert finding["fix"] in sandbox.run_cli_unchecked("memory", "recall", "walrus").stderr

    sandbox.run_cli(*finding["fix"].split()[1:])
    assert agent.recall_texts("walrus") == [FACT]
    assert "note" not in agent.recall(query="walrus")
    assert sandbox.list_doctor_findings("files") == []


@pytest.mark.acceptance("scope-outside-git")
def test_remember_requires_global_scope_outside_git(sandbox):
    agent = sandbox.start_mcp_client()
    with pytest.raises(ToolError, match=r"not in a git repository.*scope=global") as error_info:
        agent.remember(text=FACT)
    assert error_info.value.code == "NO_PROJECT"
    assert "scope=global" in sandbox.run_cli_expect_error("memory", "add", FACT)
    assert list_active_store_ids(sandbox) == []
    assert agent.remember(text=FACT, scope="global")["scope"] == "global"
    assert agent.recall_texts("walrus") == [FACT]
