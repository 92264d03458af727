import os
import signal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from coffer.lsp import uris
from tests.support.lsp import PLUGIN_CAPABILITIES, STANDARD_CAPABILITIES, LspError, make_range
from tests.support.sandbox import wait_until, write_file


@pytest.mark.acceptance("lsp-positions")
@pytest.mark.parametrize(("encoding", "codec", "code_unit_bytes"), [("utf-8", "utf-8", 1), ("utf-16", "utf-16-le", 2)])
def test_ranges_use_negotiated_position_encoding(sandbox, encoding, codec, code_unit_bytes):
    def count_code_units(text):
        return len(text.encode(codec)) // code_unit_bytes

    prefix = "中文 😀 "
    token = "ghp_" + "a1B2" * 9
    repo = sandbox.create_repo("my shop #1 100%25", files={"a b/c#d%.py": f"\f\u2028\r\n# {prefix}pool_size 好\r\n"})
    sandbox.start_mcp_client().remember(text="`pool_size` is set in `a b/c#d%.py`.")
    note = write_file(
        sandbox.get_store_directory() / "knowledge/50% of #1.md", f"\ufeff# Zebra\r\n\r\n{prefix}{token} zebra 😀\r\n"
    )
    editor = sandbox.start_lsp_client(capabilities=PLUGIN_CAPABILITIES | {"general": {"positionEncodings": [encoding]}})
    assert editor.capabilities["positionEncoding"] == encoding

    source = repo / "a b/c#d%.py"
    start = count_code_units(f"# {prefix}")
    editor.open_document(source)
    hover = editor.send_document_request("hover", source, position={"line": 1, "character": start})
    assert hover["range"] == make_range(1, start, 1, start + 9)
    assert editor.get_hover(source, 1, start - 1) is editor.get_hover(source, 1, start + 10) is None
    assert len(editor.send_document_request("codeLens", source)) == 1

    [symbol] = editor.search_symbols("zebra")
    assert symbol["location"] == {
        "uri": note.as_uri(),
        "range": make_range(2, 0, 2, count_code_units(f"{prefix}{token} zebra 😀")),
    }
    editor.open_document(note)
    [diagnostic] = editor.wait_for_diagnostics(note, "likely-secret")
    assert diagnostic["range"] == make_range(2, count_code_units(prefix), 2, count_code_units(prefix + token))
    editor.execute_named_command("open", link=f"{note.as_uri()}#L3")
    assert editor.wait_for_show_document() == (note.as_uri(), 2)

    editor.answers = [""]
    reply = editor.execute_named_command(
        "remember", uri=source.as_uri(), range=make_range(1, count_code_units("# 中文 "), 1, start + 4)
    )
    assert sandbox.run_cli_json("memory", "get", reply["id"])["text"] == "```py\n😀 pool\n```\n\nFrom `a b/c#d%.py`."


@given(st.text(min_size=1), st.dictionaries(st.sampled_from(["text", "page", "names"]), st.text()))
def test_view_uri_round_trips_through_link_and_mirror_path(name, query):
    home = Path("/home/a b/.coffer")
    view = uris.ViewUri("threads", name).with_query(**query)
    assert uris.parse_view_uri(home, view.to_link("m#1")) == view
    assert uris.parse_view_uri(home, view.get_mirror_path(home).as_uri()) == view
    assert view.get_mirror_path(home).resolve().is_relative_to(home / "cache/views")
    base, separator, query_string = view.to_link().partition("?")
    assert (
        uris.parse_view_uri(home, base + separator + query_string.replace("=", "%3D").replace("&", "%26")) == view
    )  # As VS Code sends it


UNSAFE_MARKDOWN = (
    "[run](command:workbench.action.quit) ![x](https://example.com/x.png) <img src=x> <command:quit> evil_name\n\n"
    "[1]: command:quit\n\n<script>alert(1)</script>\n\n[text][1] ``` `\n```\n<b>"
)


def list_active_elements(markdown):
    """Return the link targets, and the token types of the images and HTML, in `markdown`."""
    parser = MarkdownIt("commonmark", {"html": True}).enable("table")
    parser.validateLink = lambda _: True
    tokens = [inner for token in parser.parse(markdown) for inner in [token, *(token.children or [])]]
    return [
        token.attrs.get("href", token.type) for token in tokens if token.type.startswith(("html", "image", "link_o"))
    ]


@pytest.mark.acceptance("lsp-text-stays-text")
def test_views_and_hovers_escape_links_images_and_html_in_stored_text(sandbox):
    sandbox.create_repo()
    sandbox.run_git("checkout", "-qb", "<b>]x</b>")
    agent = sandbox.start_mcp_client()
    agent.remember(text=UNSAFE_MARKDOWN)
    agent.set_handoff(body=UNSAFE_MARKDOWN)
    sandbox.run_cli("memory", "rules", "add", UNSAFE_MARKDOWN)
    sandbox.run_cli("memory", "journal", "add", UNSAFE_MARKDOWN)
    sandbox.run_cli("memory", "label", "![x](https://example.com/y.png)")
    store = sandbox.get_store_directory()
    write_file(
        store / "knowledge/[a](command:b).md",
        f"---\ntitle: '](command:x) <b>'\nmetadata:\n  actor: <i>\n---\n{UNSAFE_MARKDOWN}",
    )
    write_file(store / "rules/<b>.md", UNSAFE_MARKDOWN)
    write_file(store / "consolidation-log.md", UNSAFE_MARKDOWN)
    editor = sandbox.start_lsp_client()
    source = sandbox.cwd / "a.py"
    rendered_texts = [editor.hover_on_word(source, editor.open_document(source, "evil_name"), "evil_name")]
    for lane in ("knowledge", "rules", "journal", "handoff", "changelog", "about"):
        editor.execute_named_command(lane, **{"text": "evil_name"} if lane == "about" else {})
        uri, _ = editor.wait_for_show_document()
        rendered_texts.append(editor.open_document(uri))
        rendered_texts += (
            editor.get_hover(uri, *link["range"]["start"].values()) or "evil_name"
            for link in editor.send_document_request("documentLink", uri)
        )
    assert len(rendered_texts) > 15
    allowed_prefixes = store.as_uri(), f"coffer:/project-{store.name}/about.md"
    for markdown in rendered_texts:
        assert [
            element for element in list_active_elements(markdown) if not element.startswith(allowed_prefixes)
        ] == [], markdown
    assert "workbench.action.quit" in rendered_texts[0]


