from pathlib import Path

import pytest

from tests.support.sandbox import write_file


def read_symbol_text(symbol):
    """Return the text at the location of `symbol`. The file must be ASCII."""
    start, end = symbol["location"]["range"].values()
    lines = Path.from_uri(symbol["location"]["uri"]).read_text().split("\n")[start["line"] : end["line"] + 1]
    lines[-1] = lines[-1][: end["character"]]
    return "\n".join(lines)[start["character"] :]


@pytest.mark.acceptance("lsp-symbols-recall")
def test_workspace_symbol_searches_project_and_global_stores(sandbox):
    shop = sandbox.create_repo("shop")
    blog = sandbox.create_repo("blog")
    sandbox.start_mcp_client(blog).remember(text="The blog's rollback is a force push.")
    agent = sandbox.start_mcp_client(shop)
    agent.remember(text="Prefer a rollback to a hotfix.", scope="global")
    agent.remember(text="Invoices are numbered by the ledger.")
    topic = "# Releasing\n\n## Tagging\nTag from main.\n\n## Rollback\nRun the deploy job with the old tag.\n"
    write_file(sandbox.get_store_directory() / "knowledge/releasing.md", topic)
    editor = sandbox.start_lsp_client(shop)

    symbols = editor.search_symbols("rollback")
    assert {(symbol["containerName"], read_symbol_text(symbol)) for symbol in symbols} == {
        ("global", "Prefer a rollback to a hotfix."),
        ("shop", "Run the deploy job with the old tag."),
    }
    assert [read_symbol_text(symbol) for symbol in editor.search_symbols("ledg")] == [
        "Invoices are numbered by the ledger."
    ]
    assert editor.search_symbols("zeppelin") == []
    recent_names = [symbol["name"] for symbol in editor.search_symbols("")]
    assert recent_names[1:] == ["Invoices are numbered by the ledger", "Prefer a rollback to a hotfix"]
    assert recent_names[0] == "Releasing"


def test_symbol_range_covers_only_passage_within_long_line(sandbox):
    write_file(sandbox.global_store / "knowledge/long.md", "Nothing to see here. " * 100 + "The zebra is last.")
    [symbol] = sandbox.start_lsp_client().search_symbols("zebra")
    assert symbol["location"]["range"]["start"]["character"] > 0 and read_symbol_text(symbol).endswith(
        "The zebra is last."
    )
