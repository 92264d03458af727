"""Operations that run the model on a store: organize, reorg and distill."""

from typing import TYPE_CHECKING

from coffer.agents import registry
from coffer.errors import InvalidArgumentError
from coffer.llm import llm_settings
from coffer.llm.model_client import ModelClient
from coffer.operation import Caller
from coffer.organizer import distiller, reorg_loop, store_pass
from coffer.organizer.distiller import DistillReply
from coffer.organizer.reorg_loop import ReorgReply
from coffer.organizer.store_pass import OrganizeReply
from coffer.projects import access
from coffer.transcripts import partitions, threads

if TYPE_CHECKING:
    from coffer.app import App


def organize_inbox(app: App, caller: Caller, *, store: str | None = None, dry_run: bool = False) -> OrganizeReply:
    """Move each inbox note of `store` into a topic or the rules, and split oversized rules files."""
    target = access.resolve_store(app, caller, None, store)
    if not (model_settings := llm_settings.get_model_settings(app)):
        return OrganizeReply(status="no_model", summary=llm_settings.NO_MODEL_MESSAGE, store=target.name)
    with ModelClient(app, model_settings, caller.report_progress) as model:
        return store_pass.run_organize_pass(model, caller, target, dry_run=dry_run)


def reorganize_topics(app: App, caller: Caller, *, store: str | None = None, force: bool = False) -> ReorgReply:
    """Merge and split the topics of `store`, and promote journal patterns.

    `force` runs the reorg even if nothing has changed since the last one.
    """
    target = access.resolve_store(app, caller, None, store)
    if not (model_settings := llm_settings.get_model_settings(app)):
        return ReorgReply(status="no_model", summary=llm_settings.NO_MODEL_MESSAGE, store=target.name)
    with ModelClient(app, model_settings, caller.report_progress) as model:
        return reorg_loop.run_reorg(model, caller, target, force=force)


def distill_threads(
    app: App,
    caller: Caller,
    *,
    agent: str | None = None,
    project: str | None = None,
    thread: str | None = None,
    dry_run: bool = False,
) -> DistillReply:
    """Append to the journal the insights of `thread`, or of each changed thread in `project`.

    `project` defaults to the caller's project.
    """
    if agent:
        agent = registry.validate_agent_name(agent)
    if not (model_settings := llm_settings.get_model_settings(app)):
        return DistillReply(status="no_model", summary=llm_settings.NO_MODEL_MESSAGE)
    if not (thread or project or caller.cwd):
        raise InvalidArgumentError("Specify a `project` or a `thread`.", code="NO_PROJECT")
    transcript_index = app.transcript_index
    transcript_index.index_pending(caller.report_progress)
    partition = None
    if project:
        partition = partitions.find_partition_by_name(app, caller, project)
    elif not thread:
        partition = transcript_index.resolve_caller_partition(caller.cwd or "")
    candidates = [threads.get_thread(app, thread)] if thread else threads.list_indexed_threads(app)
    candidates = [
        candidate
        for candidate in candidates
        if agent in (None, candidate.agent) and partition in (None, candidate.partition)
    ]
    if thread and not candidates:
        raise InvalidArgumentError(f"The thread {thread!r} is another agent's, or another project's.")
    candidates.sort(key=lambda candidate: candidate.started_at)
    with ModelClient(app, model_settings, caller.report_progress) as model:
        return distiller.run_distillation(model, caller, candidates, dry_run=dry_run)
