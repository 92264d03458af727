"""Adapts an `EditorSession` for the layers below the language server."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from coffer.lsp import ui
from coffer.lsp.editor_session import EditorSession
from coffer.store.layout import Store


@dataclass(frozen=True)
class EditorAdapter:
    """Implements the `Editor` protocol."""

    session: EditorSession

    @property
    def last_used(self) -> float:
        return self.session.last_activity_time

    def has_project(self, store: Store) -> bool:
        return self.session.find_project_for_store(store) is not None

    def has_directory(self, directory: Path) -> bool:
        return any(map(directory.is_relative_to, self.session.list_workspace_directories()))

    def show_uri(self, uri: str) -> bool:
        return asyncio.run_coroutine_threadsafe(ui.show_document(self.session, uri), self.session.loop).result()

    def refresh(self) -> None:
        self.session.notify_memory_changed()
