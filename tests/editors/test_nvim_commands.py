"""Commands in real Neovim while an agent writes."""

import pytest

from tests.editors import shop
from tests.editors.nvim import start_neovim
from tests.editors.scenarios import create_clash, read_trash, write_in_background
from tests.support.sandbox import wait_until, write_file


@pytest.fixture
def neovim(sandbox):
    shop.populate_project(sandbox, events=True)
    sandbox.run_cli("setup", "nvim", "--yes")
    with start_neovim(sandbox.env, sandbox.cwd) as editor:
        yield editor


def list_buffer_names(neovim):
    """Return the loaded buffers' names. Neovim also creates an unloaded buffer for each file with diagnostics."""
    return [buffer.name for buffer in neovim.nvim.buffers if neovim.nvim.api.buf_is_loaded(buffer)]


@pytest.mark.acceptance("editor-row-target")
def test_sidebar_commands_act_on_cursor_row_when_rows_move(sandbox, neovim):
    neovim.open_file(open_file := sandbox.get_store_directory() / "knowledge/releasing.md")
    neovim.run_command("Coffer")
    neovim.move_cursor_to("Knowledge")
    neovim.press_keys("<Tab>")
    with write_in_background(sandbox):
        for label, keys in (("Refunds take", "a"), ("Staging listens", ":Coffer delete<CR>")):
            neovim.move_cursor_to(label)
            line_number = neovim.nvim.funcs.line(".")
            wait_until(lambda line_number=line_number: neovim.nvim.funcs.line(".") > line_number)
            neovim.queue_answers("Delete this fact")
            neovim.press_keys(keys)
            wait_until(lambda label=label: label in read_trash(sandbox))
            wait_until(lambda: "Knowledge" in neovim.line)
    assert open_file.exists() and len(sandbox.run_cli_json("memory", "restore")["deletions"]) == 2


@pytest.mark.acceptance("editor-unsaved-text")
def test_move_to_rule_and_delete_use_unsaved_text(sandbox, neovim):
    old_path, new_path = (
        root / "knowledge/inbox/50% ports.md" for root in (sandbox.get_store_directory(), sandbox.global_store)
    )
    with write_in_background(sandbox):
        neovim.open_file(write_file(old_path, "Staging uses port 8443\n"))
        neovim.press_keys("A behind the proxy<Esc>")
        neovim.run_command("split | Coffer move")
        wait_until(lambda: [window.buffer.name for window in neovim.nvim.windows] == [str(new_path)] * 2)
        assert new_path.read_text() == "Staging uses port 8443 behind the proxy\n"
        neovim.press_keys("A only<Esc>")
        neovim.run_command("wall")
        assert new_path.read_text().endswith("only\n") and str(old_path) not in list_buffer_names(neovim)

        neovim.press_keys("A on weekdays<Esc>")
        neovim.run_lua("vim.ui.input = function(options, done) done(options.default) end")
        neovim.run_command("Coffer to-rule")
        wait_until(lambda: neovim.name == str(sandbox.global_store / "rules/rules.md"))
        assert "Staging uses port 8443 behind the proxy only on weekdays" in neovim.text

        neovim.open_file(deleted_path := write_file(old_path.with_name("cache.md"), "The cache is cold\n"))
        neovim.press_keys("A after a deploy<Esc>")
        neovim.run_command("setlocal readonly | Coffer delete")
        neovim.wait_for_notification("could not save")
        assert deleted_path.read_text() == "The cache is cold\n"
        neovim.run_command("setlocal noreadonly | Coffer delete")
        wait_until(lambda: str(deleted_path) not in list_buffer_names(neovim))
        assert "The cache is cold after a deploy" in read_trash(sandbox)
        neovim.run_command("wall")
    assert not any(path.exists() for path in (old_path, new_path, deleted_path))


@pytest.mark.acceptance("editor-resolve-clash")
def test_clash_offers_each_machines_version(sandbox, neovim, make_sandbox):
    path, machine_names = create_clash(sandbox, make_sandbox())
    [copy_path] = path.parent.glob("deploy-day.clash-*.md")
    for opened_path in (copy_path, path):
        neovim.open_file(opened_path)
        wait_until(
            lambda opened_path=opened_path: (
                f"Keep this version, from {machine_names[opened_path.read_text()]}" in neovim.get_lens_text()
            )
        )
    expected_text = copy_path.read_text()
    neovim.queue_answers(f"Keep the other version, from {machine_names[expected_text]}")
    neovim.press_keys("gra")
    wait_until(lambda: neovim.text == expected_text and str(copy_path) not in list_buffer_names(neovim))
    assert (path.read_text(), copy_path.exists()) == (expected_text, False)


@pytest.mark.acceptance("editor-bad-filter", "editor-picker-current")
def test_bad_filter_keeps_sidebar_and_search_opens_typed_query(neovim):
    def set_query(query):
        neovim.move_cursor_to("Events")
        neovim.queue_answers("Filter", "Search the text", query)
        neovim.press_keys("a")
        wait_until(lambda: neovim.run_lua("return #answers") == 0)

    neovim.run_command("Coffer")
    neovim.move_cursor_to("Events")
    neovim.press_keys("<Tab>")
    set_query("migration")
    wait_until(lambda: "“migration”" in neovim.text)
    expected_text = neovim.text
    for query in ("", "   ", "x" * 20_000):
        set_query(query)
    neovim.wait_for_notification("query")
    neovim.run_lua("require('coffer.sidebar').refresh()")
    assert neovim.text == expected_text

    for query in ("Refunds take", "Staging listens"):
        neovim.queue_answers("")  # The first hit.
        neovim.run_command(f"Coffer recall {query}")
        wait_until(lambda query=query: neovim.line.startswith(query))
