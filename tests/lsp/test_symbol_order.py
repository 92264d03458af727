"""The order of workspace symbols for an empty query."""

import pytest

from tests.support.sandbox import write_file


@pytest.mark.acceptance("sync-clock-skew")
def test_empty_query_lists_future_date_last(sandbox):
    for name, year in {"Future": 2099, "Older": 2020, "Newer": 2021}.items():
        write_file(
            sandbox.global_store / f"knowledge/inbox/{name}.md", f"---\nupdated_at: {year}-01-01\n---\n\n{name} fact.\n"
        )

    symbols = sandbox.start_lsp_client().request("workspace/symbol", {"query": ""})

    assert [symbol["name"].split()[0] for symbol in symbols] == ["Newer", "Older", "Future"]
