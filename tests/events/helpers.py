import time

import pytest

from coffer.store import event_files
from tests.support.mcp import ToolError
from tests.support.sandbox import write_file

OWNER = "test@example.com"
SECONDS_PER_DAY = 86_400


def expect_tool_error(code, match=None):
    """Return a context manager that requires a ToolError with `code`, and optionally a message matching `match`."""
    return pytest.raises(ToolError, match=match, check=lambda error: error.code == code)


def list_events(sandbox, *args, **options):
    return sandbox.run_cli_json("events", "list", *args, **options)["events"]


def list_event_summaries(sandbox, *args, **options):
    return [event["summary"] for event in list_events(sandbox, *args, **options)]


def make_event(event_id, summary="Not like that.", **fields):
    defaults = {"owner": OWNER, "type": "interrupt", "trigger": "human_brake", "confidence": "mid", "agent": "codex"}
    origin = {"thread_id": f"thread-{event_id}", "message_id": "m", "timestamp": time.time()}
    return event_files.Event(id=event_id, summary=summary, **defaults | origin | fields)


def write_event(store_directory, event_id, summary="Not like that.", **fields):
    """Write an event file directly, as sync does for an event from another machine."""
    return write_file(
        store_directory / f"events/{event_id}.md", event_files.render_event(make_event(event_id, summary, **fields))
    )


def write_mark_event(store_directory, event_id, summary, type="capability_gap", trigger="agent_request", **fields):
    return write_event(
        store_directory,
        event_id,
        summary,
        type=type,
        cognitive_transition=type,
        trigger=trigger,
        confidence="high",
        **fields,
    )
