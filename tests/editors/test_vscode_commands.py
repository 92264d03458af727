"""Commands in real VS Code while an agent writes. Starting VS Code is slow, so the scenarios share two windows."""

import re
from contextlib import suppress
from functools import partial

import pytest
from playwright.sync_api import expect

from tests.editors import shop
from tests.editors.scenarios import create_clash, read_trash, write_in_background
from tests.editors.vscode import start_vscode
from tests.support.processes import suspend_process
from tests.support.sandbox import wait_until, write_file

pytestmark = pytest.mark.timeout(900)

ROW_ERROR = "The clicked row changed"


@pytest.mark.acceptance("editor-row-target", "editor-unsaved-text", "editor-resolve-clash")
def test_commands_change_only_their_target_during_agent_writes(make_sandbox, tmp_path):
    sandbox = make_sandbox()
    sandbox.create_repo()
    sandbox.start_mcp_client().remember(text="Refunds take five days.")
    with start_vscode(sandbox.env, sandbox.cwd, tmp_path, size=(1280, 1000)) as vscode:
        check_row_target(vscode, sandbox)
        with write_in_background(sandbox):
            check_unsaved_text(vscode, sandbox)
        check_clash(vscode, sandbox, make_sandbox())


def clear_notifications(vscode):
    vscode.run_palette_command("Notifications: Clear All Notifications")
    expect(vscode.page.locator(".notification-toast")).to_have_count(0)
    expect(vscode.picker).to_be_hidden()


def check_row_target(vscode, sandbox):
    store, agent, toasts = (
        sandbox.get_store_directory(),
        sandbox.start_mcp_client(),
        vscode.page.locator(".notification-toast"),
    )
    open_file = write_file(store / "knowledge/alpha.md", "# Alpha\n\nThe open memory.\n")
    vscode.expand_row("Knowledge")
    vscode.get_row("Alpha").click()
    expect(vscode.tab).to_contain_text("alpha.md")

    # The tree is redrawn, and the row moves, while its menu is open.
    vscode.open_menu("Refunds take")
    agent.remember(text="Gift cards never expire.")
    expect(vscode.get_row("Gift cards")).to_be_visible()
    vscode.choose_menu_entry("Delete Memory")
    wait_until(lambda: "Refunds take" in read_trash(sandbox))

    # The row is removed while its menu is open.
    for entry in ("Delete Memory", "Move Between Project and Global", "Copy Path"):
        path = write_file(store / "knowledge/beta.md", "# Beta\n\nShort-lived.\n")
        vscode.open_menu("Beta")
        path.unlink()
        expect(vscode.get_row("Beta")).to_have_count(0)
        vscode.choose_menu_entry(entry)
        expect(toasts).to_contain_text(ROW_ERROR)
        clear_notifications(vscode)

    paths = [
        write_file(store / f"knowledge/topic-{index}.md", f"# Topic {index}\n\nText {index}.\n") for index in range(6)
    ]

    def try_delete_row(label, path):
        """Return whether the command ran or failed. It does neither if a redraw closes the menu too early."""
        if path.exists():
            vscode.run_menu_entry(label, "Delete Memory")
        with suppress(AssertionError):
            return wait_until(lambda: not path.exists() or toasts.count(), timeout_seconds=15)
        return False

    with write_in_background(sandbox):
        for index, path in reversed([*enumerate(paths)]):
            wait_until(partial(try_delete_row, f"Topic {index}", path), timeout_seconds=180)
            assert all(remaining_path.exists() for remaining_path in paths[:index])
            if toasts.count():
                clear_notifications(vscode)
    assert not all(path.exists() for path in paths)
    assert open_file.exists() and "Gift cards" not in read_trash(sandbox)
    expect(vscode.tab).to_contain_text("alpha.md")
    vscode.expand_row("Knowledge")


def append_text(vscode, path, text):
    vscode.open_file(str(path))
    vscode.editor.click()
    vscode.page.keyboard.press("Control+End")
    vscode.page.keyboard.insert_text(text)
    expect(vscode.tab).to_have_class(re.compile(r"\bdirty\b"))


