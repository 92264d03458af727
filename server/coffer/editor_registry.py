"""The connected editors, as the layers below the language server see them."""

from pathlib import Path
from typing import Protocol

from coffer.store.layout import Store


class Editor(Protocol):
    """Each member may be called on any thread."""

    @property
    def last_used(self) -> float:
        """When the user last used the editor, by the monotonic clock."""

    def has_project(self, store: Store) -> bool: ...

    def has_directory(self, directory: Path) -> bool:
        """Return whether `directory` is in a workspace folder."""

    def show_uri(self, uri: str) -> bool:
        """Show `uri`, and return whether the editor did. It blocks, so do not call it on the event loop."""

    def refresh(self) -> None:
        """Schedule an update of everything that the editor shows."""


class EditorRegistry:
    def __init__(self) -> None:
        self.connected: set[Editor] = set()

    def refresh_all(self) -> None:
        for editor in self.connected.copy():
            editor.refresh()

    def find_editor(self, stores: list[Store], directory: Path | None) -> Editor | None:
        """Return the most recently used editor with the first open one of `stores`, or else with `directory`."""
        editors = sorted(self.connected.copy(), key=lambda editor: editor.last_used, reverse=True)
        if editor := next((editor for store in stores for editor in editors if editor.has_project(store)), None):
            return editor
        return next((editor for editor in editors if directory and editor.has_directory(directory)), None)
