"""The REST routes, and their agreement with the CLI and the OpenAPI document."""

import json
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest

from coffer.rest.routes import ROUTES
from tests.rest.schema import build_schemathesis_command
from tests.support.agents_files import make_assistant_row, make_user_row, write_claude_transcript
from tests.support.model import ScriptedModel
from tests.support.sandbox import SAMPLE_STORE_ID, wait_until, write_file

STORE_ROUTE = f"memory_stores/project-{SAMPLE_STORE_ID}"


def has_valid_paths(item):
    path = Path(item["path"])
    return path.is_absolute() and path.is_file() and item["folder_path"] == str(path.parent)


@pytest.mark.acceptance("rest-facts")
def test_facts_are_added_read_edited_deleted_and_cleared(sandbox, rest):
    added = rest.post(f"{STORE_ROUTE}/facts", text="Staging listens on port 8443.")
    assert has_valid_paths(added) and (added["status"], added["actor"]) == ("created", "user")
    assert rest.post(f"{STORE_ROUTE}/facts", text="Staging listens on port 8443.") == added | {"status": "exists"}
    fact_route = f"{STORE_ROUTE}/facts/{added['id']}"
    assert rest.get(fact_route) | {"status": "created"} == added
    assert rest.request_expect_error("GET", f"memory_stores/global/facts/{added['id']}") == (404, "FACT_NOT_FOUND")

    page = rest.get(f"{STORE_ROUTE}/facts")
    assert page["total"] == 5 and all(map(has_valid_paths, page["facts"]))
    assert rest.get(f"{STORE_ROUTE}/facts?limit=2&offset=1")["facts"] == page["facts"][1:3]

    assert has_valid_paths(rest.patch(fact_route, text="Staging listens on port 9443."))
    assert sandbox.start_mcp_client().recall_texts("staging port")[0] == "Staging listens on port 9443."
    assert rest.delete(fact_route)["deleted"] == 1
    assert (
        rest.request_expect_error("GET", fact_route)
        == rest.request_expect_error("DELETE", f"{STORE_ROUTE}/facts/")
        == (404, "FACT_NOT_FOUND")
    )

    cleared = rest.delete(f"{STORE_ROUTE}/facts")
    assert (
        cleared["deleted"] == 4
        and rest.get(f"{STORE_ROUTE}/facts")["facts"] == []
        and rest.get(f"{STORE_ROUTE}/rules")["rules"]
    )
    sandbox.run_cli("memory", "restore", cleared["trash_id"])
    assert rest.get(f"{STORE_ROUTE}/facts")["total"] == 4


def test_fact_id_is_never_interpreted_as_path(sandbox, sample_store, rest):
    write_file(sample_store / "knowledge/inbox/odd.md", "---\nid: a/b ü?\n---\nOdd.\n")
    assert rest.get(f"{STORE_ROUTE}/facts/{quote('a/b ü?', safe='')}")["text"] == "Odd."
    for id in ("../../../../config.toml", str(write_file(sandbox.user_home / "note.md", "Private.")), "\0"):
        assert rest.request_expect_error("GET", f"{STORE_ROUTE}/facts/{quote(id, safe='')}")[0] == 404


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("facts", b"{", "truncated"),
        ("facts", b"\xff", "decode"),
        ("facts", b"[" * 100_000, "object"),
        ("facts", b'{"text": "\\ud800 and more"}', "surrogate"),
        ("facts", b"", "`text`"),
        ("facts", b'{"text": " "}', "empty"),
        ("facts", b'{"text": "a", "txet": 1}', "txet"),
        ("facts?text=a", b"", "body"),
        ("recall", b'{"query": "a", "top_k": 21}', "top_k"),
    ],
    ids=range(9),
)
def test_invalid_request_returns_400_with_cause(rest, path, body, cause):
    status, reply = rest.send_request("POST", f"{STORE_ROUTE}/{path}", body)
    assert status == 400 and cause in reply["error"]["message"]


@pytest.mark.acceptance("rest-lanes")
def test_lanes_are_read_by_store_name(rest):
    rules = rest.get(f"{STORE_ROUTE}/rules")
    entries = rest.get(f"{STORE_ROUTE}/journal")["entries"]
    [handoff] = rest.get(f"{STORE_ROUTE}/handoff")["handoffs"]
    changes = rest.get(f"{STORE_ROUTE}/consolidation-log")["changes"]
    assert (len(rules["rules"]), len(entries), handoff["branch"], len(changes)) == (2, 3, "feat/coupons", 2)
    assert all(map(has_valid_paths, [*rules["files"], *rules["rules"], *entries, handoff, *changes]))
    assert [entry["created_at"] for entry in entries] == sorted(
        (entry["created_at"] for entry in entries), reverse=True
    )
    for lane, key in (("journal", "entries"), ("handoff", "handoffs"), ("consolidation-log", "changes")):
        assert rest.get(f"memory_stores/global/{lane}")[key] == []
    Path(rules["files"][0]["path"]).unlink()
    assert rest.get(f"{STORE_ROUTE}/rules")["rules"] == []


