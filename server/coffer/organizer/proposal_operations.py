"""Operations that list, accept and reject the notes that a model proposed as global rules."""

from typing import TYPE_CHECKING

from coffer.errors import ConflictError
from coffer.memory import text_validation
from coffer.memory.facts import FactReply, find_fact, to_fact_reply
from coffer.operation import Caller, Reply
from coffer.organizer import rule_proposals
from coffer.store import layout, rule_files, writes
from coffer.store.entries import Entry

if TYPE_CHECKING:
    from coffer.app import App


class ListProposalsReply(Reply, kw_only=True):
    proposals: list[FactReply]


class ProposalReply(Reply, kw_only=True):
    summary: str
    path: str
    note: str | None = None


def list_proposals(app: App, caller: Caller) -> ListProposalsReply:
    return ListProposalsReply(proposals=[*map(to_fact_reply, rule_proposals.list_pending_proposals(app))])


def accept_proposal(app: App, caller: Caller, *, id: str, text: str | None = None) -> ProposalReply:
    """Convert the proposal `id` to a global rule. `text`, if given, replaces its wording."""
    masking_notice = None
    if text is not None:
        text, masking_notice = text_validation.sanitize_text(text, "rule", app.config.settings.max_fact_chars)
    with writes.lock_for_writing(layout.get_global_store(app.home)) as store:
        rule_proposals.convert_note_to_rule(app, store, _get_pending_proposal(app, caller, id), text)
    app.record_audit(caller, "proposal-accept", store, id=id, rules=1)
    return ProposalReply(
        summary="It is now a rule in every project.",
        path=str(store.get_path(rule_files.MAIN_RULES_FILE)),
        note=masking_notice,
    )


def reject_proposal(app: App, caller: Caller, *, id: str) -> ProposalReply:
    """Keep the proposal `id` as a fact. It is not proposed again."""
    with writes.lock_for_writing(layout.get_global_store(app.home)) as store:
        proposal = _get_pending_proposal(app, caller, id)
        rule_proposals.set_proposal_state(store, proposal, "declined", app.clock())
    app.record_audit(caller, "proposal-reject", store, id=id)
    return ProposalReply(
        summary="It stays a fact, and won't be proposed again.", path=str(store.get_path(proposal.file))
    )


def _get_pending_proposal(app: App, caller: Caller, proposal_id: str) -> Entry:
    entry = find_fact(app, caller, proposal_id, "global").entry
    if not rule_proposals.is_pending_proposal(entry):
        raise ConflictError(f"{proposal_id} is not proposed as a rule. `coffer memory proposals` lists those that are.")
    return entry
