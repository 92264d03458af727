"""Tests the hooks by running them as the agents do."""

import json
import os
import re
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from coffer.agents import start_context
from coffer.store.layout import Store
from tests.support.agents_files import make_user_row, write_claude_transcript
from tests.support.sandbox import COFFER_EXECUTABLE, SAMPLE_STORE_ID, wait_until, write_file

INDEX_HEADING = "## Project memory (via Coffer)"
MAGIC_WORDS_TABLE = (
    "| word | meaning | action |\n|---|---|---|\n| scaffolding | Throwaway work. | Build the real thing. |\n"
)


def run_start_hook(sandbox, agent="claude_code", cwd=None):
    payload = json.dumps({"session_id": "t", "cwd": str(cwd or sandbox.cwd), "hook_event_name": "SessionStart"})
    reply = json.loads(sandbox.run_cli("hook", "session-start", "--agent", agent, input=payload, cwd=sandbox.user_home))
    assert reply == {
        "hookSpecificOutput": {"hookEventName": "SessionStart", "additionalContext": get_context_text(reply)}
    }
    return get_context_text(reply)


def get_context_text(reply):
    return reply["hookSpecificOutput"]["additionalContext"]


def format_bullets(texts, suffix=""):
    return "".join(f"- {text}{suffix}\n" for text in texts)


@pytest.mark.acceptance("bundle-rules")
def test_start_context_lists_project_rules_before_global_rules(sandbox):
    store = sandbox.install_sample_store()
    write_file(
        store / "rules/style.md", "\ufeff# Style\r\n\r\nPlain prose.\r\n\r\nNever:\r\n- force-push\r\n<!-- aside -->"
    )
    (sandbox.cwd / "src").mkdir()
    text = run_start_hook(sandbox, cwd=sandbox.cwd / "src")
    assert text.index("Keep money in integer cents.") < text.index("Run the verify step")
    assert "### Style\nPlain prose.\n\nNever:\n- force-push\n" in text and "aside" not in text
    global_context = run_start_hook(sandbox, cwd=sandbox.user_home)
    assert (
        "Run the verify step" in global_context
        and "cents" not in global_context
        and INDEX_HEADING not in global_context
    )
    assert not (sandbox.home / "state/daemon.sock").exists()


def test_start_context_resolves_project_again_after_remote_changes(sandbox):
    sandbox.install_sample_store()
    wait_until(lambda: "cents" in run_start_hook(sandbox) and any(sandbox.home.glob("cache/git/*")))
    sandbox.run_git("remote", "set-url", "origin", "https://git.example.com/someone/else")
    assert "cents" not in run_start_hook(sandbox)

    notes_repo = sandbox.create_repo("notes")
    sandbox.run_cli("memory", "rules", "add", "Write short notes.", cwd=notes_repo)
    sandbox.run_cli("daemon", "stop")
    sandbox.run_git("remote", "add", "origin", "https://git.example.com/acme/notes", cwd=notes_repo)
    assert all("Write short notes." in run_start_hook(sandbox, cwd=notes_repo) for _ in range(3))


@pytest.mark.parametrize("agent", ["claude_code", "codex", "opencode"])
def test_start_hook_imports_no_unneeded_modules(sandbox, agent):
    sandbox.install_sample_store()
    sandbox.env["PYTHONPROFILEIMPORTTIME"] = "1"
    result = sandbox.run_cli_unchecked("hook", "session-start", "--agent", agent, input="{}")
    assert INDEX_HEADING in result.stdout
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "coffer.agents.start_context" in modules
    assert not modules & {
        "logging",
        "coffer.agents.transcript_reader",
        "coffer.store.event_files",
        "coffer.store.parser",
        "coffer.store.secrets",
    }


@pytest.mark.acceptance("bundle-built-ins")
def test_start_context_lists_tools_without_handoff_or_event_text(sandbox):
    sandbox.create_repo(files={"a": ""})
    initial_context = run_start_hook(sandbox)
    client = sandbox.start_mcp_client()
    client.set_handoff(body="Half of the walrus is done.")
    client.mark_event(type="aha", summary="The narwhal was the cause.")
    for text in (initial_context, run_start_hook(sandbox)):
        for tool in ("resume", "set_handoff", "remember", "recall", "mark_event"):
            assert f"`coffer__{tool}`" in text
        assert "walrus" not in text and "narwhal" not in text


@pytest.mark.acceptance("bundle-index")
def test_start_context_truncates_memory_index_when_rules_are_large(sandbox):
    store = sandbox.install_sample_store()
    index = run_start_hook(sandbox).partition(INDEX_HEADING)[2]
    assert all(f"\n- {title}\n" in index for title in ("Releasing", "The API base path is /api/v2", "支付回调必须幂等"))
    assert index.index("Moved invoice rendering") < index.index("The cart test was flaky")
    write_file(store / "rules/many.md", format_bullets(f"Rule {number:03} " + "x" * 88 for number in range(91)))
    text = run_start_hook(sandbox)
    assert "Rule 090" in text and len(text) <= 10_000
    assert len(text.partition(INDEX_HEADING)[2]) < len(index)


