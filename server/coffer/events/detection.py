"""Detects the events in one user message. This is the only source of human-track events."""

import os
import re
from collections.abc import Callable, Iterable

from coffer.agents.transcript_reader import TranscriptMessage
from coffer.events import confidence
from coffer.events.magic_words import MagicWord
from coffer.store import event_files
from coffer.store.entries import normalize_newlines
from coffer.store.event_files import Confidence, Event
from coffer.transcripts.threads import IndexedThread

MAX_QUOTE_CHARS = 280
_SENTENCE_BREAK = re.compile(r"[.!?]\s+|[。！？\n]\s*")
_WHITESPACE = re.compile(r"\s+")


def detect_events(
    thread: IndexedThread, message: TranscriptMessage, words: Iterable[MagicWord], get_owner: Callable[[], str]
) -> list[Event]:
    """Return the events in the typed text of `message`. Pasted blocks, rewound turns and SDK prompts have none."""
    if not (text := normalize_newlines(message.get_typed_text())).strip():
        return []
    matches = confidence.find_word_matches(text, words, after_brake=message.preceding_brake is not None)
    detections: list[tuple[str, Confidence, int]] = [
        (match.word.word, match.confidence, match.offset) for match in matches
    ]
    # A magic word after an interrupt describes that brake, so both produce one event.
    if message.preceding_brake and all(match.confidence == "low" for match in matches):
        detections.append((message.preceding_brake, "mid", 0))
    return [
        Event(
            id=event_files.derive_event_id(get_owner(), thread.id, message.id, event_type),
            owner=get_owner(),
            type=event_type,
            trigger="human_brake",
            cognitive_transition="user_brake",
            confidence=event_confidence,
            agent=thread.agent,
            thread_id=thread.id,
            message_id=message.id,
            timestamp=message.time or thread.started_at,
            project_unknown=not thread.store and not os.path.isdir(thread.cwd),
            summary=extract_quote(text, offset),
        )
        for event_type, event_confidence, offset in detections
    ]


def extract_quote(text: str, offset: int) -> str:
    """Return about `MAX_QUOTE_CHARS` characters of `text` around `offset`, preferring sentence boundaries."""
    if len(text) <= MAX_QUOTE_CHARS:
        return text.strip()
    start = max(offset - MAX_QUOTE_CHARS // 3, 0)
    if start and (boundary := _SENTENCE_BREAK.search(text, start, offset) or _WHITESPACE.search(text, start, offset)):
        start = boundary.end()
    end = start + MAX_QUOTE_CHARS
    if end < len(text):
        min_end = max(offset + 1, end - MAX_QUOTE_CHARS // 3)
        if sentence_ends := [match.end() for match in _SENTENCE_BREAK.finditer(text, min_end, end)]:
            end = sentence_ends[-1]
        elif (space_offset := text.rfind(" ", min_end, end)) > 0:
            end = space_offset
    prefix = "…" if start > 0 else ""
    suffix = "…" if end < len(text) else ""
    return prefix + text[start:end].strip() + suffix
