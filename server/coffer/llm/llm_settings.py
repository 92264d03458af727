"""Reads the `[model]`, `[organize]` and `[distill]` tables, and the API key that `[model]` references."""

import subprocess
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
from msgspec import Meta

from coffer.endpoint_policy import is_configured_as_local, parse_api_key, read_key_file
from coffer.errors import InvalidArgumentError
from coffer.llm.usage_database import UsageDatabase

if TYPE_CHECKING:
    from coffer.app import App


SET_MODEL_COMMAND = "coffer model set --base-url URL --name NAME"
NO_MODEL_MESSAGE = f"No language model is set, so nothing was changed. Set one with: {SET_MODEL_COMMAND}"
_KEY_COMMAND_TIMEOUT_SECONDS = 30


class ModelSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    base_url: str | None = None
    name: str | None = None
    key_file: str | None = None
    key_command: str | None = None
    conversations_to: str | None = None
    """The URL that the user has allowed to receive conversations in the background. Consent is per URL."""
    daily_tokens: Annotated[int, Meta(ge=0)] = 250_000
    max_output_tokens: Annotated[int, Meta(ge=64)] = 4096
    timeout_seconds: Annotated[float, Meta(gt=0)] = 300

    @property
    def is_local(self) -> bool:
        """Return whether the URL and the name are those of a local model. See also `get_recorded_remote_host`."""
        return is_configured_as_local(self.base_url or "", self.name or "")


class OrganizeSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    auto: bool = True
    idle_seconds: Annotated[float, Meta(ge=0)] = 300


class DistillSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    auto: bool = True


def get_model_settings(app: App) -> ModelSettings | None:
    """Return the `[model]` settings, or None if no model is set. Environment variables are ignored."""
    settings = app.config.get_section("model", ModelSettings)
    return settings if settings.base_url and settings.name else None


def get_auto_distill_settings(app: App) -> ModelSettings | None:
    """Return the `[model]` settings if conversations may be sent in the background, else None."""
    settings = get_model_settings(app)
    if not settings or not app.config.get_section("distill", DistillSettings).auto:
        return None
    has_consent = settings.conversations_to == settings.base_url
    return settings if has_consent or (settings.is_local and not get_recorded_remote_host(app, settings)) else None


def get_recorded_remote_host(app: App, settings: ModelSettings) -> str | None:
    """Return the host on which Ollama last reported that it runs this model, or None for a local model."""
    return UsageDatabase(app.home).get_memo("remote", f"{settings.base_url} {settings.name}", str) or None


def record_remote_host(app: App, settings: ModelSettings, remote_host: str | None) -> None:
    if remote_host != get_recorded_remote_host(app, settings):
        UsageDatabase(app.home).set_memos("remote", [f"{settings.base_url} {settings.name}"], remote_host or "")


def load_api_key(settings: ModelSettings) -> str | None:
    """Return the key from `key_file` or `key_command`, if either is set. Errors never quote their output."""
    if settings.key_file:
        return read_key_file(settings.key_file)
    if settings.key_command:
        return parse_api_key(_run_key_command(settings.key_command), "The first line that the key command prints")
    return None


def _run_key_command(command: str) -> bytes:
    try:
        process = subprocess.run(
            command,
            shell=True,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd=Path.home(),
            timeout=_KEY_COMMAND_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise InvalidArgumentError(
            f"The key command timed out after {_KEY_COMMAND_TIMEOUT_SECONDS} seconds. Run it in a terminal to see why."
        ) from None
    if process.returncode:
        raise InvalidArgumentError(
            f"The key command failed with status {process.returncode}. Run it in a terminal to see why."
        )
    return process.stdout
