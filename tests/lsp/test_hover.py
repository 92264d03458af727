import pytest

from tests.support.agents_files import make_user_row, write_claude_transcript
from tests.support.lsp import find_position, make_range
from tests.support.sandbox import SAMPLE_STORE_ID, write_file

CODE = """from shop import routes
def mount_routes(app):
    open("conf/app.toml"); load("../conf/app.toml")
    return test(the, checkout, unknown_name)
"""


@pytest.mark.acceptance("lsp-hover-code")
def test_hover_and_lens_show_memories_that_mention_source_code(sandbox):
    shop = sandbox.create_repo(files={"src/routes.py": CODE, "conf/app.toml": "", "src/other.py": ""})
    agent = sandbox.start_mcp_client()
    agent.remember(text="Call mount_routes once, from src/routes.py. The `return` of `make test` is ignored.")
    agent.remember(text="`checkout` needs Postgres; see conf/app.toml.")
    sandbox.run_cli("memory", "rules", "add", "Never rename `mount_routes`.")
    sandbox.run_cli("memory", "add", "--scope=global", "Keep routes.py short.")
    sandbox.start_mcp_client(sandbox.create_repo("blog")).remember(text="The blog has a mount_routes too.")
    editor = sandbox.start_lsp_client()
    path = shop / "src/routes.py"
    editor.open_document(path)

    hover = editor.hover_on_word(path, CODE, "mount_routes")
    assert hover.index("Never rename") < hover.index("Call mount_routes once")
    assert "*Rule · just now, by you*" in hover and "*Fact · just now, by an agent*" in hover
    assert f"[Open]({(sandbox.get_store_directory() / 'rules/rules.md').as_uri()}#L3)" in hover
    assert "blog" not in hover
    editor.execute_command(
        editor.get_code_actions(path, make_range(1, 5))["Open the rule “Never rename `mount_routes`”"]["command"]
    )
    assert editor.wait_for_show_document() == ((sandbox.get_store_directory() / "rules/rules.md").as_uri(), 2)
    for word in ("checkout", "conf/app.toml", "../conf"):
        assert "needs Postgres" in editor.hover_on_word(path, CODE, word)
    for word in ("return", "test", "the,", "unknown_name", "from", " import"):
        assert editor.hover_on_word(path, CODE, word) is None

    [lens] = editor.send_document_request("codeLens", path)
    assert (lens["range"]["start"]["line"], lens["command"]["title"]) == (0, "2 memories about this file")
    editor.execute_command(lens["command"])
    about_text = editor.get_content(editor.wait_for_show_document()[0])
    assert (
        "Call mount_routes once" in about_text and "Keep routes.py short" in about_text and "Postgres" not in about_text
    )
    assert editor.send_document_request("codeLens", shop / "src/other.py") == []
    assert (
        sandbox.run_cli_json("memory", "about", "routes.py", cwd=shop / "src")["facts"][0]["text"]
        == "Keep routes.py short."
    )


def test_hover_shows_matching_excerpt_of_long_topic(sandbox):
    sandbox.create_repo()
    filler = "Nothing about it. " * 40
    topic = write_file(
        sandbox.global_store / "knowledge/db.md", f"# Data\n\n{filler}\n\n- One.\n- pool_size is 4.\n- Three.\n"
    )
    editor = sandbox.start_lsp_client()
    path = sandbox.cwd / "a.py"
    hover = editor.hover_on_word(path, editor.open_document(path, "pool_size = 1"), "pool_size")
    assert hover.startswith("- pool_size is 4.\n\n*Global topic “Data”")
    assert hover.endswith(f"{topic.as_uri()}#L6)")


def test_hover_shows_three_memories_and_total_count(sandbox):
    for index in range(7):
        write_file(sandbox.global_store / f"knowledge/inbox/{index}.md", f"Note {index} on pool_size.")
    editor = sandbox.start_lsp_client()
    path = sandbox.cwd / "a.py"
    hover = editor.hover_on_word(path, editor.open_document(path, "pool_size = 1"), "pool_size")
    assert hover.count("on pool_size") == 3 and "7 memories" in hover


