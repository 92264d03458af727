"""The state of one editor connection: workspace directories, open documents and client capabilities."""

import asyncio
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple
from urllib.parse import unquote

from lsprotocol import converters, types
from pygls.lsp.server import LanguageServer
from pygls.protocol import LanguageServerProtocol, lsp_method

from coffer import __version__
from coffer.app import App
from coffer.errors import CofferError
from coffer.lsp import uris
from coffer.lsp.client_support import ClientSupport, parse_client_support
from coffer.lsp.page import ViewPage
from coffer.lsp.positions import LineIndex
from coffer.lsp.uris import ViewUri
from coffer.operation import Caller, ProgressCallback, ignore_progress, validate_arguments
from coffer.projects import resolver
from coffer.projects.resolver import Project
from coffer.store import file_content, layout
from coffer.store.layout import Store

if TYPE_CHECKING:
    from coffer.lsp.feature import Feature

# The converter compiles a hook for each type on first use, so all sessions share one.
CONVERTER = converters.get_converter()

_project_cache: ContextVar[dict[Store, Project]] = ContextVar("projects")


class TextUpdate(NamedTuple):
    """The time at which the client last sent a document's text, and whether it came in `didChange`."""

    timestamp: float
    is_edit: bool


class _Protocol(LanguageServerProtocol):
    def notify(self, method: str, params: Any | None = None) -> None:
        """Send a notification, unless the session is shut down: canceled handlers must not report progress."""
        if not self._shutdown:
            super().notify(method, params)

    @lsp_method(types.INITIALIZE)
    def lsp_initialize(self, params: types.InitializeParams) -> Generator[Any, Any, types.InitializeResult]:
        """Advertise virtual documents, which pygls omits, and `CodeActionOptions` only to clients with literals."""
        result: types.InitializeResult = yield from super().lsp_initialize(params)
        assert result.capabilities.workspace and isinstance(self._server, EditorSession)
        self._server.is_initialized = True
        if self._server.client.has_virtual_documents:
            result.capabilities.workspace.text_document_content = types.TextDocumentContentOptions(["coffer"])
        if self._server.client.has_action_literals:
            kinds = [types.CodeActionKind.QuickFix, types.CodeActionKind.Refactor]
            result.capabilities.code_action_provider = types.CodeActionOptions(kinds)
        return result


