"""Implements `coffer hook`. The agent blocks on it, so on any failure it logs one line, prints nothing and exits 0."""

import gc
import json
import os
import sys
import time
from contextlib import suppress

from coffer import paths
from coffer.system import hook_process

HOOK_EVENTS = ("session-start", "session-end")
_TIMEOUT_SECONDS = 4


def run_hook(event: str, agent: str | None) -> None:
    def exit_on_timeout() -> None:
        _log_failure(event, agent, f"timed out after {_TIMEOUT_SECONDS} s")
        os._exit(0)

    gc.disable()
    hook_process.start_timeout(_TIMEOUT_SECONDS, exit_on_timeout)
    try:
        payload = json.loads(sys.stdin.buffer.read())
        if event == "session-start":
            _print_start_context(os.fspath(payload.get("cwd") or os.getcwd()), agent)
            # A manual preview has no session id, and does not show that the agent trusts the hook.
            if agent and payload.get("session_id") and payload.get("hook_event_name"):
                _record_run(agent)
        else:
            _report_session_end(payload["session_id"], agent)
    except Exception as error:
        _log_failure(event, agent, f"{type(error).__name__}: {error}")
    finally:
        os._exit(0)


def get_last_run_path(home: str, agent: str) -> str:
    """Return the path of the file whose mtime is the time at which `agent` last ran the start hook."""
    return f"{home}/state/hook-{agent}"


def _print_start_context(cwd: str, agent: str | None) -> None:
    from pathlib import Path

    from coffer.agents import start_context

    text = start_context.build_directory_context(Path(paths.get_home_directory()), cwd, agent).text
    reply = {"hookSpecificOutput": {"hookEventName": "SessionStart", "additionalContext": text}}
    hook_process.cancel_timeout()  # Truncated output is worse than late output, and the reply fits the pipe buffer.
    print(json.dumps(reply), flush=True)


def _record_run(agent: str) -> None:
    with suppress(FileNotFoundError), open(get_last_run_path(paths.get_home_directory(), agent), "wb"):
        pass


def _report_session_end(thread_id: str, agent: str | None) -> None:
    """Call `end_thread` from a detached child: agents allow about 1 s, and the daemon may take longer to start."""
    if not hook_process.fork_detached():
        return
    from coffer.ipc import client

    client.call_operation("end_thread", {"agent": agent, "thread_id": thread_id})


def _log_failure(event: str, agent: str | None, cause: str) -> None:
    """Append one line to `state/daemon.log`."""
    message = " ".join(f"the {event} hook of {agent or 'an agent'} failed: {cause}".split())[:500]
    with suppress(OSError), open(f"{paths.ensure_state_directory(paths.get_home_directory())}/daemon.log", "ab") as log:
        log.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} coffer.hook: {message}\n".encode(errors="replace"))
