"""Calls the language model. Each call is recorded in the usage database, and background calls obey its limits."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import TYPE_CHECKING, Any, Self

import msgspec

from coffer import scheduler, timestamps
from coffer.endpoint_errors import EndpointError
from coffer.errors import ConflictError, InvalidArgumentError, UnavailableError
from coffer.llm import truncation
from coffer.llm.llm_settings import ModelSettings, get_model_settings, record_remote_host
from coffer.llm.responses import AbortRunError, ChatCompletion, InvalidResponseError
from coffer.llm.usage_database import SECONDS_PER_DAY, ModelPause, RequestRejection, UsageDatabase
from coffer.operation import ProgressCallback

if TYPE_CHECKING:
    from coffer.app import App
    from coffer.llm.chat_endpoint import ChatEndpoint

MAX_ATTEMPTS = 3
_INITIAL_PAUSE_SECONDS = 30
_MAX_PAUSE_SECONDS = 3600
_MAX_RETRY_DELAY_SECONDS = 30


def encode_json(data: object) -> str:
    """Encode `data` for a prompt. Inside JSON strings, stored text can't be mistaken for prompt structure."""
    return msgspec.json.encode(data).decode()


def get_pause_reason(app: App, settings: ModelSettings, token_count: int = 1) -> str | None:
    """Return why a background call of `token_count` tokens is not allowed now, or None if it is."""
    usage_database = UsageDatabase(app.home)
    now = app.clock()
    pause = usage_database.get_pause()
    if pause and (pause.until is None or now < pause.until):
        if pause.until:
            resume_condition = timestamps.format_timestamp(pause.until)
        else:
            resume_condition = "`coffer model set`, or a command of yours, succeeds"
        return f"Background work is paused until {resume_condition}. {pause.reason}"
    if usage_database.get_tokens_used_today(now) + token_count > settings.daily_tokens:
        return (
            "Background work is paused until midnight UTC: "
            f"the daily budget of {settings.daily_tokens:,} tokens is used."
        )
    return None


def get_exhausted_items(app: App, digests_by_item: dict[str, str]) -> set[str]:
    """Return the items that have failed `MAX_ATTEMPTS` times with their current content digest."""
    failures = UsageDatabase(app.home).get_memos("failure", digests_by_item, tuple[str, int])
    return {
        item
        for item, (digest, failure_count) in failures.items()
        if digest == digests_by_item[item] and failure_count >= MAX_ATTEMPTS
    }


