"""The extension in real VS Code. Starting it is slow, so the scenarios share a few windows."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.editors import shop
from tests.editors.tools import ROOT
from tests.editors.vscode import start_vscode
from tests.events import scene
from tests.support.sandbox import COFFER_EXECUTABLE, wait_until

pytestmark = pytest.mark.timeout(900)


def read_clipboard(vscode):
    return vscode.page.evaluate("navigator.clipboard.readText()")


@pytest.mark.acceptance("vscode-first-run")
def test_welcome_view_shows_instructions_on_first_run(sandbox, tmp_path):
    sandbox.create_repo()
    program = sandbox.user_home / "bin/coffer"
    with start_vscode(sandbox.env, sandbox.cwd, tmp_path, settings={"coffer.path": str(program)}) as vscode:
        expect(vscode.sidebar).to_contain_text("The coffer program was not found")
        program.parent.mkdir()
        program.symlink_to(COFFER_EXECUTABLE)
        vscode.sidebar.get_by_text("Try Again").click()
        expect(vscode.sidebar).to_contain_text("coffer setup")
        vscode.sidebar.get_by_text("Remember Something").click()
        vscode.answer_prompt("Remember in shop", "The first fact.")
        expect(vscode.get_row("Knowledge")).to_contain_text("1")


@pytest.mark.acceptance("vscode-sidebar", "vscode-search", "vscode-palette")
def test_hover_search_palette_and_sidebar_commands_work(sandbox, tmp_path):
    store = shop.populate_project(sandbox, events=True)
    with start_vscode(sandbox.env, sandbox.cwd, tmp_path) as vscode:
        for scenario in (check_hover, check_search, check_palette, check_sidebar):
            scenario(vscode, sandbox, store)


def check_hover(vscode, sandbox, store):
    vscode.open_file("src/shop/cart.py")
    expect(vscode.page.locator(".codelens-decoration")).to_have_text("2 memories about this file")
    hover_widget = vscode.hover_on_word("apply_coupons")
    expect(hover_widget).to_contain_text("runs before tax")
    hover_widget.get_by_text("Open").first.click()
    expect(vscode.tab).to_contain_text("at-most-two-coupons")


def check_search(vscode, sandbox, store):
    ranked_names = [symbol["name"] for symbol in sandbox.start_lsp_client().search_symbols("coupons")]
    assert len(ranked_names) > 2
    vscode.quick_open("#coupons")
    expect(vscode.picker_rows.locator(".label-name")).to_contain_text([name[:30] for name in ranked_names])
    vscode.page.keyboard.press("Escape")

    vscode.run_palette_command("Coffer: Recall")
    expect(vscode.picker_rows.first).to_contain_text("Refunds take five")
    vscode.type_in_picker("how is the load balancer rolled back")
    expect(vscode.picker_rows.first).to_contain_text("Rolling back")
    expect(vscode.tab).to_contain_text("releasing.md")
    vscode.page.keyboard.press("Enter")
    expect(vscode.picker).to_be_hidden()
    expect(vscode.status_bar).to_contain_text("Ln 18")


def check_palette(vscode, sandbox, store):
    manifest = json.loads((ROOT / "editor-clients/vscode/package.json").read_text())["contributes"]
    titles = {command["command"]: command["title"] for command in manifest["commands"]}
    for name in sandbox.start_lsp_client().capabilities["executeCommandProvider"]["commands"]:
        vscode.quick_open(f">Coffer: {titles[name]}")
        expect(vscode.picker_rows.filter(has_text=f"Coffer: {titles[name]}").first).to_be_visible()

    vscode.run_palette_command("Coffer: Open Knowledge")
    expect(vscode.rendered_view.locator("h2")).to_have_text(["Topics", "Inbox"])
    sandbox.start_mcp_client().remember(text="Gift cards <img src=x> never [expire](command:x).")
    added_heading = vscode.rendered_view.locator("h3", has_text="Gift cards <img src=x> never [expire](command:x)")
    added_heading.get_by_role("button").click()
    vscode.choose_picker_row("Delete this fact")
    expect(added_heading).to_have_count(0)
    vscode.run_palette_command("Coffer: Show View as Text")
    expect(vscode.editor).to_contain_text("## Topics")
    sandbox.run_cli("memory", "delete", "releasing")
    expect(vscode.editor).not_to_contain_text("Releasing")


def check_sidebar(vscode, sandbox, store):
    lanes = ["Knowledge", "Rules", "Journal", "Handoffs", "Changelog"]
    wait_until(
        lambda: vscode.get_row_labels() == ["shop", *lanes, "global", *lanes, "Other stores", "Events", "Threads"]
    )
    expect(vscode.get_row("Journal").locator(".label-description")).to_have_text("3")
    vscode.expand_row("Other stores")
    expect(vscode.get_row("blog")).to_have_attribute("aria-expanded", "false")

    vscode.expand_row("Knowledge")
    vscode.run_menu_entry("Testing", "Copy Path")
    wait_until(lambda: read_clipboard(vscode) == str(store / "knowledge/testing.md"))
    vscode.run_menu_entry("Testing", "Copy Folder Path")
    wait_until(lambda: read_clipboard(vscode) == str(store / "knowledge"))
    vscode.run_menu_entry("Testing", "Open")
    expect(vscode.tab).to_contain_text("testing.md")
    for entry in ("Reveal in File Manager", "Reveal Folder in File Manager"):
        vscode.run_menu_entry("Testing", entry)
    expect(vscode.page.locator(".notification-toast")).to_have_count(0)

    vscode.run_menu_entry("shop", "Rename Store…")
    vscode.answer_prompt("name", "Web shop")
    vscode.run_menu_entry("Web shop", "Clear Store…")
    vscode.choose_picker_row("to the trash")
    expect(vscode.get_row("Knowledge").locator(".label-description")).to_have_text("0")


def list_labels_without_dates(vscode):
    return [label.rpartition(" · ")[2] for label in vscode.get_row_labels()]


def assert_cursor_on_message(vscode, thread_id, expected_text):
    expect(vscode.tab).to_contain_text(f"{thread_id}.md")
    expect(vscode.editor).to_contain_text(f"claude --resume {thread_id}")

    def is_cursor_on_message():
        row = int(re.search(r"Ln (\d+)", vscode.status_bar.inner_text())[1])
        return expected_text in vscode.server.get_content(f"coffer:/threads/{thread_id}.md").split("\n")[row + 3]

    wait_until(is_cursor_on_message)


@pytest.mark.acceptance("teleport-editor", "timeline")
def test_threads_and_events_open_filter_and_resolve(sandbox, tmp_path):
    shop.populate_project(sandbox, events=True)
    with start_vscode(sandbox.env, sandbox.cwd, tmp_path, size=(1280, 1000)) as vscode:
        vscode.server = sandbox.start_lsp_client(workspace_folders=[])
        vscode.get_row("Threads").wait_for()
        vscode.run_palette_command("Coffer: Search Messages")
        vscode.type_in_picker("use the job queue")
        vscode.choose_picker_row("Use the job queue")
        assert_cursor_on_message(vscode, "thread-1", "Use the job queue")
        assert sandbox.start_mcp_client().teleport(thread_id="thread-0", message_id="thread-0-3")["opened"]
        assert_cursor_on_message(vscode, "thread-0", "Coupons belong in the database")

        vscode.expand_row("Events")
        newest = vscode.sidebar.locator(".monaco-list-row", has_text="No shim")
        expect(newest).to_contain_text(re.compile(r"\w+ \d+ · No shim.*Claude Code · Move the cart"))
        expect(newest.locator(".codicon-stop-circle")).to_be_visible()
        quotes = [event["summary"] for event in sandbox.run_cli_json("events", "list")["events"]]
        assert list_labels_without_dates(vscode)[-8:] == ["scaffolding × 4", *quotes, "Low confidence", "Threads"]
        newest.click()
        assert_cursor_on_message(vscode, "thread-3", "No shim")

        for choices, labels in [
            (
                ["scaffolding"],
                ["scaffolding × 4", "scaffolding × 4", *(quote for quote in quotes if "caffolding" in quote)],
            ),
            (["Codex"], ["scaffolding × 4"]),
            (["Clear", "interrupt"], ["Never edit a merged migration."]),
            (["Agents' marks"], []),
            (["Clear", "user_brake"], ["scaffolding × 4", *quotes]),
        ]:
            for choice in choices:
                vscode.run_menu_entry("Events", "Filter Events…")
                vscode.type_in_picker(choice)
                vscode.choose_picker_row(choice)
                expect(vscode.picker).to_be_hidden()
            wait_until(
                lambda labels=labels: (
                    [label for label in list_labels_without_dates(vscode)[14:-1] if label != "Low confidence"] == labels
                )
            )

        vscode.run_menu_entry("scaffolding × 4", "Turn Event into a Rule…")
        vscode.answer_prompt("The rule", scene.RULE)
        expect(vscode.status_bar).to_contain_text("linked to 4 events")
        vscode.run_menu_entry("Events", "Show Trend of Events")
        expect(vscode.rendered_view.locator("svg rect.human:not([height='0'])")).to_have_count(
            1 + sum(week["human"] > 0 for week in sandbox.run_cli_json("events", "trend")["weeks"])
        )
        expect(vscode.rendered_view.locator("svg line.change")).to_have_count(1)
        expect(vscode.rendered_view).to_contain_text("A falling count alone shows nothing")
        vscode.rendered_view.get_by_role("link", name="Build the final design").click()
        expect(vscode.tab).to_contain_text("rules.md")

        vscode.open_file(str(sandbox.get_store_directory() / "knowledge/inbox/the-api-base-path-is-api-v2-h3v8w1za.md"))
        vscode.run_palette_command("Refactor...")
        vscode.choose_code_action("Go to the message that it came from")
        expect(vscode.tab).to_contain_text("Where do the routes live?")
