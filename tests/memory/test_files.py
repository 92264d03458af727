"""Memory files that users or other programs wrote."""

import os

import pytest

from tests.support.mcp import ToolError
from tests.support.sandbox import read_directory_tree, write_file


@pytest.mark.acceptance("files-hand-written")
def test_recall_finds_manually_written_notes(sandbox):
    store = sandbox.install_sample_store()
    knowledge = store / "knowledge"
    write_file(knowledge / "plain.md", "The aardvark has no frontmatter.")
    write_file(knowledge / "inbox/deep/er/Note 1.MD", "The beaver is in a subfolder.\n")
    write_file(
        knowledge / "inbox/windows.md",
        "\ufeff---\r\nid: WIN\r\ntitle: From Notepad\r\n---\r\n\r\nThe camel\r\nspits.\r\n",
    )
    original = (knowledge / "inbox/fact-9c2e5g7j.md").read_text()
    write_file(knowledge / "inbox/copy.md", original.rpartition("---\n")[0] + "---\nThe dingo was copied with its id.")
    dates = ["2026-03-14", "2026/3/14", "14 March 2026", "March 14, 2026", "14.03.2026", "3/14/2026", "2026年3月14日"]
    dates += ["2026-03-14 09:30", "2026-03-14T09:30:00Z", "Sat, 14 Mar 2026 09:30:00 +0000"]
    for index, date in enumerate(dates):
        write_file(knowledge / f"inbox/{index}.md", f"---\nupdated_at: {date}\n---\nThe emu number {index}.")

    agent = sandbox.start_mcp_client()
    assert agent.recall_texts("aardvark") == ["The aardvark has no frontmatter."]
    assert agent.recall_texts("beaver") == ["The beaver is in a subfolder."]
    assert [(hit["id"], hit["text"]) for hit in agent.recall(query="camel")["hits"]] == [("WIN", "The camel\nspits.")]
    assert agent.recall_texts("dingo") == ["The dingo was copied with its id."]
    assert any("网关" in text for text in agent.recall_texts("网关"))
    assert [hit["time"][:10] for hit in agent.recall(query="emu", top_k=20)["hits"]] == ["2026-03-14"] * len(dates)


@pytest.mark.acceptance("files-one-bad")
def test_invalid_file_is_reported_without_affecting_other_files(sandbox):
    inbox = sandbox.install_sample_store() / "knowledge/inbox"
    broken_path = write_file(inbox / "broken.md", "---\nid: B\ntitle: a: b\n---\nThe ferret is under broken YAML.")
    write_file(inbox / "picture.md", b"\x89PNG\r\n\x1a\n\0\0\xff")
    write_file(inbox / "huge.md", "gerbil " * 700_000)
    (inbox / "dangling.md").symlink_to("nowhere")
    os.mkfifo(inbox / "pipe.md")
    write_file(inbox / os.fsdecode(b"latin-\xe9.md"), "A name that is not UTF-8.")

    agent = sandbox.start_mcp_client()
    assert agent.recall_texts("ferret") == ["The ferret is under broken YAML."]
    assert "mount_routes" in agent.recall_texts("API base path")[0]
    doctor_messages = "\n".join(finding["message"] for finding in sandbox.list_doctor_findings("files"))
    for expected in (
        "broken.md:3: The frontmatter is not valid YAML",
        "picture.md:1: It is not UTF-8",
        "huge.md:1: It has 4,900,000 bytes",
        "dangling.md:1: It cannot be read: it is a dangling link",
        "pipe.md:1: It is not a regular file",
    ):
        assert f"{inbox}/{expected}" in doctor_messages

    editor = sandbox.start_lsp_client()
    editor.open_document(broken_path)
    published = editor.wait_for_message(
        "textDocument/publishDiagnostics",
        lambda params: params["uri"] == broken_path.as_uri() and params["diagnostics"],
    )
    [diagnostic] = published["diagnostics"]
    assert diagnostic["range"]["start"]["line"] == 2
    assert diagnostic["message"] in doctor_messages


@pytest.mark.acceptance("files-existing-store")
def test_existing_store_is_read_completely_without_modification(sandbox):
    store = sandbox.install_sample_store()
    initial_files = read_directory_tree(sandbox.home / "memory")
    sandbox.run_git("symbolic-ref", "HEAD", "refs/heads/feat/coupons")
    agent = sandbox.start_mcp_client()
    titles = [fact["name"] for fact in agent.list_memory()["facts"]]
    assert titles == ["Releasing", "Testing", "支付回调必须幂等", "The API base path is /api/v2"]
    assert agent.list_memory(scope="global")["total"] == 1
    assert agent.resume()["body"].startswith("Percentage coupons work.")
    assert sandbox.run_cli_json("memory", "journal")["total"] == 3
    assert len(sandbox.run_cli_json("memory", "rules")["rules"]) == 2
    assert len(sandbox.run_cli_json("memory", "rules", "--scope", "global")["rules"]) == 1
    assert len(sandbox.run_cli_json("memory", "log")["changes"]) == 2
    assert agent.recall_texts("walrus") == []
    sandbox.run_cli("reindex", "--wait")
    assert sandbox.list_doctor_findings("files") == []
    assert read_directory_tree(sandbox.home / "memory") == initial_files

    write_file(store / "store.toml", "format = 2\n")
    initial_files = read_directory_tree(store)
    with pytest.raises(ToolError) as remember_error:
        agent.remember(text="A new fact.")
    with pytest.raises(ToolError) as handoff_error:
        agent.set_handoff(body="A new plan.")
    assert remember_error.value.code == handoff_error.value.code == "STORE_TOO_NEW"
    for command in ("delete testing", "edit testing x", "clear -y", "label x", "journal add x", "rules add x"):
        assert "format 2" in sandbox.run_cli_expect_error("memory", *command.split())
    assert agent.recall_texts("Postgres")
    assert read_directory_tree(store) == initial_files
