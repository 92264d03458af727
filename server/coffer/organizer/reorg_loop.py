"""Runs the tool-call loop in which a model reorganizes a store's topics."""

import json
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec

from coffer.errors import ConflictError
from coffer.llm import responses
from coffer.llm.model_client import ModelClient, encode_json
from coffer.llm.responses import AbortRunError, InvalidResponseError
from coffer.operation import Caller, Reply
from coffer.organizer.reorg_executor import ReorgChange, ReorgToolExecutor
from coffer.organizer.reorg_tools import REORG_TOOLS, build_tool_declarations
from coffer.organizer.store_pass import OrganizerStatus, lock_subject
from coffer.organizer.tasks import load_prompt
from coffer.store import writes
from coffer.store.ids import derive_id
from coffer.store.layout import Store
from coffer.text import format_count

if TYPE_CHECKING:
    from coffer.app import App


MAX_STEPS = 24
_MAX_CALLS_PER_STEP = 8
_MAX_HISTORY_CHARS = 80_000


class ReorgReply(Reply, kw_only=True, omit_defaults=False):
    status: OrganizerStatus
    summary: str
    store: str
    steps: int = 0
    written: int = 0
    superseded: int = 0
    promoted_topics: int = 0
    promoted_rules: int = 0
    refused: int = 0
    changes: tuple[ReorgChange, ...] = ()


class _FunctionCall(msgspec.Struct):
    name: str
    arguments: object = None


class _ToolCall(msgspec.Struct):
    function: _FunctionCall
    id: str = ""


class _AssistantMessage(msgspec.Struct):
    tool_calls: list[_ToolCall] = []


def run_reorg(model: ModelClient, caller: Caller, store: Store, *, force: bool) -> ReorgReply:
    app = model.app
    executor = ReorgToolExecutor(app, store)
    loop_counts = Counter[str]()
    status: OrganizerStatus = "done"
    detail = ""
    try:
        with lock_subject(model, store):
            if not (digest := _compute_store_digest(app, store)):
                return ReorgReply(status="empty", summary="There are no topics and no journal.", store=store.name)
            if not force and model.usage_database.get_memo("reorg", store.id, str) == f"{model.settings.name} {digest}":
                return ReorgReply(
                    status="unchanged", summary="Nothing has changed since the last reorg.", store=store.name
                )
            writes.require_known_format(store)
            if _run_tool_loop(model, executor, loop_counts):
                model.usage_database.set_memos(
                    "reorg", [store.id], f"{model.settings.name} {_compute_store_digest(app, store)}"
                )
            else:
                detail = f" It used all {MAX_STEPS} steps: run it again to continue."
    except (AbortRunError, InvalidResponseError) as error:
        status = "stopped"
        detail = f" Stopped early. {error.message}"
    finally:
        counts_by_kind = Counter((change.kind, change.promoted) for change in executor.changes)
        change_counts = {
            "written": counts_by_kind["written", False] + counts_by_kind["written", True],
            "superseded": counts_by_kind["superseded", False],
            "promoted_topics": counts_by_kind["written", True],
            "promoted_rules": counts_by_kind["rule", True],
        }
        if executor.changes:
            app.record_audit(caller, "reorg", store, **change_counts)
    promoted_count = change_counts["promoted_topics"] + change_counts["promoted_rules"]
    summary = (
        f"Wrote {format_count(change_counts['written'], 'topic')}, retired {change_counts['superseded']}, and promoted "
        f"{format_count(promoted_count, 'pattern')} from the journal.{detail}"
    )
    return ReorgReply(
        status=status,
        summary=summary,
        store=store.name,
        changes=tuple(executor.changes),
        **change_counts,
        **loop_counts,
    )


def _compute_store_digest(app: App, store: Store) -> str | None:
    """Return a digest of the topics and journal of `store`, or None if it has neither."""
    items = [*app.catalog.list_topics(store), *app.catalog.list_entries([store], "journal")]
    return derive_id(encode_json([(item.entry.id, item.entry.text) for item in items])) if items else None


def _run_tool_loop(model: ModelClient, executor: ReorgToolExecutor, loop_counts: Counter[str]) -> bool:
    """Execute the model's tool calls, and return whether it finished within `MAX_STEPS` steps."""
    initial_messages = [
        {"role": "system", "content": load_prompt("reorg")},
        {"role": "user", "content": "Tidy this store."},
    ]
    history: list[list[dict[str, Any]]] = []
    for step in range(MAX_STEPS):
        model.report_progress("Reorganizing", step, MAX_STEPS)
        while len(history) > 1 and len(encode_json(history)) > _MAX_HISTORY_CHARS:
            del history[0]
        messages = [*initial_messages, *(message for step_messages in history for message in step_messages)]
        loop_counts["steps"] += 1
        # The history keeps all fields of the message, since some models require their reasoning fields back.
        message = model.request_message("reorg", messages=messages, tools=build_tool_declarations())
        calls = responses.convert_response(message, _AssistantMessage).tool_calls[:_MAX_CALLS_PER_STEP]
        if not calls:
            return True
        results = []
        remaining_chars = _MAX_HISTORY_CHARS // 2
        for call in calls:
            try:
                if remaining_chars < 0:
                    raise InvalidResponseError("That is too much for one step. Call this again in the next.")
                result = encode_json(executor.execute_tool(_parse_tool_arguments(call.function)))
            except (InvalidResponseError, ConflictError) as error:
                loop_counts["refused"] += 1
                result = encode_json({"refused": error.message})
            remaining_chars -= len(result)
            results.append({"role": "tool", "tool_call_id": call.id, "content": result})
        history.append([message | {"role": "assistant", "tool_calls": message["tool_calls"][: len(calls)]}, *results])
    return False


def _parse_tool_arguments(function: _FunctionCall) -> object:
    if function.name not in REORG_TOOLS:
        raise InvalidResponseError(f"The tools are {', '.join(REORG_TOOLS)}.")
    arguments = function.arguments or {}
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments, strict=False)
    return responses.convert_response(arguments, REORG_TOOLS[function.name].arguments_type)
