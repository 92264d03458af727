"""Loads the few dozen candidate passages that the ranking scores."""

from typing import NamedTuple

import apsw

from coffer.search.database import to_carray

KEYWORD_CANDIDATE_COUNT = 40
VECTOR_CANDIDATE_COUNT = 24

_CANDIDATES_SQL = """
SELECT source, position, p.space, key, text, context, time, data, vector, words
FROM search_passages AS p LEFT JOIN search_vectors AS v ON ?3 AND v.id = p.id
WHERE p.id IN (
    SELECT value FROM carray(?1) UNION ALL
    SELECT neighbor.id FROM carray(?2) CROSS JOIN search_passages AS best ON best.id = value
    CROSS JOIN search_passages AS neighbor ON neighbor.source = best.source
        AND neighbor.position BETWEEN best.position - 1 AND best.position + 2)
"""


class SearchCandidate(NamedTuple):
    source: str
    position: int
    space: str
    key: str
    text: str
    context: str
    time: float
    data: bytes
    vector: bytes | None
    word_signs: bytes | None


def fetch_candidates(
    db: apsw.Connection, keyword_ids: list[int], vector_ids: list[int], include_neighbors: bool
) -> list[SearchCandidate]:
    """Return the passages with the given ids, sorted so that the order of indexing has no effect.

    `include_neighbors` adds the passages adjacent to the top few of each list.
    """
    top_ids = []
    if include_neighbors:
        top_ids = keyword_ids[: KEYWORD_CANDIDATE_COUNT // 5] + vector_ids[: VECTOR_CANDIDATE_COUNT // 5]
    rows = db.execute(_CANDIDATES_SQL, (to_carray(keyword_ids + vector_ids), to_carray(top_ids), bool(vector_ids)))
    return sorted(map(SearchCandidate._make, rows))
