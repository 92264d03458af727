"""Passages for which the embedder returned no vector. They are neither pending nor embedded."""

from coffer.search.index import SearchIndex

_REFUSED_SQL = """FROM search_passages
    WHERE id NOT IN (SELECT id FROM search_vectors) AND id NOT IN (SELECT id FROM search_pending)"""


def list_refused_sources(index: SearchIndex) -> list[str]:
    return [source for (source,) in index.execute_query(f"SELECT DISTINCT source {_REFUSED_SQL} ORDER BY source")]


def requeue_refused(index: SearchIndex) -> None:
    if list_refused_sources(index):
        with index.begin_write() as writer:
            writer.execute(f"INSERT INTO search_pending SELECT id, space, time {_REFUSED_SQL}")
