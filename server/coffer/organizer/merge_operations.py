"""Operations that find stores of the same project, and merge one store into another."""

from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from coffer.errors import CofferError, InvalidArgumentError, NotFoundError, to_coffer_error
from coffer.llm import llm_settings
from coffer.llm.model_client import ModelClient
from coffer.llm.responses import AbortRunError, InvalidResponseError
from coffer.memory import topic_index
from coffer.operation import Caller, Reply
from coffer.organizer import duplicate_stores
from coffer.organizer.duplicate_stores import MergeProposal
from coffer.organizer.operations import reorganize_topics
from coffer.organizer.store_pass import OrganizerStatus
from coffer.projects import access, resolver, store_merge
from coffer.store.layout import Store
from coffer.text import format_count

if TYPE_CHECKING:
    from coffer.app import App


class MergeScanReply(Reply, kw_only=True):
    engine: Literal["ok", "no_model", "stopped"]
    proposals: list[MergeProposal]
    judged: int
    skipped: int
    truncated: bool
    summary: str


class MergeStoresReply(Reply, kw_only=True):
    source: str
    target: str
    files: int
    reorg_status: OrganizerStatus | Literal["skipped", "failed"]
    summary: str


def scan_duplicate_stores(app: App, caller: Caller) -> MergeScanReply:
    """Propose merges of stores that share a remote, and of similar stores that the model classifies as one project."""
    with suppress(CofferError):
        access.find_project(app, caller)  # Registers the checkout of a store that another program wrote.
    proposals, pairs, is_truncated = duplicate_stores.find_merge_candidates(app)
    judged_count = skipped_count = 0
    engine: Literal["ok", "no_model", "stopped"] = "no_model"
    detail = f" Only remotes were compared. To have a model compare the rest: {llm_settings.SET_MODEL_COMMAND}"
    if model_settings := llm_settings.get_model_settings(app):
        engine = "ok"
        detail = ""
        if is_truncated:
            detail = f" Only the {duplicate_stores.MAX_JUDGED_PAIRS} most similar pairs were judged."
        with ModelClient(app, model_settings, caller.report_progress) as model:
            for pair in pairs:
                try:
                    model.report_progress("Comparing stores", judged_count + skipped_count, len(pairs))
                    if proposal := duplicate_stores.judge_store_pair(model, pair):
                        proposals.append(proposal)
                    judged_count += 1
                except InvalidResponseError:
                    skipped_count += 1
                except AbortRunError as error:
                    engine = "stopped"
                    detail = f" Stopped early. {error.message}"
                    break
    proposals.sort(key=lambda proposal: ("certain", "high", "medium", "low").index(proposal.confidence))
    summary = f"Found {format_count(len(proposals), 'pair')} of stores to merge."
    if skipped_count:
        summary += f" Skipped {format_count(skipped_count, 'pair')} after an invalid response."
    return MergeScanReply(
        engine=engine,
        proposals=proposals,
        judged=judged_count,
        skipped=skipped_count,
        truncated=is_truncated,
        summary=summary + detail,
    )


def merge_stores(app: App, caller: Caller, *, source: str, target: str, organize: bool = True) -> MergeStoresReply:
    """Move all files of `source` into `target`, and then reorganize `target` if `organize` is true."""
    target_store = access.find_store_by_name(app, caller, target)
    source_store = _resolve_source_store(app, caller, source, target_store)
    if "global" in (source_store.scope, target_store.scope):
        raise InvalidArgumentError("The global store can't be merged, or merged into.", code="MERGE_REFUSED")
    if source_store == target_store:
        raise InvalidArgumentError(f"{source} and {target} are one store, {target_store.name}.", code="MERGE_REFUSED")
    if not source_store.root.is_dir():
        raise InvalidArgumentError("This project has no store yet, so there is nothing to merge.", code="MERGE_REFUSED")
    with access.lock_writable_store(app, caller, None, None if target == "." else target):
        pass  # Locking creates the store of a project that has none yet.
    file_count = store_merge.merge_into_store(source_store, target_store, now=app.clock())
    project = access.find_project(app, caller)
    if project and project.store == target_store:
        resolver.register_checkout(project)
    app.record_audit(caller, "merge", target_store, source=source_store.name, files=file_count)
    if app.catalog.list_topics(target_store):
        topic_index.rebuild_topic_index(app, target_store)
    status, reorg_summary = _reorganize_after_merge(app, caller, target_store) if organize else ("skipped", "")
    summary = f"Merged {format_count(file_count, 'file')} of {source_store.name} into {target_store.name}."
    summary = f"{summary} {reorg_summary}".strip()
    return MergeStoresReply(
        source=source_store.name, target=target_store.name, files=file_count, reorg_status=status, summary=summary
    )


def _resolve_source_store(app: App, caller: Caller, name: str, target: Store) -> Store:
    """Return the store `name`, or the source of an interrupted merge into `target`.

    After an interrupted merge, the source's names resolve to `target`, or temporarily to no store.
    """
    interrupted_sources = [
        store for store in store_merge.list_interrupted_merges(app.home) if store.resolve_redirects() == target
    ]
    try:
        resolved_store = access.find_store_by_name(app, caller, name)
    except NotFoundError:
        matching_sources = [store for store in interrupted_sources if name == access.get_display_name(store)]
        if not matching_sources:
            raise
        return matching_sources[0]
    return interrupted_sources[0] if interrupted_sources and resolved_store == target else resolved_store


def _reorganize_after_merge(
    app: App, caller: Caller, store: Store
) -> tuple[OrganizerStatus | Literal["skipped", "failed"], str]:
    try:
        reply = reorganize_topics(app, caller, store=store.name)
    except Exception as error:
        return "failed", f"The reorg failed: {to_coffer_error(error).message}"
    if reply.status == "stopped":
        return "failed", f"The reorg failed: {reply.summary}"
    return reply.status, reply.summary if reply.status == "done" else ""
