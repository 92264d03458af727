import pytest

from coffer.agents import nvim_plugin
from tests.editors import shop
from tests.editors.nvim import start_neovim
from tests.events import scene
from tests.support.model import BlockedResponse, ScriptedModel
from tests.support.sandbox import SAMPLE_STORE_ID, wait_until


@pytest.fixture
def start_editor(sandbox, monkeypatch):
    def install_plugin_and_start():
        with monkeypatch.context() as patch:
            patch.setenv("HOME", str(sandbox.user_home))
            nvim_plugin.install_nvim_plugin()
        return start_neovim(sandbox.env, sandbox.cwd)

    return install_plugin_and_start


def list_fact_texts(sandbox):
    return [fact["text"] for fact in sandbox.run_cli_json("memory", "list")["facts"]]


@pytest.mark.acceptance("nvim-works")
def test_neovim_features_work_without_other_plugins(sandbox):
    store = shop.populate_project(sandbox)
    sandbox.run_cli("setup", "nvim", "--yes")
    with start_neovim(sandbox.env, sandbox.cwd) as neovim:
        assert {"recall", "remember", "reorg"} <= {*neovim.nvim.funcs.getcompletion("Coffer re", "cmdline")}

        neovim.open_file("src/shop/cart.py")
        wait_until(lambda: "2 memories about this file" in neovim.get_lens_text())
        neovim.move_cursor_to("apply_coupons(")
        neovim.press_keys("K")
        wait_until(
            lambda: "runs before tax" in neovim.get_floating_text() and "by an agent" in neovim.get_floating_text()
        )

        neovim.queue_answers("Remember the selection", "The subtotal has no tax.")
        neovim.move_cursor_to("def subtotal")
        neovim.press_keys("Vjgra<Esc>")
        neovim.wait_for_notification("Remembered in shop")
        assert list_fact_texts(sandbox)[0].startswith("The subtotal has no tax.\n\n```py\ndef subtotal(self)")
        wait_until(lambda: "3 memories about this file" in neovim.get_lens_text())

        neovim.run_lua("vim.lsp.buf.workspace_symbol('load balan')")
        wait_until(neovim.nvim.funcs.getqflist)
        neovim.run_command("cclose | cfirst")
        assert neovim.name == str(store / "knowledge/releasing.md") and neovim.line.startswith(
            "Point the load balancer"
        )

        neovim.run_command("Coffer knowledge")
        wait_until(lambda: neovim.name == f"coffer:/project-{SAMPLE_STORE_ID}/knowledge.md")
        assert neovim.run_lua("return { vim.bo.modifiable, vim.bo.filetype }") == [False, "markdown"]
        sandbox.start_mcp_client().remember(text="Gift cards never expire.")
        neovim.move_cursor_to("Gift cards never")
        neovim.queue_answers("Delete this fact")
        neovim.press_keys("gra")
        wait_until(lambda: "Gift cards" not in neovim.text)
        neovim.move_cursor_to("Staging listens")
        neovim.press_keys("<CR>")
        wait_until(lambda: neovim.name.startswith(str(store)) and neovim.line.startswith("Staging listens"))
        neovim.press_keys("oThe password is hunter22x<Esc>")
        wait_until(
            lambda: (
                neovim.run_lua("return vim.tbl_map(function(d) return d.code end, vim.diagnostic.get(0))")
                == ["likely-secret"]
            )
        )
        neovim.queue_answers("Mask the secret")
        neovim.press_keys("gra")
        wait_until(lambda: neovim.line == "The password is [REDACTED]")

        neovim.run_command("checkhealth coffer")
        wait_until(lambda: "is running" in neovim.text)
        assert "ERROR" not in neovim.text
        neovim.run_command("help coffer")
        assert neovim.name.endswith("doc/coffer.txt")
        assert [name for name in neovim.nvim.funcs.getcompletion("Coffer ", "cmdline") if name not in neovim.text] == []


@pytest.mark.acceptance("nvim-sidebar")
def test_sidebar_renders_server_tree(sandbox, start_editor):
    store, editor = shop.populate_project(sandbox), sandbox.start_lsp_client()

    def iter_row_labels(*labels):
        for node in editor.get_tree_nodes(*labels):
            yield f"{node['label']}  {node['description']}"
            yield from iter_row_labels(*labels, node["label"]) if node.get("children") == "open" else ()

    with start_editor() as neovim:
        neovim.run_command("Coffer")
        assert [line.lstrip(" ▾▸") for line in neovim.text.split("\n")] == [*iter_row_labels()]
        neovim.move_cursor_to("Knowledge")
        neovim.press_keys("<Tab>")
        sandbox.start_mcp_client().remember(text="Gift cards never expire.")
        neovim.move_cursor_to("Gift cards")
        neovim.queue_answers("Copy folder path")
        neovim.press_keys("a")
        assert neovim.nvim.funcs.getreg('"') == str(store / "knowledge/inbox")
        neovim.press_keys("<CR>")
        wait_until(lambda: neovim.line == "Gift cards never expire.")
        assert len(neovim.nvim.windows) == 2


