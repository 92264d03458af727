"""Tracks document events, and runs the loops that refresh a session when memory changes."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from lsprotocol import types

from coffer.errors import to_coffer_error
from coffer.lsp import documents, uris
from coffer.lsp.editor_adapter import EditorAdapter
from coffer.lsp.editor_session import EditorSession, TextUpdate
from coffer.lsp.feature import Feature
from coffer.projects.resolver import Project
from coffer.store.layout import Store
from coffer.text import truncate_line

_log = logging.getLogger(__name__)

_DEBOUNCE_SECONDS = 0.05
_SLEEP_TO_WORK_RATIO = 9
"""A refresh loop sleeps this multiple of its CPU time, which leaves most of the CPU to a burst of writes."""


class _FailureLog:
    """Logs one line for a failure, and none while the same failure repeats at each refresh."""

    def __init__(self) -> None:
        self.messages: dict[str, str] = {}

    def log_new_failures(self, failures: dict[str, Exception]) -> None:
        for name, failure in failures.items():
            if self.messages.get(name) != str(failure):
                _log.warning(
                    "editor refresh failed in %s: %s", name, truncate_line(to_coffer_error(failure).message, 500)
                )
        self.messages = {name: str(failure) for name, failure in failures.items()}


async def on_initialized(session: EditorSession, _params: object) -> None:
    editors = session.app.editors.connected
    editor = EditorAdapter(session)
    if editor in editors:
        return
    editors.add(editor)
    try:
        await asyncio.gather(*(run_task(session) for run_task in session.features.background_tasks))
    finally:
        editors.discard(editor)


async def handle_ping(_session: EditorSession, _params: object) -> None:
    """Respond with null, so that a client can check that the daemon is responsive."""


async def on_focus(session: EditorSession, _params: object) -> None:
    session.last_activity_time = time.monotonic()
    session.notify_memory_changed()


async def on_document_changed(
    session: EditorSession,
    params: types.DidOpenTextDocumentParams | types.DidChangeTextDocumentParams | types.DidCloseTextDocumentParams,
) -> None:
    uri = params.text_document.uri
    if session.get_open_text(uri) is None:
        session.text_updates.pop(uri, None)
    else:
        session.text_updates[uri] = TextUpdate(time.time(), isinstance(params, types.DidChangeTextDocumentParams))
    if not uris.parse_view_uri(session.app.home, uri):  # A change to a view comes from the server.
        session.last_activity_time = time.monotonic()
    if uri not in session.projects_by_uri or session.get_open_text(uri) is None:
        for event in session.document_change_events:
            event.set()


async def run_refresh_loop[T](
    session: EditorSession,
    compute: Callable[[EditorSession], T],
    apply_result: Callable[[T], object],
    *,
    interval_seconds: float,
    wake_on_document_change: bool = False,
) -> None:
    """Run `compute` on a thread, and pass its result to `apply_result` on the event loop.

    This runs immediately, after each memory change, and after `interval_seconds` without a change.
    """
    wake_event = asyncio.Event()
    session.memory_change_events.append(wake_event)
    if wake_on_document_change:
        session.document_change_events.append(wake_event)

    def compute_timed() -> tuple[T, float]:
        session.app.requests.yield_to_requests()
        start_time = time.thread_time()
        return session.run_with_project_cache(compute), time.thread_time() - start_time

    failure_log = _FailureLog()
    while True:
        wake_event.clear()
        cpu_seconds = 0.0
        try:
            result, cpu_seconds = await asyncio.to_thread(compute_timed)
            apply_result(result)
            failure_log.log_new_failures({})
        except Exception as failure:
            failure_log.log_new_failures({compute.__name__: failure})
        await asyncio.sleep(min(cpu_seconds * _SLEEP_TO_WORK_RATIO, 2))
        with suppress(TimeoutError):
            await asyncio.wait_for(wake_event.wait(), interval_seconds)
        await asyncio.sleep(_DEBOUNCE_SECONDS)


async def run_project_refresh_loop(session: EditorSession) -> None:
    """Re-resolve the projects: a repository may be created, gain a remote or be merged while its files are open."""
    previous_stores = None

    def resolve_projects(session: EditorSession) -> tuple[dict[str, Project | None], list[Store]]:
        source_uris = [uri for uri in session.list_open_uris() if documents.is_source_file(session, uri)]
        uris_by_directory = {uri.rpartition("/")[0]: uri for uri in source_uris}
        projects_by_directory = {
            directory: session.find_project_for_uri(uri, bypass_cache=True)
            for directory, uri in uris_by_directory.items()
        }
        return {uri: projects_by_directory[uri.rpartition("/")[0]] for uri in source_uris}, session.list_stores()

    def update_projects(result: tuple[dict[str, Project | None], list[Store]]) -> None:
        nonlocal previous_stores
        session.projects_by_uri, stores = result
        if previous_stores not in (None, stores):
            session.notify_memory_changed()
        previous_stores = stores

    await run_refresh_loop(session, resolve_projects, update_projects, interval_seconds=3, wake_on_document_change=True)


async def run_view_refresh_loop(session: EditorSession) -> None:
    failure_log = _FailureLog()

    def send_refresh_requests(result: tuple[list[str], dict[str, Exception]]) -> None:
        stale_uris, failures = result
        failure_log.log_new_failures(failures)
        open_views = {uris.parse_view_uri(session.app.home, uri) for uri in session.list_open_uris()}
        session.pages = {view: page for view, page in session.pages.items() if view in open_views}
        for uri in stale_uris:
            session.workspace_text_document_content_refresh(types.TextDocumentContentRefreshParams(uri))
        if "prompts" in session.experimental_capabilities:
            session.protocol.notify("coffer/changed", {})
        if session.client.has_code_lens_refresh:
            session.workspace_code_lens_refresh(None)

    # Views display relative times, so they are also refreshed once a minute.
    await run_refresh_loop(session, _refresh_open_views, send_refresh_requests, interval_seconds=60)


def _refresh_open_views(session: EditorSession) -> tuple[list[str], dict[str, Exception]]:
    """Render the open views, and return the URIs of the stale ones and the failures. Rewrite mirror files."""
    views = {uri: view for uri in session.list_open_uris() if (view := uris.parse_view_uri(session.app.home, uri))}
    stale_uris = []
    failures: dict[str, Exception] = {}
    for uri, view in views.items():
        try:
            page = documents.render_view(session, view)
            if uri.startswith("file:"):
                documents.materialize_view(session, view, page)
            elif session.client.has_virtual_documents and page.to_markdown() != session.get_open_text(uri):
                stale_uris.append(uri)
        except Exception as failure:  # The editor keeps its current text.
            failures[view.to_link()] = failure
    return stale_uris, failures


FEATURE = Feature(
    handlers={
        types.INITIALIZED: on_initialized,
        "coffer/ping": handle_ping,
        types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS: on_focus,
        "coffer/focused": on_focus,
        types.TEXT_DOCUMENT_DID_OPEN: on_document_changed,
        types.TEXT_DOCUMENT_DID_CHANGE: on_document_changed,
        types.TEXT_DOCUMENT_DID_CLOSE: on_document_changed,
    },
    background_tasks=[run_project_refresh_loop, run_view_refresh_loop],
)
