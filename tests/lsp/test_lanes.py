import re
from pathlib import Path

import pytest

from tests.support.lsp import LspError
from tests.support.sandbox import SAMPLE_STORE_ID, write_file

SHOP_URI = f"coffer:/project-{SAMPLE_STORE_ID}"


def parse_headings(text):
    return [re.sub(r"\[(.*)\]\[\d+\]", r"\1", line) for line in text.split("\n") if re.match("#{1,3} ", line)]


def read_linked_line(link):
    uri, _, line = link.partition("#L")
    return Path.from_uri(uri).read_text().split("\n")[int(line) - 1]


@pytest.mark.acceptance("lsp-lane-knowledge")
def test_knowledge_view_lists_topics_before_inbox(sandbox):
    store = sandbox.install_sample_store()
    sandbox.start_mcp_client().remember(text="Staging listens on port 8443.")
    editor = sandbox.start_lsp_client()
    text = editor.get_content(f"{SHOP_URI}/knowledge.md")
    headings = parse_headings(text.replace("# from a clean", ""))
    assert headings[:2] == ["# Knowledge · shop", "## Topics"]
    assert headings[2:6] == ["### Releasing", "### Testing", "## Inbox", "### Staging listens on port 8443"]
    assert "#### Rolling back\n\nPoint the load balancer" in text
    assert "*just now, by an agent*" in text
    links = editor.get_links(f"{SHOP_URI}/knowledge.md")
    assert links["Releasing"] == f"{(store / 'knowledge/releasing.md').as_uri()}#L7"
    assert read_linked_line(links["Staging listens on port 8443"]) == "Staging listens on port 8443."

    sandbox.run_cli("memory", "clear", "--yes")
    assert "coffer__remember" in editor.get_content(f"{SHOP_URI}/knowledge.md")


@pytest.mark.acceptance("lsp-lane-rules")
def test_rules_view_combines_all_rule_files(sandbox):
    sandbox.create_repo()
    editor = sandbox.start_lsp_client()
    editor.execute_named_command("rules")
    uri, _ = editor.wait_for_show_document()
    assert "coffer memory rules add" in editor.get_content(uri)

    sandbox.run_cli("memory", "rules", "add", "Keep money in cents.")
    style_rules = (
        "# Style\n\nAgreed in March.\n\n- Sort imports.\n  Twice.\n\n| word | meaning |\n|---|---|\n| stop | halt |\n"
    )
    write_file(sandbox.get_store_directory() / "rules/a-style.md", style_rules)
    text = editor.get_content(uri)
    expected_parts = ["Keep money in cents.", "Agreed in March.", "- Sort imports.\n  Twice.", "| stop | halt |"]
    assert sorted(expected_parts, key=text.index) == expected_parts
    targets = [link["target"] for link in editor.send_document_request("documentLink", uri) if "#L" in link["target"]]
    assert [read_linked_line(target) for target in targets] == ["- Keep money in cents.", "- Sort imports."]


@pytest.mark.acceptance("lsp-lane-journal")
def test_journal_view_lists_newest_entry_first(sandbox):
    sandbox.install_sample_store()
    sandbox.run_cli("memory", "journal", "add", "Moved the queue to the new host.")
    editor = sandbox.start_lsp_client()
    text = editor.get_content(f"{SHOP_URI}/journal.md")
    assert text.index("Moved the queue") < text.index("## 2026-06-22") < text.index("## 2026-06-20")
    links = editor.get_links(f"{SHOP_URI}/journal.md")
    assert len(links) == 4
    assert all(read_linked_line(target).startswith(title.rstrip("…")) for title, target in links.items())
    assert "coffer memory journal add" in editor.get_content("coffer:/global/journal.md")


