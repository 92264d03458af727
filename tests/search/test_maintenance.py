"""Non-blocking queries and compaction."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from coffer.search import keyword_index
from coffer.search.index import Passage, SearchIndex, WouldBlockError
from tests.search.harness import PrefixEmbedder

COUNT_PASSAGES = "SELECT count(*) FROM search_passages"


@pytest.mark.acceptance("daemon-no-silent-failure")
@pytest.mark.parametrize("state", ["healthy", "corrupt", "in-memory"])
def test_query_nowait_returns_while_writer_lock_is_held(tmp_path, state):
    if state == "in-memory":
        (tmp_path / "index").write_text("A regular file blocks the index directory.")
    index = SearchIndex(tmp_path / "index")
    with ThreadPoolExecutor(1) as pool, index.begin_write():
        if state == "corrupt":
            (tmp_path / "index/index.sqlite").unlink()
        result = pool.submit(index.execute_query_nowait, COUNT_PASSAGES)
        if state == "healthy":
            assert result.result(60) == [(0,)]
        else:
            assert isinstance(result.exception(60), WouldBlockError)
    assert index.generation == 0
    index.close()


@pytest.mark.acceptance("delete-forever")
def test_compact_removes_deleted_text_during_concurrent_searches(make_index, tmp_path, monkeypatch):
    monkeypatch.setattr(keyword_index, "MAX_UNCOMMITTED_CHANGES", 8)
    harness = make_index(PrefixEmbedder(), conversational=True)
    with harness.index.begin_write() as writer:
        for source_index in range(400):
            writer.replace_passages(
                f"s{source_index}",
                "main",
                [Passage("k", "zebraquux " * 99 if source_index % 2 else f"cart {source_index}")],
            )
    harness.embed_all()
    with harness.index.begin_write() as writer:
        for source_index in range(1, 400, 2):
            writer.remove_source(f"s{source_index}")
    old_segments = {*tmp_path.glob("index/keywords/[0-9a-f]*")}
    stop_event = threading.Event()

    def search_until_stopped():
        while not stop_event.is_set():
            assert harness.search("cart")

    with ThreadPoolExecutor(1) as pool:
        search_future = pool.submit(search_until_stopped)
        try:
            harness.index.compact_if_needed()
        finally:
            stop_event.set()
        search_future.result()
    assert old_segments and not any(path.exists() for path in old_segments)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"zebraquux" in path.read_bytes()]
    assert harness.index.execute_query("SELECT count(*) FROM search_vectors") == [(200,)]
    assert harness.index.generation == 0
