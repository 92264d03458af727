"""Generates fixtures/transcripts by running the real agents: `python -m tests.agents.record`.

The agents' system prompts and large metadata rows are dropped, and the temporary home is renamed /home/dev.
"""

import json
import re
import shutil
import sqlite3

from tests.support.agents import INTERRUPT_STEP, TRUST_HOOKS_OPTIONS, make_text_step, make_tool_call_step, run_agent
from tests.support.sandbox import ROOT, temporary_sandbox, write_file

FIXTURE_DIRECTORY = ROOT / "fixtures/transcripts"
SHELL_STEPS = {
    "claude_code": make_tool_call_step("Bash", command="cat ferry.txt", description="Read it"),
    "codex": make_tool_call_step("exec_command", cmd="cat ferry.txt"),
    "opencode": make_tool_call_step("bash", command="cat ferry.txt", description="Read it"),
}
SUBAGENT_PROMPT = "Delegated: count the berths."
SUBAGENT_STEPS = {
    "claude_code": make_tool_call_step(
        "Agent", description="Count", prompt=SUBAGENT_PROMPT, subagent_type="general-purpose"
    ),
    "codex": make_tool_call_step("collaboration.spawn_agent", message=SUBAGENT_PROMPT, task_name="berths"),
    "opencode": make_tool_call_step("task", description="Count", prompt=SUBAGENT_PROMPT, subagent_type="general"),
}
RESUME_OPTIONS = {"claude_code": ["--resume"], "codex": ["resume"], "opencode": ["--session"]}
FORK_OPTIONS = {"claude_code": ["--fork-session", "--resume"], "codex": ["fork"], "opencode": ["--fork", "--session"]}
SLASH_COMMANDS = {"claude_code": ("/tides north", []), "opencode": ("north", ["--command", "tides"])}
COMMAND_TEMPLATE = "Templated: list every tide table for the $ARGUMENTS harbour.\n"
DROPPED_ROW_TYPES = {"api-request", "api-request-shape", "api-request-blob", "turn_context", "world_state"}
RETAINED_ATTACHMENT_TYPES = {"hook_additional_context", "queued_command"}


def record_threads(sandbox, agent):
    def run_turn(prompt, *steps, options=(), check=True):
        run_agent(
            agent,
            sandbox.user_home,
            sandbox.cwd,
            prompt,
            *steps,
            options=[*TRUST_HOOKS_OPTIONS[agent], *options],
            check=check,
        )

    run_turn(
        "When does the ferry leave?",
        make_text_step("Let me look.") | SHELL_STEPS[agent],
        make_text_step("It leaves at dawn."),
    )
    [thread_id] = [thread["id"] for thread in sandbox.run_cli_json("transcript", "list", agent)["threads"]]
    resume_options = [*RESUME_OPTIONS[agent], thread_id]
    run_turn("What about the barge?", make_text_step("The barge is slower."), options=[*FORK_OPTIONS[agent], thread_id])
    run_turn(
        "记住：渡轮只收现金。",
        make_tool_call_step("coffer__remember", text=f"Cash only, says {agent}."),
        make_text_step("好的。"),
        options=resume_options,
    )
    run_turn("Rewrite the timetable.", INTERRUPT_STEP, options=resume_options, check=False)
    run_turn("No, leave it as it is.", make_text_step("I will leave it."), options=resume_options)
    if agent in SLASH_COMMANDS:
        run_turn(
            SLASH_COMMANDS[agent][0],
            make_text_step("There are no tables."),
            options=[*SLASH_COMMANDS[agent][1], *resume_options],
        )
    run_turn(
        "Ask a helper about berths.",
        SUBAGENT_STEPS[agent],
        *[make_text_step("Twelve berths.")] * 3,
        options=resume_options,
    )
    if agent == "claude_code":
        run_turn("/compact", make_text_step("Summarised: ferries."), options=resume_options)


def truncate_strings(value):
    if isinstance(value, dict):
        return {key: truncate_strings(item) for key, item in value.items()}
    if isinstance(value, list):
        return [truncate_strings(item) for item in value]
    return value[:60] + " [cut]" if isinstance(value, str) and len(value) > 300 else value


def save_fixture(sandbox, name, text):
    write_file(
        FIXTURE_DIRECTORY / name.replace(str(sandbox.user_home).replace("/", "-"), "-home-dev"),
        anonymize_paths(sandbox, text),
    )


def anonymize_paths(sandbox, text):
    text = text.replace(str(sandbox.user_home), "/home/dev").replace(
        str(sandbox.user_home).replace("/", "-"), "-home-dev"
    )
    text = re.sub(r"/tmp/claude-\d+/", "/home/dev/.cache/claude/", text)
    return text.replace(str(ROOT), "/home/dev/coffer")


def should_retain_row(row):
    payload = row.get("payload", {})
    if row["type"] == "attachment":
        return row["attachment"]["type"] in RETAINED_ATTACHMENT_TYPES
    is_system_prompt = payload.get("role") == "developer" and "hooks." not in json.dumps(payload)
    return (
        row["type"] not in DROPPED_ROW_TYPES
        and not is_system_prompt
        and payload.get("type") not in ("token_count", "additional_tools")
    )


def main():
    shutil.rmtree(FIXTURE_DIRECTORY, ignore_errors=True)
    with temporary_sandbox() as sandbox:
        sandbox.create_repo(
            "harbour", files={"ferry.txt": "tool-output-0540\n", "AGENTS.md": "Instructed: be brief.\n"}
        )
        write_file(sandbox.user_home / ".claude/commands/tides.md", COMMAND_TEMPLATE)
        write_file(sandbox.user_home / ".config/opencode/commands/tides.md", COMMAND_TEMPLATE)
        sandbox.env["HF_HUB_OFFLINE"] = "1"
        sandbox.run_cli("setup", *SHELL_STEPS, "--yes")
        for agent in SHELL_STEPS:
            record_threads(sandbox, agent)
        for path in [
            *sandbox.user_home.glob(".claude/projects/**/*.jsonl"),
            *sandbox.user_home.glob(".codex/sessions/**/*.jsonl"),
        ]:
            rows = [
                truncate_strings(row)
                for row in map(json.loads, path.read_bytes().splitlines())
                if should_retain_row(row)
            ]
            lines = "".join(json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n" for row in rows)
            save_fixture(sandbox, str(path.relative_to(sandbox.user_home))[1:], lines)
        database = sqlite3.connect(sandbox.user_home / ".local/share/opencode/opencode.db")
        dump = [line for table in ("session", "message", "part") for line in database.iterdump(filter=table)]
        save_fixture(sandbox, "opencode/opencode.sql", "\n".join(dump) + "\n")
        save_fixture(sandbox, "opencode/commands/tides.md", COMMAND_TEMPLATE)
        database.close()


if __name__ == "__main__":
    main()
