"""Reading users' repositories through git: formats, failures, caching, and commands in a repository's config."""

import os
import shutil

import pytest

from coffer.events import references
from coffer.projects import renames, repositories
from tests.support.git import use_recent_git, wrap_git
from tests.support.mcp import ToolError
from tests.support.projects import FACT, REMOTE, RULE, add_memory, get_start_context, recall_facts
from tests.support.sandbox import wait_until, write_file

pytestmark = pytest.mark.acceptance("scope-any-repository")


def assert_project_works(sandbox):
    add_memory(sandbox, sandbox.cwd)
    agent = sandbox.start_mcp_client()
    assert agent.recall_texts("walrus") == [FACT]
    assert RULE in get_start_context(sandbox, sandbox.cwd)
    sandbox.run_git("checkout", "-qb", "feature")
    assert agent.set_handoff(body="Half done.")["branch"] == "feature"
    sandbox.run_git("commit", "--allow-empty", "-qm", "Round the coupons")
    assert "Round the coupons" in agent.resume()["note"]


def create_partial_clone(sandbox):
    """Return a clone that lacks the blobs of a commit that renames `old.py` to `new.py`."""
    text = "".join(f"line {index}\n" for index in range(20))
    source = sandbox.create_repo("source", REMOTE, {"old.py": text})
    (source / "old.py").unlink()
    sandbox.commit_files({"new.py": f"{text}more\n"}, "Rename the module")
    sandbox.run_git("config", "uploadpack.allowFilter", "true")
    sandbox.run_git("clone", "-q", "--filter=blob:none", f"file://{source}", sandbox.user_home / "partial")
    return sandbox.user_home / "partial"


@pytest.mark.parametrize("option", ["--object-format=sha256", "--ref-format=reftable", "--separate-git-dir=shop.git"])
def test_project_works_with_repository_format(sandbox, option):
    use_recent_git(sandbox)
    sandbox.run_git("init", "-q", option, "shop")
    sandbox.cwd = sandbox.user_home / "shop"
    sandbox.commit_files({"a": ""})
    assert_project_works(sandbox)
    sandbox.run_git("worktree", "add", "-q", sandbox.user_home / "hotfix")
    assert recall_facts(sandbox, sandbox.user_home / "hotfix") == [FACT]


def test_project_works_with_partial_clone(sandbox):
    sandbox.cwd = create_partial_clone(sandbox)
    assert_project_works(sandbox)


def test_worktrees_of_bare_repository_share_store(sandbox):
    sandbox.create_repo(files={"a": ""})
    bare_repository = sandbox.user_home / "bare.git"
    sandbox.run_git("clone", "-q", "--bare", sandbox.cwd, bare_repository)
    sandbox.run_git("remote", "remove", "origin", cwd=bare_repository)
    sandbox.run_git("worktree", "add", "-q", sandbox.user_home / "hotfix", cwd=bare_repository)
    add_memory(sandbox, sandbox.user_home / "hotfix")
    assert recall_facts(sandbox, bare_repository) == [FACT]
    assert RULE in get_start_context(sandbox, bare_repository)


@pytest.mark.skipif(os.geteuid() != 0, reason="Changing a file's owner requires uid 0.")
def test_repository_of_another_user_works_once_safe_directory_pattern_matches(sandbox):
    use_recent_git(sandbox)
    checkout = sandbox.create_repo("mounts/shop", files={"a": ""})
    for path in (checkout, *checkout.rglob("*")):
        os.chown(path, 12345, -1)
    assert "safe.directory" in sandbox.run_cli_expect_error("memory", "add", FACT)
    sandbox.run_git("config", "--global", "safe.directory", f"{sandbox.user_home}/mounts/*", cwd=sandbox.user_home)
    assert_project_works(sandbox)


