"""Detects notes that are near-duplicates of each other."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import chain

from coffer.search import analyzer
from coffer.store.entries import Entry

_MIN_SIMILARITY = 0.8
_MAX_COMPARISONS_PER_TERM = 16
# Notes that differ in a number or a negation are not duplicates, however similar their other terms are.
_NUMBER_OR_NEGATION = re.compile(r"\d+|\b(?:not?|never|cannot|without)\b|n['’]t\b|[不没别勿]", re.IGNORECASE)


def find_near_duplicates(entries: Iterable[Entry]) -> Iterator[tuple[Entry, Entry]]:
    """Yield each of `entries` that nearly duplicates an older one, paired with the older one.

    Notes that share most terms also share one of their rarest terms, so each is compared with only a few others.
    """
    notes = [
        (entry, analyzer.remove_stop_words(analyzer.extract_terms(entry.text[:2000])))
        for entry in sorted(entries, key=lambda entry: (entry.created, entry.file))
    ]
    document_frequencies = Counter(term for _, terms in notes for term in set(terms))
    buckets_by_key: defaultdict[object, deque[tuple[int, Entry, list[str]]]] = defaultdict(
        lambda: deque(maxlen=_MAX_COMPARISONS_PER_TERM)
    )
    for entry, terms in notes:
        qualifiers = frozenset(word if word.isdecimal() else "not" for word in _NUMBER_OR_NEGATION.findall(entry.text))
        rarest_terms = sorted(sorted(set(terms)), key=document_frequencies.__getitem__)[: len(terms) // 3 + 1]
        buckets = [buckets_by_key[qualifiers, term] for term in rarest_terms if document_frequencies[term] > 1]
        # Each differing bit is a term that only one of the notes contains, which excludes most pairs cheaply.
        term_bits = sum({1 << hash(term) % 256 for term in terms})
        max_distance = 2 * (1 - _MIN_SIMILARITY) / _MIN_SIMILARITY * len(terms) + 1e-9
        for older_bits, older_entry, older_terms in chain.from_iterable(buckets):
            if (older_bits ^ term_bits).bit_count() > max_distance:
                continue
            if older_entry.id != entry.id and _is_similar(terms, older_terms):
                yield entry, older_entry
                break
        for bucket in buckets:
            bucket.append((term_bits, entry, terms))


def _is_similar(terms: list[str], other_terms: list[str]) -> bool:
    if (
        len(set(terms).symmetric_difference(other_terms))
        > (1 - _MIN_SIMILARITY) * (len(terms) + len(other_terms)) + 1e-9
    ):
        return False
    return SequenceMatcher(None, terms, other_terms, autojunk=False).ratio() >= _MIN_SIMILARITY
