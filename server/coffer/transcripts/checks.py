"""The `doctor` checks for agent setup and transcripts."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from coffer.agents import hooks, registry, setup
from coffer.errors import CofferError
from coffer.findings import Finding, format_edit_command
from coffer.operation import Caller
from coffer.transcripts import partitions, threads

if TYPE_CHECKING:
    from coffer.app import App


_RECENT_SECONDS = 30 * 86_400


def check_agents(app: App, caller: Caller) -> Iterator[Finding]:
    configured_agents = app.config.get_section("agents", dict[str, Any])
    for agent_name in registry.list_agent_names():
        if agent_name in configured_agents:
            yield _check_agent_setup(app, agent_name)
        elif os.path.isdir(registry.get_agent_paths(app.config, agent_name)["folder"]):
            message = f"{registry.get_adapter(agent_name).DISPLAY_NAME} is installed, and not set up."
            yield Finding(check="agents", status="warning", message=message, fix=f"coffer setup {agent_name}")
    indexed_threads = threads.list_indexed_threads(app)
    for path, cause in dict(app.transcript_index.read_errors).items():
        yield Finding(check="threads", status="warning", message=f"Cannot read {path}: {cause}.", fix="coffer reindex")
    for agent_name in registry.list_agent_names():
        if paths := threads.list_unreadable_transcripts(app, agent_name, app.clock() - _RECENT_SECONDS):
            display_name = registry.get_adapter(agent_name).DISPLAY_NAME
            message = (
                f"{display_name}'s recent transcripts yield no messages ({len(paths):,} of them, the latest in"
                f" {paths[0]}). Their format is unknown to this version of Coffer, so they are not searched"
                " and raise no events. Upgrade Coffer, or report the agent's version."
            )
            yield Finding(check="threads", status="warning", message=message, fix="uv tool upgrade coffer")
    message = (
        f"Threads: {len(indexed_threads):,}. Messages: {sum(thread.message_count for thread in indexed_threads):,}."
    )
    yield Finding(
        check="threads",
        status="ok",
        message=message if partitions.get_transcript_settings(app).enabled else "Transcript indexing is disabled.",
    )


def _check_agent_setup(app: App, agent_name: str) -> Finding:
    adapter = registry.get_adapter(agent_name)
    try:
        stale_documents = setup.plan_connect(
            app.home, agent_name, registry.get_agent_paths(app.config, agent_name)
        ).changed_documents
    except CofferError as error:
        fix = format_edit_command(error.details["path"]) if "path" in error.details else f"coffer setup {agent_name}"
        return Finding(check="agents", status="error", message=error.message, fix=fix)
    if stale_documents:
        message = f"Coffer's entries in {stale_documents[0].path} are missing or out of date."
        return Finding(check="agents", status="error", message=message, fix=f"coffer setup {agent_name}")
    if not os.path.exists(hooks.get_last_run_path(str(app.home), agent_name)):
        message = f"{adapter.DISPLAY_NAME} has never run the start hook, which provides the rules."
        message = f"{message} {adapter.SETUP_ADVICE}".strip()
        return Finding(check="agents", status="warning", message=message, fix=adapter.RESUME_COMMAND[0])
    return Finding(check="agents", status="ok", message=f"{adapter.DISPLAY_NAME} is set up, and runs the start hook.")
