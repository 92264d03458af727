"""Runs the real agent programs against a scripted model."""

import json

import pytest

from tests.editors.nvim import start_neovim
from tests.support.agents import (
    AGENTS,
    TRUST_HOOKS_OPTIONS,
    make_text_step,
    make_tool_call_step,
    require_agents,
    run_agent,
    start_agent,
)
from tests.support.agents_files import list_messages, list_threads
from tests.support.sandbox import wait_until, write_file

RULE = "Never deploy on a Friday."


@pytest.fixture
def sandbox(sandbox):
    require_agents()
    sandbox.create_repo("shop", files={"README.md": "A shop.\n"})
    sandbox.env["HF_HUB_OFFLINE"] = "1"
    sandbox.setup_output = sandbox.run_cli("setup", *AGENTS, "--yes")
    sandbox.run_cli("memory", "rules", "add", RULE)
    return sandbox


def run_trusted_agent(sandbox, agent, prompt, *steps, options=()):
    return run_agent(
        agent, sandbox.user_home, sandbox.cwd, prompt, *steps, options=[*TRUST_HOOKS_OPTIONS[agent], *options]
    )


def get_origin(sandbox, text):
    [fact] = [fact for fact in sandbox.run_cli_json("memory", "list")["facts"] if fact["text"] == text]
    return fact.get("origin")


@pytest.mark.acceptance("setup-real-agents")
def test_each_agent_recalls_fact_remembered_by_previous_agent(sandbox):
    assert "trust" in sandbox.setup_output
    untrusted_run = run_agent("codex", sandbox.user_home, sandbox.cwd, "Hello there.")
    assert RULE not in untrusted_run.requests[0]
    assert "trusted_hash" not in (sandbox.user_home / ".codex/config.toml").read_text()
    assert [
        finding for finding in sandbox.list_doctor_findings("agents") if "Codex has never run" in finding["message"]
    ]

    sandbox.run_cli("memory", "add", "The previous code word is code-0.")
    sandbox.run_cli("daemon", "stop")
    for number, agent in enumerate(AGENTS, 1):
        recall_step = make_tool_call_step("coffer__recall", query="previous code word", top_k=9)
        text = (
            f"Note {number}. " + "Padding, so that the bundle's title stops short. " * 2 + f"Code word: code-{number}."
        )
        result = run_trusted_agent(
            sandbox,
            agent,
            "What is the word?",
            recall_step,
            make_text_step("Saving.") | make_tool_call_step("coffer__remember", text=text),
        )
        assert RULE in result.requests[0] and "scaffolding" in result.requests[0], agent
        assert result.requests[1].count(f"code-{number - 1}.") > result.requests[0].count(f"code-{number - 1}."), agent
        assert "created" in result.requests[2], agent
    assert sandbox.list_doctor_findings("agents") == []


def test_claude_code_remembers_codex_recalls_and_neovim_teleports(sandbox):
    text, assistant_text = "Refunds go through the ledger service.", "That is worth keeping."
    steps = (
        make_text_step(assistant_text) | make_tool_call_step("coffer__remember", text=text),
        make_text_step("Saved."),
    )
    run_trusted_agent(sandbox, "claude_code", "Refunds must never touch the cart tables.", *steps)

    result = run_trusted_agent(
        sandbox,
        "codex",
        "How do refunds work?",
        make_tool_call_step("coffer__recall", query="refunds"),
        make_text_step("By the ledger."),
    )
    [fact] = sandbox.run_cli_json("memory", "list")["facts"]
    assert fact["id"] in result.requests[1] and text in result.requests[1]

    sandbox.run_cli("setup", "nvim", "--yes")
    thread = wait_until(lambda: get_origin(sandbox, text)).partition("#")[0]
    with start_neovim(sandbox.env, sandbox.cwd) as vim:
        vim.open_file(fact["path"])
        vim.queue_answers("Go to the message")
        vim.press_keys("Ggra")
        wait_until(lambda: f"claude --resume {thread}" in vim.text and vim.line.startswith("## "))
        lines_after_cursor = vim.text.split("\n")[vim.nvim.funcs.line(".") :]
        assert assistant_text in "\n".join(lines_after_cursor).partition("\n## ")[0]


