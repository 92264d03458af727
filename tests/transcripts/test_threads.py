"""Tests of listing, searching and teleporting to threads."""

import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coffer.app import App
from coffer.transcripts.threads import find_message_matches, list_indexed_threads, list_messages
from tests.events.helpers import expect_tool_error
from tests.memory.test_embedding import configure_embeddings_endpoint, start_embeddings_endpoint
from tests.support.agents_files import (
    START_TIMESTAMP,
    list_threads,
    make_assistant_row,
    make_tool_result_row,
    make_user_row,
    write_claude_transcript,
)
from tests.support.sandbox import Sandbox, read_directory_tree, wait_until, write_file

SECONDS_PER_DAY = 86_400
SECRET_TOKEN = "ghp_" + "a1B2" * 9


def list_thread_ids(sandbox, *options):
    return [thread["id"] for thread in list_threads(sandbox, *options)]


def search_message_ids(client, query, **arguments):
    return [hit["message_id"] for hit in client.search_messages(query=query, **arguments)["hits"]]


@pytest.mark.acceptance("threads-browse")
def test_transcript_list_filters_sorts_and_paginates(sandbox):
    shop_repo, blog_repo = sandbox.create_repo("shop"), sandbox.create_repo("blog")
    path = write_claude_transcript(
        sandbox,
        "a",
        make_user_row("<command-name>/x</command-name>"),
        make_user_row("Fix the\ncart"),
        make_assistant_row("Fixed."),
        cwd=shop_repo,
    )
    write_claude_transcript(
        sandbox, "a", make_user_row("Thanks"), cwd=shop_repo, start_timestamp=START_TIMESTAMP + 9 * SECONDS_PER_DAY
    )
    title_rows = [{"type": "ai-title", "aiTitle": title} for title in ("Early", "Émigré post")]
    write_claude_transcript(
        sandbox,
        "b",
        make_user_row("Write"),
        *title_rows,
        cwd=blog_repo,
        start_timestamp=START_TIMESTAMP + SECONDS_PER_DAY,
    )
    write_claude_transcript(
        sandbox,
        "c",
        make_user_row("Deploy"),
        make_assistant_row("Done."),
        cwd=shop_repo,
        start_timestamp=START_TIMESTAMP + 2 * SECONDS_PER_DAY,
    )
    thread = list_threads(sandbox)[0]
    assert (thread["title"], thread["message_count"], thread["source_path"]) == ("Fix the cart", 3, str(path))
    assert (thread["started_at"], thread["last_activity_at"]) == (
        "2026-09-21T14:13:21+00:00",
        "2026-09-30T14:13:23+00:00",
    )
    assert (
        list_thread_ids(sandbox, "-q", "éMIGRÉ")
        == list_thread_ids(sandbox, "-q", "blog")
        == list_thread_ids(sandbox, "--project", blog_repo)
        == ["b"]
    )
    assert list_thread_ids(sandbox, "--project", ".") == ["a", "c"]
    assert list_thread_ids(sandbox, "--since", "2026-09-23") == ["a", "c"]
    assert list_thread_ids(sandbox, "--until", "2026-09-22") == ["a", "b"]
    for sort, ascending_ids in (("started", "abc"), ("activity", "bca"), ("count", "bca")):
        assert (
            list_thread_ids(sandbox, "--sort", sort, "--order", "asc")
            == [*ascending_ids]
            == list_thread_ids(sandbox, "--sort", sort)[::-1]
        )
    page = sandbox.run_cli_json("transcript", "list", "--limit", 1, "--offset", 1)
    assert (page["total"], [thread["id"] for thread in page["threads"]]) == (3, ["c"])
    assert "Fix the cart" in sandbox.run_cli("transcript", "list")
    assert "YYYY-MM-DD" in sandbox.run_cli_expect_error("transcript", "list", "--since", "01/02/2026")