def check_unsaved_text(vscode, sandbox):
    store, tabs = sandbox.get_store_directory(), vscode.page.locator(".tabs-container .tab")
    old_path, new_path = (root / "knowledge/inbox/ports.md" for root in (store, sandbox.global_store))
    append_text(vscode, write_file(old_path, "Staging uses port 8443"), " behind the proxy")
    vscode.run_palette_command("Coffer: Move Between Project and Global")
    expect(vscode.tab.locator(".monaco-icon-label")).to_have_attribute("aria-label", re.compile("memory/global/"))
    expect(tabs.filter(has_text="ports.md")).to_have_count(1)
    assert new_path.read_text() == "Staging uses port 8443 behind the proxy"
    vscode.page.keyboard.press("Control+End")
    vscode.page.keyboard.insert_text(" only")
    vscode.page.keyboard.press("Control+s")
    wait_until(lambda: new_path.read_text().endswith("proxy only"))
    assert not old_path.exists()

    vscode.page.keyboard.insert_text(" on weekdays")
    vscode.run_palette_command("Coffer: Turn into a Rule")
    expect(vscode.picker.locator("input[type=text]")).to_have_value(re.compile("only on weekdays$"))
    vscode.page.keyboard.press("Enter")
    expect(vscode.tab).to_contain_text("rules.md")
    expect(vscode.editor).to_contain_text("weekdays")
    expect(tabs.filter(has_text="ports.md")).to_have_count(0)

    append_text(
        vscode, deleted_path := write_file(store / "knowledge/inbox/cache.md", "The cache is cold"), " after a deploy"
    )
    vscode.run_palette_command("Coffer: Delete Memory")
    expect(tabs.filter(has_text="cache.md")).to_have_count(0)
    assert "The cache is cold after a deploy" in read_trash(sandbox)
    assert not any(path.exists() for path in (old_path, new_path, deleted_path))

    # An unmodified tab must not be written: it may be older than the file.
    vscode.open_file(str(write_file(old_path, "Staging is down")))
    write_file(old_path, "Staging is up again")
    vscode.run_palette_command("Coffer: Move Between Project and Global")
    expect(vscode.tab.locator(".monaco-icon-label")).to_have_attribute("aria-label", re.compile("memory/global/"))
    assert new_path.read_text() == "Staging is up again"


def check_clash(vscode, sandbox, other_sandbox):
    path, machine_names = create_clash(sandbox, other_sandbox)
    [copy_path] = path.parent.glob("deploy-day.clash-*.md")
    vscode.open_file(str(copy_path))
    lenses = vscode.page.locator(".codelens-decoration")
    expect(lenses).to_contain_text(f"Keep this version, from {machine_names[copy_path.read_text()]}")
    expect(lenses).to_contain_text(f"Keep the other version, from {machine_names[path.read_text()]}")
    expected_text = copy_path.read_text()
    vscode.run_menu_entry("deploy-day", "Resolve Clash…")
    for text, machine_name in machine_names.items():
        expect(vscode.picker_rows.filter(has_text=text)).to_contain_text(f"Keep this version, from {machine_name}")
    vscode.choose_picker_row(expected_text)
    expect(vscode.tab).to_contain_text("deploy-day.md")
    expect(vscode.editor).to_contain_text(expected_text.split()[-1])
    assert (path.read_text(), copy_path.exists()) == (expected_text, False)


@pytest.mark.acceptance("editor-picker-current", "editor-bad-filter")
def test_pickers_and_filters_ignore_outdated_and_invalid_input(sandbox, tmp_path):
    shop.populate_project(sandbox, events=True)
    with start_vscode(sandbox.env, sandbox.cwd, tmp_path, size=(1280, 1000)) as vscode:
        vscode.get_row("Threads").wait_for()
        check_bad_filter(vscode)
        with write_in_background(sandbox):
            check_pickers(vscode, sandbox.get_daemon_pid())


def check_pickers(vscode, daemon_pid):
    for command, first_query, second_query, expected_tab in [
        ("Coffer: Recall", "Refunds take five", "Staging listens", "staging-listens"),
        ("Coffer: Search Messages", "Use the job queue", "Never edit a merged migration", "migrations.md"),
    ]:
        vscode.run_palette_command(command)
        expect(vscode.picker.locator("input[type=text]")).to_have_value("")
        vscode.type_in_picker(first_query)
        expect(vscode.picker_rows.first).to_contain_text(first_query)
        with suspend_process(daemon_pid):
            vscode.type_in_picker(second_query)
            vscode.page.keyboard.press("Enter")
            expect(vscode.picker_rows.first).to_contain_text(first_query)
        expect(vscode.picker).to_be_hidden()
        expect(vscode.tab).to_contain_text(expected_tab)


def check_bad_filter(vscode):
    def set_query(query):
        vscode.run_menu_entry("Events", "Filter Events…")
        vscode.choose_picker_row("Search the text")
        vscode.answer_prompt("Search the events", query)
        expect(vscode.picker).to_be_hidden()

    vscode.expand_row("Events")
    set_query("migration")
    expect(vscode.get_row("Events")).to_contain_text("1 · “migration”")
    wait_until(lambda: not any("shim" in label for label in vscode.get_row_labels()))
    expected_labels = vscode.get_row_labels()
    for query in ("", "   ", "x" * 20_000):
        set_query(query)
    expect(vscode.page.locator(".notification-toast")).to_contain_text("query")
    expect(vscode.get_row("Events")).to_contain_text("1 · “migration”")
    assert vscode.get_row_labels() == expected_labels
