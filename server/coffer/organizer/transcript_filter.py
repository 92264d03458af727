"""Filters a conversation for the model: removes code blocks, pasted text, and sentences that are already in memory."""

import re
from collections import defaultdict
from collections.abc import Iterable

from coffer.agents.transcript_reader import TranscriptMessage
from coffer.search.analyzer import extract_terms

MAX_MESSAGE_CHARS = 6000
_CODE_MARKER, _TRUNCATION_MARKER = OMISSION_MARKERS = "[code left out]", "[…]"
_CODE_BLOCK = re.compile(r"(`{3,}|~{3,}).*?(?:\1|\Z)", re.DOTALL)
_SENTENCE_END = re.compile(r"(?<=[.!?]\s)|(?<=[。！？\n])")
_PREFIX_TERM_COUNT = 3
_MIN_MATCH_RATIO = 0.5


class KnownSentenceIndex:
    """An index of the sentences in `texts`, for detecting that an agent repeats one."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._sentences_by_prefix = defaultdict[tuple[str, ...], set[tuple[str, ...]]](set)
        for text in texts:
            for sentence in _SENTENCE_END.split(text):
                if len(terms := tuple(extract_terms(sentence))) >= _PREFIX_TERM_COUNT:
                    self._sentences_by_prefix[terms[:_PREFIX_TERM_COUNT]].add(terms)

    def has_match(self, sentence: str) -> bool:
        terms = tuple(extract_terms(sentence))
        return any(
            len(indexed_terms) >= len(terms) * _MIN_MATCH_RATIO
            and terms[offset : offset + len(indexed_terms)] == indexed_terms
            for offset in range(len(terms))
            for indexed_terms in self._sentences_by_prefix.get(terms[offset : offset + _PREFIX_TERM_COUNT], ())
        )


def filter_message_text(message: TranscriptMessage, known_sentences: KnownSentenceIndex) -> str:
    """Return the text of `message` that may be sent to the model.

    The transcript reader has already removed secrets and tool payloads. `known_sentences` are removed only from an
    agent's message, since a user's repetition is evidence.
    """
    text = _CODE_BLOCK.sub(_CODE_MARKER, message.get_typed_text())
    if len(text) > MAX_MESSAGE_CHARS:
        text = f"{text[: MAX_MESSAGE_CHARS // 2]}\n\n{_TRUNCATION_MARKER}\n\n{text[-MAX_MESSAGE_CHARS // 2 :]}"
    if message.role == "assistant":
        text = "".join(
            sentence
            for sentence in _SENTENCE_END.split(text)
            if not ("coffer__" in sentence or known_sentences.has_match(sentence))
        )
    return text.strip()