@pytest.mark.acceptance("messages-search")
def test_search_matches_keywords_and_embeddings_within_project(sandbox, model_directory):
    shop_repo, blog_repo = sandbox.create_repo("shop"), sandbox.create_repo("blog")
    write_claude_transcript(sandbox, "a", make_user_row("Call getUserById less often."), cwd=shop_repo)
    write_claude_transcript(sandbox, "b", make_user_row("My automobile would not start."), cwd=shop_repo)
    write_claude_transcript(sandbox, "c", make_user_row("The blog has no user ids."), cwd=blog_repo)
    client = sandbox.start_mcp_client()
    [hit] = client.search_messages(query="get user by id")["hits"]
    assert {"thread_id": "a", "message_id": "a-0", "text": "Call getUserById less often."}.items() <= hit.items()
    assert hit["score"] > 0 and hit["time"] == "2026-09-21T14:13:20+00:00"
    assert search_message_ids(client, "car") == []
    assert len(sandbox.run_cli_json("transcript", "search", "user", "--all-projects")["hits"]) == 2
    sandbox.write_config(f"share_across_projects = true\n[embedding]\ndir = '{model_directory}'\n")
    assert "c-0" in search_message_ids(client, "user ids", all_projects=True)
    assert "c-0" not in search_message_ids(client, "user ids")
    wait_until(lambda: search_message_ids(client, "car trouble")[:1] == ["b-0"])


def test_agent_cannot_access_threads_of_other_projects(sandbox):
    shop_repo, blog_repo = sandbox.create_repo("shop", "https://git.example.com/a/shop"), sandbox.create_repo("blog")
    shop_clone = sandbox.create_repo("clone", "git@git.example.com:a/shop.git")
    non_git_directory = sandbox.user_home / "taxes"
    non_git_directory.mkdir()
    for name, cwd in (
        ("shop", shop_repo),
        ("blog", blog_repo),
        ("plain", non_git_directory),
        ("gone", shop_repo / "deleted/worktree"),
    ):
        write_claude_transcript(sandbox, name, make_user_row(f"walrus {name}"), cwd=cwd)
    assert sorted(search_message_ids(sandbox.start_mcp_client(shop_clone), "walrus")) == ["gone-0", "shop-0"]
    assert search_message_ids(sandbox.start_mcp_client(non_git_directory), "walrus") == ["plain-0"]
    assert search_message_ids(sandbox.start_mcp_client(sandbox.user_home), "walrus") == []
    with expect_tool_error("INVALID_ARGUMENT", match="share_across_projects"):
        sandbox.start_mcp_client().search_messages(query="walrus", all_projects=True)
    with expect_tool_error("THREAD_NOT_FOUND"):
        sandbox.start_mcp_client().teleport(thread_id="blog", message_id="blog-0")


def test_threads_remain_searchable_after_repository_gains_remote(sandbox):
    (sandbox.create_repo() / "src").mkdir()
    write_claude_transcript(sandbox, "t", make_user_row("walrus"), cwd=sandbox.cwd / "src")
    client = sandbox.start_mcp_client()
    assert search_message_ids(client, "walrus") == ["t-0"]
    sandbox.run_git("remote", "add", "origin", "https://git.example.com/a/shop")
    assert search_message_ids(client, "walrus") == ["t-0"]


@pytest.mark.parametrize("watch_files", ["true", "false"])
def test_index_updates_when_transcript_is_created_modified_or_deleted(sandbox, watch_files):
    sandbox.create_repo()
    sandbox.write_config(f"watch_files = {watch_files}")
    client = sandbox.start_mcp_client()
    assert search_message_ids(client, "walrus") == []
    path = write_claude_transcript(sandbox, "t", make_user_row("walrus"))
    assert search_message_ids(client, "walrus") == ["t-0"]
    path.write_text(path.read_text().replace("walrus", "narwal") * 2)
    assert (search_message_ids(client, "walrus"), search_message_ids(client, "narwal")) == ([], ["t-0"])
    (sandbox.home / "cache").rename(sandbox.home / "old-cache")
    assert search_message_ids(client, "narwal") == ["t-0"]
    shutil.rmtree(path.parent)
    assert search_message_ids(client, "narwal") == []


