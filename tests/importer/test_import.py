"""Tests the import of other programs' memories."""

import json
from pathlib import Path

import pytest

from tests.support.agents_files import write_claude_transcript
from tests.support.sandbox import read_directory_tree, write_file

NOTE = "---\nname: Staging port\ndescription: Where staging listens\nmetadata:\n  type: project\n---\nIt is 8443.\n"


def list_fact_texts(sandbox, *options, cwd=None):
    return sorted(fact["text"] for fact in sandbox.run_cli_json("memory", "list", *options, cwd=cwd)["facts"])


def get_claude_memory_directory(sandbox, project):
    return write_claude_transcript(sandbox, "t", cwd=project).parent / "memory"


@pytest.mark.acceptance("import-memories")
def test_import_copies_each_source_format_once_without_modifying_sources(sandbox):
    shop_repo, blog_repo = sandbox.create_repo("my-shop.v2"), sandbox.create_repo("work/博客")
    write_file(get_claude_memory_directory(sandbox, shop_repo) / "port.md", NOTE)
    write_file(
        get_claude_memory_directory(sandbox, shop_repo) / "MEMORY.md",
        "# Memory\n- [Staging port](port.md) — where it listens\n",
    )
    write_file(get_claude_memory_directory(sandbox, blog_repo) / "MEMORY.md", "Posts are in reST.\n")
    write_file(
        get_claude_memory_directory(sandbox, sandbox.user_home / "deleted") / "lost.md", "Of a project that is gone."
    )
    write_file(
        sandbox.user_home / "vault/People/Tea.md",
        "\ufeff---\r\ncreated: 2024-03-01\r\n---\r\nSencha; token=ghp_" + "a1B2" * 9,
    )
    write_file(sandbox.user_home / "vault/.obsidian/cache.md", "Hidden.")
    write_file(sandbox.user_home / "vault/image.md", b"\x89PNG\xff")
    graph = [
        {"type": "entity", "name": "Ledger", "entityType": "service", "observations": ["Written in Go"]},
        {"type": "relation", "from": "Ledger", "to": "Postgres", "relationType": "uses"},
    ]
    write_file(sandbox.user_home / "memory.jsonl", "\n".join(map(json.dumps, graph)) + "\n{broken")
    commands = [["claude_code"], ["obsidian", "../vault"], ["server-memory", sandbox.user_home / "memory.jsonl"]]

    def run_imports(*options):
        replies = [sandbox.run_cli_json("import", *command, *options) for command in commands]
        return [(reply["created"], reply["existing"], reply["skipped"]) for reply in replies]

    def read_source_files():
        return {
            name: data
            for name, data in read_directory_tree(sandbox.user_home).items()
            if not name.startswith(".coffer/")
        }

    before = read_source_files()
    assert run_imports("--dry-run") == [(2, 0, 2), (1, 0, 2), (1, 0, 1)]
    assert not list(sandbox.home.glob("memory/**/*.md"))
    assert run_imports() == [(2, 0, 2), (1, 0, 2), (1, 0, 1)]
    assert (list_fact_texts(sandbox), list_fact_texts(sandbox, cwd=blog_repo)) == (
        ["It is 8443.\n\nwhere it listens"],
        ["Posts are in reST."],
    )
    ledger_fact, tea_fact = sandbox.run_cli_json("memory", "list", "--scope", "global")["facts"]
    assert ledger_fact["text"] == "Ledger (service)\n- Written in Go\n- uses Postgres"
    assert (tea_fact["title"], tea_fact["text"], tea_fact["created_at"][:10]) == (
        "Tea",
        "Sencha; token=[REDACTED]",
        "2024-03-01",
    )
    [hit] = sandbox.start_mcp_client().recall(query="staging port", scope="project")["hits"]
    sandbox.run_cli("memory", "edit", hit["id"], "It is 9443 now.")
    assert run_imports() == [(0, 2, 2), (0, 1, 2), (0, 1, 1)]
    assert read_source_files() == before


def test_import_selects_store_by_path_or_option(sandbox):
    sandbox.create_repo(files={"docs/a.md": "Inside the project."})
    write_file(
        orphaned_note := get_claude_memory_directory(sandbox, sandbox.user_home / "deleted") / "lost.md",
        "Of a project that moved.",
    )
    sandbox.run_cli("import", "markdown", "docs")
    sandbox.run_cli("import", "claude_code", orphaned_note.parent, "--scope", "project")
    assert list_fact_texts(sandbox) == ["Inside the project.", "Of a project that moved."]
    assert "does not exist" in sandbox.run_cli_expect_error("import", "markdown", "nowhere")
    assert "PATH" in sandbox.run_cli_expect_error("import", "markdown")
    assert "no store" in sandbox.run_cli_expect_error("import", "markdown", "docs", "--store", "nowhere")


def test_setup_imports_notes_only_on_first_run(sandbox):
    sandbox.env["HF_HUB_OFFLINE"] = "1"
    write_file(get_claude_memory_directory(sandbox, sandbox.create_repo()) / "port.md", NOTE)
    sandbox.run_cli("setup", "claude_code", "--yes")
    [fact] = sandbox.run_cli_json("memory", "list")["facts"]
    sandbox.run_cli("memory", "delete", fact["id"])
    sandbox.run_cli("setup", "claude_code", "--yes")
    assert list_fact_texts(sandbox) == []


def import_vault(sandbox, files=None, *options):
    """Write `files` into a vault, import it, and return each source's report by its path in the vault."""
    for name, text in (files or {}).items():
        write_file(sandbox.user_home / "vault" / name, text)
    notes = sandbox.run_cli_json("import", "obsidian", sandbox.user_home / "vault", *options)["notes"]
    return {note["source"].removeprefix(f"{sandbox.user_home}/vault/"): note for note in notes}