@pytest.mark.acceptance("bundle-budget")
@pytest.mark.parametrize(
    ("agent", "filler", "encoding", "max_bytes"),
    [
        ("opencode", "x", "utf-32-le", 40_000),
        ("claude_code", "😀", "utf-16-le", 20_000),
        ("codex", "规", "utf-8", 10_000),
    ],
)
def test_start_context_omits_whole_rules_when_size_limit_is_exceeded(sandbox, agent, filler, encoding, max_bytes):
    store = sandbox.install_sample_store()
    instructions = run_start_hook(sandbox, cwd=sandbox.user_home).partition("\n\n")[0]
    project_rules, model_rules, global_rules = (
        [f"{kind}{number} {filler * 40} end." for number in range(300)] for kind in "PMG"
    )
    write_file(store / "rules/a-model.md", format_bullets(model_rules, " <!-- coffer:rule by=model -->"))
    path = write_file(store / "rules/rules.md", format_bullets([f"Huge {filler * 11_000}", *project_rules]))
    write_file(sandbox.global_store / "rules/rules.md", format_bullets(global_rules))
    write_file(sandbox.global_store / "rules/magic-words.md", MAGIC_WORDS_TABLE)
    text = run_start_hook(sandbox, agent)
    assert 0.9 * max_bytes < len(text.encode(encoding)) <= max_bytes and len(text) <= 10_000
    assert text.startswith(instructions) and MAGIC_WORDS_TABLE in text
    included_rules = [line[2:] for line in text.removeprefix(instructions).split("\n") if line.startswith("- ")]
    assert project_rules[0] in included_rules and set(included_rules) <= {*project_rules, *global_rules}, (
        "expected only complete rules, and no model rules"
    )
    rules_size_limit = max_bytes - len((instructions + text.rpartition("\n")[2]).encode(encoding))
    assert len(text.partition("## Global rules")[2].rpartition("\n")[0].encode(encoding)) >= rules_size_limit / 3
    assert f"{901 - len(included_rules)} more rules do not fit" in text
    assert all(
        str(file) in text for file in (path, store / "rules/a-model.md", sandbox.global_store / "rules/rules.md")
    )
    omitted_rules = {
        fragment.entry.text
        for fragment in start_context.list_omitted_fragments(sandbox.home, Store(sandbox.home, SAMPLE_STORE_ID))
    }
    assert (
        omitted_rules >= {*project_rules, *model_rules, *global_rules} - {*included_rules}
        and project_rules[0] not in omitted_rules
    )


@pytest.mark.acceptance("hook-never-blocks")
def test_hooks_exit_silently_on_invalid_input_or_timeout(sandbox):
    sandbox.install_sample_store()
    for event in ("session-start", "session-end"):
        for payload in ("", "{nope", "[]", '{"cwd": 7}'):
            result = sandbox.run_cli_unchecked("hook", event, input=payload)
            assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    result = sandbox.run_cli_unchecked("hook", "session-start", "--agent", "cursor", input="{}")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    read_descriptor, write_descriptor = os.pipe()
    result = subprocess.run(
        [COFFER_EXECUTABLE, "hook", "session-start"], env=sandbox.env, stdin=read_descriptor, capture_output=True
    )
    os.close(read_descriptor)
    os.close(write_descriptor)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
    assert not (sandbox.home / "state/daemon.sock").exists()

    write_claude_transcript(sandbox, "t", make_user_row("Goodbye."))
    assert sandbox.run_cli("hook", "session-end", "--agent", "claude_code", input='{"session_id": "t"}') == ""
    wait_until(lambda: any(b"Goodbye." in path.read_bytes() for path in sandbox.home.glob("cache/messages/index.*")))

    sandbox.env["HF_HUB_OFFLINE"] = "1"
    sandbox.run_cli("setup", "claude_code", "codex", "opencode", "--yes")
    for file in (".claude/settings.json", ".codex/hooks.json"):
        [group] = json.loads((sandbox.user_home / file).read_text())["hooks"]["SessionEnd"]
        assert "hook session-end" in group["hooks"][0]["command"]
    assert "session-end" not in (sandbox.user_home / ".config/opencode/plugins/coffer.js").read_text()