@pytest.mark.acceptance("rest-store-names")
def test_store_routes_accept_only_canonical_store_name(sample_store, rest):
    assert rest.patch(STORE_ROUTE, label="web")["label"] == "web"
    names = ["web", "shop", ".", "%2E%2E", SAMPLE_STORE_ID, "Global", "project-", f"project-{SAMPLE_STORE_ID.lower()}"]
    for name in [*names, f"project-{SAMPLE_STORE_ID}%0A", f"project-{'1' * 26}", f"project-{'0' * 26}"]:
        for route in (route for route in ROUTES if route.path.startswith("/memory_stores/{name}")):
            body = {key: "a" for key in route.request_type.__struct_fields__ if key in ("text", "label", "query")}
            error = rest.request_expect_error(
                route.method, route.path[1:].format(name=name, id="a"), json.dumps(body) if body else None
            )
            assert error == (404, "MEMORY_STORE_NOT_FOUND"), (name, route.path)
    assert [path.name for path in sample_store.parent.iterdir()] == [SAMPLE_STORE_ID]
    assert rest.get("memory_stores/global")["name"] == "global"


@pytest.mark.acceptance("rest-same-logic")
def test_read_routes_match_cli_output(sandbox, rest):
    write_claude_transcript(sandbox, "t1", make_user_row("Use redis."), make_assistant_row("Will do."))
    sandbox.start_mcp_client().mark_event(type="aha", summary="The cache was the cause.")
    stores = sandbox.run_cli_json("memory", "stores")
    assert rest.get("memory_stores") == stores and rest.get(STORE_ROUTE) == stores["stores"][1]
    assert rest.get(f"{STORE_ROUTE}/metrics") == sandbox.run_cli_json("memory", "metrics")
    assert rest.patch(STORE_ROUTE, label=" Web ") == sandbox.run_cli_json("memory", "label", "Web")
    recall_reply = rest.post(f"{STORE_ROUTE}/recall", query="api base path", top_k=2)
    assert recall_reply["hits"] and recall_reply == sandbox.run_cli_json(
        "memory", "recall", "api base path", "--store", "Web", "-k", "2"
    )
    threads = rest.get("agents/claude_code/transcripts")
    assert threads["total"] == 1 and threads == sandbox.run_cli_json("transcript", "list", "claude_code")
    assert rest.get("events")["total"] == 1 and rest.get("events") == sandbox.run_cli_json("events", "list")
    context = rest.get(f"agents/claude_code/session-context?cwd={quote(str(sandbox.cwd))}")["context"]
    hook_output = sandbox.run_cli(
        "hook", "session-start", "--agent", "claude_code", input=json.dumps({"cwd": str(sandbox.cwd)})
    )
    assert "verify step" in context and json.loads(hook_output)["hookSpecificOutput"]["additionalContext"] == context
    assert rest.request_expect_error("GET", "agents/nobody/transcripts") == (404, "UNSUPPORTED_AGENT")


@pytest.mark.acceptance("rest-same-logic")
def test_write_routes_match_cli_behavior(sandbox, rest):
    sandbox.commit_files({"a.txt": "a"})
    assert rest.post(f"{STORE_ROUTE}/organize") == sandbox.run_cli_json("memory", "organize")
    assert rest.post(f"{STORE_ROUTE}/reorg") == sandbox.run_cli_json("memory", "reorg")
    assert rest.post("memory_stores/merge_scan") == sandbox.run_cli_json("memory", "merge-scan")
    assert rest.post("agents/claude_code/transcripts/distill") == sandbox.run_cli_json(
        "transcript", "distill", "claude_code"
    )

    old_repo = sandbox.create_repo("old")
    sandbox.run_cli("memory", "add", "From the old store.", cwd=old_repo)
    source = f"project-{sandbox.get_store_directory(old_repo).name}"
    assert rest.post("memory_stores/merge", source=source, target=f"project-{SAMPLE_STORE_ID}")["files"] == 1
    assert "From the old store" in sandbox.run_cli("memory", "list")

    event_id = sandbox.start_mcp_client().mark_event(type="aha", summary="The cache was the cause.")["id"]
    assert rest.post(f"events/{event_id}/resolutions", kind="commit", ref="HEAD")["status"] == "linked"
    assert sandbox.run_cli_json("events", "list")["events"][0]["related_harness"][0]["kind"] == "commit"

    with ScriptedModel() as model:
        model.configure_sandbox(sandbox, distill="auto = true")
        model.set_responses(*[{"action": "new", "title": f"Topic {index}"} for index in range(3)])
        assert rest.post(f"{STORE_ROUTE}/organize")["organized"] == 3
        model.set_responses(
            {"insights": [{"name": "Redis", "description": "The cache", "body": "Keep sessions in redis."}]}
        )
        write_claude_transcript(sandbox, "t1", make_user_row("Keep sessions in redis."), make_assistant_row("Will do."))
        assert rest.post("agents/claude_code/sessions/t1/end") == {"status": "accepted"}
        wait_until(lambda: "Keep sessions in redis." in sandbox.run_cli("memory", "journal"))


def test_unknown_route_or_method_returns_json_error(rest):
    assert rest.request_expect_error("GET", "/") == (404, "ROUTE_NOT_FOUND")
    assert rest.request_expect_error("PUT", f"{STORE_ROUTE}/facts") == (405, "METHOD_NOT_ALLOWED")


def test_responses_conform_to_openapi_document(sandbox, rest):
    command = build_schemathesis_command(rest, example_count=5)
    result = subprocess.run(command, cwd=sandbox.user_home, env=sandbox.env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-8000:]
    assert f"Tested: {len(ROUTES)}" in result.stdout


def test_documentation_lists_every_route():
    documentation = (Path(__file__).parents[2] / "docs/rest.md").read_text()
    assert not [route for route in ROUTES if f"`{route.method} {route.path}`" not in documentation]
