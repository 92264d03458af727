"""Checks the evidence for promoting a journal pattern to a topic or a rule."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from coffer import timestamps
from coffer.llm.responses import InvalidResponseError
from coffer.organizer import excerpts, word_overlap
from coffer.organizer.lexicon import NEGATION
from coffer.organizer.topics import mask_text
from coffer.store.entries import Entry
from coffer.store.layout import Store
from coffer.text import truncate_line

if TYPE_CHECKING:
    from coffer.app import App


_MIN_EVIDENCE_ENTRIES = 3
_MIN_EVIDENCE_DAYS = 2
_MAX_CITED_ENTRIES = 50
_MIN_OVERLAP = 0.25


def is_promoted(app: App, store: Store, entry: Entry) -> bool:
    return bool(app.catalog.find_linked_entries([store], "holds", entry.id))


def select_pattern(app: App, store: Store, entry_ids: Sequence[str], claim: str) -> tuple[str, list[Entry]]:
    """Return the journal's own sentences for `claim`, and the entries among `entry_ids` that support them.

    Raises `InvalidResponseError` unless each sentence is a pattern, and one of its entries has not been promoted.
    """
    cited_entries = (
        item.entry for entry_id in entry_ids[:_MAX_CITED_ENTRIES] for item in app.catalog.find_by_id([store], entry_id)
    )
    unique_entries = {(entry.created, entry.text): entry for entry in cited_entries if entry.lane == "journal"}
    entries = _require_pattern(claim, [unique_entries[key] for key in sorted(unique_entries)])
    sentences = excerpts.extract_sentences(claim, [mask_text(entry.text) for entry in entries])
    if not sentences:
        raise InvalidResponseError("The text to promote has no statement.")
    if bool(NEGATION.search(claim)) != any(map(NEGATION.search, sentences)):
        raise InvalidResponseError(
            f"No entry says this. Copy a sentence of one of the entries: {truncate_line(claim, 200)}"
        )
    consistent_entries = [entry for entry in entries if not excerpts.is_contradicted(sentences, entry.text)]
    evidence = [entry for sentence in sentences for entry in _require_pattern(sentence, consistent_entries)]
    if all(is_promoted(app, store, entry) for entry in evidence):
        raise InvalidResponseError("These entries have been promoted before.")
    return " ".join(sentences), [entry for entry in consistent_entries if entry in evidence]


def _require_pattern(claim: str, cited_entries: Sequence[Entry]) -> list[Entry]:
    """Return the `cited_entries` that are about `claim`. Raises `InvalidResponseError` if there are too few."""
    entries = [entry for entry in cited_entries if word_overlap.compute_overlap(claim, entry.text) >= _MIN_OVERLAP]
    days = {timestamps.format_timestamp(entry.created)[:10] for entry in entries}
    if len(entries) < _MIN_EVIDENCE_ENTRIES or len(days) < _MIN_EVIDENCE_DAYS:
        raise InvalidResponseError(
            f"This is in no topic that you have read, word for word: {truncate_line(claim, 200)} "
            f"A new statement needs as evidence {_MIN_EVIDENCE_ENTRIES} journal entries that agree with it, "
            f"over {_MIN_EVIDENCE_DAYS} days. You gave {len(entries)}, over {len(days)}."
        )
    return entries
