"""Prompts, messages and document navigation, with standard LSP fallbacks for clients without a plug-in."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
from lsprotocol import types
from pygls.exceptions import JsonRpcException

from coffer.errors import InvalidArgumentError, NotFoundError
from coffer.lsp import documents, uris
from coffer.lsp.editor_session import EditorSession
from coffer.lsp.page import ViewPage
from coffer.lsp.protocol import CommandArgument, EditorCommand, PickItem
from coffer.lsp.uris import ViewUri
from coffer.operation import Caller
from coffer.projects import access
from coffer.store.layout import Store
from coffer.text import truncate_line

_SHOW_DOCUMENT_TIMEOUT_SECONDS = 20
_VIEW_REFRESH_TIMEOUT_SECONDS = 3


class UserCancelledError(BaseException):
    """The user canceled a prompt or an operation. Like `CancelledError`, it bypasses `except Exception`."""


async def prompt_text(session: EditorSession, prompt: str, value: str = "") -> str:
    if "prompts" not in session.experimental_capabilities:
        raise InvalidArgumentError(
            "This editor cannot prompt for text. Select the text and use a code action, or run `coffer` in a shell."
        )
    response = await send_request(session, "coffer/input", {"prompt": truncate_line(prompt, 200), "value": value})
    if not isinstance(response, str):
        raise UserCancelledError
    return response


async def prompt_text_edit(session: EditorSession, prompt: str, text: str) -> str:
    """Let the user edit `text`. An input box has one line, so a multi-line text is returned unchanged."""
    if "prompts" in session.experimental_capabilities and "\n" not in text:
        return await prompt_text(session, prompt, text)
    return text


async def pick_option[T](
    session: EditorSession, prompt: str, options: Sequence[tuple[PickItem, T]], empty_message: str = ""
) -> T:
    """Return the value of the option that the user picks. Raises `NotFoundError(empty_message)` if there is none."""
    if not options:
        raise NotFoundError(empty_message)
    prompt = truncate_line(prompt, 200)
    choices = [choice for choice, _ in options]
    if "prompts" in session.experimental_capabilities:
        index = await send_request(session, "coffer/pick", {"prompt": prompt, "choices": msgspec.to_builtins(choices)})
    else:
        actions = [types.MessageActionItem(f"{ordinal}. {choice.label}") for ordinal, choice in enumerate(choices, 1)]
        params = types.ShowMessageRequestParams(types.MessageType.Info, prompt, actions)
        response = await send_request(session, types.WINDOW_SHOW_MESSAGE_REQUEST, params)
        index = actions.index(response) if response in actions else None
    if not isinstance(index, int) or not 0 <= index < len(options):
        raise UserCancelledError
    return options[index][1]


async def require_confirmation(session: EditorSession, question: str, confirm_label: str) -> None:
    if not await pick_option(
        session, question, [(PickItem(label="Cancel"), False), (PickItem(label=confirm_label), True)]
    ):
        raise UserCancelledError


def show_status(session: EditorSession, *sentences: str | None) -> None:
    """Show a transient status message, or a regular message in a client without a plug-in."""
    if "prompts" in session.experimental_capabilities:
        session.protocol.notify("coffer/status", {"message": truncate_line(" ".join(filter(None, sentences)), 400)})
    else:
        show_message(session, *sentences)


def show_message(session: EditorSession, *sentences: str | None) -> None:
    """Show a notification with `window/showMessage`, for a result that the user must see."""
    # VS Code renders markdown links in a message, including links that run a command.
    message = truncate_line(" ".join(filter(None, sentences)), 1000).replace("](", "] (")
    session.window_show_message(types.ShowMessageParams(types.MessageType.Info, message))


async def select_store(session: EditorSession, argument: CommandArgument) -> Store:
    """Return the store of `argument.store`, else of `argument.uri`, else of an open project that the user picks."""
    options = await session.run_in_thread(_list_store_options, argument)
    return options[0][1] if len(options) == 1 else await pick_option(session, "Which project?", options)


async def select_destination(session: EditorSession, argument: CommandArgument) -> tuple[Caller, str, str]:
    """Select a store, and return the caller and `store` argument for an operation, and the store's display name."""
    store = await select_store(session, argument)
    project = await session.run_in_thread(EditorSession.find_project_for_store, store)
    display_name = await session.run_in_thread(get_store_display_name, store)
    return session.create_caller(project), "." if project else store.name, display_name