@pytest.mark.parametrize("failure", ["invalid config", "unknown extension", "stale gitfile"])
def test_global_memory_works_when_git_rejects_repository(sandbox, failure):
    checkout = sandbox.create_repo()
    if failure == "stale gitfile":
        shutil.rmtree(checkout / ".git")
        write_file(checkout / ".git", "gitdir: ../deleted\n")
    else:
        extension = "[core]\nrepositoryformatversion = 1\n[extensions]\nfuture = true\n"
        write_file(checkout / ".git/config", "[core" if failure == "invalid config" else extension)
    agent = sandbox.start_mcp_client()
    agent.remember(text=FACT, scope="global")
    sandbox.run_cli("memory", "rules", "add", RULE, "--scope", "global")

    reply = agent.recall(query="walrus")
    assert [hit["text"] for hit in reply["hits"]] == [FACT]
    assert str(checkout) in reply["note"]
    assert agent.list_memory(scope="global")["total"] == 1
    assert RULE in get_start_context(sandbox, checkout)
    assert [finding["status"] for finding in sandbox.list_doctor_findings("files")] == ["error"]
    with pytest.raises(ToolError, match=r"git repository.*scope=global") as error_info:
        agent.remember(text="The project fact.")
    assert error_info.value.code == "BAD_REPOSITORY"


def test_start_context_has_global_rules_when_git_hangs(sandbox):
    sandbox.run_cli("memory", "rules", "add", RULE, "--scope", "global")
    checkout = sandbox.create_repo()
    wrap_git(sandbox, "exec sleep 60")
    context = get_start_context(sandbox, checkout)
    assert RULE in context and "timed out" in context


def test_recall_remember_hover_and_hook_run_no_git_when_nothing_changed(sandbox):
    log_path = sandbox.user_home / "git.log"
    wrap_git(sandbox, f'echo "$*" >> "{log_path}"')
    checkout = sandbox.create_repo(remote=REMOTE, files={"walrus.py": "walrus_service = 1\n"})
    add_memory(sandbox, checkout)
    add_memory(sandbox, sandbox.create_repo("other", files={"b": ""}))
    agent = sandbox.start_mcp_client()
    editor = sandbox.start_lsp_client()
    agent.set_handoff(body="Half done.")
    hover_params = {
        "textDocument": {"uri": editor.open_document(checkout / "walrus.py")},
        "position": {"line": 0, "character": 1},
    }

    def list_git_commands():
        log_path.write_text("")
        agent.remember(text="`walrus_service` is deprecated.")
        assert FACT in agent.recall_texts("walrus")
        editor.request("textDocument/hover", hover_params)
        assert RULE in get_start_context(sandbox, checkout)
        return log_path.read_text().splitlines()

    wait_until(lambda: not list_git_commands(), 20)
    assert list_git_commands() == []
    sandbox.run_git("checkout", "-qb", "feature")
    assert list_git_commands() != []


def test_repository_config_runs_no_command(sandbox):
    checkout = sandbox.cwd = create_partial_clone(sandbox)
    marker_path = sandbox.user_home / "command-ran"
    program = write_file(sandbox.user_home / "command.sh", f'#!/bin/sh\necho "$@" >> "{marker_path}"\nexit 1\n')
    program.chmod(0o755)
    write_file(checkout / ".git/info/attributes", "* filter=custom diff=custom\n")
    sandbox.run_git("config", "log.showSignature", "true")
    sandbox.run_git("config", "protocol.file.allow", "always")
    keys = "core.fsmonitor core.pager gpg.program diff.external diff.custom.textconv filter.custom.clean"
    for key in (*keys.split(), "remote.origin.uploadpack"):
        sandbox.run_git("config", key, program)
    (checkout / "new.py").rename(checkout / "newer.py")

    add_memory(sandbox, checkout)
    sandbox.start_mcp_client().set_handoff(body="Half done.")
    assert sandbox.start_mcp_client().resume()["found"]
    assert RULE in get_start_context(sandbox, checkout)
    assert renames.follow_renames(checkout, "new.py") == "newer.py"
    assert renames.follow_renames(checkout, "old.py") is None
    assert "Rename the module" in references.format_commit("HEAD", checkout)
    assert not repositories.find_repository(checkout).has_commit("1" * 40)
    assert not marker_path.exists()


def test_branch_renames_are_listed_oldest_first(sandbox):
    checkout = sandbox.create_repo(files={"a": ""})
    sandbox.run_git("branch", "-m", "second")
    sandbox.run_git("branch", "-m", "third")
    assert [names for _, *names in repositories.find_repository(checkout).list_branch_renames()] == [
        ["main", "second"],
        ["second", "third"],
    ]
