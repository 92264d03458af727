"""The tools that search and open transcript messages."""

from coffer.app import App
from coffer.memory.recall import TopK
from coffer.operation import Caller
from coffer.teleport import operations
from coffer.teleport.operations import TeleportReply
from coffer.transcripts.operations import SearchMessagesReply, search_transcripts


def search_messages(
    app: App, caller: Caller, *, query: str, top_k: TopK = 5, all_projects: bool = False
) -> SearchMessagesReply:
    """Search what the user and their agents said in this project's earlier conversations."""
    return search_transcripts(app, caller, query=query, top_k=top_k, all_projects=all_projects)


def teleport_to_message(app: App, caller: Caller, *, thread_id: str, message_id: str) -> TeleportReply:
    """Show a message in the user's editor, and get it with the messages around it."""
    return operations.teleport_to_message(app, caller, thread_id=thread_id, message_id=message_id)
