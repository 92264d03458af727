"""Handoffs, the journal and rules."""

from pathlib import Path

import pytest

from tests.support.mcp import ToolError
from tests.support.sandbox import read_directory_tree, write_file


@pytest.mark.acceptance("handoff-resume")
def test_resume_returns_handoff_and_later_commits_to_other_agent(sandbox):
    sandbox.create_repo(files={"a": "1"})
    first_agent, second_agent = sandbox.start_mcp_client(), sandbox.start_mcp_client()
    first_agent.set_handoff(body="An early plan.")
    assert first_agent.set_handoff(body="Next: coupons.") == {"status": "saved", "branch": "main", "scope": "project"}
    assert "no commits since" in second_agent.resume()["note"]
    sandbox.commit_files({"a": "2"}, "Add coupons")
    sandbox.commit_files({"a": "3"}, "Limit stacking")

    reply = second_agent.resume()
    assert (reply["found"], reply["branch"], reply["body"]) == (True, "main", "Next: coupons.")
    assert reply["updated_at"] == sandbox.run_cli_json("memory", "handoff")["handoffs"][0]["updated_at"]
    assert all(part in reply["note"] for part in (" ago", "2 commits", "Add coupons", "Limit stacking"))
    assert "Change things" not in reply["note"]
    assert len([*(sandbox.get_store_directory() / "handoff").iterdir()]) == 1
    with pytest.raises(ToolError, match="65,536") as raised:
        first_agent.set_handoff(body="x" * 65_537)
    assert raised.value.code == "TOO_LONG"


@pytest.mark.acceptance("handoff-none")
def test_resume_finds_no_handoff_on_new_branch_or_outside_git(sandbox):
    sandbox.create_repo(files={"a": ""})
    agent, non_git_agent = sandbox.start_mcp_client(), sandbox.start_mcp_client(sandbox.user_home)
    agent.set_handoff(body="On main.")
    sandbox.run_git("switch", "-qc", "fresh")
    assert (agent.resume()["found"], agent.resume()["branch"]) == (False, "fresh")
    assert non_git_agent.resume()["found"] is False
    with pytest.raises(ToolError) as raised:
        non_git_agent.set_handoff(body="Nowhere.")
    assert raised.value.code == "NO_PROJECT"


@pytest.mark.acceptance("handoff-branch-names")
def test_handoffs_are_stored_separately_per_branch(sandbox):
    sandbox.create_repo()
    agent = sandbox.start_mcp_client()
    branches = ["feat/a", "feat-a", "Feat/A", "功能/甲", "功能/乙", "123", "null"]
    for branch in branches:
        sandbox.run_git("symbolic-ref", "HEAD", f"refs/heads/{branch}")
        assert agent.set_handoff(body=f"Work on {branch}")["branch"] == branch
    for branch in branches:
        sandbox.run_git("symbolic-ref", "HEAD", f"refs/heads/{branch}")
        assert agent.resume()["body"] == f"Work on {branch}"
    handoff_directory = sandbox.get_store_directory() / "handoff"
    assert len({path.name.casefold() for path in handoff_directory.iterdir()}) == len(branches)

    sandbox.run_git("symbolic-ref", "HEAD", "refs/heads/main")
    sandbox.commit_files({"a": "base"})
    sandbox.run_git("switch", "-q", "--detach")
    agent.set_handoff(body="Bisecting.")
    sandbox.commit_files({"a": "topic"})
    assert agent.resume()["body"] == "Bisecting."

    sandbox.run_git("switch", "-qc", "topic")
    sandbox.run_git("switch", "-q", "main")
    sandbox.commit_files({"a": "main"})
    sandbox.run_git("rebase", "main", "topic", check=False)
    assert "rebase in progress" in sandbox.run_git("status")
    assert agent.set_handoff(body="Mid-rebase.")["branch"] == "topic"
    sandbox.run_git("rebase", "--abort")
    assert agent.resume()["body"] == "Mid-rebase."