@pytest.mark.acceptance("rules-keep-structure")
def test_start_context_keeps_numbering_paragraphs_and_sections(sandbox):
    steps = "9. Tag it.\n10. Build it:\n    - with `make`\n11. If that fails, go back to step 9."
    write_file(
        sandbox.global_store / "rules/rules.md",
        f"## Release\n\n{steps}\n\n**All** else needs a review.\n\n## No Fridays\n",
    )
    write_file(sandbox.global_store / "rules/style.md", "- Indent with tabs.\n")
    assert run_start_hook(sandbox).partition("## Global rules\n")[2] == (
        f"### Release\n{steps}\n\n**All** else needs a review.\n\n### No Fridays\n\n"
        "### From style.md\n- Indent with tabs."
    )


@pytest.mark.acceptance("rules-keep-structure")
def test_doctor_reports_ignored_rule_files(sandbox):
    store = sandbox.install_sample_store()
    write_file(store / "rules/.DS_Store", b"\0")
    assert sandbox.list_doctor_findings("rules") == []
    paths = [write_file(store / "rules" / name, "- A rule.\n") for name in ("cursor.mdc", "notes.txt", ".drafts/a.md")]
    paths.append(write_file(sandbox.global_store / "rules/nul.md", "# Rules\n- A rule.\0\n"))
    messages = [finding["message"] for finding in sandbox.list_doctor_findings("rules")]
    assert len(messages) == len(paths) and all(str(path) in "".join(messages) for path in paths)


@pytest.mark.acceptance("rules-keep-structure")
def test_doctor_reports_omitted_index_lines_and_rules(sandbox):
    path = write_file(
        sandbox.install_sample_store() / "rules/many.md",
        format_bullets(f"Rule {number:03} " + "x" * 88 for number in range(91)),
    )
    [finding] = sandbox.list_doctor_findings("rules")
    assert "memory index" in finding["message"]
    path.write_text(path.read_text() * 2)
    assert any(str(path) in finding["message"] for finding in sandbox.list_doctor_findings("rules"))


@pytest.mark.acceptance("rules-keep-structure")
def test_to_rule_creates_one_rule_per_bullet_of_long_note(sandbox):
    rules = [f"Module m{number:03} keeps its public functions typed and documented." for number in range(140)]
    sandbox.create_repo(files={"AGENTS.md": f"# Guidelines\n\nIn `src/` only:\n\n{format_bullets(rules)}"})
    sandbox.run_cli("import", "markdown", "AGENTS.md")
    [fact] = sandbox.run_cli_json("memory", "list")["facts"]
    sandbox.run_cli("memory", "to-rule", fact["id"])
    assert [rule["text"] for rule in sandbox.run_cli_json("memory", "rules")["rules"]] == rules
    assert f"### Guidelines\nIn `src/` only:\n- {rules[0]}\n" in run_start_hook(sandbox)
    assert sandbox.run_cli_json("memory", "list")["facts"] == []


@pytest.mark.acceptance("doctor-hook-trust")
def test_hook_preview_does_not_count_as_run_by_agent(sandbox):
    sandbox.env["HF_HUB_OFFLINE"] = "1"
    sandbox.run_cli("setup", "codex", "--yes")
    for preview in ("{}", json.dumps({"cwd": str(sandbox.cwd)})):
        assert sandbox.run_cli("hook", "session-start", "--agent", "codex", input=preview)
        assert len(sandbox.list_doctor_findings("agents")) == 1
    run_start_hook(sandbox, "codex")
    assert sandbox.list_doctor_findings("agents") == []


@pytest.mark.acceptance("daemon-no-silent-failure")
def test_failed_hook_logs_one_line(sandbox):
    assert sandbox.run_cli("hook", "session-start", "--agent", "codex", input="{\nnope") == ""
    [line] = (sandbox.home / "state/daemon.log").read_text().splitlines()
    assert all(part in line for part in ("session-start", "codex", "JSONDecodeError"))


@pytest.mark.acceptance("handoff-announced")
def test_start_context_announces_handoff_of_current_branch_with_age(sandbox):
    sandbox.create_repo(files={"a": ""})
    sandbox.start_mcp_client().set_handoff(body="Half of the walrus is done.")
    [path] = sandbox.get_store_directory().glob("handoff/*")
    path.write_text(re.sub("updated_at: .*", f"updated_at: {datetime.now(UTC) - timedelta(days=3)}", path.read_text()))
    sandbox.run_git("branch", "-m", "renamed")
    assert "has a handoff, written 3 days ago" in run_start_hook(sandbox) and "walrus" not in run_start_hook(sandbox)
    sandbox.run_git("switch", "-qc", "other")
    assert "has a handoff" not in run_start_hook(sandbox)


@pytest.mark.acceptance("rules-keep-structure")
def test_start_context_keeps_path_patterns_and_comments_in_code(sandbox):
    code = "```html\n<!-- license -->\n```"
    write_file(
        sandbox.global_store / "rules/html.md", f"---\npaths:\n  - '*.html'\n---\n## Header\n\nStart with\n\n{code}\n"
    )
    assert run_start_hook(sandbox).endswith(f"### For files that match '*.html'\n#### Header\nStart with\n\n{code}")
