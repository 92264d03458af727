"""Scores candidates by a weighted sum of their features, and drops the irrelevant ones."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from coffer.search import ranking_features
from coffer.search.candidates import SearchCandidate
from coffer.search.embedding_types import Embedding, FloatArray
from coffer.search.passage import Passage, PassageMatch
from coffer.search.query import ParsedQuery
from coffer.search.ranking_features import RankingFeatures

# The score interpolates between these two weighted sums; see `_compute_semantic_weight`.
_KEYWORD_WEIGHTS = {"terms": 0.16, "terms_neighbors": 0.34, "terms_group": 0.1, "phrase": 0.27, "position": 0.13}
_SEMANTIC_WEIGHTS = {
    "cosine": 0.37,
    "hubness": -0.23,
    "token_similarity": 0.08,
    "token_similarity_neighbors": 0.22,
    "token_similarity_group": 0.16,
    "phrase": 0.13,
    "position": 0.04,
}
_DATE_WEIGHT = 0.22

# A query has results only if some passage reaches this keyword coverage or this semantic similarity.
_MIN_KEYWORD_COVERAGE = 0.2
_MIN_SIMILARITY = 0.28
# The required coverage if the shared words are in the model's vocabulary but the similarity is low.
_MIN_COVERAGE_WITHOUT_SIMILARITY = 0.5


def rank_candidates(
    query: ParsedQuery,
    query_embedding: Embedding | None,
    candidates: Sequence[SearchCandidate],
    conversational: bool,
    limit: int,
) -> list[PassageMatch]:
    if not candidates:
        return []
    features = ranking_features.compute_features(query, query_embedding, candidates, conversational)
    semantic_weight = _compute_semantic_weight(query_embedding) if query_embedding and "cosine" in features else 0
    scores = (1 - semantic_weight) * _compute_weighted_sum(_KEYWORD_WEIGHTS, features)
    if semantic_weight:
        scores += semantic_weight * _compute_weighted_sum(_SEMANTIC_WEIGHTS, features)
    if query.time_spans:
        scores = (scores + _DATE_WEIGHT * features["date"]) / (1 + _DATE_WEIGHT)
    is_relevant = _compute_relevance_mask(query, features)
    matches: dict[object, PassageMatch] = {}
    # Rounding prevents floating-point error, which depends on summation order, from breaking ties.
    for index in np.argsort(-scores.round(5), kind="stable").tolist():
        if len(matches) == limit:
            break
        if is_relevant[index]:
            candidate = candidates[index]
            passage = Passage(candidate.key, candidate.text, candidate.context, candidate.time, candidate.data)
            match = PassageMatch(
                candidate.source, candidate.space, passage, round(min(max(float(scores[index]), 0.001), 1), 5)
            )
            matches.setdefault((candidate.source, candidate.key) if conversational else index, match)
    return list(matches.values())


def _compute_semantic_weight(query_embedding: Embedding) -> float:
    """Return the weight of the semantic score, which grows with the fraction of in-vocabulary query words."""
    return 0.45 + 0.4 * min(len(query_embedding.vocabulary_words) / max(0.6 * len(query_embedding.words), 1), 1)


def _compute_weighted_sum(weights: dict[str, float], features: RankingFeatures) -> FloatArray:
    total: FloatArray = np.dot(list(weights.values()), [features[name] for name in weights])
    return total


def _compute_relevance_mask(query: ParsedQuery, features: RankingFeatures) -> NDArray[np.bool]:
    """Return which candidates to keep: none unless one reaches a threshold, then also any that shares a term."""
    coverage = features["coverage"]
    # In a larger index, a passage is more likely to contain a query term by chance.
    min_coverage = np.full_like(coverage, _MIN_KEYWORD_COVERAGE * min(query.max_idf / 7, 1))
    meets_threshold = features["date"] == 1 if query.is_date_only else np.zeros(len(coverage), np.bool)
    if "cosine" in features:
        model_confidence = features["embedded"] * (1 - features["out_of_vocabulary_match"])
        min_coverage += model_confidence * (_MIN_COVERAGE_WITHOUT_SIMILARITY - min_coverage)
        meets_threshold |= features["embedded"] * (features["cosine"] + 0.3 * coverage) >= _MIN_SIMILARITY
    meets_threshold |= coverage >= min_coverage
    return meets_threshold | (coverage > 0) if meets_threshold.any() else meets_threshold
