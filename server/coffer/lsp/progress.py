"""Runs long operations with `$/progress` reports and cancellation."""

import dataclasses
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from coffer.lsp import ui
from coffer.lsp.editor_session import EditorSession
from coffer.operation import Caller
from coffer.store.ids import generate_id
from coffer.text import truncate_line


async def run_with_progress[T](
    session: EditorSession, title: str, operation: Callable[..., T], caller: Caller, /, **arguments: Any
) -> T:
    """Call `operation`, and display its progress under `title`.

    The operation stops at its next progress report after the progress or the request is canceled, or the session ends.
    """
    progress = session.work_done_progress
    token = generate_id()
    is_displayed = False
    if session.client.has_work_done_progress:
        with suppress(JsonRpcException):
            await progress.create_async(token)
            progress.begin(token, types.WorkDoneProgressBegin(title, cancellable=True, percentage=0))
            is_displayed = True
    cancellation = progress.tokens.setdefault(token, Future())
    last_report = None

    def send_report(report: types.WorkDoneProgressReport) -> None:
        if not cancellation.cancelled():
            progress.report(token, report)

    def report_progress(description: str, completed: int, total: int) -> None:
        nonlocal last_report
        if cancellation.cancelled():
            raise ui.UserCancelledError
        if not is_displayed or last_report == (description, completed, total):
            return
        last_report = (description, completed, total)
        report = types.WorkDoneProgressReport(message=truncate_line(description))
        if total:
            report.message = f"{report.message} ({completed} of {total})"
            report.percentage = min(100 * completed // total, 100)
        session.loop.call_soon_threadsafe(send_report, report)

    try:
        return await session.call_operation(
            operation, dataclasses.replace(caller, report_progress=report_progress), **arguments
        )
    except ui.UserCancelledError:
        ui.show_message(session, f"{title} was stopped. Completed changes are kept.")
        raise
    finally:
        cancellation.cancel()
        if is_displayed:
            progress.end(token, types.WorkDoneProgressEnd())
        progress.tokens.pop(token, None)


def cancel_all_operations(session: EditorSession) -> int:
    return sum(future.cancel() for future in [*session.work_done_progress.tokens.values()])
