"""Finds magic words in a user message, and rates the confidence that each match is a brake."""

import re
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from coffer.agents.transcript_reader import Span
from coffer.events import patterns
from coffer.events.magic_words import MagicWord
from coffer.search.analyzer import UNSPACED_CHARACTERS, extract_terms, remove_stop_words
from coffer.store.event_files import CONFIDENCES, Confidence

_MAX_OCCURRENCES = 20
_MAX_TYPED_PARAGRAPH_CHARS = 400
_LONG_MESSAGE_CHARS = 1500
_EDGE_CHARS = 5000
_CONTEXT_CHARS = 200
_SENTENCE_END = re.compile(r"([.!?](?:\s|$)|[。！？\n])")
_CLAUSE_END = re.compile(r"[.,;:!?。，；：！？、\n…—–]| - ")
_TOKEN = re.compile(rf"[{UNSPACED_CHARACTERS}]{{1,2}}|[^\W{UNSPACED_CHARACTERS}]+")


class MagicWordMatch(msgspec.Struct, frozen=True):
    word: MagicWord
    confidence: Confidence
    offset: int


def find_word_matches(text: str, words: Iterable[MagicWord], *, after_brake: bool) -> list[MagicWordMatch]:
    """Return the highest-confidence match of each of `words` that occurs in `text`."""
    folded_text = text.casefold()
    spans_by_word = {
        word: spans for word in words if word.required_substring in folded_text and (spans := _find_spans(word, text))
    }
    if not spans_by_word:
        return []
    spans_by_word = _remove_nested_spans(spans_by_word)
    if len(spans_by_word) >= 3 or patterns.MAGIC_WORD_DISCUSSION.search(text):
        return [MagicWordMatch(word, "low", spans[0][0]) for word, spans in spans_by_word.items()]
    masked_text = _mask_quoted_text(text)
    is_whole_message = masked_text == text and _is_whole_message(text, [*spans_by_word])
    best_matches = []
    for word, spans in spans_by_word.items():
        matches = []
        for start, end in spans:
            confidence = _rate_confidence(
                word, masked_text, start, end, after_brake=after_brake, is_whole_message=is_whole_message
            )
            matches.append(MagicWordMatch(word, confidence, start))
        best_matches.append(max(matches, key=lambda match: CONFIDENCES.index(match.confidence)))
    return best_matches


