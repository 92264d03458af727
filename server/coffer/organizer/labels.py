"""Checks a label (a title, description, heading or insight name) against the text under it.

A label consists of generic words, names of the text's subject, and phrases of the text. Anything else could change
what the text means, so the caller omits it.
"""

import math
import re
from collections.abc import Sequence

from coffer.llm import responses
from coffer.organizer import lexicon, subjects
from coffer.organizer.lexicon import CONDITION, NEGATION, STATUS_WORDS, UNSPACED_CHARACTER, Word
from coffer.store import secrets
from coffer.text import truncate_line

DEFAULT_TITLE = "Notes"
_MAX_TITLE_WORDS = 4
_PART_SEPARATOR = re.compile(r"(?i)[,;，；、]|[:：](?!\S)|\s(?:and|&|[-–—/])\s|[和与]")
_SYMBOL = re.compile(r"[^\w\s,;:，；、：&()'’\"`.。/\u0300-\u036f\u0900-\u0dff–—-]")
_SERIAL_NUMBER = re.compile(r"\d{1,3}|one|two|three")
"""Valid only after generic words, as in "Part 2"."""
_NAME_SEPARATOR = re.compile(r"['’]s\b|[_./@]")
_COMMON_NOUNS = re.compile(r"\b(?i:the|an?|each|every|our) ([a-z]+(?: [a-z]+)?)\b")
_VERSION = re.compile(r"v?\d+(?:\.\d+)*")


def sanitize_label(label: str, max_chars: int) -> str:
    """Return a model's `label` as one masked line, or "" if it exceeds `max_chars`."""
    line = truncate_line(secrets.mask_secrets(responses.sanitize_model_text(label))[0], max_chars + 2).lstrip("# ")
    return line if len(line) <= max_chars and not line.endswith("…") and any(map(str.isalnum, line)) else ""


def select_label(label: str, source: str, max_chars: int) -> str:
    """Return the sanitized `label` if `source` supports it, else ""."""
    label = sanitize_label(label, max_chars)
    return label if is_supported(label, source) else ""


def select_title(title: str, source: str) -> str:
    """Return `title` if it is a valid subject name for `source`, else a known term in it, else `DEFAULT_TITLE`.

    A title must not be a statement: it outlives the note that it was written for.
    """
    title = sanitize_label(title, 80)
    candidates = [title]
    if not _has_polarity(title):
        words = (word.text for word in _get_specific_words(title) if subjects.is_known_term(word.stem))
        candidates += [word[0].upper() + word[1:] for word in words]
    for candidate in candidates:
        is_statement = _count_words(_get_specific_words(candidate)) > _MAX_TITLE_WORDS or _has_polarity(candidate)
        if lexicon.get_content_words(candidate) and not is_statement and is_supported(candidate, source):
            return candidate
    return DEFAULT_TITLE


def remove_file_number(title: str, file_stem: str) -> str:
    """Return `title` without the number that it got from a numbered file name, such as `deploys-2.md`."""
    return re.sub(r" \d$", "", title) if title == re.sub(r"[-_]+", " ", file_stem) else title


def is_generic(label: str) -> bool:
    return is_supported(label, "")


def is_supported(label: str, source: str) -> bool:
    """Return whether `label` adds nothing to the meaning of `source`."""
    if any(symbol not in source for symbol in _SYMBOL.findall(label)):
        return False
    if _get_phrase(label) and any(_get_phrase(label) == _get_phrase(text) for text in _list_sentences(source)):
        return True
    scopes = lexicon.get_scopes(label)
    if NEGATION.search(label) or CONDITION.search(label) or (scopes and scopes != lexicon.get_scopes(source)):
        return False
    return all(_is_part_supported(part, scopes, source) for part in _PART_SEPARATOR.split(label))


def has_conflict(label: str, source: str) -> bool:
    """Return whether `label` has a negation, status, environment or version that `source` doesn't share.

    Unlike `is_supported`, this accepts any other word.
    """
    words = lexicon.split_words(label)
    source_words = {word.lowercase for word in lexicon.split_words(source)}
    qualifiers = {word.lowercase for word in words if word.lowercase in STATUS_WORDS or _VERSION.fullmatch(word.text)}
    has_mismatch = (
        NEGATION.search(label)
        or not qualifiers <= source_words
        or (qualifiers & STATUS_WORDS and NEGATION.search(source))
        or not lexicon.get_scopes(label) <= lexicon.get_scopes(source)
    )
    return bool(has_mismatch) and not is_supported(label, source)


