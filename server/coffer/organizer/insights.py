"""Validates the insights that a model extracted from a conversation, and appends them to the journal."""

from typing import TYPE_CHECKING

import msgspec

from coffer.agents.transcript_reader import TranscriptMessage
from coffer.llm import responses
from coffer.llm.responses import InvalidResponseError
from coffer.operation import Reply
from coffer.organizer import excerpts, labels, topics, transcript_filter, word_overlap
from coffer.projects import access
from coffer.store import journal_files
from coffer.store.entries import derive_title
from coffer.store.layout import Store
from coffer.transcripts import message_origins
from coffer.transcripts.threads import IndexedThread

if TYPE_CHECKING:
    from coffer.app import App


_MAX_BODY_CHARS = 1200
_MAX_COPIED_CHARS = 400
_MIN_DUPLICATE_OVERLAP = 0.8

type MessageBatch = list[tuple[TranscriptMessage, str]]
"""Pairs of a message and its filtered text, which is sent to the model."""


class InsightCandidate(msgspec.Struct):
    name: str
    body: str
    description: str = ""
    message: int = 0


class Insight(Reply, kw_only=True):
    name: str
    description: str
    body: str
    origin: str
    id: str | None = None


def validate_insight(
    candidate: InsightCandidate, thread: IndexedThread, batch: MessageBatch
) -> tuple[Insight, TranscriptMessage]:
    """Return the insight in the conversation's own sentences, and the message that it comes from."""
    cited_messages = batch[candidate.message - 1 : candidate.message] if candidate.message > 0 else []
    if len(candidate.body) > _MAX_BODY_CHARS:
        raise InvalidResponseError(
            f"An insight's body has {len(candidate.body):,} characters; the limit is {_MAX_BODY_CHARS:,}."
        )
    sentences = excerpts.extract_sentences(candidate.body, [text for _, text in [*batch, *cited_messages]])
    body = topics.mask_text(responses.sanitize_model_text(" ".join(sentences)))
    if not 0 < len(body) <= _MAX_BODY_CHARS or any(marker in body for marker in transcript_filter.OMISSION_MARKERS):
        raise InvalidResponseError("An insight is empty, too long, or refers to omitted text.")
    plain_body = word_overlap.strip_markers(body)
    source = word_overlap.strip_markers("\n".join(text for _, text in batch))
    if any(
        plain_body[offset : offset + _MAX_COPIED_CHARS] in source
        for offset in range(len(plain_body) - _MAX_COPIED_CHARS + 1)
    ):
        raise InvalidResponseError("An insight is a copy of the conversation.")
    message, _ = max([*cited_messages, *batch], key=lambda pair: word_overlap.compute_overlap(body, pair[1]))
    name = labels.select_label(candidate.name, body, 80) or derive_title(body)
    description = labels.select_label(candidate.description, body, 200)
    return Insight(name=name, description=description, body=body, origin=f"{thread.id}#{message.id}"), message


def is_duplicate_insight(app: App, stores: list[Store], insight: Insight, message: TranscriptMessage) -> bool:
    """Return whether `stores` already contain `insight`.

    A statement that the user repeats in another thread is no duplicate: it is evidence for a promotion.
    """
    body = insight.body
    thread_id = message_origins.parse_origin(insight.origin)[0]
    existing_texts = [
        item.entry.text for lane in ("rules", "handoff") for item in app.catalog.list_entries(stores, lane)
    ]
    for hit in app.catalog.search_passages(stores, body, limit=10, embedder=app.embedders.get_embedder()):
        origin_thread_ids = {
            message_origins.parse_origin(item.entry.origin or "")[0]
            for item in app.catalog.find_by_id([hit.store], hit.id)
        }
        if not (message.role == "user" and hit.file.startswith("journal/") and thread_id not in origin_thread_ids):
            existing_texts.append(hit.text)
    similar_texts = (
        text
        for text in existing_texts
        if word_overlap.compute_overlap(body, text) >= _MIN_DUPLICATE_OVERLAP
        and not word_overlap.describe_missing_content(body, text)
    )
    return any(not excerpts.is_contradicted(excerpts.list_sentences(body), text) for text in similar_texts)


def append_insight(app: App, store: Store, thread: IndexedThread, insight: Insight, message: TranscriptMessage) -> None:
    """Append `insight` to the journal, and set its `id`.

    The entry has the timestamp of `message`, so that one day's work counts as one day whenever it is distilled.
    """
    name = "" if insight.name == derive_title(insight.body) else insight.name
    text = f"{': '.join(filter(None, [name, insight.description]))}\n\n{insight.body}".lstrip("\n")
    origin = message_origins.record_origin(app, thread, message.id)
    timestamp = min(message.time or app.clock(), app.clock())
    with access.lock_thread_store(app, store, thread.cwd) as target:
        insight.id = journal_files.append_entry(target, text, now=timestamp, origin=origin).id