class EditorSession(LanguageServer):
    """One client's server. Only the event loop assigns its state; other threads read it and return results."""

    def __init__(self, app: App, features: Feature) -> None:
        # Full text synchronization lets the relay restore a document in a new daemon from the last message alone.
        super().__init__(
            "coffer",
            __version__,
            types.TextDocumentSyncKind.Full,
            protocol_cls=_Protocol,
            converter_factory=lambda: CONVERTER,
        )
        self.app = app
        self.features = features
        self.loop = asyncio.get_running_loop()
        self.last_activity_time = time.monotonic()
        """The monotonic time of the user's last action in this editor."""
        self.tasks: dict[asyncio.Task[Any], object] = {}
        """The running handlers, mapped to their request ids."""
        self.pages: dict[ViewUri, ViewPage] = {}
        """The last page that was sent for each open view."""
        self.projects_by_uri: dict[str, Project | None] = {}
        """The project of each open file. It is refreshed in the background, because hover cannot wait for git."""
        self.sidebar_filters: dict[str, ViewUri] = {}
        """The filtered view of the sidebar's timeline, by store name."""
        self.counted_views: set[ViewUri] = set()
        """The views that have been rendered since the user last opened them."""
        self.text_updates: dict[str, TextUpdate] = {}
        """The last text update of each open document, by URI."""
        self.is_initialized = False
        self.is_shut_down = False
        self.memory_change_events: list[asyncio.Event] = []
        self.document_change_events: list[asyncio.Event] = []

    def report_server_error(self, error: Exception, source: object) -> None:
        """Suppress pygls's pop-up: a request's error is in its response, and other errors need no message."""

    @cached_property
    def client(self) -> ClientSupport:
        """The capabilities that the client declared in `initialize`."""
        return parse_client_support(self.client_capabilities)

    def mark_viewed(self, view: ViewUri) -> bool:
        """Record that `view` was rendered, and return whether it is the first time since it was opened. Thread-safe."""
        is_first = view not in self.counted_views
        self.loop.call_soon_threadsafe(self.counted_views.add, view)
        return is_first

    @cached_property
    def experimental_capabilities(self) -> set[str]:
        """The flags that Coffer's plug-ins enable in `capabilities.experimental.coffer`."""
        experimental = self.client_capabilities.experimental
        flags = experimental.get("coffer") if isinstance(experimental, dict) else None
        if not isinstance(flags, dict):
            return set()
        return {name for name, is_enabled in flags.items() if is_enabled}

    def notify_memory_changed(self) -> None:
        """Wake this session's refresh loops. Thread-safe."""
        for event in self.memory_change_events:
            self.loop.call_soon_threadsafe(event.set)

    def list_workspace_directories(self) -> list[Path]:
        workspace_folders = [*self.workspace.folders.values()]
        return [path for entry in workspace_folders if (path := uris.parse_file_uri(entry.uri))]

    def list_projects(self) -> list[Project]:
        projects_by_store = _project_cache.get({})
        if not projects_by_store:
            for directory in self.list_workspace_directories():
                if project := self.resolve_project(directory):
                    projects_by_store.setdefault(project.store, project)
        return [*projects_by_store.values()]

    def resolve_project(self, directory: Path) -> Project | None:
        with suppress(CofferError):  # `doctor` reports a broken repository.
            return resolver.resolve_directory(self.app.home, directory)
        return None

    def find_project_for_uri(self, uri: str, *, bypass_cache: bool = False) -> Project | None:
        """Return the project that contains the source file at `uri`."""
        if not bypass_cache and uri in self.projects_by_uri:
            return self.projects_by_uri[uri]
        path = uris.parse_file_uri(uri)
        return self.resolve_project(next(filter(Path.is_dir, path.parents), path)) if path else None

    def list_stores(self) -> list[Store]:
        """Return the stores of the open projects, followed by the global store."""
        return [*(project.store for project in self.list_projects()), layout.get_global_store(self.app.home)]

    def find_project_for_store(self, store: Store) -> Project | None:
        return next((project for project in self.list_projects() if project.store == store), None)

    def create_caller(
        self, project: Project | None = None, report_progress: ProgressCallback = ignore_progress
    ) -> Caller:
        cwd = project.repo.checkout if project else next(iter(self.list_workspace_directories()), None)
        return Caller("user", "editor", str(cwd) if cwd else None, report_progress=report_progress)

    async def run_in_thread[**P, T](
        self, function: Callable[Concatenate[EditorSession, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `function(session, ...)` off the event loop."""
        return await self.app.run_operation(lambda _: self.run_with_project_cache(function, *args, **kwargs))

    def run_with_project_cache[**P, T](
        self, function: Callable[Concatenate[EditorSession, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `function(session, ...)`, resolving the session's projects with git at most once."""
        with _project_cache.set({}):
            return function(self, *args, **kwargs)

    async def call_operation[T](
        self, operation: Callable[..., T], caller: Caller | None = None, /, **arguments: Any
    ) -> T:
        return await self.app.run_operation(
            operation, caller or self.create_caller(), **validate_arguments(operation, arguments)
        )

    def list_open_uris(self) -> list[str]:
        return [document.uri for document in [*self.workspace.text_documents.values()]]

    def get_open_text(self, uri: str) -> str | None:
        """Return the editor's text of `uri`, including unsaved changes, or `None` if it is not open."""
        document = self.workspace.text_documents.get(unquote(uri))
        return document.source if document else None

    def create_line_index(self, text: str | None) -> LineIndex:
        return LineIndex(text or "", self.workspace.position_encoding or "utf-16")

    def load_file_lines(self, store: Store, name: str) -> LineIndex:
        return self.create_line_index(file_content.load_content(store, name).text)