def names_other_subject(label: str, source: str) -> bool:
    """Return whether `label` may name a customer, product or component that `source` doesn't mention.

    A word that is not a known category counts as a name, since "Acme" and "Onboarding" have the same form.
    """
    source_stems = lexicon.get_stems(source) | lexicon.get_stems(_NAME_SEPARATOR.sub(" ", source))

    def is_other_subject(part: str) -> bool:
        stems = {word.stem for word in _get_specific_words(_NAME_SEPARATOR.sub(" ", part))}
        instance_nouns = set(filter(subjects.is_instance_noun, stems))
        missing = stems - instance_nouns - source_stems
        if instance_nouns:
            return bool(missing)
        return not all(subjects.is_category(stem) or subjects.is_subject_of(stem, source_stems) for stem in missing)

    return any(map(is_other_subject, _PART_SEPARATOR.split(label))) and not is_supported(label, source)


def changes_meaning(title: str, source: str, topic_text: str = "") -> bool:
    """Return whether `source` could be misread under the existing `title`, which need not be taken from it.

    A word that `topic_text` uses as a common noun ("the salary") is not a name, unless an instance noun occurs.
    """
    nouns = " ".join(_COMMON_NOUNS.findall(topic_text))
    if any(map(subjects.is_instance_noun, lexicon.get_stems(f"{title} {source} {nouns}"))):
        nouns = ""
    return has_conflict(title, source) or names_other_subject(title, f"{source}\n\n{nouns}")


def is_implied(label: str, text: str, context: Sequence[str]) -> bool:
    """Return whether `label` adds no meaning to `text` under the labels of `context`."""
    if label.casefold() in map(str.casefold, context) or re.fullmatch("[A-Za-z]", label):
        return True
    return is_supported(label, ".\n".join([*(other for other in context if not _has_polarity(other)), text]))


def _is_part_supported(part: str, scopes: set[str], source: str) -> bool:
    words = _get_specific_words(part)
    source_stems = lexicon.get_stems(source)
    if _count_words(words) <= 1:
        if not words or (_SERIAL_NUMBER.fullmatch(words[0].text) and part.strip().endswith(f" {words[0].text}")):
            return True
        is_in_source = _join_stems(words) in _get_phrase(source) or subjects.is_subject_of(words[0].stem, source_stems)
        return is_in_source and not _get_statuses(part)
    # Several words can form a claim, so they must come from a clause that holds without restriction.
    for sentence in _list_sentences(source):
        if CONDITION.search(sentence) or not lexicon.get_scopes(sentence) <= scopes:
            continue
        for clause in _PART_SEPARATOR.split(sentence):
            if NEGATION.search(clause):
                break
            stems = lexicon.get_stems(clause)
            quoted = [word for word in words if word.stem in stems or not subjects.is_subject_of(word.stem, stems)]
            is_phrase = _join_stems(quoted) in _join_stems(_get_specific_words(clause))
            if is_phrase and _get_statuses(clause) - {"always", "must", "should"} <= _get_statuses(part):
                return True
    return False


def _list_sentences(source: str) -> list[str]:
    """Split `source` into sentences. The items of a list under a lead-in belong to the lead-in's sentence."""
    before, colon, after = source.partition(":\n")
    *paragraphs, last = re.split(r"\n\s*\n|\n(?=\s*[-*+#] )", before)
    *sentences, last = [sentence for text in (*paragraphs, last) for sentence in lexicon.split_sentences(text)] or [""]
    return [*sentences, last + colon + after]


def _has_polarity(label: str) -> bool:
    return bool(_get_statuses(label) or NEGATION.search(label) or CONDITION.search(label))


def _get_statuses(text: str) -> set[str]:
    return {word.lowercase for word in lexicon.split_words(text)} & STATUS_WORDS


def _get_specific_words(text: str) -> list[Word]:
    return [word for word in lexicon.get_content_words(text) if word.stem not in subjects.get_generic_stems()]


def _count_words(words: Sequence[Word]) -> int:
    """Count `words`. Up to four characters of a script without spaces count as one word."""
    character_count = sum(bool(UNSPACED_CHARACTER.match(word.text)) for word in words)
    return len(words) - character_count + math.ceil(character_count / 4)


def _get_phrase(text: str) -> str:
    return _join_stems(lexicon.get_content_words(text)) + ("?" if "?" in text else "")


def _join_stems(words: Sequence[Word]) -> str:
    return "".join(f" {word.stem} " for word in words)
