import re

import pytest

from tests.events import scene
from tests.support.agents_files import make_assistant_row, make_user_row, write_claude_transcript
from tests.support.lsp import find_position, make_range
from tests.support.sandbox import wait_until


@pytest.fixture
def editor(sandbox):
    sandbox.create_repo(files={"a.py": ""})
    scene.write_thread_history(sandbox)
    return sandbox.start_lsp_client()


def parse_event_summaries(text):
    return re.findall(r"^### \[\S+ (.*)\]\[\d+\]$", text, re.MULTILINE)


def apply_filter(editor, uri, *answers):
    editor.answers = [*answers]
    editor.execute_named_command("filter-events", uri=uri)
    uri, _ = editor.wait_for_show_document()
    return uri, editor.get_content(uri)


def test_timeline_filters_events_folds_low_confidence_and_links_messages(sandbox, editor):
    sandbox.start_mcp_client().mark_event(type="aha", summary="The cache key lacked the currency.")
    editor.execute_named_command("events")
    uri, _ = editor.wait_for_show_document()
    text = editor.get_content(uri)
    links = editor.get_links(uri)
    assert parse_event_summaries(text) == [
        event["summary"] for event in sandbox.run_cli_json("events", "list")["events"]
    ]
    assert parse_event_summaries(text)[:2] == ["The cache key lacked the currency.", scene.THREADS[3][2]]
    assert "Claude Code" in links and "Move the cart to the new API" in text
    assert links[f"■ {scene.THREADS[3][2]}"] == "coffer:/threads/thread-3.md#thread-3-3"
    assert parse_event_summaries(editor.get_content(links["1 of low confidence"])) == [
        'What does "scaffolding" mean in my rules?'
    ]

    word_filter_uri, text = apply_filter(editor, uri, "scaffolding")
    assert len(parse_event_summaries(text)) == 4 and re.search(r"\*\*scaffolding\*\*, said 4 times: \w", text)
    assert parse_event_summaries(apply_filter(editor, word_filter_uri, "Search", "job queue & 100%")[1]) == [
        scene.THREADS[1][2]
    ]
    assert parse_event_summaries(apply_filter(editor, word_filter_uri, "Clear")[1]) == parse_event_summaries(
        editor.get_content(uri)
    )
    for choice, expected_count in {"interrupt": 1, "aha": 1, "user_brake": 5, "Agents' marks": 1, "Codex": 0}.items():
        assert len(parse_event_summaries(apply_filter(editor, uri, choice)[1])) == expected_count, choice


def test_redraws_are_not_counted_as_views(sandbox, editor):
    editor.execute_named_command("events")
    uri, _ = editor.wait_for_show_document()
    for _ in range(3):
        editor.get_content(uri)
        editor.get_tree_nodes()
    assert sandbox.run_cli_json("events", "usage")["views"]["total"] == 1


def test_rule_created_from_event_group_shows_origin(sandbox, editor):
    group = editor.get_tree_nodes("Events")[0]
    assert group["label"] == "scaffolding × 4" and len(editor.get_tree_nodes("Events", group["label"])) == 4
    editor.answers = [scene.RULE]
    rule = editor.execute_command(next(action for action in group["actions"] if "rule" in action["title"]))
    write_claude_transcript(
        sandbox,
        "later",
        make_user_row("Add gift cards"),
        make_assistant_row("Three fixed ones."),
        make_user_row("scaffolding!"),
        start_timestamp=2e9,
    )

    editor.execute_named_command("rules")
    links = editor.get_links(editor.wait_for_show_document()[0])
    [origin] = [title for title in links if title.startswith("From 4 events in 4 threads")]
    assert (
        origin.endswith("The same has come once since.")
        and len(parse_event_summaries(editor.get_content(links[origin]))) == 5
    )
    [lens] = editor.send_document_request("codeLens", f"file://{rule['path']}")
    assert (lens["range"]["start"]["line"] + 1, lens["command"]["title"]) == (rule["line"], origin)
    editor.execute_named_command("open-resolution", id=sandbox.run_cli_json("events", "list")["events"][1]["id"])
    assert editor.wait_for_show_document() == (f"file://{rule['path']}", rule["line"] - 1)


def test_event_commands_link_commit_dismiss_and_restore(sandbox, editor):
    sandbox.commit_files({"a.py": "guard = True\n"}, "Guard merged migrations")
    editor.execute_named_command("events")
    uri, _ = editor.wait_for_show_document()
    cursor_range = make_range(*find_position(editor.open_document(uri), "Never edit a merged"))
    actions = editor.get_code_actions(uri, cursor_range)
    editor.answers = ["commit", "HEAD"]
    editor.execute_command(actions["Link to what changed…"]["command"])
    editor.execute_named_command("open", link=editor.get_links(uri)["Guard merged migrations"])
    assert "+guard = True" in editor.get_content(editor.wait_for_show_document()[0])

    editor.execute_named_command("trend", uri=uri)
    trend_uri, _ = editor.wait_for_show_document()
    assert "A falling count alone" in editor.get_content(trend_uri) and "Guard merged migrations" in editor.get_links(
        trend_uri
    )
    assert sum(week["human"] for week in editor.request("coffer/trend", {"uri": trend_uri})) == 5

    editor.execute_command(actions["Dismiss: this was no event"]["command"])
    wait_until(lambda: "Never edit a merged migration." not in parse_event_summaries(editor.get_content(uri)))
    editor.answers = ["Dismissed"]
    editor.execute_named_command("filter-events", id="sidebar", store=uri.split("/")[1])
    [node] = editor.get_tree_nodes("Events")
    editor.execute_command(next(action for action in node["actions"] if action["title"] == "Bring this event back"))
    assert "Never edit a merged migration." in parse_event_summaries(editor.get_content(uri))
