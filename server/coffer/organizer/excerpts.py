"""Maps a model's wording of an insight or promotion to the source sentences that it refers to."""

import re
from collections.abc import Iterable, Sequence

from coffer.llm.responses import InvalidResponseError
from coffer.organizer import lexicon, outline, word_overlap
from coffer.organizer.lexicon import CONTINUATION, NEGATION, REASON
from coffer.store.entries import normalize_newlines
from coffer.text import truncate_line

_MIN_OVERLAP = 0.5
_MIN_CONTRADICTION_OVERLAP = 0.6
_BULLET = re.compile(r"^[-*+]\s+")


def extract_sentences(claim: str, sources: Sequence[str]) -> list[str]:
    """Return, for each sentence of `claim`, the closest sentence of `sources`.

    Raises `InvalidResponseError` if a sentence has no match.
    """
    candidates = [sentence for source in sources for sentence in list_sentences(source)]
    excerpts: dict[str, str] = {}
    for sentence in _split_claim(claim):
        overlaps = [
            (word_overlap.compute_overlap(sentence, candidate), word_overlap.compute_overlap(candidate, sentence))
            for candidate in candidates
        ]
        # Ties go to a literal match, and then to the later sentence, which may correct an earlier one.
        best_index = max(
            range(len(candidates)),
            key=lambda index: (overlaps[index][0], sentence in candidates[index], overlaps[index][1], index),
            default=None,
        )
        if best_index is None or overlaps[best_index][0] < _MIN_OVERLAP:
            raise InvalidResponseError(f"No source sentence says this: {truncate_line(sentence, 200)}")
        source = candidates[best_index]
        excerpts[source] = (
            sentence if _is_source_without_reason(sentence, source) and source not in excerpts else source
        )
    return [*excerpts.values()]


def list_sentences(text: str) -> list[str]:
    """Return the sentences of `text`, each with the headings, lead-in and neighbors that its meaning depends on."""
    sentences = []
    for statement in outline.parse_outline(normalize_newlines(text)).statements:
        groups: list[str] = []
        is_block = bool(re.search(r"[:：]\s*\n|\n\s*(?:[-*+|]|\d+[.)]\s|```)", statement.text))
        for sentence in [statement.text] if is_block else lexicon.split_sentences(_BULLET.sub("", statement.text)):
            if groups and CONTINUATION.match(sentence):
                groups[-1] += f" {sentence}"
            else:
                groups.append(sentence)
        sentences += [": ".join([*statement.headings, group]) for group in groups]
    return sentences


def is_contradicted(sentences: Iterable[str], text: str) -> bool:
    """Return whether `text` repeats one of `sentences` with another negation, number or an opposite word."""
    return any(_is_contradiction(sentence, other) for sentence in sentences for other in list_sentences(text))


def _is_contradiction(sentence: str, other: str) -> bool:
    if (
        min(word_overlap.compute_overlap(sentence, other), word_overlap.compute_overlap(other, sentence))
        < _MIN_CONTRADICTION_OVERLAP
    ):
        return False
    values, other_values = _get_values(sentence), _get_values(other)
    negated, other_negated = _get_negated_stems(sentence), _get_negated_stems(other)
    return (
        bool(values - other_values and other_values - values)
        or (bool(negated or other_negated) and negated.isdisjoint(other_negated))
        or lexicon.has_antonyms(lexicon.get_stems(sentence), lexicon.get_stems(other))
    )


def _get_values(sentence: str) -> set[str]:
    return {word.text for word in lexicon.split_words(sentence) if word.is_value}


def _get_negated_stems(sentence: str) -> set[str]:
    next_words = (lexicon.get_content_words(sentence[match.end() :])[:1] for match in NEGATION.finditer(sentence))
    return {word.stem for words in next_words for word in words}


def _split_claim(claim: str) -> list[str]:
    statements = outline.parse_outline(normalize_newlines(claim)).statements
    return [sentence for item in statements for sentence in lexicon.split_sentences(_BULLET.sub("", item.text))]


def _is_source_without_reason(sentence: str, source: str) -> bool:
    assertion, *reasons = REASON.split(source)
    has_restriction = any(lexicon.CONDITION.search(reason) for reason in reasons)
    return len(lexicon.split_sentences(source)) == 1 and not has_restriction and sentence.rstrip(".。") == assertion
