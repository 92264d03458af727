"""Resolved groups, link removal, and counts that agree with their labels."""

import re
import time
from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coffer.store import event_files
from coffer.store.event_files import Resolution
from tests.events import scene
from tests.events.helpers import SECONDS_PER_DAY, list_events, make_event, write_event
from tests.support.remotes import MANUAL_SYNC_CONFIG, create_bare_remote, sync_until_converged
from tests.support.rest import RestClient

pytestmark = pytest.mark.acceptance("events-true-status")


@pytest.fixture
def group_id(repo_sandbox):
    repo_sandbox.run_cli("memory", "add", "Create the store.")
    for event_id in ("FIRST000", "SECOND00"):
        write_event(
            repo_sandbox.get_store_directory(),
            event_id,
            "Use pnpm for installs.",
            timestamp=time.time() - SECONDS_PER_DAY,
        )
    return list_events(repo_sandbox)[0]["group"]


def is_resolved(sandbox):
    return sandbox.run_cli_json("events", "list")["groups"][0]["resolved"]


def list_links(sandbox):
    return [[link["kind"] for link in event.get("related_harness", [])] for event in list_events(sandbox)]


@pytest.mark.parametrize("agent", ["codex", "claude_code"])
def test_group_is_not_resolved_after_recurrence(repo_sandbox, group_id, agent):
    assert not is_resolved(repo_sandbox)
    repo_sandbox.run_cli("events", "to-rule", group_id, "Use pnpm.")
    assert is_resolved(repo_sandbox)
    write_event(repo_sandbox.get_store_directory(), "THIRD000", "Use pnpm for installs.", agent=agent)
    assert not is_resolved(repo_sandbox)
    repo_sandbox.run_cli("events", "dismiss", "THIRD000")
    assert is_resolved(repo_sandbox)


def test_group_is_not_resolved_after_rule_is_deleted(repo_sandbox, group_id):
    repo_sandbox.run_cli("events", "to-rule", group_id, "Use pnpm.")
    rules = repo_sandbox.get_store_directory() / "rules/rules.md"
    rules.write_text(rules.read_text().replace("Use pnpm.", "Always use pnpm."))
    assert is_resolved(repo_sandbox)
    rules.write_text("# Rules\n")
    assert not is_resolved(repo_sandbox)
    assert repo_sandbox.run_cli_json("events", "unlink", group_id)["unlinked"] == 2


def test_link_is_removed_from_cli_rest_and_editor(repo_sandbox, group_id):
    repo_sandbox.run_cli("events", "to-rule", group_id, "Use pnpm.")
    commit = repo_sandbox.run_cli_json("events", "resolve", group_id, "commit", "HEAD")["ref"]
    assert "2 links match" in repo_sandbox.run_cli_expect_error("events", "unlink", group_id)

    repo_sandbox.run_cli("events", "unlink", group_id, "commit", commit[:8])
    assert list_links(repo_sandbox) == [["rule"], ["rule"]]

    rest = RestClient(repo_sandbox)
    assert rest.request_expect_error("DELETE", "events/FIRST000/resolutions?kind=commit") == (404, "LINK_NOT_FOUND")
    assert rest.delete("events/FIRST000/resolutions?kind=rule")["unlinked"] == 1
    rest.close()

    editor = repo_sandbox.start_lsp_client()
    editor.answers = ["Use pnpm"]
    editor.execute_command(
        next(action for action in editor.get_tree_nodes("Events")[0]["actions"] if action["command"] == "coffer.unlink")
    )
    assert list_links(repo_sandbox) == [[], []] and not is_resolved(repo_sandbox)

    assert repo_sandbox.run_cli_json("events", "resolve", group_id, "commit", "HEAD")["status"] == "linked"
    assert list_links(repo_sandbox) == [["commit"], ["commit"]]


def test_link_removal_survives_sync_merge(make_sandbox):
    first, second = make_sandbox(), make_sandbox()
    remote = create_bare_remote(first)
    write_event(first.global_store, "EVENT000")
    for sandbox in (first, second):
        sandbox.write_config(MANUAL_SYNC_CONFIG)
    first.run_cli("events", "to-rule", "EVENT000", "Use pnpm.")
    for sandbox in (first, second):
        sandbox.run_cli("sync", "init", remote, "--yes")
    first.run_cli("events", "unlink", "EVENT000")
    second.run_cli("events", "dismiss", "EVENT000")
    sync_until_converged(first, second)
    for sandbox in (first, second):
        [merged] = list_events(sandbox, "--dismissed")
        assert "related_harness" not in merged


@given(st.lists(st.booleans(), max_size=6), st.data())
def test_merge_with_any_earlier_version_keeps_latest_link_state(additions, data):
    link = Resolution("rule", "R", 1.0)
    versions = [make_event("E", timestamp=1.0)]
    for is_addition in additions:
        latest = versions[-1]
        versions.append(
            event_files.add_link(latest, link) if is_addition else event_files.remove_link(latest, "rule", "R")
        )
    assert versions[-1].related_harness == ((link,) if additions and additions[-1] else ())
    earlier = data.draw(st.sampled_from(versions))
    merged = event_files.merge_event_files(
        "events/E.md", event_files.render_event(earlier), event_files.render_event(versions[-1])
    )
    assert (
        event_files.entry_to_event(event_files.parse_event_file("events/E.md", merged.decode(), 0).entries[0])
        == versions[-1]
    )
    assert reduce(event_files.merge_events, data.draw(st.permutations(versions))) == versions[-1]


def test_word_count_ignores_other_filters(repo_sandbox):
    scene.write_thread_history(repo_sandbox)
    for options in ([], ["--all"], ["--dismissed"], ["--agent", "codex"], ["queue"]):
        assert repo_sandbox.run_cli_json("events", "list", "--word", "scaffolding", *options)["word"]["count"] == 4


def test_trend_data_matches_filters_in_title(repo_sandbox):
    scene.write_thread_history(repo_sandbox)
    editor = repo_sandbox.start_lsp_client()
    editor.answers = ["Low confidence"]
    editor.execute_named_command(
        "filter-events", id="sidebar", store=repo_sandbox.run_cli_json("memory", "metrics")["name"]
    )
    [root] = [node for node in editor.get_tree_nodes() if node["label"] == "Events"]
    editor.execute_command(next(action for action in root["actions"] if action["command"] == "coffer.trend"))
    uri, _ = editor.wait_for_show_document()
    text = editor.get_content(uri)
    assert "low confidence" in text.partition("\n")[0]
    assert sum(map(int, re.findall(r"^\d{4}-\d\d-\d\d +(\d+)", text, re.MULTILINE))) == 1
    assert sum(week["events"] for week in editor.request("coffer/trend", {"uri": uri})) == 1