def list_global_facts(sandbox):
    return {fact["title"]: fact for fact in sandbox.run_cli_json("memory", "list", "--scope", "global")["facts"]}


@pytest.mark.acceptance("import-accounts-for-all")
def test_import_reports_every_file_and_follows_links(sandbox):
    write_file(sandbox.user_home / "elsewhere/Backups.md", "Backups run nightly.")
    vault = sandbox.create_repo("vault", files={".gitignore": "node_modules/\n"})
    (vault / "team").symlink_to(sandbox.user_home / "elsewhere")
    (vault / "loop").symlink_to(vault)
    (vault / "dangling.md").symlink_to("nowhere")
    files = {"empty.md": "\n", "logo.png": "", "cursor.mdc": "Use anyio.", "a/node_modules/pad/README.md": "Pads."}

    reports = import_vault(sandbox, files)

    assert {source for source, report in reports.items() if report["status"] == "created"} == {
        "cursor.mdc",
        "team/Backups.md",
    }
    skipped = {source for source, report in reports.items() if report["status"] == "skipped" and report["reason"]}
    assert skipped == {".git", ".gitignore", "a/node_modules", "dangling.md", "empty.md", "logo.png", "loop"}
    assert sandbox.run_cli_json("import", "markdown", "a/node_modules")["created"] == 1


@pytest.mark.acceptance("import-accounts-for-all")
def test_import_keeps_names_properties_and_descriptions(sandbox):
    files = {
        "Billing service.md": "---\nteam: payments\ntags: [go, grpc]\npassword: Tr0ub4dor-x91\n---\n",
        "Staging.md": "Listens on port 8080.",
        "Preview.md": "Listens on port 8080.",
        "Payments outage.md": "## Summary\n\nThe pool was exhausted.",
        "Okapi launch.md": "# Checklist\n\nWarm the cache.",
        "Acme/Invoices.md": "They pay late.",
        "ship.md": "---\r\nname: Shipping\r\ndescription: Two steps: blue, then ocelot\r\n---\r\nUse make ship.",
        "n7.md": "---\npermalink: notes/n7\n---\n\n---\ntitle: Backup schedule\n---\n\nRuns on Mondays.",
    }
    assert {report["status"] for report in import_vault(sandbox, files).values()} == {"created"}

    facts = list_global_facts(sandbox)
    assert facts["Billing service"]["text"] == "team: payments\ntags: go, grpc\npassword: [REDACTED]"
    assert facts["Staging"]["text"] == facts["Preview"]["text"] == "Listens on port 8080."
    assert facts["Shipping"]["description"] == "Two steps: blue, then ocelot"
    assert facts["Backup schedule"]["text"] == "Runs on Mondays."
    assert "permalink: notes/n7" in Path(facts["Backup schedule"]["path"]).read_text()
    client = sandbox.start_mcp_client()
    assert client.recall_texts("acme") == ["They pay late."]
    assert "exhausted" in client.recall_texts("payments outage")[0] and "Warm" in client.recall_texts("okapi launch")[0]
    assert {report["status"] for report in import_vault(sandbox).values()} == {"exists"}


@pytest.mark.acceptance("import-accounts-for-all")
def test_import_keeps_text_of_index_lines(sandbox):
    directory = get_claude_memory_directory(sandbox, sandbox.create_repo())
    write_file(directory / "ship it.md", "Use make ship.")
    write_file(
        directory / "MEMORY.md", "- [Ship it](ship%20it.md) - never during backups\n- [Tax](deleted.md) - rounds up\n"
    )
    sandbox.run_cli("import", "claude_code")
    assert list_fact_texts(sandbox) == ["- [Tax](deleted.md) - rounds up", "Use make ship.\n\nnever during backups"]


@pytest.mark.acceptance("import-accounts-for-all")
def test_changed_note_updates_its_copy_unless_edited(sandbox):
    import_vault(
        sandbox, {"Port.md": "It is 8080.", "Host.md": "It is db1.", "a/Zone.md": "East.", "b/Zone.md": "East."}
    )
    before = list_global_facts(sandbox)
    sandbox.run_cli("memory", "edit", before["Host"]["id"], "It is db1, in Berlin.")
    changes = {"Port.md": "It is 9090.", "Host.md": "It is db2.", "a/Zone.md": "West."}

    for options in (["--dry-run"], []):
        statuses = {source: report["status"] for source, report in import_vault(sandbox, changes, *options).items()}
        assert statuses == {"Port.md": "updated", "Host.md": "skipped", "a/Zone.md": "updated", "b/Zone.md": "exists"}

    assert list_fact_texts(sandbox, "--scope", "global") == ["East.", "It is 9090.", "It is db1, in Berlin.", "West."]
    assert list_global_facts(sandbox)["Port"]["id"] == before["Port"]["id"]
    assert any("8080" in path.read_text() for path in sandbox.global_store.glob("superseded/*"))
    assert import_vault(sandbox)["Port.md"]["status"] == "exists"
    assert import_vault(sandbox, {"Port.md": "It is 7070."})["Port.md"]["status"] == "updated"


def test_import_retains_both_texts_when_one_of_two_identical_sources_changes(sandbox):
    for name in ("first", "second"):
        sandbox.run_cli("import", "markdown", write_file(sandbox.user_home / name / "Zone.md", "East."))
    sandbox.run_cli("import", "markdown", write_file(sandbox.user_home / "first/Zone.md", "West."))
    assert list_fact_texts(sandbox, "--scope", "global") == ["East.", "West."]
