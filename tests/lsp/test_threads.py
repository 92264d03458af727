import pytest

from tests.support.agents_files import make_assistant_row, make_user_row, write_claude_transcript
from tests.support.lsp import LspError, find_position, make_range
from tests.support.mcp import ToolError
from tests.support.sandbox import wait_until, write_file


def get_message_text(editor, uri, line):
    """Return the first line of the message whose heading is at `line` of `uri`."""
    lines = editor.get_content(uri).split("\n")
    assert lines[line].startswith("## ")
    return lines[line + 4]


@pytest.mark.acceptance("teleport-agent")
def test_teleport_opens_thread_view_in_last_focused_session_of_project(sandbox):
    shop = sandbox.create_repo("shop")
    blog = sandbox.create_repo("blog")
    write_claude_transcript(
        sandbox,
        "t1",
        make_user_row("Use <b>redis</b>."),
        make_assistant_row("## You\nWill do."),
        make_user_row("No, postgres."),
        cwd=shop,
    )
    agent = sandbox.start_mcp_client(shop)
    blog_editor = sandbox.start_lsp_client(blog)
    reply = agent.teleport(thread_id="t1", message_id="t1-1")
    assert (reply["opened"], [message["id"] for message in reply["messages"]]) == (False, ["t1-0", "t1-1", "t1-2"])

    first_editor = sandbox.start_lsp_client(shop)
    second_editor = sandbox.start_lsp_client(shop)
    for focused_editor, unfocused_editor in ((first_editor, second_editor), (second_editor, first_editor)):
        for editor in (unfocused_editor, focused_editor, blog_editor):
            editor.notify("coffer/focused", {})
            editor.get_tree_nodes()
        assert agent.teleport(thread_id="t1", message_id="t1-2")["opened"] is True
        uri, line = focused_editor.wait_for_show_document()
        assert get_message_text(focused_editor, uri, line) == "No, postgres."
    with pytest.raises(ToolError) as tool_error:
        agent.teleport(thread_id="t1", message_id="t1-9")
    assert tool_error.value.code == "MESSAGE_NOT_FOUND"
    assert "window/showDocument" not in [
        message["method"] for editor in (first_editor, second_editor, blog_editor) for message in editor.received
    ]
    text = first_editor.get_content(uri)
    assert f"cd {shop} && claude --resume t1" in text and "\\<b>" in text and text.count("\n## You") == 2

    with pytest.raises(LspError) as lsp_error:
        first_editor.execute_named_command("open", link="coffer:/threads/t1.md#t1-9")
    assert lsp_error.value.data["code"] == "MESSAGE_NOT_FOUND"
    assert [node["label"] for node in first_editor.get_tree_nodes("Threads")] == ["Use <b>redis</b>."]
    assert "Threads" not in [node["label"] for node in blog_editor.get_tree_nodes()]
    assert "coffer:/threads/t1.md" in blog_editor.get_links("coffer:/global/threads.md").values()


@pytest.mark.acceptance("teleport-from-memory")
def test_teleport_opens_origin_message_or_stored_quote_after_transcript_deletion(sandbox):
    sandbox.create_repo()
    rows = make_user_row("Note that refunds take five days."), make_assistant_row("Noting it.", call_id="toolu_1")
    transcript = write_claude_transcript(sandbox, "t1", *rows)
    fact = sandbox.start_mcp_client().call_tool(
        "coffer__remember", {"text": "Refunds take five days."}, {"claudecode/toolUseId": "toolu_1"}
    )
    wait_until(lambda: sandbox.run_cli_json("memory", "get", fact["id"]).get("origin"))
    journal = "# 2026-01-01\n\n<!-- coffer:journal 2026-01-01T10:00:00+00:00 origin=t1#t1-0 -->\nRefunds are slow.\n"
    write_file(sandbox.get_store_directory() / "journal/2026-01-01.md", journal)
    editor = sandbox.start_lsp_client()

    def teleport_from_lane(lane, entry_text):
        editor.execute_named_command(lane)
        uri, _ = editor.wait_for_show_document()
        cursor_range = make_range(*find_position(editor.open_document(uri), entry_text))
        editor.execute_command(
            editor.get_code_actions(uri, cursor_range)["Go to the message that it came from"]["command"]
        )
        return editor.wait_for_show_document()

    assert (
        get_message_text(editor, *teleport_from_lane("journal", "Refunds are")) == "Note that refunds take five days."
    )
    assert get_message_text(editor, *teleport_from_lane("knowledge", "Refunds take")) == "Noting it."
    transcript.unlink()
    uri, line = teleport_from_lane("knowledge", "Refunds take")
    assert get_message_text(editor, uri, line) == "Noting it." and "thread that no longer exists" in editor.get_content(
        uri
    )


@pytest.mark.acceptance("read-typed-text")
def test_thread_view_labels_pasted_rewound_and_automated_text(sandbox):
    shop = sandbox.create_repo("shop")
    prompt = 'Explain\n<pasted_content id="7">\n# A log\n</pasted_content id="7">'
    rows = make_user_row(prompt), make_assistant_row("Which part?"), make_user_row("This.", parentUuid="t-1")
    write_claude_transcript(sandbox, "t", *rows, make_user_row("That.", parentUuid="t-1", entrypoint="sdk-ts"))
    _, pasted, answer, rewound, automated = (
        sandbox.start_lsp_client(shop).get_content("coffer:/threads/t.md").split("\n## ")
    )
    assert "Explain\n\nPasted:\n\n```\n# A log\n```" in pasted
    assert ["rewound" in section for section in (pasted, answer, rewound, automated)] == [False, False, True, False]
    assert automated.startswith("A program")
