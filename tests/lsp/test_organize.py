from pathlib import Path

import pytest

from tests.support.agents_files import make_assistant_row, make_user_row, write_claude_transcript
from tests.support.lsp import STANDARD_CAPABILITIES, LspError, find_position, make_range
from tests.support.model import BlockedResponse, ScriptedModel, make_tool_calls
from tests.support.sandbox import SAMPLE_STORE_ID, wait_until, write_file


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


def wait_for_progress(editor, kind):
    return editor.wait_for_message("$/progress", lambda params: params["value"]["kind"] == kind)


def wait_for_summary(editor):
    return editor.wait_for_message("window/showMessage")["message"]


@pytest.mark.acceptance("lsp-organize")
def test_model_commands_report_progress_support_cancellation_and_show_summary(sandbox, model):
    sandbox.create_repo()
    for text in ("Deploys go through the blue stack.", "Invoices are numbered by the ledger."):
        sandbox.start_mcp_client().remember(text=text)
    write_claude_transcript(
        sandbox,
        "t1",
        make_user_row("Why is the cart test flaky? " * 20),
        make_assistant_row("Two workers share one Redis. " * 20),
    )
    editor = sandbox.start_lsp_client()
    inbox = sandbox.get_store_directory() / "knowledge/inbox"
    for name in ("organize", "reorg", "distill"):
        assert editor.execute_named_command(name)["status"] == "no_model"
        assert "coffer model set" in wait_for_summary(editor)

    model.configure_sandbox(sandbox)
    insight = {"insights": [{"name": "Flaky cart", "description": "Redis", "body": "Workers need their own Redis."}]}
    for name, initial_responses, retry_responses in [
        ("organize", [{"action": "new", "title": "Deploys"}], [{"action": "new", "title": "Invoices"}]),
        ("reorg", [], [make_tool_calls(("list_topics", {})), "Done."]),
        ("distill", [], [insight]),
    ]:
        editor.received.clear()
        model.set_responses(*initial_responses, blocked_response := BlockedResponse("never used"))
        request_id = editor.start_request("workspace/executeCommand", {"command": f"coffer.{name}", "arguments": []})
        begin_params = wait_for_progress(editor, "begin")
        assert begin_params["value"]["cancellable"] and wait_for_progress(editor, "report")["value"]["message"]
        blocked_response.wait()
        editor.notify("window/workDoneProgress/cancel", {"token": begin_params["token"]})
        assert editor.wait_for_response(request_id) is None
        assert wait_for_progress(editor, "end")["token"] == begin_params["token"] and "stopped" in wait_for_summary(
            editor
        )
        blocked_response.release()
        assert len([*inbox.iterdir()]) == (1 if name == "organize" else 0)

        model.set_responses(*retry_responses)
        reply = editor.execute_named_command(name)
        assert (reply["status"], wait_for_summary(editor)) == ("done", reply["summary"])
    assert {"Deploys", "Invoices"} <= {node["label"] for node in editor.get_tree_nodes("shop", "Knowledge")}
    assert "Two workers share one Redis." in sandbox.run_cli("memory", "journal")


@pytest.mark.parametrize("cancel_method", ["command", "request", "disconnect"])
def test_organize_stops_on_cancel_command_request_cancellation_or_disconnect(sandbox, model, cancel_method):
    sandbox.create_repo()
    sandbox.start_mcp_client().remember(text="Deploys go through the blue stack.")
    model.configure_sandbox(sandbox)
    model.set_responses(
        blocked_response := BlockedResponse({"action": "new", "title": "Too late"}),
        {"action": "new", "title": "Deploys"},
    )
    editor = sandbox.start_lsp_client()
    request_id = editor.start_request("workspace/executeCommand", {"command": "coffer.organize"})
    blocked_response.wait()
    if cancel_method == "command":
        editor.execute_named_command("cancel")
        assert editor.wait_for_response(request_id) is None
    elif cancel_method == "request":
        editor.notify("$/cancelRequest", {"id": request_id})
        with pytest.raises(LspError):
            editor.wait_for_response(request_id)
    else:
        editor.process.kill()
    wait_until(lambda: sandbox.run_cli_unchecked("memory", "organize").returncode == 0)
    blocked_response.release()
    assert [fact["title"] for fact in sandbox.run_cli_json("memory", "list")["facts"]] == ["Deploys"]


