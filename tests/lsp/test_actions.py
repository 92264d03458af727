from pathlib import Path

import pytest

from tests.support.lsp import LspError, find_position, make_range
from tests.support.sandbox import write_file

CODE = "class Cart:\n    def total(self):\n        return round(self.cents)\n"


def list_fact_texts(sandbox, *options):
    return [fact["text"] for fact in sandbox.run_cli_json("memory", "list", *options)["facts"]]


@pytest.mark.acceptance("lsp-actions")
def test_commands_remember_move_convert_delete_and_restore_fact(sandbox):
    source = sandbox.create_repo(files={"src/cart.py": CODE}) / "src/cart.py"
    editor = sandbox.start_lsp_client()
    editor.open_document(source)
    assert editor.get_code_actions(source, make_range(1, 0)) == {}

    editor.answers = ["Totals are whole cents."]
    reply = editor.execute_command(
        editor.get_code_actions(source, make_range(1, 0, 2, 99))["Remember the selection"]["command"]
    )
    fact = sandbox.run_cli_json("memory", "get", reply["id"])
    code_block = "```py\ndef total(self):\n    return round(self.cents)\n```"
    assert (fact["text"], fact["actor"]) == (f"Totals are whole cents.\n\n{code_block}\n\nFrom `src/cart.py`.", "user")
    assert editor.send_document_request("codeLens", source)[0]["command"]["title"] == "1 memory about this file"

    path = Path(fact["path"])
    content = path.read_bytes()
    moved_path = Path(
        editor.execute_command(editor.get_code_actions(path, make_range(0, 0))["Move this fact to global"]["command"])[
            "path"
        ]
    )
    assert (list_fact_texts(sandbox), moved_path.is_relative_to(sandbox.global_store), moved_path.read_bytes()) == (
        [],
        True,
        content,
    )
    editor.execute_command(
        editor.get_code_actions(moved_path, make_range(0, 0))["Move this fact to the project"]["command"]
    )
    assert (list_fact_texts(sandbox, "--scope=global"), path.read_bytes()) == ([], content)

    editor.execute_named_command("remember", text="Prices include tax.")
    editor.execute_named_command("knowledge")
    lane_uri, _ = editor.wait_for_show_document()
    text = editor.open_document(lane_uri)
    editor.answers = ["Show prices with tax."]
    editor.execute_command(
        editor.get_code_actions(lane_uri, make_range(*find_position(text, "Prices include")))[
            "Turn this fact into a rule"
        ]["command"]
    )
    assert sandbox.run_cli_json("memory", "rules")["text"] == "# Rules\n\n- Show prices with tax."
    assert list_fact_texts(sandbox) == [fact["text"]]

    editor.execute_named_command("delete", uri=path.as_uri())
    editor.wait_for_status("trash")
    assert list_fact_texts(sandbox) == []
    editor.answers = ["Totals are whole"]
    editor.execute_named_command("undelete")
    assert list_fact_texts(sandbox) == [fact["text"]]


def test_automatic_code_action_request_returns_nothing_for_source_file(sandbox):
    source = sandbox.create_repo(files={"a.py": CODE}) / "a.py"
    editor = sandbox.start_lsp_client()
    editor.open_document(source)
    assert (
        editor.send_document_request(
            "codeAction", source, range=make_range(0, 0, 1, 0), context={"diagnostics": [], "triggerKind": 2}
        )
        == []
    )


def test_commands_change_nothing_when_canceled_and_confirm_global_outside_repository(sandbox):
    editor = sandbox.start_lsp_client()
    editor.answers = [None]
    assert editor.execute_named_command("remember", text="Outside git.") is None
    assert list_fact_texts(sandbox) == []
    editor.answers = ["Keep it in global"]
    assert editor.execute_named_command("remember", text="Outside git.")["scope"] == "global"
    editor.answers = ["Cancel"]
    editor.execute_named_command("clear-store")
    with pytest.raises(LspError) as error:
        editor.execute_named_command("move", id=sandbox.run_cli_json("memory", "list")["facts"][0]["id"])
    assert error.value.data["code"] == "NO_PROJECT"
    assert list_fact_texts(sandbox) == ["Outside git."]


def test_code_actions_are_empty_when_view_text_is_stale(sandbox):
    sandbox.run_cli("memory", "add", "--scope=global", "First.")
    editor = sandbox.start_lsp_client()
    lane_uri = "coffer:/global/knowledge.md"
    text = editor.open_document(lane_uri)
    sandbox.run_cli("memory", "add", "--scope=global", "Second.")
    editor.get_content(lane_uri)
    assert editor.get_code_actions(lane_uri, make_range(*find_position(text, "First"))) == {}


def test_cli_move_keeps_both_files_on_name_collision_and_to_rule_rejects_topic(sandbox):
    store = sandbox.install_sample_store()
    write_file(sandbox.global_store / "knowledge/testing.md", "Global advice on tests.")
    reply = sandbox.run_cli_json("memory", "move", "testing")
    assert Path(reply["path"]).name == "testing-2.md"
    assert "Global advice on tests." in list_fact_texts(sandbox, "--scope=global")
    assert "testing" not in (store / "knowledge/INDEX.md").read_text()
    assert "already" in sandbox.run_cli_expect_error("memory", "move", "releasing", "--to", "shop")
    assert "whole topic" in sandbox.run_cli_expect_error("memory", "to-rule", "releasing")
    sandbox.run_cli("memory", "to-rule", "01JY2D6K7M8P0R4S5TH3V8W1ZA", "Call /api/v2.")
    assert sandbox.run_cli_json("memory", "rules")["text"].endswith("- Call /api/v2.")