def test_concurrent_agents_record_separate_origins(sandbox):
    def make_steps(number):
        return make_text_step(f"Saving {number}.") | make_tool_call_step(
            "coffer__remember", text=f"Fact {number}."
        ), make_text_step("Saved.")

    agents = [*AGENTS, "claude_code"]
    runs = [
        start_agent(
            agent, sandbox.user_home, sandbox.cwd, "Save it.", *make_steps(number), options=TRUST_HOOKS_OPTIONS[agent]
        )
        for number, agent in enumerate(agents)
    ]
    for run in runs:
        run.wait()
    for number in range(len(agents)):
        origin = wait_until(lambda number=number: get_origin(sandbox, f"Fact {number}."))
        texts_by_id = {
            message["id"]: message["text"] for message in sandbox.run_cli_json("transcript", "show", origin)["messages"]
        }
        assert texts_by_id[origin.partition("#")[2]] == f"Saving {number}."


def test_model_receives_complete_start_context_at_size_limit(sandbox):
    write_file(
        sandbox.get_store_directory() / "rules/many.md",
        "".join(f"- 规则{number}：{'价格一律用整数分😀' * 4}。\n" for number in range(400)),
    )
    for agent in AGENTS:
        payload = json.dumps({"cwd": str(sandbox.cwd)})
        reply = json.loads(sandbox.run_cli("hook", "session-start", "--agent", agent, input=payload))
        escaped_context = json.dumps(reply["hookSpecificOutput"]["additionalContext"], ensure_ascii=False)[1:-1]
        assert escaped_context in run_trusted_agent(sandbox, agent, "Hello there.").requests[0], agent


def test_claude_code_receives_rules_after_resume_and_compaction(sandbox):
    run_trusted_agent(sandbox, "claude_code", "Hello there.")
    resume_options = ["--resume", list_threads(sandbox)[0]["id"]]
    sandbox.run_cli("memory", "rules", "add", "Prices are in cents.")
    assert (
        "Prices are in cents."
        in run_trusted_agent(sandbox, "claude_code", "Go on.", options=resume_options).requests[0]
    )
    run_trusted_agent(sandbox, "claude_code", "/compact", make_text_step("A summary."), options=resume_options)
    assert RULE in run_trusted_agent(sandbox, "claude_code", "And now?", options=resume_options).requests[0]


@pytest.mark.acceptance("read-typed-text")
def test_claude_code_rewind_and_sdk_prompt_are_marked(sandbox):
    run_trusted_agent(sandbox, "claude_code", "Choose a database.", make_text_step("Which one?"))
    thread_id = list_threads(sandbox)[0]["id"]
    run_trusted_agent(
        sandbox, "claude_code", "Use MongoDB.", make_text_step("MongoDB it is."), options=["--resume", thread_id]
    )
    rewind_options = ["--resume", thread_id, "--resume-session-at", list_messages(sandbox, thread_id)[1]["id"]]
    environment = {"CLAUDE_CODE_ENTRYPOINT": "sdk-py"}  # As the Python SDK starts the program.
    run_agent("claude_code", sandbox.user_home, sandbox.cwd, "Use PostgreSQL.", options=rewind_options, env=environment)

    messages = list_messages(sandbox, thread_id)
    assert [message["text"] for message in messages if message.get("rewound")] == ["Use MongoDB.", "MongoDB it is."]
    assert [message["text"] for message in messages if message.get("automated")] == ["Use PostgreSQL."]


@pytest.mark.acceptance("import-accounts-for-all")
def test_claude_code_notes_are_imported_when_project_name_is_truncated(sandbox):
    prefix = "/".join(["nested" * 9] * 4)
    sandbox.create_repo(f"{prefix}/other")
    sandbox.create_repo(f"{prefix}/店😀")
    run_trusted_agent(sandbox, "claude_code", "Hello there.")
    [project_directory] = (sandbox.user_home / ".claude/projects").iterdir()
    write_file(project_directory / "memory/deploys.md", "Use make ship.\n")
    sandbox.run_cli("import", "claude_code")
    assert "make ship" in sandbox.run_cli("memory", "list", "--json")