@pytest.mark.acceptance("lsp-lane-handoff")
def test_handoff_view_lists_handoffs_by_branch(sandbox):
    sandbox.install_sample_store()
    sandbox.start_mcp_client().set_handoff(body="Next: the refund form.")
    editor = sandbox.start_lsp_client()
    text = editor.get_content(f"{SHOP_URI}/handoff.md")
    assert parse_headings(text) == ["# Handoffs · shop", "## main", "## feat/coupons"]
    assert text.index("checked out") < text.index("Next: the refund form.") < text.index("Percentage coupons")
    assert read_linked_line(editor.get_links(f"{SHOP_URI}/handoff.md")["main"]) == "Next: the refund form."
    assert "coffer__set_handoff" in editor.get_content("coffer:/global/handoff.md")


@pytest.mark.acceptance("lsp-lane-changelog")
def test_changelog_view_links_log_lines_and_superseded_versions(sandbox):
    store = sandbox.install_sample_store()
    editor = sandbox.start_lsp_client()
    text = editor.get_content(f"{SHOP_URI}/changelog.md")
    assert text.index("rewrote releasing") < text.index("created testing")
    links = editor.get_links(f"{SHOP_URI}/changelog.md")
    assert "rewrote releasing" in read_linked_line(links["17:20"])
    archived_name = "superseded/releasing-20260621T172005.md"
    assert links[archived_name] == (store / archived_name).as_uri()
    assert "whenever notes are organized" in editor.get_content("coffer:/global/changelog.md")


@pytest.mark.acceptance("lsp-lane-refresh")
def test_open_view_and_sidebar_refresh_when_memory_changes(sandbox):
    store = sandbox.install_sample_store()
    uri = f"{SHOP_URI}/knowledge.md"
    editor = sandbox.start_lsp_client()
    editor.open_document(uri)
    editor.wait_for_message("coffer/changed")
    for change_memory, expected_text, expected_count in [
        (lambda: sandbox.start_mcp_client().remember(text="Refunds take five days."), "Refunds take five days", "5"),
        (lambda: write_file(store / "knowledge/by-hand.md", "Written in another editor."), "in another editor", "6"),
    ]:
        editor.received.clear()
        change_memory()
        assert editor.wait_for_message("workspace/textDocumentContent/refresh") == {"uri": uri}
        editor.wait_for_message("coffer/changed")
        editor.change_document(uri, text := editor.get_content(uri))
        assert expected_text in text
        assert editor.get_tree_nodes("shop")[0]["description"] == expected_count


def test_pagination_lists_every_entry_of_long_lane(sandbox):
    for index in range(110):
        directory = "knowledge/inbox" if index % 2 else "knowledge"
        write_file(sandbox.global_store / f"{directory}/n{index}.md", f"# Note {index}\n\nText.")
    editor = sandbox.start_lsp_client()
    uri = "coffer:/global/knowledge.md"
    titles = []
    while uri:
        links = editor.get_links(uri)
        titles += [title for title in links if title.startswith("Note")]
        uri = links.get("Older")
    assert sorted(titles) == sorted(f"Note {index}" for index in range(110))
    nodes = editor.get_tree_nodes("global", "Knowledge")
    assert (len(nodes), nodes[-1]["label"]) == (51, "60 more…")


def test_reading_creates_no_store_and_unknown_view_is_not_found(sandbox):
    sandbox.create_repo()
    editor = sandbox.start_lsp_client()
    assert editor.get_tree_nodes() == []
    editor.execute_named_command("knowledge")
    assert editor.get_content(editor.wait_for_show_document()[0]).startswith("# Knowledge · shop\n")
    assert not (sandbox.home / "memory/projects").exists()
    expected_codes = {
        "coffer:/nope/knowledge.md": "MEMORY_STORE_NOT_FOUND",
        "coffer:/global/nope.md": "NOT_FOUND",
        "coffer:/global/../../x.md": "NOT_FOUND",
        "file:///x": "NOT_FOUND",
    }
    for uri, expected_code in expected_codes.items():
        with pytest.raises(LspError) as error:
            editor.get_content(uri)
        assert error.value.data["code"] == expected_code
