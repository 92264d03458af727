"""Computes the ranking features. Each is an array with one value for each candidate, mostly from 0 to 1."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from coffer.search import vectors
from coffer.search.analyzer import extract_term_hashes, extract_term_string, hash_terms, remove_stop_words
from coffer.search.candidates import SearchCandidate
from coffer.search.dates import TimeSpan
from coffer.search.embedding_types import Embedding, FloatArray
from coffer.search.passage import build_search_text
from coffer.search.query import ParsedQuery

type RankingFeatures = dict[str, FloatArray]

# The weight of a term in a neighboring passage, by offset from -4 to +4.
_NEIGHBOR_WEIGHTS = np.array([0, 0.5, 0.7, 0.9, 1, 0.7, 0.6, 0.4, 0], np.float32)
_TIME_WINDOW_SECONDS = 1800
_ROOT_MATCH_WEIGHT = 0.7
_SINGLE_CHARACTER_WEIGHT = 0.35
_DAY_SECONDS = 86400
_MAX_PHRASE_TERMS = 48
_HUBNESS_NEIGHBOR_COUNT = 5
_SEPARATOR_HASH = hash_terms([""])


def compute_features(
    query: ParsedQuery, query_embedding: Embedding | None, candidates: Sequence[SearchCandidate], conversational: bool
) -> RankingFeatures:
    groups = _CandidateGroups(candidates, conversational)
    features = _compute_keyword_features(
        query, query_embedding.vocabulary_words if query_embedding else (), candidates, groups
    )
    if query.time_spans:
        features["date"] = _compute_date_proximity(query.time_spans, candidates)
    if query_embedding and any(candidate.vector for candidate in candidates):
        features |= _compute_semantic_features(query, query_embedding, candidates, groups, features["coverage"])
    return features


class _CandidateGroups:
    """Groups the candidates that have the same source, and notes written within `_TIME_WINDOW_SECONDS`."""

    def __init__(self, candidates: Sequence[SearchCandidate], conversational: bool) -> None:
        sources = np.array([hash(candidate.source) for candidate in candidates])
        self._same_group = sources[:, None] == sources
        self._neighbor_weights = None
        if conversational:
            positions = np.array([candidate.position for candidate in candidates])
            self._neighbor_weights = self._same_group * _NEIGHBOR_WEIGHTS.take(
                positions - positions[:, None] + 4, mode="clip"
            )
        else:
            times = np.array([candidate.time for candidate in candidates])
            self._same_group |= np.abs(times[:, None] - times) < _TIME_WINDOW_SECONDS

    def compute_coverage(self, name: str, weights: FloatArray, matches: FloatArray) -> RankingFeatures:
        """Return each candidate's weighted query coverage: alone, with its neighbors, and with its group.

        `matches` has a row for each query term and a column for each candidate.
        """
        own_coverage = weights @ matches
        neighbor_coverage = own_coverage
        if self._neighbor_weights is not None:
            neighbor_coverage = weights @ (matches[:, :, None] * self._neighbor_weights.T).max(axis=1)
        group_coverage = weights @ (matches[:, :, None] * self._same_group).max(axis=1)
        return {name: own_coverage, f"{name}_neighbors": neighbor_coverage, f"{name}_group": group_coverage}


@lru_cache(1024)
def _hash_passage_terms(context: str, text: str) -> bytes:
    """Return the term hashes of a passage, followed by a separator so that no bigram spans two passages."""
    return extract_term_hashes(build_search_text(context, text)) + _SEPARATOR_HASH


def _unpack_hashes(hashed: bytes) -> NDArray[np.int64]:
    """Return an array with one row of term hashes and one row of root hashes."""
    return np.frombuffer(hashed, np.int64).reshape(-1, 2).T.copy()


def _compute_keyword_features(
    query: ParsedQuery, vocabulary_words: Sequence[str], candidates: Sequence[SearchCandidate], groups: _CandidateGroups
) -> RankingFeatures:
    # The terms of all candidates are concatenated, and `starts` has the offset of each candidate.
    passage_hashes = [_hash_passage_terms(candidate.context, candidate.text) for candidate in candidates]
    lengths = np.array(list(map(len, passage_hashes))) // len(_SEPARATOR_HASH)
    starts = lengths.cumsum() - lengths
    terms, roots = _unpack_hashes(b"".join(passage_hashes))
    query_hashes, query_roots = _unpack_hashes(hash_terms(term[0] for term in query.weights))
    exact_matches = query_hashes[:, None] == terms
    variant_matches = query_roots[:, None] == roots
    for row, (_, *variants) in zip(variant_matches, query.weights, strict=True):
        if variants:
            row |= np.isin(terms, _unpack_hashes(hash_terms(variants))[0])
    matches = np.maximum(
        _reduce_any_by_candidate(exact_matches, starts),
        _reduce_any_by_candidate(variant_matches, starts) * _ROOT_MATCH_WEIGHT,
    )
    positions = np.arange(len(terms)) - starts.repeat(lengths)
    idfs = np.array(list(query.weights.values()), np.float32)
    # A single Chinese character is seldom a word, so it is weak evidence of relevance.
    evidence_weights = np.array(
        [_SINGLE_CHARACTER_WEIGHT if len(term[0]) == 1 else 1 for term in query.weights], np.float32
    )
    vocabulary_terms = extract_term_string(" ".join(vocabulary_words)).split()
    out_of_vocabulary_rows = [index for index, term in enumerate(query.weights) if term[0] not in vocabulary_terms]
    return groups.compute_coverage("terms", idfs / idfs.sum(), matches) | {
        "coverage": (idfs * evidence_weights / query.total_idf) @ matches,
        "out_of_vocabulary_match": np.floor(matches[out_of_vocabulary_rows]).max(axis=0, initial=0),
        "position": np.maximum.reduceat(exact_matches.any(axis=0) / (1 + positions), starts),
        "phrase": _compute_phrase_score(query.all_terms[:_MAX_PHRASE_TERMS], terms, starts),
    }


def _reduce_any_by_candidate(matches: NDArray[np.bool], starts: NDArray[np.int64]) -> FloatArray:
    return np.logical_or.reduceat(matches, starts, axis=1).astype(np.float32)


def _compute_phrase_score(query_terms: list[str], terms: NDArray[np.int64], starts: NDArray[np.int64]) -> FloatArray:
    """Score the matching bigrams and stop words of `query_terms`.

    Bigrams distinguish "list to string" from "string to list", and stop words "before" from "after".
    """
    exact_matches = _unpack_hashes(hash_terms(query_terms))[0][:, None] == terms
    stop_word_rows = [index for index, term in enumerate(query_terms) if not remove_stop_words([term])]
    phrase_matches = _reduce_any_by_candidate(
        np.concatenate([exact_matches[stop_word_rows], exact_matches[:-1] & np.roll(exact_matches[1:], -1, axis=1)]),
        starts,
    )
    idfs = np.log((len(starts) + 1) / (phrase_matches.sum(axis=1) + 0.5))
    scores: FloatArray = idfs @ phrase_matches / max(idfs.sum(), 1)
    return scores


def _compute_date_proximity(spans: Sequence[TimeSpan], candidates: Sequence[SearchCandidate]) -> FloatArray:
    """Return 1 within `spans`, decaying over a day before and a week after, when events are still described."""
    times = np.array([candidate.time for candidate in candidates])[:, None]
    starts, ends = np.array(spans).T
    distance = np.maximum((starts - times) / _DAY_SECONDS, (times - ends) / (7 * _DAY_SECONDS)).min(axis=1)
    proximity: FloatArray = np.exp(-distance.clip(0, 20), dtype=np.float32)
    return proximity


def _compute_semantic_features(
    query: ParsedQuery,
    query_embedding: Embedding,
    candidates: Sequence[SearchCandidate],
    groups: _CandidateGroups,
    coverage: FloatArray,
) -> RankingFeatures:
    is_embedded = np.array([candidate.vector is not None for candidate in candidates])

    def impute_missing_values(observed: FloatArray, slope: float) -> FloatArray:
        """Extend `observed` to the candidates without a vector, estimating linearly from their keyword coverage."""
        if is_embedded.all():
            return observed
        imputed: FloatArray = observed.mean(axis=-1, keepdims=True) + slope * (coverage - coverage[is_embedded].mean())
        imputed[..., is_embedded] = observed
        return imputed

    unit_vectors = vectors.decode_unit_vectors([candidate.vector for candidate in candidates if candidate.vector])
    cosine = impute_missing_values(
        (unit_vectors @ query_embedding.vector - query_embedding.baseline_cosine)
        / (1 - query_embedding.baseline_cosine),
        0.4,
    ).clip(0)
    # A passage that is similar to many others is similar to any query on their subject, so it is penalized.
    neighbor_similarity = (
        np.sort(unit_vectors @ unit_vectors.T, axis=1)[:, -_HUBNESS_NEIGHBOR_COUNT - 1 : -1].sum(axis=1)
        / _HUBNESS_NEIGHBOR_COUNT
    )
    hubness = impute_missing_values(
        (neighbor_similarity - neighbor_similarity.mean()) / (1 - query_embedding.baseline_cosine), 0
    ).clip(-0.3, 0.3)
    if query_embedding.word_vectors is None:
        idfs = np.ones(1, np.float32)
        matches = cosine[None]
    else:
        idfs = np.array([query.get_idf(word) for word in query_embedding.words], np.float32)
        word_signs = [candidate.word_signs for candidate in candidates if candidate.word_signs]
        matches = impute_missing_values(
            vectors.compute_word_similarities(query_embedding.word_vectors, word_signs), 0.6
        )
    token_features = groups.compute_coverage("token_similarity", idfs / idfs.sum(), matches)
    return token_features | {"cosine": cosine, "hubness": hubness, "embedded": is_embedded.astype(np.float32)}
