"""Queries the keyword index for document frequencies, and for the passages that best cover a query.

tantivy's BM25 counts deleted passages and those of other spaces, so the caller supplies all weights.
"""

from collections import Counter
from collections.abc import Sequence
from math import log2
from typing import NamedTuple

import tantivy
from tantivy import Occur, Query

from coffer.search.corruption import translate_tantivy_errors
from coffer.search.dates import TimeSpan

type QueryTerm = tuple[str, ...]
"""The variants that count as one word of a query."""

SCHEMA = (
    tantivy.SchemaBuilder()
    .add_integer_field("id", indexed=True, fast=True)
    .add_text_field("space", tokenizer_name="raw", index_option="basic")
    .add_text_field("terms", tokenizer_name="whitespace", index_option="basic")
    .add_float_field("brevity", fast=True)
    .add_integer_field("day", indexed=True)
    .add_integer_field("stamp", indexed=True)
    .build()
)
_MAX_BOOLEAN_CLAUSES = 32
_MAX_COMPLETIONS = 24
_MAX_CACHED_COUNTS = 20_000
# An event is often described in the days after it.
_SPAN_EXTENSION_DAYS = 3


class KeywordRow(NamedTuple):
    id: int
    space: str
    terms: str
    """Each term has a space on both sides."""
    day: int
    brevity: float


class IndexSnapshot(NamedTuple):
    """The state of the keyword index after one transaction."""

    searcher: tantivy.Searcher
    uncommitted_rows: dict[int, KeywordRow]
    """The passages that are not yet committed to tantivy."""
    stale_ids: frozenset[int]
    """The ids of the passages that are not yet deleted from tantivy."""
    count_cache: dict[object, int]
    """Cached tantivy counts. Common terms are both the slowest to count and the most often queried."""


def build_terms_query(field: str, values: Sequence[str | int]) -> Query:
    if len(values) == 1:
        return Query.term_query(SCHEMA, field, values[0], "basic")
    # Building a term set takes as long as a whole search, so it is used only for many values.
    if len(values) > _MAX_BOOLEAN_CLAUSES:
        return Query.term_set_query(SCHEMA, field, values)
    return Query.boolean_query([(Occur.Should, build_terms_query(field, [value])) for value in values])


class KeywordSearcher:
    """Searches `spaces` in a snapshot, or all spaces if that is None."""

    def __init__(self, snapshot: IndexSnapshot, spaces: Sequence[str] | None) -> None:
        self._searcher = snapshot.searcher
        self._uncommitted_rows = [
            row for row in snapshot.uncommitted_rows.values() if spaces is None or row.space in spaces
        ]
        self._count_cache = snapshot.count_cache
        self._spaces = None if spaces is None else tuple(spaces)
        filter_query = Query.exists_query("brevity") if spaces is None else build_terms_query("space", spaces)
        if snapshot.stale_ids:
            filter_query = filter_query.and_must_not_match(build_terms_query("id", list(snapshot.stale_ids)))
        self._filter_query: Query | None = filter_query
        if self._count_committed(None) == self._searcher.num_docs - 1:  # All except the commit marker.
            self._filter_query = None

    def _apply_filter(self, query: Query) -> Query:
        return query.and_must_match(Query.const_score_query(self._filter_query, 0)) if self._filter_query else query

    def _count_committed(self, term: QueryTerm | None) -> int:
        if (count := self._count_cache.get((self._spaces, term))) is None:
            with translate_tantivy_errors():
                # Not cached: queries can contain any number of terms that are not in the index.
                if term and not any(self._searcher.doc_freq("terms", spelling) for spelling in term):
                    return 0
                query = self._apply_filter(build_terms_query("terms", term) if term else Query.exists_query("brevity"))
                count = int(self._searcher.search(query, 1).count)  # type: ignore[attr-defined]
            if len(self._count_cache) > _MAX_CACHED_COUNTS:
                self._count_cache.clear()
            self._count_cache[self._spaces, term] = count
        return count

    def _find_uncommitted_rows(self, term: QueryTerm) -> set[KeywordRow]:
        return {
            row
            for padded_term in map(" {} ".format, term)
            for row in self._uncommitted_rows
            if padded_term in row.terms
        }

    def count_passages(self, term: QueryTerm | None = None) -> int:
        """Return the number of passages that contain `term`, or of all passages if it is None."""
        return self._count_committed(term) + len(self._find_uncommitted_rows(term) if term else self._uncommitted_rows)

    def list_completions(self, prefix: str) -> list[str]:
        """Return the most frequent terms that start with `prefix`."""
        with translate_tantivy_errors():
            counts = Counter(dict(self._searcher.terms_with_prefix("terms", prefix, self._filter_query)))
        for row in self._uncommitted_rows:
            if f" {prefix}" in row.terms:
                counts.update({term for term in row.terms.split() if term.startswith(prefix)})
        return sorted(sorted(+counts), key=counts.__getitem__, reverse=True)[:_MAX_COMPLETIONS]

    def find_top_passages(self, weights: dict[QueryTerm, float], spans: Sequence[TimeSpan], limit: int) -> list[int]:
        """Return the ids of the passages with the highest sum of `weights`, adjusted for length.

        A passage that was written within `spans` gets additional weight.
        """
        weighted_queries = [
            (build_terms_query("terms", term), self._find_uncommitted_rows(term), weight)
            for term, weight in weights.items()
        ]
        if day_ranges := [(int(first // 86400), int(end // 86400) + _SPAN_EXTENSION_DAYS) for first, end in spans]:
            range_queries = [
                Query.range_query(SCHEMA, "day", tantivy.FieldType.Integer, *bounds, True, True, True)
                for bounds in day_ranges
            ]
            rows_in_range = {
                row for row in self._uncommitted_rows if any(first <= row.day <= last for first, last in day_ranges)
            }
            weighted_queries.append(
                (Query.empty_query().or_should_match(*range_queries), rows_in_range, sum(weights.values()) * 0.4)
            )
        clauses = []
        uncommitted_scores = dict.fromkeys(self._uncommitted_rows, 0.0)
        for query, rows, weight in weighted_queries:
            # Multiples of 1/64 sum exactly, so the order in which a segment adds them has no effect.
            quantized_weight = round(weight * 64 + 1) / 64
            clauses.append((Occur.Should, Query.const_score_query(query, quantized_weight)))
            for row in rows:
                uncommitted_scores[row] += quantized_weight
        with translate_tantivy_errors():
            query = self._apply_filter(Query.boolean_query(clauses))
            hits = self._searcher.search(query, limit, count=False, weight_by_field="brevity").hits
            ids = self._searcher.fast_field_values("id", [address for _, address in hits])
        scored_ids = [(score, int(passage_id or 0)) for (score, _), passage_id in zip(hits, ids, strict=True)]
        scored_ids += [(weight * log2(2 + row.brevity), row.id) for row, weight in uncommitted_scores.items() if weight]
        return [passage_id for _, passage_id in sorted(scored_ids, reverse=True)[:limit]]
