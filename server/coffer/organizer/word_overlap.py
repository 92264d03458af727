"""Word overlap between two texts, for finding related and duplicate text. It can't show that meaning is preserved."""

import re
from functools import lru_cache

import msgspec

from coffer.organizer.lexicon import NEGATION
from coffer.search.analyzer import extract_terms, remove_stop_words
from coffer.store.markdown_patterns import HEADING_SOURCE, INDENTED_FENCE
from coffer.store.rule_files import get_enclosing_fences

_MIN_OVERLAP = 0.6
_CODE = re.compile(r"(?<!`)(`{1,2})([^`\n]+)\1(?!`)")
_URL = re.compile(r"\b[a-z][a-z0-9+.-]{1,20}://[!#-&(-;=?-_a-~]*[\w/#=&%+~-]", re.ASCII)
_NUMBER = re.compile(r"\d+(?:[.,:]\d+)*")
_MARKER = re.compile(rf"^[ \t]*(?:[-*+>]|\d{{1,3}}[.)]|{HEADING_SOURCE})[ \t]+", re.MULTILINE)


class _TextFeatures(msgspec.Struct, frozen=True):
    terms: frozenset[str]
    literals: frozenset[str]
    """Numbers and URLs, which must match exactly."""
    code_spans: frozenset[str]


@lru_cache(1024)
def _extract_features(text: str) -> _TextFeatures:
    plain_text = _MARKER.sub("", text)
    lines = text.split("\n")
    fenced_lines = {
        line.strip()
        for line, fence in zip(lines, get_enclosing_fences(lines), strict=True)
        if fence and not INDENTED_FENCE.match(line)
    }
    return _TextFeatures(
        terms=frozenset(remove_stop_words(extract_terms(plain_text))),
        literals=frozenset(_NUMBER.findall(plain_text)) | frozenset(_URL.findall(text)),
        code_spans=frozenset({code.strip() for _, code in _CODE.findall(text)} | fenced_lines),
    )


def strip_markers(text: str) -> str:
    """Return `text` without list and heading markers, and with normalized whitespace."""
    return " ".join(_MARKER.sub("", text).split())


def compute_overlap(original: str, text: str) -> float:
    """Return the fraction of the terms of `original`, excluding stop words, that occur in `text`."""
    terms = _extract_features(original).terms
    if not terms:
        return float(strip_markers(original) in strip_markers(text))
    return len(terms & _extract_features(text).terms) / len(terms)


def describe_missing_content(original: str, text: str) -> str | None:
    """Describe a code span, literal, negation or wording of `original` that `text` lacks, if any."""
    features = _extract_features(original)
    for code in sorted(features.code_spans):
        if code not in text:
            return f"`{code}`"
    if missing_literals := features.literals - _extract_features(text).literals:
        return max(sorted(missing_literals), key=len)
    if NEGATION.search(original) and not NEGATION.search(text):
        return "a negation"
    return "much of the wording" if compute_overlap(original, text) < _MIN_OVERLAP else None