def test_proposed_global_rule_is_pending_until_accepted_or_declined(sandbox, model):
    for text in ("Always sign commits.", "Always use tabs."):
        sandbox.start_mcp_client().remember(text=text, scope="global")
    model.configure_sandbox(sandbox)
    model.default_response = {"action": "rule"}
    editor = sandbox.start_lsp_client()
    assert editor.execute_named_command("organize")["proposed"] == 2
    nodes_by_label = {node["label"]: node for node in editor.get_tree_nodes("Proposed rules")}
    assert "proposed as a rule" in editor.get_content("coffer:/global/knowledge.md")
    accept_lens, _ = editor.send_document_request("codeLens", f"file://{nodes_by_label['Always sign commits']['path']}")
    editor.answers = ["Sign every commit."]
    editor.execute_command(accept_lens["command"])
    editor.execute_command(
        next(
            action for action in nodes_by_label["Always use tabs"]["actions"] if action["title"] == "Keep it as a fact"
        )
    )
    assert [rule["text"] for rule in sandbox.run_cli_json("memory", "rules")["rules"]] == ["Sign every commit."]
    assert "Proposed rules" not in [node["label"] for node in editor.get_tree_nodes()]


def test_superseded_version_can_be_compared_and_restored(sandbox):
    store = sandbox.install_sample_store()
    changelog_uri = f"coffer:/project-{SAMPLE_STORE_ID}/changelog.md"
    superseded_path = store / "superseded/releasing-20260621T172005.md"
    topic_path = store / "knowledge/releasing.md"
    editor = sandbox.start_lsp_client()
    actions = editor.get_code_actions(
        changelog_uri, make_range(*find_position(editor.open_document(changelog_uri), "rewrote"))
    )
    editor.execute_command(actions["Compare the superseded version with today's"]["command"])
    diff = editor.wait_for_message("coffer/showDiff")
    assert (diff["before"], diff["after"]) == (superseded_path.as_uri(), topic_path.as_uri())

    standard_editor = sandbox.start_lsp_client(capabilities=STANDARD_CAPABILITIES)
    standard_editor.execute_named_command("compare", uri=superseded_path.as_uri())
    assert "+## Rolling back" in Path.from_uri(standard_editor.wait_for_show_document()[0]).read_text()

    editor.execute_command(actions["Restore the superseded version"]["command"])
    assert (
        topic_path.read_bytes() == superseded_path.read_bytes()
        and editor.wait_for_show_document()[0] == topic_path.as_uri()
    )


def test_rules_omitted_from_session_context_are_flagged(sandbox):
    sandbox.create_repo()
    sandbox.run_cli("memory", "rules", "add", "First.")
    bullets = "".join(f"- Rule {index}: {'be careful, ' * 30}\n" for index in range(30))
    path = write_file(sandbox.get_store_directory() / "rules/rules.md", f"# Rules\n\n{bullets}")
    editor = sandbox.start_lsp_client()
    session_context = sandbox.run_cli("hook", "session-start", input=f'{{"cwd": "{sandbox.cwd}"}}')
    omitted_indexes = [index for index in range(30) if f"Rule {index}:" not in session_context]
    diagnostics = editor.wait_for_diagnostics(path, *["not-in-bundle"] * len(omitted_indexes))
    assert [diagnostic["range"]["start"]["line"] - 2 for diagnostic in diagnostics] == omitted_indexes != []
    assert [
        index for index, node in enumerate(editor.get_tree_nodes("shop", "Rules")) if node.get("color")
    ] == omitted_indexes
    editor.execute_named_command("rules")
    assert editor.get_content(editor.wait_for_show_document()[0]).count("⚠") == len(omitted_indexes)
