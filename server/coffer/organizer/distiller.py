"""Extracts insights from threads, with one model call per batch of messages. No message is sent twice."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from coffer.llm.model_client import ModelClient, get_exhausted_items
from coffer.llm.responses import AbortRunError, InvalidResponseError
from coffer.llm.usage_database import UsageDatabase
from coffer.operation import Caller, Reply
from coffer.organizer import insights
from coffer.organizer.insights import Insight, InsightCandidate, MessageBatch
from coffer.organizer.store_pass import OrganizerStatus, lock_subject
from coffer.organizer.tasks import StructuredTask
from coffer.organizer.transcript_filter import KnownSentenceIndex, filter_message_text
from coffer.store import layout, writes
from coffer.store.layout import Store
from coffer.text import format_count
from coffer.transcripts import threads
from coffer.transcripts.threads import IndexedThread

if TYPE_CHECKING:
    from coffer.app import App


MAX_BATCH_CHARS = 16_000
_MAX_INSIGHTS_PER_CALL = 5


class DistillResponse(msgspec.Struct):
    insights: list[InsightCandidate]


DISTILL_TASK = StructuredTask("distill", DistillResponse, {DistillResponse: "Answer", InsightCandidate: "Drawn"})


class DistillReply(Reply, kw_only=True, omit_defaults=False):
    status: OrganizerStatus
    summary: str
    threads: int = 0
    skipped: int = 0
    """The number of threads outside a git repository."""
    failed: int = 0
    insights: tuple[Insight, ...] = ()


def list_pending_threads(app: App, candidates: Sequence[IndexedThread], *, background: bool) -> list[IndexedThread]:
    """Return the `candidates` that belong to a project and have changed since they were last distilled."""
    signatures = {thread.id: _get_thread_signature(thread) for thread in candidates if thread.store}
    recorded = UsageDatabase(app.home).get_memos("thread", signatures, str)
    excluded_ids = {thread_id for thread_id, signature in recorded.items() if signature == signatures[thread_id]}
    if background:
        excluded_ids |= get_exhausted_items(app, signatures)
    return [thread for thread in candidates if thread.store and thread.id not in excluded_ids]


def run_distillation(
    model: ModelClient, caller: Caller, candidates: Sequence[IndexedThread], *, dry_run: bool = False
) -> DistillReply:
    pending_threads = list_pending_threads(model.app, candidates, background=model.is_background)
    skipped_count = sum(not thread.store for thread in candidates)
    new_insights: list[Insight] = []
    failures: list[str] = []
    distilled_count = 0
    status: OrganizerStatus = "done" if pending_threads else "empty"
    abort_message = ""
    for thread in pending_threads:
        initial_count = len(new_insights)
        try:
            model.report_progress("Distilling threads", distilled_count + len(failures), len(pending_threads))
            with lock_subject(model, thread.id), model.track_attempt(thread.id, _get_thread_signature(thread)):
                _distill_thread(model, thread, new_insights, dry_run)
            distilled_count += 1
        except AbortRunError as error:
            status = "stopped"
            abort_message = f" Stopped early. {error.message}"
            break
        except InvalidResponseError as error:
            failures.append(error.message)
        finally:
            added_count = len(new_insights) - initial_count
            if added_count and not dry_run:
                model.app.record_audit(caller, "distill", thread.store, thread=thread.id, entries=added_count)
    if pending_threads:
        verb = "Would add" if dry_run else "Added"
        summary = f"{verb} {format_count(len(new_insights), 'insight')} from {format_count(distilled_count, 'thread')}."
    else:
        summary = "There is nothing new to distill."
    if skipped_count:
        summary += f" Skipped {format_count(skipped_count, 'thread')} outside git."
    if failures:
        summary += f" {len(failures)} failed: {failures[0]}"
    return DistillReply(
        status=status,
        summary=summary + abort_message,
        threads=distilled_count,
        skipped=skipped_count,
        failed=len(failures),
        insights=tuple(new_insights),
    )


def _get_thread_signature(thread: IndexedThread) -> str:
    return f"{thread.message_count} {thread.ended_at}"


def _distill_thread(model: ModelClient, thread: IndexedThread, new_insights: list[Insight], dry_run: bool) -> None:
    """Distill the unsent messages of `thread`, and append the results to `new_insights`.

    A failed batch is retried by the next run, and does not stop the other batches.
    """
    app = model.app
    last_error = None
    assert thread.store
    writes.require_known_format(thread.store)
    stores = [thread.store, layout.get_global_store(app.home)]
    # Keyed by fingerprint, so that messages copied into a fork or a resumed thread are not sent again.
    messages = {str(message.fingerprint): message for message in threads.list_messages(app, thread.id)}
    prompts = [message for message in messages.values() if message.role == "user"]
    if prompts and all(prompt.automated for prompt in prompts):
        messages = {}
    sent_fingerprints = model.usage_database.get_memos("message", messages, bool)
    known_sentences = KnownSentenceIndex(_iter_memory_texts(app, stores))
    unsent_messages = [
        (message, filter_message_text(message, known_sentences))
        for fingerprint, message in messages.items()
        if fingerprint not in sent_fingerprints
    ]
    for batch in _split_into_batches(unsent_messages):
        try:
            _distill_batch(
                model, stores, thread, [(message, text) for message, text in batch if text], new_insights, dry_run
            )
        except InvalidResponseError as error:
            last_error = error
            continue
        if not dry_run:
            model.usage_database.set_memos("message", [str(message.fingerprint) for message, _ in batch], True)
    if last_error:
        raise last_error
    if not dry_run:
        model.usage_database.set_memos("thread", [thread.id], _get_thread_signature(thread))


def _iter_memory_texts(app: App, stores: list[Store]) -> Iterator[str]:
    """Yield the text of every entry in `stores` that an agent can have received, also in an older version."""
    for lane in layout.LANES:
        for item in app.catalog.list_entries(stores, lane):
            app.requests.yield_to_requests()
            yield item.entry.text


def _split_into_batches(messages: MessageBatch) -> Iterator[MessageBatch]:
    batch: MessageBatch = []
    batch_size = 0
    for message, text in messages:
        message_size = len(text) + 50
        if batch and batch_size + message_size > MAX_BATCH_CHARS:
            yield batch
            batch = []
            batch_size = 0
        batch.append((message, text))
        batch_size += message_size
    if batch:
        yield batch


def _distill_batch(
    model: ModelClient,
    stores: list[Store],
    thread: IndexedThread,
    batch: MessageBatch,
    new_insights: list[Insight],
    dry_run: bool,
) -> None:
    if not batch:
        return
    speakers = {"user": "developer", "assistant": "agent"}
    input_messages = [
        {"number": number, "speaker": speakers[message.role], "text": text}
        for number, (message, text) in enumerate(batch, 1)
    ]
    response = DISTILL_TASK.request_response(model, {"messages": input_messages})
    for candidate in response.insights[:_MAX_INSIGHTS_PER_CALL]:
        with suppress(InvalidResponseError):
            insight, message = insights.validate_insight(candidate, thread, batch)
            if not insights.is_duplicate_insight(model.app, stores, insight, message):
                if not dry_run:
                    insights.append_insight(model.app, stores[0], thread, insight, message)
                new_insights.append(insight)
