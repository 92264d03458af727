"""Shows failures of the language model and the embedding endpoint, which background work would otherwise hide."""

from collections.abc import Iterator

from coffer.llm.operations import list_endpoint_errors
from coffer.lsp import ui
from coffer.lsp.editor_session import EditorSession
from coffer.lsp.feature import Feature
from coffer.lsp.features.refresh import run_refresh_loop
from coffer.lsp.protocol import TreeNode

_POLL_INTERVAL_SECONDS = 5


def list_endpoint_error_nodes(session: EditorSession) -> Iterator[TreeNode]:
    for message in _list_error_messages(session):
        yield TreeNode(label=message, tooltip=message, icon="error", color="error")


async def run_endpoint_error_loop(session: EditorSession) -> None:
    """Show each error once in a message, because the sidebar may be closed and truncates a node to one line."""
    current_messages: list[str] = []
    reported_messages: set[str] = set()

    def show_new_errors(messages: list[str]) -> None:
        nonlocal current_messages
        for message in messages:
            if message not in reported_messages:
                reported_messages.add(message)
                ui.show_message(session, message)
        if messages != current_messages:
            current_messages = messages
            session.notify_memory_changed()

    await run_refresh_loop(session, _list_error_messages, show_new_errors, interval_seconds=_POLL_INTERVAL_SECONDS)


def _list_error_messages(session: EditorSession) -> list[str]:
    causes = list_endpoint_errors(session.app)
    return [f"{cause} Run `coffer doctor` for the command that fixes it." for cause in causes]


FEATURE = Feature(tree_roots=[list_endpoint_error_nodes], background_tasks=[run_endpoint_error_loop])
