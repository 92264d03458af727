"""Writes and reads a project's facts, rules and threads through the interfaces that users call."""

import json

from tests.support.sandbox import write_file

REMOTE = "https://git.example.com/acme/shop.git"
FACT = "The walrus service listens on port 8443."
RULE = "Keep money in cents."


def add_memory(sandbox, checkout):
    """Add `FACT` and `RULE` to the project of `checkout`, and return its store's directory."""
    sandbox.run_cli("memory", "add", FACT, cwd=checkout)
    sandbox.run_cli("memory", "rules", "add", RULE, cwd=checkout)
    return sandbox.get_store_directory(checkout)


def recall_facts(sandbox, cwd):
    return sorted(hit["text"] for hit in sandbox.run_cli_json("memory", "recall", "walrus", cwd=cwd)["hits"])


def get_start_context(sandbox, cwd):
    event = json.dumps({"cwd": str(cwd), "session_id": "s1"})
    output = sandbox.run_cli("hook", "session-start", "--agent", "claude_code", cwd=cwd, input=event)
    return json.loads(output)["hookSpecificOutput"]["additionalContext"]


def write_claude_thread(sandbox, cwd, thread_id):
    row = {
        "type": "user",
        "uuid": f"{thread_id}-0",
        "sessionId": thread_id,
        "cwd": str(cwd),
        "timestamp": "2026-12-01T10:00:00Z",
        "message": {"role": "user", "content": f"Rename the heron table, {thread_id}."},
    }
    write_file(sandbox.user_home / f".claude/projects/-shop/{thread_id}.jsonl", f"{json.dumps(row)}\n")


def search_threads(sandbox, cwd):
    """Return the ids of the threads about "heron" that an agent in `cwd` finds."""
    return sorted(hit["thread_id"] for hit in sandbox.start_mcp_client(cwd).search_messages(query="heron")["hits"])