def _find_spans(word: MagicWord, text: str) -> list[Span]:
    spans = [match.span() for match in word.pattern.finditer(text)]
    return spans if len(spans) <= _MAX_OCCURRENCES else spans[: _MAX_OCCURRENCES // 2] + spans[-_MAX_OCCURRENCES // 2 :]


def _remove_nested_spans(spans_by_word: dict[MagicWord, list[Span]]) -> dict[MagicWord, list[Span]]:
    """Remove each span that is inside another span, and each word that has no span left."""
    all_spans = {span for spans in spans_by_word.values() for span in spans}
    nested_spans = {
        inner
        for inner in all_spans
        for outer in all_spans
        if inner != outer and outer[0] <= inner[0] and inner[1] <= outer[1]
    }
    outer_spans = {word: [span for span in spans if span not in nested_spans] for word, spans in spans_by_word.items()}
    return {word: spans for word, spans in outer_spans.items() if spans}


def _rate_confidence(
    word: MagicWord, masked_text: str, start: int, end: int, *, after_brake: bool, is_whole_message: bool
) -> Confidence:
    if "\0" in masked_text[start:end]:
        return "low"
    text_before = masked_text[max(start - _CONTEXT_CHARS, 0) : start]
    text_after = masked_text[end : end + _CONTEXT_CHARS]
    sentence_prefix = _SENTENCE_END.split(text_before)[-1]
    sentence_suffix = "".join(_SENTENCE_END.split(text_after)[:2])
    if _is_word_discussed(word, sentence_prefix, sentence_suffix):
        return "low"
    if is_whole_message:
        return "high"
    first_paragraph = masked_text[: 2 * _CONTEXT_CHARS].partition("\n\n")[0]
    last_paragraph = masked_text[-_CONTEXT_CHARS:].rpartition("\n\n")[2]
    paragraph = text_before.rpartition("\n\n")[2] + masked_text[start:end] + text_after.partition("\n\n")[0]
    has_mention = (
        _has_agent_mention(paragraph)
        or _has_agent_mention(first_paragraph)
        or _has_addressee_mention(first_paragraph, last_paragraph)
    )
    return "high" if (after_brake or has_mention) and _is_direct_address(sentence_prefix, sentence_suffix) else "mid"


def _is_direct_address(prefix: str, suffix: str) -> bool:
    """Return whether the sentence with `prefix` and `suffix` around the word addresses someone.

    High confidence requires this, because the patterns do not detect every discussion of a word.
    """
    sentence = f"{prefix} {suffix}"
    if not _TOKEN.search(sentence):
        return True
    if patterns.CODE_OR_CONDITIONAL.search(sentence):
        return False
    if patterns.PREPOSITION_PREFIX.search(prefix) or (
        patterns.PREDICATE_SUFFIX.match(suffix) and not patterns.DETERMINER_PREFIX.search(prefix)
    ):
        return False
    if patterns.QUESTION.search(sentence):
        return bool(patterns.REPROACH.search(sentence))
    return bool(patterns.CONVERSATIONAL_WORD.search(sentence) or (not prefix.strip() and _CLAUSE_END.match(suffix)))


def _is_word_discussed(word: MagicWord, prefix: str, suffix: str) -> bool:
    """Return whether the sentence with `prefix` and `suffix` around `word` mentions it instead of using it."""
    if patterns.IDENTIFIER_PREFIX.search(prefix[-2:]) or patterns.IDENTIFIER_SUFFIX.match(suffix):
        return True
    prefix, suffix = prefix.rstrip("*_"), suffix.lstrip("*_")
    if (
        patterns.WORD_REFERENCE_PREFIX.search(prefix[-40:]) and not patterns.REPEATED_BRAKE.search(prefix)
    ) or patterns.WORD_REFERENCE_SUFFIX.match(suffix):
        return True
    if (
        not _TOKEN.search(prefix)
        and patterns.DEFINITION_SEPARATOR.match(suffix)
        and not patterns.DIRECT_ADDRESS.search(suffix)
    ):
        return True
    if patterns.WORD_DISCUSSION.search(f"{prefix} {suffix}") or patterns.INLINE_CITATION.search(prefix):
        return True
    meaning_terms = set(remove_stop_words(extract_terms(word.meaning)))
    return len(meaning_terms) > 2 and len(meaning_terms.intersection(extract_terms(suffix))) > len(meaning_terms) * 0.6


def _mask_quoted_text(text: str) -> str:
    """Return `text` with each quoted or pasted character replaced by NUL."""
    if len(text) > 2 * _EDGE_CHARS:
        text = text[:_EDGE_CHARS] + _mask_text(text[_EDGE_CHARS:-_EDGE_CHARS]) + text[-_EDGE_CHARS:]
    text = patterns.QUOTED_SPAN.sub(lambda match: _mask_text(match[0]), text)
    paragraphs = re.split(r"(\n\s*\n)", text)
    paragraphs[::2] = _mask_pasted_paragraphs(paragraphs[::2], is_long_message=len(text) > _LONG_MESSAGE_CHARS)
    return "".join(paragraphs)


def _mask_pasted_paragraphs(paragraphs: Sequence[str], *, is_long_message: bool) -> Iterator[str]:
    """Yield `paragraphs` with pasted lines masked. Assume that typed text is short, and before or after a paste."""
    is_in_paste = False
    has_pasted_line = False
    for paragraph_index, paragraph in enumerate(paragraphs):
        is_short = len(paragraph) <= _MAX_TYPED_PARAGRAPH_CHARS
        is_last = paragraph_index == len(paragraphs) - 1
        if is_last and is_short and has_pasted_line:
            is_in_paste = False
        lines = paragraph.split("\n")
        if is_long_message and not is_short:
            lines = _mask_long_paragraph(lines, keep_first=paragraph_index == 0, keep_last=len(paragraphs) == 1)
        elif is_long_message and paragraph_index > 0 and not is_last:
            lines = [*map(_mask_text, lines)]
        for line_index, line in enumerate(lines):
            if is_in_paste or (line.strip("\0") and patterns.MACHINE_LINE.search(line[:_MAX_TYPED_PARAGRAPH_CHARS])):
                lines[line_index] = _mask_text(line)
                has_pasted_line |= is_in_paste
            elif patterns.PASTE_INTRODUCTION.search(line[-_CONTEXT_CHARS:]):
                is_in_paste = True
        yield "\n".join(lines)


def _mask_long_paragraph(lines: Sequence[str], *, keep_first: bool, keep_last: bool) -> list[str]:
    """Mask `lines`. `keep_first` and `keep_last` exempt that line if it has at most `_CONTEXT_CHARS` characters."""
    masked_lines = [*map(_mask_text, lines)]
    if keep_first and len(lines[0]) <= _CONTEXT_CHARS:
        masked_lines[0] = lines[0]
    if keep_last and len(lines[-1]) <= _CONTEXT_CHARS:
        masked_lines[-1] = lines[-1]
    return masked_lines


def _mask_text(text: str) -> str:
    return "\0" * len(text)


def _has_agent_mention(text: str) -> bool:
    return any(patterns.AGENT_NAME.match(match[1]) for match in patterns.MENTION.finditer(text))


def _has_addressee_mention(first_paragraph: str, last_paragraph: str) -> bool:
    """Return whether `first_paragraph` starts, or `last_paragraph` ends, with an @mention of an addressee."""
    leading_mentions = [
        match
        for match in patterns.MENTION.finditer(first_paragraph)
        if not patterns.FILLER.sub("", first_paragraph[: match.start()]).strip(" ,，")
    ]
    trailing_mentions = [
        match
        for match in patterns.MENTION.finditer(last_paragraph)
        if re.search(r"[.,!。，！] *@[\w.-]+\W*$", last_paragraph[max(match.start() - 3, 0) :])
    ]
    return any(
        not patterns.CODE_ANNOTATION_NAME.match(match[1])
        and not patterns.THIRD_PERSON_SUFFIX.match(match.string, match.end())
        for match in leading_mentions + trailing_mentions
    )


def _is_whole_message(text: str, words: Sequence[MagicWord]) -> bool:
    """Return whether a clause of `text` has only `words` and filler, and the others have at most four tokens."""
    if len(text) > _CONTEXT_CHARS or patterns.YES_NO_QUESTION.search(text):
        return False
    for word in words:
        text = word.pattern.sub("\0", text)
    clauses = [(clause, _TOKEN.findall(patterns.FILLER.sub(" ", clause))) for clause in _CLAUSE_END.split(text)]
    return (
        any("\0" in clause and not tokens for clause, tokens in clauses)
        and sum(len(tokens) for _, tokens in clauses) <= 4
    )
