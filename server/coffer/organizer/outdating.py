"""Decides whether a newer text may replace a line of a topic. If that is uncertain, both texts are kept."""

import re
from collections.abc import Sequence
from itertools import pairwise

from coffer.llm.responses import InvalidResponseError
from coffer.organizer import labels, lexicon, outline, word_overlap
from coffer.organizer.lexicon import CONDITION, NEGATION, REASON, SENTENCE_END, UNSPACED_CHARACTER, Word
from coffer.organizer.outline import TopicOutline, TopicStatement
from coffer.store.markdown_patterns import INDENTED_FENCE
from coffer.store.rule_files import get_enclosing_fences
from coffer.text import truncate_line

_NUMBER_WORDS = "one two three four five six seven eight nine ten eleven twelve fifteen twenty thirty sixty hundred"
_UNITS = "ms seconds minutes hours days weeks months years kb mb gb percent am pm"
_FILLER_WORDS = """update updated correction actually today currently longer anymore moved changed switched to from
    always only must should please new"""
_SELECTING_VERBS = "use prefer"
_RESTRICTING_PREPOSITIONS = ("for", "of", "against")
_PREPOSITIONS = {"in", "on", "at", "by", "with", "from"}
_COPULAS = ("is", "are")
_LOCATION_VERBS = "run listen live hosted stored"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_CHANGE_MARKER = re.compile(r"(?i)\b(?:now|moved|changed|switched|updated?|correction)\b")
# A sentence with one of these adds a value, or doesn't assert that its value is the current one.
_NON_REPLACING = re.compile(
    r"(?i)\b(?:also|too|as well|maybe|may|might|could|would|perhaps|probably|sometimes|was|were|used to|will)\b"
)
_BLOCK_LINE = re.compile(r"\s*(?:[-*+]\s|\d{1,3}[.)]\s|\|)")
_TABLE_DELIMITER = re.compile(r"[\s|:]*-[\s|:-]*")


def find_line(lines: Sequence[str], line: str) -> int:
    """Return the index of `line` in `lines`. Raises `InvalidResponseError` unless it occurs exactly once."""
    indexes = [
        index
        for index, candidate in enumerate(lines)
        if word_overlap.strip_markers(candidate) == word_overlap.strip_markers(line)
    ]
    if len(indexes) != 1:
        raise InvalidResponseError(
            f"`outdated` has a text that is not one line of the topic: {truncate_line(line, 80)}"
        )
    return indexes[0]


def find_statement(lines: list[str], index: int, topic_outline: TopicOutline) -> TopicStatement:
    """Return the statement that contains line `index`.

    Raises `InvalidResponseError` if other lines depend on that line.
    """
    line = lines[index]
    statement = next((item for item in topic_outline.statements if item.start <= index < item.end), None)
    if statement and not INDENTED_FENCE.match(line) and not outline.is_lead_in(line):
        previous = lines[index - 1].rstrip() if index > statement.start else ""
        following = lines[index + 1] if index + 1 < statement.end else ""
        is_code = bool(get_enclosing_fences(lines)[index])
        starts_sentence = is_code or not previous or _BLOCK_LINE.match(line) or SENTENCE_END.search(previous)
        ends_sentence = is_code or not following.strip() or _BLOCK_LINE.match(following) or SENTENCE_END.search(line)
        has_children = _get_indent(following) > _get_indent(line) or _TABLE_DELIMITER.fullmatch(following)
        if starts_sentence and ends_sentence and not has_children and not line.endswith("\\"):
            return statement
    raise InvalidResponseError(f"`outdated` has a line that other lines depend on: {truncate_line(line, 80)}")


def is_replaced_by(line: str, statement: TopicStatement, title: str, topic_outline: TopicOutline, text: str) -> bool:
    """Return whether `text` has the subject of each sentence of `line`, which is part of `statement`."""
    first_line = statement.text.partition("\n")[0]
    lead_in = first_line if outline.is_lead_in(first_line) else ""
    context = "\n".join([title, *statement.headings, lead_in])
    if not _has_same_subjects(line, context, text):
        return False
    if any(labels.names_other_subject(label, text) for label in (title, *statement.headings)):
        return False
    # If the topic has this subject under several headings, `text` must say which of them it means.
    other_lines = (
        other_line
        for other in topic_outline.statements
        if other.headings != statement.headings
        for other_line in other.text.split("\n")
        if other_line.strip() not in text
    )
    is_ambiguous = any(_has_same_subjects(other_line, context, text) for other_line in other_lines)
    return not is_ambiguous or all(labels.is_supported(heading, text) for heading in statement.headings[-1:])


def _has_same_subjects(line: str, context: str, text: str) -> bool:
    candidates = [
        sentence for part in text.split("\n") for sentence in lexicon.split_sentences(word_overlap.strip_markers(part))
    ]
    sentences = lexicon.split_sentences(word_overlap.strip_markers(line))
    return bool(sentences) and all(
        any(_has_same_subject(REASON.split(sentence)[0], context, candidate) for candidate in candidates)
        for sentence in sentences
    )


