from coffer.search.keyword_searcher import KeywordSearcher


def test_count_cache_does_not_grow_when_query_terms_are_not_indexed(make_index):
    harness = make_index()
    harness.add_texts("Logs go to loki.")
    snapshot = harness.index._keyword_index.snapshot
    searcher = KeywordSearcher(snapshot, None)
    assert searcher.count_passages(("absent", "loki")) == 1
    entry_count = len(snapshot.count_cache)
    assert [searcher.count_passages((f"absent{index}",)) for index in range(50)] == [0] * 50
    assert len(snapshot.count_cache) == entry_count
