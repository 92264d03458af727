"""The organize, reorg and distill commands, and the review of proposed global rules."""

from collections.abc import Iterator

from coffer.errors import NotFoundError
from coffer.lsp import documents, open_files, progress, rendering, ui, uris
from coffer.lsp.documents import MemoryFile
from coffer.lsp.editor_session import EditorSession
from coffer.lsp.feature import Feature
from coffer.lsp.protocol import CommandArgument, EditorCommand, PickItem, TreeNode, create_command
from coffer.memory.catalog import StoredEntry
from coffer.organizer import proposal_operations
from coffer.organizer.operations import distill_threads, organize_inbox, reorganize_topics
from coffer.organizer.rule_proposals import is_pending_proposal, list_pending_proposals
from coffer.store.layout import Store


async def handle_organize_command(session: EditorSession, argument: CommandArgument) -> object:
    caller, store, name = await ui.select_destination(session, argument)
    reply = await progress.run_with_progress(session, f"Organizing {name}", organize_inbox, caller, store=store)
    ui.show_message(session, reply.summary)
    return reply


async def handle_reorg_command(session: EditorSession, argument: CommandArgument) -> object:
    caller, store, name = await ui.select_destination(session, argument)
    reply = await progress.run_with_progress(session, f"Reorganizing {name}", reorganize_topics, caller, store=store)
    ui.show_message(session, reply.summary)
    return reply


async def handle_distill_command(session: EditorSession, argument: CommandArgument) -> object:
    """Distill the thread of `argument.id` or of the open view, or else the new messages of a project's threads."""
    view = uris.parse_view_uri(session.app.home, argument.uri or "")
    thread_id = argument.id
    if not thread_id and view and view.namespace == "threads":
        thread_id = view.name
    if thread_id:
        reply = await progress.run_with_progress(
            session,
            "Distilling the thread",
            distill_threads,
            session.create_caller(),
            thread=thread_id,
        )
    else:
        caller, store, name = await ui.select_destination(session, argument)
        project = None if store in (".", "global") else store
        reply = await progress.run_with_progress(
            session, f"Distilling {name}", distill_threads, caller, project=project
        )
    ui.show_message(session, reply.summary)
    return reply


async def handle_cancel_command(session: EditorSession, _argument: CommandArgument) -> None:
    if not progress.cancel_all_operations(session):
        ui.show_status(session, "Nothing is running.")


def get_organizer_commands(_session: EditorSession, subject: object) -> Iterator[EditorCommand]:
    if isinstance(subject, Store):
        yield create_command("Organize the inbox", "organize", store=subject.name)
        yield create_command("Reorganize the topics", "reorg", store=subject.name)
    elif isinstance(subject, StoredEntry) and subject.store.scope == "global" and is_pending_proposal(subject.entry):
        yield create_command("Accept as a rule for every project…", "accept-rule", id=str(subject.path))
        yield create_command("Keep it as a fact", "decline-rule", id=str(subject.path))


def get_proposal_lenses(session: EditorSession, file: MemoryFile) -> Iterator[tuple[int, EditorCommand]]:
    for stored_entry in session.app.catalog.list_file_entries(*file)[:1]:
        yield from ((stored_entry.entry.line - 1, command) for command in get_organizer_commands(session, stored_entry))


def list_proposal_roots(session: EditorSession) -> Iterator[TreeNode]:
    if count := len(list_pending_proposals(session.app)):
        yield TreeNode(
            id="proposals", label="Proposed rules", description=str(count), icon="law", color="info", children="open"
        )


def list_proposal_nodes(session: EditorSession) -> list[TreeNode]:
    return [rendering.create_entry_node(session, proposal) for proposal in list_pending_proposals(session.app)]


async def handle_accept_rule_command(
    session: EditorSession, argument: CommandArgument
) -> proposal_operations.ProposalReply:
    proposal = await _select_proposal(session, argument, "Accept as a global rule")
    proposal = await session.run_in_thread(open_files.get_edited_entry, proposal)
    text = await ui.prompt_text_edit(session, "The rule, as every agent will get it", proposal.entry.text)
    await open_files.save_files(session, [proposal.path])
    reply = await session.call_operation(
        proposal_operations.accept_proposal, id=str(proposal.path), text=None if text == proposal.entry.text else text
    )
    ui.show_status(session, reply.summary, reply.note)
    await open_files.redirect_open_tabs(session, proposal.path, reply.path)
    return reply


async def handle_decline_rule_command(
    session: EditorSession, argument: CommandArgument
) -> proposal_operations.ProposalReply:
    proposal = await _select_proposal(session, argument, "Keep as a fact")
    await open_files.save_files(session, [proposal.path])
    reply = await session.call_operation(proposal_operations.reject_proposal, id=str(proposal.path))
    ui.show_status(session, reply.summary)
    return reply


async def _select_proposal(session: EditorSession, argument: CommandArgument, prompt: str) -> StoredEntry:
    """Return the proposal of `argument.id`, else the one under the cursor, else one that the user picks."""
    proposals = await session.app.run_operation(list_pending_proposals)
    subject = await session.run_in_thread(
        documents.find_subject_at_line, argument.uri or "", argument.selection.start.line
    )
    path = argument.id
    if not path and isinstance(subject, StoredEntry):
        path = str(subject.path)
    for proposal in proposals:
        if str(proposal.path) == path:
            return proposal
    if argument.id:
        raise NotFoundError(f"{argument.id} is no longer proposed as a rule.")
    options = [(PickItem(label=proposal.entry.text, icon="law"), proposal) for proposal in proposals]
    return await ui.pick_option(session, prompt, options, "No rule is proposed.")


FEATURE = Feature(
    commands={
        "organize": handle_organize_command,
        "reorg": handle_reorg_command,
        "distill": handle_distill_command,
        "cancel": handle_cancel_command,
        "accept-rule": handle_accept_rule_command,
        "decline-rule": handle_decline_rule_command,
    },
    tree_roots=[list_proposal_roots],
    tree_branches={"proposals": list_proposal_nodes},
    command_providers=[get_organizer_commands],
    lens_providers=[get_proposal_lenses],
)