def test_index_excludes_secrets_reasoning_and_tool_output(sandbox):
    sandbox.create_repo()
    title_row = {"type": "ai-title", "aiTitle": f"Rotate {SECRET_TOKEN}"}
    thinking_row = {"type": "assistant", "message": {"content": [{"type": "thinking", "thinking": "musing-77"}]}}
    path = write_claude_transcript(
        sandbox,
        "t",
        make_user_row(f"Deploy with {SECRET_TOKEN} now"),
        title_row,
        thinking_row,
        make_tool_result_row("output-77"),
    )
    original_content = path.read_bytes()
    assert sandbox.run_cli_json("transcript", "search", "deploy")["hits"][0]["text"] == "Deploy with [REDACTED] now"
    for content in read_directory_tree(sandbox.home).values():
        assert not any(word.encode() in content for word in (SECRET_TOKEN, "musing-77", "output-77"))
    assert path.read_bytes() == original_content


def test_messages_are_not_sent_to_embedding_endpoint(sandbox):
    sandbox.create_repo()
    write_claude_transcript(sandbox, "t", make_user_row("The walrus is confidential."))
    with start_embeddings_endpoint(lambda model, text: [1.0, 0.5]) as (url, requests):
        configure_embeddings_endpoint(sandbox, url)
        sandbox.run_cli("memory", "add", "A fact, which does go there.")
        sandbox.run_cli("reindex", "--wait")
        assert search_message_ids(sandbox.start_mcp_client(), "walrus") == ["t-0"]
        assert "A fact" in str(requests) and "walrus" not in str(requests)


def test_transcript_settings_exclude_projects_and_agents(sandbox):
    shop_repo, blog_repo = sandbox.create_repo("shop", "https://git.example.com/a/shop"), sandbox.create_repo("blog")
    write_claude_transcript(sandbox, "shop", make_user_row("walrus"), cwd=shop_repo)
    write_claude_transcript(
        sandbox, "clone", make_user_row("seal"), cwd=sandbox.create_repo("clone", "https://git.example.com/a/shop")
    )
    write_claude_transcript(sandbox, "blog", make_user_row("walrus"), cwd=blog_repo)
    for setting, expected_ids in (
        ("", ["blog", "clone", "shop"]),
        ("skip_projects = ['~/shop']", ["blog"]),
        ("skip_projects = ['blog']", ["clone", "shop"]),
        ("skip_agents = ['claude_code']", []),
        ("skip_agents = ['codex']", ["blog", "clone", "shop"]),
        ("enabled = false", []),
    ):
        sandbox.write_config(f"[transcripts]\n{setting}\n")
        assert sorted(list_thread_ids(sandbox)) == expected_ids, setting
    sandbox.write_config("[transcripts]\nskip_agents = ['claude']\n")
    assert "'claude'" in sandbox.run_cli_expect_error("transcript", "list")


def test_teleport_returns_neighboring_messages_without_editor(sandbox):
    sandbox.create_repo()
    write_claude_transcript(sandbox, "t", *(make_user_row(f"Line {index}") for index in range(9)))
    write_claude_transcript(sandbox, "u", make_user_row("Elsewhere"))
    client = sandbox.start_mcp_client()
    reply = client.teleport(thread_id="t", message_id="t-4")
    assert (reply["opened"], [message["id"] for message in reply["messages"]]) == (
        False,
        [f"t-{index}" for index in range(2, 7)],
    )
    for thread_id, message_id, code in (
        ("t", "u-0", "MESSAGE_NOT_FOUND"),
        ("t", "", "MESSAGE_NOT_FOUND"),
        ("x", "t-4", "THREAD_NOT_FOUND"),
    ):
        with expect_tool_error(code):
            client.teleport(thread_id=thread_id, message_id=message_id)


def test_fact_origin_resolves_after_restart_and_survives_transcript_deletion(sandbox):
    sandbox.create_repo()
    write_claude_transcript(
        sandbox, "other", make_user_row("Someone else is at work."), make_assistant_row(call_id="toolu_other")
    )
    path = write_claude_transcript(sandbox, "t", make_user_row(f"Remember port 8443, with {SECRET_TOKEN}"))
    fact_id = sandbox.start_mcp_client().call_tool(
        "coffer__remember", {"text": "The port is 8443."}, {"claudecode/toolUseId": "toolu_1"}
    )["id"]
    assert "not known" in sandbox.run_cli_expect_error("transcript", "show", "--fact", fact_id)
    sandbox.clients.pop().close()
    sandbox.run_cli("daemon", "stop")
    write_claude_transcript(sandbox, "t", make_assistant_row(call_id="toolu_1"), make_assistant_row("Saved."))
    wait_until(lambda: sandbox.run_cli_json("memory", "get", fact_id).get("origin") == "t#t-0")
    assert [message["id"] for message in sandbox.run_cli_json("transcript", "show", "--fact", fact_id)["messages"]] == [
        "t-0",
        "t-2",
    ]
    path.unlink()
    quote_reply = sandbox.run_cli_json("transcript", "show", "--fact", fact_id)
    assert [message["text"] for message in quote_reply["messages"]] == ["Remember port 8443, with [REDACTED]"]
    assert "no longer exists" in quote_reply["note"]


