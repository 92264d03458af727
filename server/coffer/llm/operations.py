"""Operations that configure the language model and report its token usage."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta

from coffer import endpoint_policy, ollama
from coffer.endpoint_errors import EndpointError
from coffer.errors import CofferError, InvalidArgumentError
from coffer.llm import llm_settings
from coffer.llm.llm_settings import DistillSettings, ModelSettings, OrganizeSettings
from coffer.llm.model_client import get_pause_reason
from coffer.llm.usage_database import SECONDS_PER_DAY, UsageDatabase
from coffer.operation import Caller, Reply
from coffer.search.embedders import EmbeddingSettings
from coffer.system import files

if TYPE_CHECKING:
    from coffer.app import App


_KEY_FILE = "state/model.key"


class ModelSettingsReply(Reply, kw_only=True, omit_defaults=False):
    base_url: str | None
    name: str | None
    local: bool
    organizes: bool
    distills: bool
    """Whether organizing and distilling run in the background."""
    daily_tokens: int


class DailyTokenUsage(Reply):
    day: str
    task: str
    model: str
    calls: int
    failed: int
    estimated: int
    """The number of calls for which the endpoint reported no token counts."""
    input_tokens: int
    output_tokens: int


class TokenUsageReply(Reply, kw_only=True):
    today: int
    daily_tokens: int
    usage: list[DailyTokenUsage]
    note: str | None = None


class LocateModelReply(Reply, kw_only=True):
    local: bool | None
    """None if the server on this machine does not respond."""
    remote_host: str | None = None


def locate_model(app: App, caller: Caller, *, base_url: str, name: str) -> LocateModelReply:
    """Determine whether the model `name` at `base_url` runs on this machine. Only loopback is queried."""
    model_settings = ModelSettings(base_url.strip().rstrip("/"), name.strip())
    endpoint_policy.validate_base_url(base_url.strip())
    if not model_settings.is_local:
        return LocateModelReply(local=False)
    try:
        remote_host = ollama.get_remote_host(base_url.strip(), name.strip())
    except EndpointError:
        return LocateModelReply(local=None)
    llm_settings.record_remote_host(app, model_settings, remote_host)
    return LocateModelReply(local=remote_host is None, remote_host=remote_host)


def list_endpoint_errors(app: App) -> list[str]:
    """Return the cause and the next step for each model that failed at its last use. Sends no request."""
    errors = []
    with suppress(CofferError):  # An invalid config.toml is reported separately.
        if llm_settings.get_model_settings(app):
            usage_database = UsageDatabase(app.home)
            if failure := usage_database.get_pause() or usage_database.get_rejection():
                errors.append(f"The language model failed. {failure.reason}")
        has_endpoint = app.config.get_section("embedding", EmbeddingSettings).base_url
        embedder = app.embedders.get_embedder() if has_endpoint else None
        message = embedder.last_error if embedder else app.embedders.load_error
        if message:
            errors.append(message)
    return errors


def set_language_model(
    app: App,
    caller: Caller,
    *,
    base_url: str,
    name: str,
    key: str | None = None,
    key_file: str | None = None,
    key_command: str | None = None,
    daily_tokens: Annotated[int, Meta(ge=0)] | None = None,
    distill: bool | None = None,
) -> ModelSettingsReply:
    """Configure the model `name` at `base_url`.

    `distill` is the user's consent to sending conversations. A previous key is kept only if `base_url` is unchanged.
    """
    base_url = base_url.strip().rstrip("/")
    name = name.strip()
    endpoint_policy.validate_base_url(base_url)
    if not name:
        raise InvalidArgumentError("The model's `name` is empty. Pass a name that the endpoint lists.")
    if sum(key_source is not None for key_source in (key, key_file, key_command)) > 1:
        raise InvalidArgumentError("Pass at most one of `key`, `key_file` and `key_command`.")
    previous_settings = app.config.get_section("model", ModelSettings)
    values: dict[str, object] = {"base_url": base_url, "name": name}
    if previous_settings.base_url != base_url:
        values |= {"key_file": None, "key_command": None, "conversations_to": None}
    if key is not None:
        key_file = str(app.home / _KEY_FILE)
        files.replace_file(app.home / _KEY_FILE, endpoint_policy.parse_api_key(key.encode(), "The key").encode())
    if key_file or key_command:
        if key_file:
            key_file = os.path.join(caller.cwd or "/", os.path.expanduser(key_file))
        llm_settings.load_api_key(ModelSettings(key_file=key_file, key_command=key_command))
        values |= {"key_file": key_file, "key_command": key_command}
    if daily_tokens is not None:
        values["daily_tokens"] = daily_tokens
    is_local = locate_model(app, caller, base_url=base_url, name=name).local
    if is_local or distill is not None:
        # Distilling with a local model is no consent to a remote model that later has the same URL.
        values["conversations_to"] = base_url if distill and not is_local else None
    if distill is not None:
        # Declining one remote endpoint must not disable distilling for the next model.
        updates_setting = distill or is_local is not False
        if updates_setting and distill != app.config.get_section("distill", DistillSettings).auto:
            app.config.update_section("distill", {"auto": distill})
    return _apply_model_settings(app, caller, "model-set", values)


def unset_language_model(app: App, caller: Caller) -> ModelSettingsReply:
    """Remove the model's settings. A run in progress stops before its next call."""
    keys = ("base_url", "name", "key_file", "key_command", "conversations_to")
    return _apply_model_settings(app, caller, "model-unset", dict.fromkeys(keys))


def get_token_usage(app: App, caller: Caller, *, days: Annotated[int, Meta(ge=1, le=400)] = 30) -> TokenUsageReply:
    """Return the token usage of the last `days` days, by UTC day, task and model."""
    usage_database = UsageDatabase(app.home)
    now = app.clock()
    model_settings = app.config.get_section("model", ModelSettings)
    rows = usage_database.list_daily_totals(now - now % SECONDS_PER_DAY - (days - 1) * SECONDS_PER_DAY)
    return TokenUsageReply(
        today=usage_database.get_tokens_used_today(now),
        daily_tokens=model_settings.daily_tokens,
        usage=[_to_daily_usage(row) for row in rows],
        note=get_pause_reason(app, model_settings) if llm_settings.get_model_settings(app) else None,
    )


def _to_daily_usage(row: tuple[Any, ...]) -> DailyTokenUsage:
    day, task, model, call_count, failed_count, estimated_count, input_tokens, output_tokens = row
    return DailyTokenUsage(
        day=day,
        task=task,
        model=model,
        calls=call_count,
        failed=failed_count,
        estimated=estimated_count,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
    )


def _apply_model_settings(app: App, caller: Caller, action: str, values: dict[str, object]) -> ModelSettingsReply:
    app.config.update_section("model", values)
    model_settings = app.config.get_section("model", ModelSettings)
    if model_settings.key_file != str(app.home / _KEY_FILE):
        (app.home / _KEY_FILE).unlink(missing_ok=True)
    usage_database = UsageDatabase(app.home)
    for memo_kind in ("pause", "failure", "rejection"):
        usage_database.delete_memos(memo_kind)
    app.record_audit(caller, action, model=model_settings.name, base_url=model_settings.base_url)
    app.model_changed.publish()
    return ModelSettingsReply(
        base_url=model_settings.base_url,
        name=model_settings.name,
        local=model_settings.is_local and not llm_settings.get_recorded_remote_host(app, model_settings),
        organizes=bool(model_settings.name) and app.config.get_section("organize", OrganizeSettings).auto,
        distills=llm_settings.get_auto_distill_settings(app) is not None,
        daily_tokens=model_settings.daily_tokens,
    )