def _has_same_subject(old: str, context: str, new: str) -> bool:
    """Return whether the sentences `old` and `new` start with one subject and differ in at most one value."""
    if lexicon.get_scopes(f"{context}\n{old}") != lexicon.get_scopes(new):
        return False
    old_words, new_words = _get_significant_words(old), _get_significant_words(new)
    old_stems, new_stems = {word.stem for word in old_words}, {word.stem for word in new_words}
    known_stems = old_stems | lexicon.get_stems(context)
    added = [word for word in new_words if word.stem not in known_stems]
    missing = [index for index, word in enumerate(old_words) if word.stem not in new_stems]
    if len(missing) == len(old_words) or (added and _is_narrower(new, new_words, old_stems, added)):
        return False
    claim = REASON.split(new)[0]
    if _find_qualifiers(claim) - _find_qualifiers(old):
        return False
    if not missing:
        return True
    if NEGATION.search(old) or NEGATION.search(claim):  # "Never on Mondays" is compatible with any other day.
        return False
    first_index = missing[0]
    difference = old_words[first_index : missing[-1] + 1]
    if not first_index or _is_after_restriction(old, difference[0]):
        return False
    replacement = _find_replacement(old_words[first_index - 1], new_words, added)
    if all(map(_is_quantity, difference)):
        is_value = len(difference) <= 2 and not _is_identifier(old, old_words[first_index:])
        return is_value and replacement is not None and _is_quantity(replacement)
    if all(UNSPACED_CHARACTER.match(word.text) for word in difference):
        return first_index >= 4 and len(difference) <= 3 and first_index > len(old_words) // 2
    if len(difference) == 1 and lexicon.has_antonyms(lexicon.get_stems(old), lexicon.get_stems(new)):
        return True
    if replacement is None or _is_quantity(replacement):
        return False
    return _is_new_value(old, old_words, missing, claim, replacement, len(added))


def _is_new_value(
    old: str, old_words: list[Word], missing: list[int], new: str, replacement: Word, added_count: int
) -> bool:
    """Return whether `replacement` in `new` supersedes the words of `old` at the indexes `missing`."""
    first_index = missing[0]
    difference = old_words[first_index : missing[-1] + 1]
    prepositions = {_get_previous_word(old, difference[0]), _get_previous_word(new, replacement)} & _PREPOSITIONS
    is_last = missing[-1] == len(old_words) - 1
    if len(prepositions) > 1:
        return False
    if old_words[first_index - 1].stem in lexicon.get_stems(_SELECTING_VERBS) and not is_last and len(difference) == 1:
        return True
    if not _CHANGE_MARKER.search(new) and not _is_single_valued(old, old_words[first_index - 1], difference[0]):
        return False
    if all(_is_name(old, word) for word in difference) and _is_name(new, replacement):
        return is_last or (first_index >= 2 and len(difference) == 1)
    return is_last and first_index >= 2 and len(difference) == added_count == 1


def _find_qualifiers(sentence: str) -> set[str]:
    return {match.casefold() for pattern in (CONDITION, _NON_REPLACING) for match in pattern.findall(sentence)}


def _is_identifier(sentence: str, words: list[Word]) -> bool:
    """Return whether the number that starts `words` identifies the subject, as in "Customer 17 pays in euros"."""
    has_unit = any(word.stem in lexicon.get_stems(f"{_UNITS} times") for word in words[:2])
    return len(words) > 1 and not has_unit and _get_previous_word(sentence, words[0]) not in (*_COPULAS, "has", "have")


def _is_single_valued(sentence: str, previous: Word, value: Word) -> bool:
    """Return whether another value excludes `value`: true of "The database is X", false of "The API supports X"."""
    words = lexicon.split_words(sentence)
    if any(before.lowercase in ("a", "an") and word == value for before, word in pairwise(words)):
        return False
    return (
        _get_previous_word(sentence, value) in _COPULAS
        or previous.stem in lexicon.get_stems(_LOCATION_VERBS)
        or value.stem in lexicon.get_stems(_WEEKDAYS)
        or _is_in_code_with(sentence, previous, value)
    )


def _is_in_code_with(sentence: str, word: Word, other: Word) -> bool:
    """Return whether one code span of `sentence` has both words."""
    return any(word.text in span and other.text in span for span in sentence.split("`")[1::2])


def _find_replacement(previous: Word, new_words: list[Word], added: list[Word]) -> Word | None:
    """Return the word of `added` that directly follows `previous` in `new_words`."""
    return next((word for before, word in pairwise(new_words) if before.stem == previous.stem and word in added), None)


def _is_narrower(new: str, new_words: list[Word], old_stems: set[str], added: list[Word]) -> bool:
    """Return whether the `added` words restrict the subject, as in "the test database" or "the timeout for search"."""
    first_shared = next(index for index, word in enumerate(new_words) if word.stem in old_stems)
    return any(word in new_words[:first_shared] or _is_after_restriction(new, word) for word in added)


def _is_after_restriction(sentence: str, word: Word) -> bool:
    return _get_previous_word(sentence, word) in _RESTRICTING_PREPOSITIONS and not _is_quantity(word)


def _get_previous_word(sentence: str, word: Word) -> str:
    """Return the word before the first `word` in `sentence`, skipping articles."""
    words = [other for other in lexicon.split_words(sentence) if other.lowercase not in ("the", "a", "an")]
    return next((before.lowercase for before, other in pairwise(words) if other == word), "")


def _get_significant_words(sentence: str) -> list[Word]:
    fillers = _FILLER_WORDS.split()
    words = lexicon.get_content_words(sentence)
    return [word for word in words if word.lowercase not in fillers and not NEGATION.search(word.text)]


def _is_quantity(word: Word) -> bool:
    return word.is_value or word.stem in lexicon.get_stems(f"{_NUMBER_WORDS} {_UNITS}")


def _is_name(sentence: str, word: Word) -> bool:
    is_code = any(word.text in span for span in sentence.split("`")[1::2])
    return is_code or word.text != word.lowercase or not word.text.isalpha()


def _get_indent(line: str) -> int:
    return len(line) - len(line.lstrip()) if line.strip() else 0
