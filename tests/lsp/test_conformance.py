"""The server sends only what the client declared, and follows the protocol's lifecycle."""

import pytest

from tests.support.lsp import STANDARD_CAPABILITIES, LspError, make_range
from tests.support.sandbox import write_file

pytestmark = pytest.mark.acceptance("protocol-conformance")

INVALID_REQUEST = -32600
SERVER_NOT_INITIALIZED = -32002
TOPIC = "# Deploys\n\nWeekly, see rollback_plan.md.\n\n## Rollback\n\nManual.\n"
SECRET = "The password is hunter22x\n"


@pytest.mark.parametrize("formats", [None, ["plaintext"], ["plaintext", "markdown"]])
def test_hover_is_plain_text_unless_markdown_is_preferred(sandbox, formats):
    sandbox.create_repo()
    sandbox.start_mcp_client().remember(text="`pool_size` is **four** [sic] <always>.\n\n- one\n- two\n\n```\na*b\n```")
    editor = sandbox.start_lsp_client(
        capabilities={"textDocument": {"hover": {"contentFormat": formats}}} if formats else {}
    )
    editor.open_document(source := sandbox.cwd / "a.py", "pool_size")
    contents = editor.send_document_request("hover", source, position=make_range(0, 1)["start"])["contents"]
    assert contents["kind"] == "plaintext"
    assert contents["value"].startswith("pool_size is four [sic] <always>.\n\n- one\n- two\n\na*b\n\nFact")
    assert sandbox.get_store_directory().as_uri() in contents["value"]


def test_symbols_are_flat_and_use_declared_kind_without_hierarchy_support(sandbox):
    topic = write_file(sandbox.global_store / "knowledge/deploys.md", TOPIC)
    symbol_capability = {"symbolKind": {"valueSet": [1, 2]}}
    editor = sandbox.start_lsp_client(
        capabilities={"textDocument": {"documentSymbol": symbol_capability}, "workspace": {"symbol": symbol_capability}}
    )
    editor.open_document(topic)
    symbols = editor.send_document_request("documentSymbol", topic)
    assert [(symbol["name"], symbol.get("containerName"), symbol["location"]["uri"]) for symbol in symbols] == [
        ("Deploys", None, topic.as_uri()),
        ("Rollback", "Deploys", topic.as_uri()),
    ]
    assert {symbol["kind"] for symbol in symbols + editor.search_symbols("rollback")} == {1}


def test_code_actions_are_commands_without_literal_support(sandbox):
    note = write_file(sandbox.global_store / "knowledge/inbox/a.md", SECRET)
    editor = sandbox.start_lsp_client(capabilities={})
    editor.open_document(note)
    actions = editor.get_code_actions(note, make_range(0, 0))
    assert editor.capabilities["codeActionProvider"] is True
    assert "Delete this fact" in actions and "Mask the secret" not in actions
    assert all(action.keys() == {"title", "command", "arguments"} for action in actions.values())

    editor = sandbox.start_lsp_client(capabilities={"workspace": {"applyEdit": True}})
    editor.open_document(note)
    editor.execute_command(editor.get_code_actions(note, make_range(0, 0))["Mask the secret"])
    [edit] = editor.wait_for_message("workspace/applyEdit")["edit"]["changes"][note.as_uri()]
    assert edit["newText"] == "The password is [REDACTED]"


def test_code_actions_omit_undeclared_kinds_and_properties(sandbox):
    note = write_file(sandbox.global_store / "knowledge/inbox/a.md", SECRET)
    action_capability = {"codeActionLiteralSupport": {"codeActionKind": {"valueSet": ["quickfix"]}}}
    editor = sandbox.start_lsp_client(capabilities={"textDocument": {"codeAction": action_capability}})
    editor.open_document(note)
    actions = editor.get_code_actions(note, make_range(0, 0)).values()
    assert {action.get("kind") for action in actions} == {"quickfix", None}
    assert not any("isPreferred" in action for action in actions)


def test_client_without_capabilities_gets_only_baseline_messages(sandbox):
    sandbox.create_repo()
    sandbox.start_mcp_client().remember(text="Prices include tax.")
    paths = [
        write_file(sandbox.get_store_directory() / f"knowledge/inbox/{name}.md", f"---\nid: same\n---\n{name}\n")
        for name in "ab"
    ]
    editor = sandbox.start_lsp_client(capabilities={})
    assert editor.capabilities["positionEncoding"] == "utf-16"
    assert "textDocumentContent" not in editor.capabilities["workspace"]
    [diagnostic] = editor.wait_for_diagnostics(paths[0], "repeated-id")
    assert diagnostic.keys() == {"range", "message", "severity", "code", "source"}

    editor.execute_named_command("events")
    mirror_path = editor.wait_for_message("window/showMessage")["message"].rpartition("Open ")[2]
    assert editor.get_links(sandbox.home / mirror_path) == {}  # Its links are all to `coffer:` URIs.
    editor.open_document("coffer:/global/knowledge.md")
    sandbox.run_cli("memory", "add", "--scope=global", "Tabs are four spaces.")
    with pytest.raises(LspError):
        editor.execute_named_command("sync")  # Reports progress to a client that declares it.
    paths[1].unlink()
    editor.wait_for_diagnostics(paths[0])
    assert {message["method"] for message in editor.received} <= {"textDocument/publishDiagnostics"}


def test_nothing_is_sent_or_executed_after_shutdown(sandbox):
    editor = sandbox.start_lsp_client()
    observer = sandbox.start_lsp_client(capabilities=STANDARD_CAPABILITIES)
    with pytest.raises(LspError) as error:
        editor.request("initialize", {"processId": None, "rootUri": None, "capabilities": {}})
    assert error.value.code == INVALID_REQUEST
    editor.wait_for_message("coffer/changed")
    assert editor.request("shutdown") is None
    editor.received.clear()

    observer.wait_for_diagnostics(write_file(sandbox.global_store / "knowledge/a.md", SECRET), "likely-secret")
    with pytest.raises(LspError) as error:
        editor.execute_named_command("remember", text="Too late.", store="global")
    assert (error.value.code, editor.received) == (INVALID_REQUEST, [])
    assert "Too late" not in sandbox.run_cli("memory", "list")


def test_request_before_initialize_gets_server_not_initialized(sandbox):
    editor = sandbox.start_lsp_client(capabilities=None)
    editor.notify("initialized", {})
    with pytest.raises(LspError) as error:
        editor.search_symbols("")
    assert (error.value.code, editor.received) == (SERVER_NOT_INITIALIZED, [])
