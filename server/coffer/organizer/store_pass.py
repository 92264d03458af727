"""Runs one organize pass over a store: first each inbox note, then each oversized rules file."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from coffer import scheduler
from coffer.llm.model_client import ModelClient
from coffer.llm.responses import AbortRunError, InvalidResponseError
from coffer.memory import topic_index
from coffer.operation import Caller, Reply
from coffer.organizer import inbox, rule_split
from coffer.organizer.inbox import NoteResult
from coffer.store import writes
from coffer.store.layout import Store
from coffer.text import format_count

type OrganizerStatus = Literal["done", "stopped", "empty", "no_model", "unchanged"]

_subject_locks: defaultdict[object, threading.Lock] = defaultdict(threading.Lock)


class OrganizeReply(Reply, kw_only=True, omit_defaults=False):
    status: OrganizerStatus
    summary: str
    store: str
    organized: int = 0
    merged: int = 0
    created: int = 0
    rules: int = 0
    proposed: int = 0
    skipped: int = 0
    rules_split: int = 0
    notes: tuple[NoteResult, ...] = ()


@contextmanager
def lock_subject(model: ModelClient, subject: object) -> Iterator[None]:
    """Serialize runs on `subject`, a store or a thread id, so that no item is sent twice.

    Writes to the store don't take this lock.
    """
    lock = _subject_locks[subject]
    while not lock.acquire(timeout=0.25):
        model.report_progress("Waiting for another run", 0, 0)
    try:
        yield
    finally:
        lock.release()


def run_organize_pass(model: ModelClient, caller: Caller, store: Store, *, dry_run: bool = False) -> OrganizeReply:
    app = model.app
    results: list[NoteResult] = []
    split_files: list[str] = []
    messages: list[str] = []
    status: OrganizerStatus = "done"
    try:
        with lock_subject(model, store):
            notes = inbox.list_pending_notes(app, store)
            if not notes and not rule_split.list_oversized_rule_files(app, store):
                return OrganizeReply(status="empty", summary="The inbox has nothing to organize.", store=store.name)
            writes.require_known_format(store)
            exhausted_files = inbox.get_exhausted_note_files(app, store, notes) if model.is_background else set()
            for index, note in enumerate(notes):
                model.report_progress("Organizing notes", index, len(notes))
                if note.file not in exhausted_files and store.get_path(note.file).exists():
                    with _throttle_writes(model):
                        results.append(inbox.organize_note(model, store, note, dry_run=dry_run))
            if not dry_run:
                _split_oversized_rule_files(model, store, split_files, messages)
    except AbortRunError as error:
        status = "stopped"
        messages.append(f"Stopped early. {error.message}")
    finally:
        counts = Counter[str](note.outcome for note in results)
        if not dry_run and (split_files or len(results) > counts["skipped"]):
            topic_index.rebuild_topic_index(app, store)
            app.record_audit(caller, "organize", store, **counts, rules_split=len(split_files))
    organized_count = counts["merged"] + counts["created"] + counts["rule"]
    return OrganizeReply(
        status=status,
        summary=" ".join([_format_summary(organized_count, counts, split_files, dry_run), *messages]),
        store=store.name,
        organized=organized_count,
        merged=counts["merged"],
        created=counts["created"],
        rules=counts["rule"],
        proposed=counts["proposed"],
        skipped=counts["skipped"],
        rules_split=len(split_files),
        notes=tuple(results),
    )


@contextmanager
def _throttle_writes(model: ModelClient) -> Iterator[None]:
    """Time the wrapped write, excluding the requests of `model`, and then yield to recalls in proportion."""
    start_time = time.monotonic()
    initial_request_seconds = model.request_seconds
    yield
    elapsed_seconds = time.monotonic() - start_time
    busy_seconds = elapsed_seconds - (model.request_seconds - initial_request_seconds)
    scheduler.yield_to_recalls(
        model.app, model.check_cancellation, elapsed_seconds=elapsed_seconds, busy_seconds=busy_seconds
    )


def _split_oversized_rule_files(model: ModelClient, store: Store, split_files: list[str], messages: list[str]) -> None:
    skipped_files = set[str]()
    while pending_files := set(rule_split.list_oversized_rule_files(model.app, store)) - skipped_files:
        name = min(pending_files)
        model.report_progress("Splitting rules", len(split_files), 0)
        try:
            if rule_split.split_rule_file(model, store, name):
                split_files.append(name)
                continue
        except InvalidResponseError as error:
            messages.append(f"{name} was not split. {error.message}")
        skipped_files.add(name)


def _format_summary(organized_count: int, counts: Counter[str], split_files: list[str], dry_run: bool) -> str:
    outcome_labels = {
        "merged": f"{counts['merged']} merged",
        "created": format_count(counts["created"], "new topic"),
        "rule": format_count(counts["rule"], "rule"),
    }
    breakdown = ", ".join(label for outcome, label in outcome_labels.items() if counts[outcome])
    verb = "Would organize" if dry_run else "Organized"
    suffix = f" ({breakdown})" if breakdown else ""
    parts = [f"{verb} {format_count(organized_count, 'note')}{suffix}."]
    if counts["skipped"]:
        parts.append(f"Skipped {counts['skipped']}, left in the inbox.")
    if counts["proposed"]:
        parts.append(f"Proposed {format_count(counts['proposed'], 'global rule')}: see `coffer memory proposals`.")
    if split_files:
        parts.append(f"Split {', '.join(dict.fromkeys(split_files))} by subject.")
    return " ".join(parts)