@pytest.mark.acceptance("lsp-hover-memory")
def test_ids_threads_and_paths_resolve_to_previews_definitions_and_links(sandbox):
    store = sandbox.install_sample_store()
    thread_id = "5b0c1f6e-2d7a-4c59-9a41-0e8f3b6d7c12"
    source = write_file(sandbox.cwd / "src/shop/routes.py", "def mount_routes(): ...\n")
    write_claude_transcript(sandbox, thread_id, make_user_row("Where do the routes live?"))
    fact = store / "knowledge/inbox/the-api-base-path-is-api-v2-h3v8w1za.md"
    body = f"# Notes\n\n## Links\nSee 01JY2D6K7M8P0R4S5TH3V8W1ZA, `releasing`, src/shop/routes.py and {thread_id}.\n"
    note = write_file(store / "knowledge/notes.md", f"{body}\n## Plain\nNot src/gone.py, ../../x or /etc/passwd.\n")
    editor = sandbox.start_lsp_client()
    targets = {
        "01JY2D6K7M8P0R4S5TH3V8W1ZA": ("The API base path is", fact.as_uri()),
        "releasing": ("Release with `make release`", (store / "knowledge/releasing.md").as_uri()),
        "src/shop/routes.py": ("def mount_routes()", source.as_uri()),
        thread_id: ("Where do the routes live?", f"coffer:/threads/{thread_id}.md"),
    }
    lane_uri = f"coffer:/project-{SAMPLE_STORE_ID}/knowledge.md"
    for document in (note, lane_uri):
        text = editor.open_document(document)
        links = editor.get_links(document)
        for word, (preview, uri) in targets.items():
            line, character = find_position(text, word)
            assert preview in editor.get_hover(document, line, character)
            assert (
                editor.send_document_request("definition", document, position={"line": line, "character": character})[
                    "uri"
                ]
                == uri
            )
            assert links[word].partition("#")[0] == uri
        assert (
            editor.hover_on_word(document, text, "src/gone.py")
            is editor.hover_on_word(document, text, "/etc/passwd")
            is None
        )
    assert "Point the load balancer" in editor.hover_on_word(lane_uri, text, "Releasing")

    def to_outline(symbols):
        return {symbol["name"]: to_outline(symbol["children"]) for symbol in symbols}

    assert to_outline(editor.send_document_request("documentSymbol", note)) == {"Notes": {"Links": {}, "Plain": {}}}
    assert [*to_outline(editor.send_document_request("documentSymbol", lane_uri))["Knowledge · shop"]["Topics"]] == [
        "Notes",
        "Releasing",
        "Testing",
    ]
    assert [*to_outline(editor.send_document_request("documentSymbol", store / "rules/rules.md"))][
        1
    ] == "Keep money in integer cents"
    assert editor.send_document_request("documentSymbol", source) is None


@pytest.mark.acceptance("daemon-no-silent-failure")
@pytest.mark.parametrize("state", ["corrupt", "in-memory"])
def test_hover_returns_memory_when_index_is_unusable_on_event_loop(sandbox, state):
    path = sandbox.create_repo(files={"a.py": "mount_routes()\n"}) / "a.py"
    if state == "in-memory":
        write_file(sandbox.home / "cache/memory", "A file at the index directory's path.")
    sandbox.run_cli("memory", "add", "`mount_routes` must run first.")
    editor = sandbox.start_lsp_client()
    editor.open_document(path)
    assert "must run first" in editor.get_hover(path, 0, 3)
    if state == "corrupt":
        (sandbox.home / "cache/memory/index.sqlite").write_bytes(b"")
    assert "must run first" in editor.get_hover(path, 0, 3)