@pytest.mark.acceptance("lsp-many-windows")
def test_sessions_have_independent_projects_and_survive_invalid_messages(sandbox):
    shop, blog, wiki = repos = [sandbox.create_repo(name) for name in ("shop", "blog", "wiki")]
    for repo in repos:
        sandbox.start_mcp_client(repo).remember(text=f"The zebra of the {repo.name}.")

    def list_open_projects(editor):
        project_labels = [node["label"] for node in editor.get_tree_nodes() if node.get("icon") == "repo"]
        assert sorted(symbol["containerName"] for symbol in editor.search_symbols("zebra")) == sorted(project_labels)
        return project_labels

    single_project_editor = sandbox.start_lsp_client(shop)
    multi_project_editor = sandbox.start_lsp_client(blog, workspace_folders=[blog, wiki])
    assert (list_open_projects(single_project_editor), list_open_projects(multi_project_editor)) == (
        ["shop"],
        ["blog", "wiki"],
    )
    assert [node["label"] for node in single_project_editor.get_tree_nodes("Other stores")] == ["blog", "wiki"]
    multi_project_editor.answers = ["wiki"]
    multi_project_editor.execute_named_command("add-rule", text="Link every page.")
    assert "Link every page." in sandbox.run_cli("memory", "rules", cwd=wiki)

    event = {"added": [{"uri": shop.as_uri(), "name": "shop"}], "removed": [{"uri": blog.as_uri(), "name": "blog"}]}
    multi_project_editor.notify("workspace/didChangeWorkspaceFolders", {"event": event})
    assert (list_open_projects(single_project_editor), list_open_projects(multi_project_editor)) == (
        ["shop"],
        ["wiki", "shop"],
    )

    pid = sandbox.get_daemon_pid()
    for invalid_body in (
        b"\xff\xfe",
        b"[]",
        b'{"jsonrpc": "2.0"}',
        b'{"jsonrpc": "2.0", "id": 5.5, "result": 1}',
        b"[" * 10**5,
    ):
        multi_project_editor.write_frame(invalid_body)
    for method, params in [
        ("textDocument/hover", {"position": "here"}),
        ("workspace/symbol", None),
        ("coffer/tree", {"parent": 7}),
        ("coffer/tree", {"parent": "lane"}),
        ("workspace/executeCommand", {"command": "coffer.delete", "arguments": [3]}),
        ("no/such", {}),
    ]:
        with pytest.raises(LspError) as error:
            multi_project_editor.request(method, params)
        assert (error.value.data or {}).get("code") != "INTERNAL"
    assert list_open_projects(multi_project_editor) == ["wiki", "shop"]
    multi_project_editor.request("shutdown")
    multi_project_editor.notify("exit")
    assert multi_project_editor.process.wait(60) == 0
    sandbox.start_lsp_client(wiki).process.kill()
    assert (list_open_projects(single_project_editor), sandbox.get_daemon_pid()) == (["shop"], pid)


def test_restarted_daemon_receives_unsaved_text(sandbox):
    note = write_file(sandbox.global_store / "knowledge/a.md", "Fine.")
    editor = sandbox.start_lsp_client()
    editor.open_document(note)
    editor.change_document(note, "---\nid: [oops\n---\n")
    editor.wait_for_diagnostics(note, "broken-frontmatter")
    os.kill(sandbox.get_daemon_pid(), signal.SIGKILL)
    editor.wait_for_diagnostics(note, "broken-frontmatter")


@pytest.mark.acceptance("lsp-plain-client")
def test_standard_client_gets_features_without_plugin_extensions(sandbox):
    sandbox.create_repo()
    sandbox.start_mcp_client().remember(text="pool_size stays at four.")
    broken_path = write_file(sandbox.get_store_directory() / "knowledge/broken.md", "---\nid: [oops\n---\nBody.")
    editor = sandbox.start_lsp_client(capabilities=STANDARD_CAPABILITIES)
    source = sandbox.cwd / "a.py"
    assert [symbol["name"] for symbol in editor.search_symbols("four")] == ["pool_size stays at four"]
    assert "stays at four" in editor.hover_on_word(source, editor.open_document(source, "pool_size"), "pool_size")
    editor.wait_for_diagnostics(broken_path, "broken-frontmatter")

    editor.request("workspace/executeCommand", {"command": "coffer.knowledge"})
    mirror_path = Path.from_uri(editor.wait_for_show_document()[0])
    assert mirror_path.is_relative_to(sandbox.home / "cache") and not mirror_path.stat().st_mode & 0o222
    assert "pool_size stays at four" in editor.get_links(mirror_path)
    editor.execute_command(editor.get_code_actions(source, make_range(0, 0, 0, 4))["Remember the selection"]["command"])
    assert editor.wait_for_message("window/showMessage")["message"] == "Remembered in shop."
    wait_until(lambda: "From `a.py`" in mirror_path.read_text())
    editor.answers = ["stays at four"]
    assert editor.execute_named_command("delete")["deleted"] == 1
    assert not [message for message in editor.received if message["method"].startswith("coffer/")]