def test_subagent_fact_origin_is_last_message_before_subagent_start(sandbox):
    sandbox.create_repo()
    path = write_claude_transcript(sandbox, "t", make_user_row("Ask a helper."), make_assistant_row("Asking."))
    write_claude_transcript(
        sandbox, "t", make_user_row("Meanwhile, something else."), start_timestamp=START_TIMESTAMP + 20
    )
    rows = [
        make_user_row("A brief", timestamp="2026-09-21T14:13:25Z"),
        make_assistant_row("Found.", call_id="toolu_1", timestamp="2026-09-21T14:15:00Z"),
    ]
    common_fields = {"uuid": "s", "sessionId": "t", "cwd": str(sandbox.cwd), "isSidechain": True}
    write_file(
        path.parent / "t/subagents/agent-1.jsonl", "".join(json.dumps(common_fields | row) + "\n" for row in rows)
    )
    fact_id = sandbox.start_mcp_client().call_tool(
        "coffer__remember", {"text": "Twelve berths."}, {"claudecode/toolUseId": "toolu_1"}
    )["id"]
    assert wait_until(lambda: sandbox.run_cli_json("memory", "get", fact_id).get("origin")) == "t#t-1"


TRANSCRIPT_EDITS = st.tuples(
    st.sampled_from(["append", "append", "fork", "truncate", "delete"]), *[st.sampled_from("abc")] * 2
)


@settings(max_examples=20)
@given(steps=st.lists(TRANSCRIPT_EDITS, max_size=10))
def test_incremental_index_matches_rebuilt_index(tmp_path_factory, steps):
    sandbox = Sandbox(tmp_path_factory.mktemp("user"))
    apps = [App(sandbox.user_home / name) for name in ("incremental", "rebuilt")]
    for app in apps:
        write_file(
            app.home / "config.toml",
            f"watch_files = false\n[agents.claude_code]\nfolder = '{sandbox.user_home}/.claude'",
        )

    def query_index(app):
        hits = sorted(hit.text for hit in find_message_matches(app, "walrus", None, 50))
        return hits, {thread.id: (thread, list_messages(app, thread.id)) for thread in list_indexed_threads(app)}

    for index, (action, name, parent_thread_id) in enumerate(steps):
        rows = [make_user_row(f"walrus {index}", uuid=str(index))] if action == "append" else []
        path = write_claude_transcript(sandbox, name, *rows)
        if action == "fork":
            path.write_bytes(write_claude_transcript(sandbox, parent_thread_id).read_bytes())
        elif action == "truncate":
            path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))
        elif action == "delete":
            path.unlink()
        query_index(apps[0])
    assert query_index(apps[0]) == query_index(apps[1])
    for app in apps:
        app.transcript_index.index.close()


def test_indexing_yields_to_requests_during_long_backlog(sandbox, monkeypatch):
    write_claude_transcript(sandbox, "a", make_user_row("walrus"))
    app = App(sandbox.home)
    yield_calls = []
    write_file(
        app.home / "config.toml", f"watch_files = false\n[agents.claude_code]\nfolder = '{sandbox.user_home}/.claude'"
    )
    monkeypatch.setattr("coffer.transcripts.index._YIELD_THRESHOLD_SECONDS", -1)
    monkeypatch.setattr(app.requests, "yield_to_requests", lambda: yield_calls.append(True))
    assert [thread.id for thread in list_indexed_threads(app)] == ["a"]
    assert yield_calls
    app.transcript_index.index.close()
