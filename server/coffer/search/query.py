"""Parses a query, and weights its terms by inverse document frequency (IDF)."""

import time
from dataclasses import dataclass
from datetime import date
from math import log

from coffer.search import dates
from coffer.search.analyzer import extract_terms, remove_stop_words
from coffer.search.keyword_searcher import KeywordSearcher, QueryTerm

_MAX_TERMS = 64
# IDF is unreliable in a small index, so this many passages are added to the total.
_IDF_SMOOTHING_COUNT = 20
# A passage needs at most this many rare terms to cover a long query fully.
_MAX_REQUIRED_TERMS = 6
_MIN_VARIANT_PREFIX_CHARS = 6


@dataclass(frozen=True, slots=True)
class ParsedQuery:
    weights: dict[QueryTerm, float]
    """The IDF of each content term that occurs in the index, in query order."""
    max_idf: float
    """The IDF of a term that occurs in no passage."""
    total_idf: float
    """The summed IDF of all content terms, including those that occur in no passage."""
    all_terms: list[str]
    """All terms in order, including stop words."""
    time_spans: list[dates.TimeSpan]
    is_date_only: bool
    """Whether the query contains a date and no other content term."""

    def get_idf(self, word: str) -> float:
        word_terms = extract_terms(word)
        matching_weights = [weight for term, weight in self.weights.items() if term[0] in word_terms]
        return max(matching_weights, default=self.max_idf)


def parse_query(searcher: KeywordSearcher, query: str, prefix: bool) -> ParsedQuery:
    all_terms = extract_terms(query)[: _MAX_TERMS * 4]
    variants_by_term: dict[str, QueryTerm] = {word: (word,) for word in remove_stop_words(all_terms) or all_terms}
    if prefix and all_terms and query[-1].isalnum():
        last_term = all_terms[-1]
        # The input may be longer than its stem, as "runni" is longer than "run".
        variants = searcher.list_completions(last_term) or [
            last_term[:-suffix_length] for suffix_length in (1, 2, 3) if len(last_term) - suffix_length >= 3
        ]
        variants_by_term[last_term] = tuple(dict.fromkeys((last_term, *variants)))
    spans, remaining_text = dates.extract_time_spans(query, date(*time.localtime()[:3]))
    non_date_terms = set(remove_stop_words(extract_terms(remaining_text)))
    passage_count = searcher.count_passages() + _IDF_SMOOTHING_COUNT
    max_idf = log(passage_count / 0.5)
    weights = {}
    total_idf = 0.0
    for word, term_variants in variants_by_term.items():
        term, count = _expand_and_count_term(searcher, term_variants)
        idf = log(passage_count / (count + 0.5))
        if count:
            weights[term] = idf
        if count or not spans or word in non_date_terms:
            total_idf += idf
    if len(weights) > _MAX_TERMS:
        retained_terms = set(sorted(weights, key=weights.__getitem__)[-_MAX_TERMS:])
        weights = {term: weight for term, weight in weights.items() if term in retained_terms}
    return ParsedQuery(
        weights,
        max_idf,
        min(total_idf, _MAX_REQUIRED_TERMS * max_idf),
        all_terms,
        spans,
        bool(spans) and not non_date_terms,
    )


def _expand_and_count_term(searcher: KeywordSearcher, term: QueryTerm) -> tuple[QueryTerm, int]:
    """Return `term` and its passage count. If that is 0, add the variants that differ only in their suffix."""
    if (count := searcher.count_passages(term)) or len(term[0]) < _MIN_VARIANT_PREFIX_CHARS or not term[0].isalpha():
        return term, count
    variants = searcher.list_completions(term[0][: max(len(term[0]) - 2, _MIN_VARIANT_PREFIX_CHARS)])
    return (term[0], *variants), searcher.count_passages(tuple(variants)) if variants else 0