@pytest.mark.acceptance("journal-append")
def test_journal_appends_entries_and_rejects_global_scope(sandbox):
    store = sandbox.install_sample_store()
    text_with_marker = "Quoting:\n<!-- coffer:journal 2020-01-01T00:00:00+00:00 -->\nstill one entry"
    paths = {
        sandbox.run_cli_json("memory", "journal", "add", text)["path"] for text in ("First today.", text_with_marker)
    }
    entries = sandbox.run_cli_json("memory", "journal")["entries"]
    assert [entry["text"] for entry in entries[:2]] == [text_with_marker, "First today."]
    assert paths == {f"{store}/journal/{entry['created_at'][:10]}.md" for entry in entries[:2]}
    assert [entry["created_at"][:10] for entry in entries[2:]] == ["2026-06-22", "2026-06-20", "2026-06-20"]
    assert sandbox.run_cli_json("memory", "journal", "--limit", 0)["entries"] == []

    initial_files = read_directory_tree(sandbox.home / "memory")
    assert sandbox.run_cli_json("memory", "journal", "add", " \n")["status"] == "skipped"
    assert "no global journal" in sandbox.run_cli_expect_error(
        "memory", "journal", "add", "Words.", "--store", "global"
    )
    assert "no global journal" in sandbox.run_cli_expect_error(
        "memory", "journal", "add", "Words.", cwd=sandbox.user_home
    )
    assert read_directory_tree(sandbox.home / "memory") == initial_files


@pytest.mark.acceptance("rules-read-add")
def test_rules_are_deduplicated_and_read_from_all_files(sandbox):
    sandbox.create_repo()
    assert sandbox.run_cli("memory", "rules") == ""
    sandbox.run_cli("memory", "rules", "add", "Keep money in cents.")
    assert sandbox.run_cli_json("memory", "rules", "add", "Keep money in cents.")["status"] == "exists"
    write_file(sandbox.get_store_directory() / "rules/style.md", "\ufeff# Style\r\n\r\nSome prose.\r\n\r\n* Use tabs.")
    reply = sandbox.run_cli_json("memory", "rules")
    assert reply["text"] == "# Rules\n\n- Keep money in cents.\n\n# Style\n\nSome prose.\n\n* Use tabs."
    assert [rule["text"] for rule in reply["rules"]] == ["Keep money in cents.", "Use tabs."]
    assert sandbox.run_cli_json("memory", "rules", "--scope", "global")["rules"] == []


@pytest.mark.acceptance("handoff-announced")
def test_resume_lists_other_branches_when_current_has_no_handoff(sandbox):
    sandbox.create_repo(files={"a": ""})
    agent = sandbox.start_mcp_client()
    agent.set_handoff(body="On main.")
    sandbox.run_git("switch", "-qc", "fresh")
    reply = agent.resume()
    assert reply["found"] is False and "main (less than a minute ago)" in reply["note"]


@pytest.mark.acceptance("handoff-announced")
def test_renamed_branch_keeps_handoff_when_old_name_is_reused(sandbox):
    sandbox.create_repo(files={"a": ""})
    agent = sandbox.start_mcp_client()
    sandbox.run_git("switch", "-qc", "draft")
    agent.set_handoff(body="Coupons are half done.")
    sandbox.run_git("branch", "-m", "wip")
    sandbox.run_git("branch", "-m", "coupons")
    assert agent.resume()["body"] == "Coupons are half done."

    sandbox.run_git("switch", "-qc", "draft")
    assert agent.resume()["found"] is False and "coupons" in agent.resume()["note"]
    agent.set_handoff(body="A new draft.")
    assert agent.resume()["body"] == "A new draft."
    sandbox.run_git("switch", "-q", "coupons")
    assert agent.resume()["body"] == "Coupons are half done."
    agent.set_handoff(body="Coupons are done.")
    handoffs = {handoff["branch"]: handoff["body"] for handoff in sandbox.run_cli_json("memory", "handoff")["handoffs"]}
    assert handoffs == {"coupons": "Coupons are done.", "draft": "A new draft."}


@pytest.mark.acceptance("handoff-overwrite-reported")
def test_replacing_unread_handoff_reports_archived_file(sandbox):
    sandbox.create_repo(files={"a": ""})
    first_agent, second_agent = sandbox.start_mcp_client(), sandbox.start_mcp_client()
    first_agent.set_handoff(body="The migration is half done.")

    reply = second_agent.set_handoff(body="The banner needs a review.")

    assert "The migration is half done." in Path(reply["replaced"]).read_text() and reply["replaced"] in reply["note"]
    assert "replaced" not in second_agent.set_handoff(body="The banner is reviewed.")
    first_agent.resume()
    assert "replaced" not in first_agent.set_handoff(body="Both are done.")