def test_sidebar_shows_instructions_without_server_or_memories(sandbox, start_editor):
    with start_editor() as neovim:
        neovim.run_lua("vim.g.coffer = { cmd = { 'no-such-coffer' } }")
        neovim.run_command("edit a.py | Coffer")
        assert "was not found" in neovim.text
        neovim.run_lua("vim.g.coffer = nil")
        neovim.run_command("Coffer")
        neovim.run_command("Coffer")
        assert "coffer setup" in neovim.text


def assert_cursor_on_message(neovim, thread_id, expected_text):
    def is_cursor_on_message():
        row = neovim.nvim.funcs.line(".")
        return neovim.name == f"coffer:/threads/{thread_id}.md" and expected_text in "".join(
            neovim.nvim.current.buffer[row : row + 4]
        )

    wait_until(is_cursor_on_message)
    assert neovim.line.startswith("## ") and f"claude --resume {thread_id}" in neovim.text


@pytest.mark.acceptance("teleport-editor")
def test_teleport_opens_thread_at_message(sandbox, start_editor):
    store = shop.populate_project(sandbox, events=True)
    with start_editor() as neovim:
        neovim.queue_answers("job queue")
        neovim.run_command("Coffer search-messages use the job queue")
        assert_cursor_on_message(neovim, "thread-1", "Use the job queue")

        neovim.open_file(store / "knowledge/releasing.md")
        neovim.press_keys("GoAgreed in thread-2#thread-2-1.<Esc>")
        neovim.queue_answers("Go to the message")
        neovim.press_keys("gra")
        assert_cursor_on_message(neovim, "thread-2", "临时脚本")

        neovim.run_command("Coffer")
        for fold in ("Threads", "Events"):
            neovim.move_cursor_to(fold)
            neovim.press_keys("<Tab>")
        neovim.move_cursor_to("No shim")
        neovim.press_keys("<CR>")
        assert_cursor_on_message(neovim, "thread-3", "No shim")
        neovim.run_command("wincmd t")
        neovim.move_cursor_to("Where do the routes")
        neovim.press_keys("<CR>")
        wait_until(lambda: neovim.text.startswith("# Where do the routes live?"))


@pytest.mark.acceptance("timeline-to-message")
def test_agent_teleport_opens_message_of_event(sandbox, start_editor):
    sandbox.create_repo()
    scene.write_thread_history(sandbox)
    agent = sandbox.start_mcp_client()
    with start_editor() as neovim:
        neovim.run_command("Coffer events")
        neovim.move_cursor_to("No shim")
        for _ in range(2):
            [event, *_] = agent.list_events(word="scaffolding")["events"]
            assert agent.teleport(thread_id=event["thread_id"], message_id=event["message_id"])["opened"]
            assert_cursor_on_message(neovim, "thread-3", event["summary"])
            # The thread grows while it is open.
            scene.write_claude_transcript(
                sandbox,
                "thread-3",
                scene.make_assistant_row("Another shim."),
                scene.make_user_row("Scaffolding, again."),
                start_timestamp=2e9,
            )


def test_organize_shows_progress_and_compare_opens_diff(sandbox, start_editor):
    store = shop.populate_project(sandbox)
    with ScriptedModel() as model:
        model.configure_sandbox(sandbox)
        model.set_responses(blocked_response := BlockedResponse("never used"))
        sandbox.run_cli("daemon", "stop")
        sandbox.run_cli("daemon", "start")  # Outside the editor's network, where the model is.
        with start_editor() as neovim:
            neovim.run_command("Coffer organize")
            blocked_response.wait()
            wait_until(lambda: "Organizing shop" in neovim.run_lua("return vim.lsp.status()"))
            neovim.run_command("Coffer cancel")
            neovim.wait_for_notification("was stopped")

            neovim.open_file(store / "knowledge/releasing.md")
            neovim.queue_answers("Releasing")
            neovim.run_command("Coffer compare")
            wait_until(
                lambda: [window.options["diff"] for window in neovim.nvim.current.tabpage.windows] == [True, True]
            )
        blocked_response.release()
