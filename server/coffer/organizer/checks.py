"""The `doctor` check of the language model, interrupted merges, proposals and notes that keep failing."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from coffer.endpoint_errors import EndpointError
from coffer.findings import Finding
from coffer.llm import llm_settings
from coffer.llm.llm_settings import SET_MODEL_COMMAND, ModelSettings
from coffer.llm.model_client import ModelClient, get_pause_reason
from coffer.llm.usage_database import UsageDatabase
from coffer.operation import Caller
from coffer.organizer import inbox, proposal_operations
from coffer.projects import store_merge
from coffer.store import layout
from coffer.text import format_count

if TYPE_CHECKING:
    from coffer.app import App


def check_organizer(app: App, caller: Caller) -> Iterator[Finding]:
    for store in store_merge.list_interrupted_merges(app.home):
        command = f"coffer memory merge {store.name} {store.resolve_redirects().name}"
        yield _create_warning(f"The merge of {store.name} was interrupted.", command)
    if proposals := proposal_operations.list_proposals(app, caller).proposals:
        yield _create_warning(
            f"Proposed as global rules: {format_count(len(proposals), 'note')}.", "coffer memory proposals"
        )
    if not (model_settings := llm_settings.get_model_settings(app)):
        message = f"No language model is set, so nothing is organized or sent anywhere. To set one: {SET_MODEL_COMMAND}"
        yield Finding(check="organize", status="ok", message=message)
        return
    yield _check_endpoint(app, caller, model_settings)
    if reason := get_pause_reason(app, model_settings):
        pause = UsageDatabase(app.home).get_pause()
        yield _create_warning(reason, SET_MODEL_COMMAND if pause and pause.until is None else "coffer model usage")
    if rejection := UsageDatabase(app.home).get_rejection():
        message = f"A request to the model failed. {rejection.reason} Then set the model again to retry."
        yield _create_warning(message, _format_set_command(model_settings))
    has_consent = model_settings.conversations_to == model_settings.base_url
    remote_host = llm_settings.get_recorded_remote_host(app, model_settings)
    if remote_host and not has_consent:
        message = (
            f"Ollama runs {model_settings.name} on {remote_host}, so conversations are not distilled in the "
            f"background. To allow that: {_format_set_command(model_settings)} --distill"
        )
        yield Finding(check="organize", status="ok", message=message)
    for store in layout.list_active_stores(app.home):
        if exhausted_files := inbox.get_exhausted_note_files(app, store, inbox.list_pending_notes(app, store)):
            note_count = format_count(len(exhausted_files), "note")
            message = f"The model failed repeatedly on {note_count} in the inbox of {store.name}."
            yield _create_warning(message, f"coffer memory organize {store.name}")


def _check_endpoint(app: App, caller: Caller, model_settings: ModelSettings) -> Finding:
    """Check the endpoint by listing its models, which uses no tokens and sends no memory."""
    model_label = f"{model_settings.name} at {model_settings.base_url}"
    try:
        with ModelClient(app, model_settings, caller.report_progress) as model:
            names = model.get_endpoint().list_models()
            model.check_remote_host()
    except EndpointError as error:
        return Finding(
            check="organize", status="error", message=f"{model_label}: {error.message}", fix=SET_MODEL_COMMAND
        )
    # Ollama adds a tag to a name, and Gemini a prefix.
    if not any(model_settings.name in (name, name.removesuffix(":latest"), name.rpartition("/")[2]) for name in names):
        available_names = ", ".join(names[:8]) or "none"
        return _create_warning(
            f"{model_settings.base_url} doesn't list the model {model_settings.name}. It lists: {available_names}.",
            SET_MODEL_COMMAND,
        )
    return Finding(check="organize", status="ok", message=f"The language model is {model_label}.")


def _format_set_command(model_settings: ModelSettings) -> str:
    return shlex.join(
        ["coffer", "model", "set", "--base-url", model_settings.base_url or "", "--name", model_settings.name or ""]
    )


def _create_warning(message: str, fix: str) -> Finding:
    return Finding(check="organize", status="warning", message=message, fix=fix)