class ModelClient:
    """Makes the model calls of one run.

    `on_progress` receives progress updates, also during a call, and cancels the run by raising.
    """

    def __init__(
        self, app: App, settings: ModelSettings, on_progress: ProgressCallback, *, background: bool = False
    ) -> None:
        self.app = app
        self.settings = settings
        self.is_background = background
        self.usage_database = UsageDatabase(app.home)
        self._on_progress = on_progress
        self._progress = ("Waiting for the model", 0, 0)
        self._endpoint: ChatEndpoint | None = None
        self._consecutive_failure_count = 0
        self.request_seconds = 0.0
        """Seconds spent waiting for the endpoint."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._endpoint:
            self._endpoint.close()

    def report_progress(self, label: str, completed_count: int, total: int) -> None:
        self._progress = label, completed_count, total
        self.check_cancellation()
        self.app.requests.yield_to_requests()

    def check_cancellation(self) -> None:
        if self.app.stopping.is_set():
            raise AbortRunError("The daemon is stopping.")
        self._on_progress(*self._progress)

    def get_endpoint(self) -> ChatEndpoint:
        from coffer.llm.chat_endpoint import ChatEndpoint

        if not self._endpoint:
            self._endpoint = ChatEndpoint(self.settings, self.check_cancellation)
        return self._endpoint

    def check_remote_host(self) -> str | None:
        """Query the server for the remote host of a model that appears local, and record the result."""
        remote_host = self.get_endpoint().get_remote_host() if self.settings.is_local else None
        record_remote_host(self.app, self.settings, remote_host)
        return remote_host

    @contextmanager
    def track_attempt(self, item: str, digest: str) -> Iterator[None]:
        """Wrap one attempt at `item`. A background failure counts toward `get_exhausted_items`."""
        try:
            yield
        except (InvalidResponseError, ConflictError, InvalidArgumentError) as error:
            if self.is_background:
                failure = self.usage_database.get_memo("failure", item, tuple[str, int])
                previous_digest, previous_count = failure or (digest, 0)
                failure_count = previous_count + 1 if previous_digest == digest else 1
                self.usage_database.set_memos("failure", [item], (digest, failure_count))
            raise InvalidResponseError(error.message) from error
        except UnavailableError as error:
            if error.code == "DISK_ERROR":  # Avoid spending tokens on responses that can't be written.
                self._pause_background_calls(EndpointError("busy", error.message, _MAX_PAUSE_SECONDS))
            raise
        self.usage_database.delete_memos("failure", item)

    def request_message(self, task: str, **request: Any) -> dict[str, Any]:
        """Send `request` for `task`, and return the assistant message.

        Raises `InvalidResponseError` if only this request failed, and `AbortRunError` if further requests would too.
        """
        for attempt in count(1):
            try:
                return self._send_request(task, request).get_message()
            except EndpointError as error:
                if error.kind == "rejected":
                    self.usage_database.set_memos(
                        "rejection", [""], RequestRejection(error.message, _estimate_token_count(request))
                    )
                    raise InvalidResponseError(error.message) from None
                self._pause_background_calls(error)
                self._consecutive_failure_count += 1
                if (
                    error.kind == "denied"
                    or self._consecutive_failure_count >= MAX_ATTEMPTS
                    or error.retry_after_seconds > _MAX_RETRY_DELAY_SECONDS
                ):
                    raise AbortRunError(error.message) from None
                if error.kind == "broke":
                    raise InvalidResponseError(error.message) from None
                if self.is_background:
                    raise AbortRunError(error.message) from None
                delay_seconds = error.retry_after_seconds if error.retry_after_seconds > 0 else attempt / 2
                scheduler.sleep_with_cancellation(delay_seconds, self.check_cancellation)
        raise AssertionError

    def _send_request(self, task: str, request: dict[str, Any]) -> ChatCompletion:
        self.check_cancellation()
        if get_model_settings(self.app) != self.settings:
            raise AbortRunError("The `[model]` settings changed during the run. Run the command again.")
        estimated_tokens = _estimate_token_count(request)
        if self.is_background and (reason := get_pause_reason(self.app, self.settings, estimated_tokens)):
            raise AbortRunError(reason)
        has_consent = self.settings.conversations_to == self.settings.base_url
        if task == "distill" and self.is_background and not has_consent and (remote_host := self.check_remote_host()):
            raise AbortRunError(
                f"Ollama runs this model on {remote_host}, and you have not agreed to send conversations there."
            )
        endpoint = self.get_endpoint()
        model_name = self.settings.name or ""
        call_id = self.usage_database.begin_call(
            self.app.clock(), task, model_name, background=self.is_background, token_count=estimated_tokens
        )
        start_time = time.monotonic()
        try:
            completion = endpoint.create_completion(request)
        except EndpointError as error:
            # An interrupted request may be billed; a rejected one is not.
            is_billed = error.kind == "broke"
            self.usage_database.end_call(
                call_id, error.kind, (estimated_tokens if is_billed else 0, 0), estimated=is_billed
            )
            raise
        finally:
            self.request_seconds += time.monotonic() - start_time
        reported_counts = completion.get_token_counts()
        token_counts = reported_counts or (estimated_tokens, _estimate_token_count(completion.choices))
        self.usage_database.end_call(call_id, "ok", token_counts, estimated=not reported_counts)
        self.usage_database.delete_memos("pause")
        self._consecutive_failure_count = 0
        if message := truncation.describe_truncation(request, completion):
            raise EndpointError("rejected", message)
        if (rejection := self.usage_database.get_rejection()) and estimated_tokens >= rejection.tokens * 0.95:
            self.usage_database.delete_memos("rejection")
        return completion

    def _pause_background_calls(self, error: EndpointError) -> None:
        """Pause background calls with exponential backoff, or indefinitely if `error` needs user action."""
        previous_pause = self.usage_database.get_pause()
        failure_count = previous_pause.failure_count + 1 if previous_pause else 1
        resume_time = None
        if error.kind != "denied":
            backoff_seconds = min(_INITIAL_PAUSE_SECONDS * 2 ** min(failure_count - 1, 10), _MAX_PAUSE_SECONDS)
            resume_time = self.app.clock() + min(max(backoff_seconds, error.retry_after_seconds), SECONDS_PER_DAY)
        self.usage_database.set_memos("pause", [""], ModelPause(error.message, resume_time, failure_count))


def _estimate_token_count(data: object) -> int:
    """Estimate the tokens of `data` at three bytes each: high for English and code, about right for Chinese."""
    return len(msgspec.json.encode(data)) // 3