async def show_document(session: EditorSession, link: str) -> bool:
    if view := uris.parse_view_uri(session.app.home, link):
        session.counted_views.discard(view)
    uri, line = await resolve_link_location(session, link)
    if view and line is not None:
        await _refresh_stale_view(session, view)
    position = types.Position(line or 0, 0)
    params = types.ShowDocumentParams(
        uri, take_focus=True, selection=None if line is None else types.Range(position, position)
    )
    if session.client.has_show_document:
        with suppress(JsonRpcException, TimeoutError):
            response = await asyncio.wait_for(
                send_request(session, types.WINDOW_SHOW_DOCUMENT, params), _SHOW_DOCUMENT_TIMEOUT_SECONDS
            )
            if response and response.success:
                return True
    line_suffix = "" if line is None else f":{line + 1}"
    show_message(session, f"This editor did not open the document. Open {uris.parse_file_uri(uri) or uri}{line_suffix}")
    return False


async def resolve_link_location(session: EditorSession, link: str) -> tuple[str, int | None]:
    """Return the URI at which this client opens `link`, and the line index if `link` has a fragment."""
    uri, line, pages = await session.run_in_thread(_resolve_link, link)
    session.pages.update(pages)
    return uri, line


def _resolve_link(session: EditorSession, link: str) -> tuple[str, int | None, dict[ViewUri, ViewPage]]:
    if view := uris.parse_view_uri(session.app.home, link):
        page = documents.render_view(session, view)
        anchor = uris.parse_anchor(link)
        if page.redirect_link:
            return _resolve_link(session, page.redirect_link)
        if anchor and anchor not in page.anchors:
            raise NotFoundError(f"{view.to_link()} has no anchor {anchor!r}.")
        return documents.materialize_view(session, view, page), page.anchors.get(anchor), {view: page}
    if (path := uris.parse_file_uri(link)) and path.exists():
        return path.as_uri(), uris.parse_line_index(link), {}
    raise NotFoundError(f"{path or link} does not exist.")


async def _refresh_stale_view(session: EditorSession, view: ViewUri) -> None:
    """Make the client reload `view` if its text is stale, because line numbers refer to the current page."""
    page = session.pages.get(view)
    uri = view.to_link()
    open_text = session.get_open_text(uri)
    if not session.client.has_virtual_documents or not page or open_text in (None, page.to_markdown()):
        return
    session.workspace_text_document_content_refresh(types.TextDocumentContentRefreshParams(uri))
    deadline = session.loop.time() + _VIEW_REFRESH_TIMEOUT_SECONDS
    while session.get_open_text(uri) == open_text and session.loop.time() < deadline:
        await asyncio.sleep(0.02)


async def show_search(session: EditorSession, source: str, prompt: str, query: str | None) -> None:
    """Open the client's live search on `source`, or else prompt for a query and show the hits in a picker."""
    if "liveSearch" in session.experimental_capabilities:
        session.protocol.notify("coffer/showSearch", {"source": source, "prompt": prompt, "query": query or ""})
        return
    hits = await session.run_in_thread(
        session.features.search_sources[source], query or await prompt_text(session, prompt)
    )
    options = [(PickItem(label=hit.label, description=hit.description), hit.command) for hit in hits]
    await execute_command(session, await pick_option(session, prompt, options, "Nothing matches."))


async def execute_command(session: EditorSession, command: EditorCommand) -> object:
    return await session.features.commands[command.command.removeprefix("coffer.")](session, command.arguments[0])


def _list_store_options(session: EditorSession, argument: CommandArgument) -> list[tuple[PickItem, Store]]:
    if argument.store:
        stores = [documents.get_store_by_name(session, argument.store)]
    elif argument.uri and (document_store := documents.find_document_store(session, argument.uri)):
        stores = [document_store]
    else:
        stores = session.list_stores()
        project = session.find_project_for_uri(argument.uri or "", bypass_cache=True)
        if project and project.store in stores:
            stores = [project.store]
        elif len(stores) > 1:
            stores = stores[:-1]  # The global store is last, and is used only if no project is open.
    return [(PickItem(label=get_store_display_name(session, store), icon="repo"), store) for store in stores]


def get_store_display_name(session: EditorSession, store: Store) -> str:
    """Return the name of `store`, using its open checkout if the store has not recorded a checkout yet."""
    name = access.get_display_name(store)
    project = session.find_project_for_store(store) if name == store.name != "global" else None
    return project.repo.main_checkout.name if project else name


async def send_request(session: EditorSession, method: str, params: object) -> Any:
    return await asyncio.wrap_future(session.protocol.send_request(method, params))
