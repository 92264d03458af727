"""Sends requests to an OpenAI-compatible endpoint. The SDK loads slowly, so this is imported at the first call."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

import msgspec
import openai

from coffer import endpoint_errors, endpoint_policy, ollama
from coffer.endpoint_errors import EndpointError
from coffer.errors import CofferError
from coffer.llm.llm_settings import ModelSettings, load_api_key
from coffer.llm.responses import ChatCompletion

_POLL_INTERVAL_SECONDS = 0.25
_LIST_MODELS_TIMEOUT_SECONDS = 10
_REJECTION_KEYWORDS = {"max_tokens": ["max_completion_tokens"], "response_format": ["response_format", "json_schema"]}
"""For each optional request field, the error message substrings that show that it is unsupported."""


@cache
def _get_unsupported_fields(_base_url: str | None, _name: str | None) -> set[str]:
    """Return the mutable set of request fields that this endpoint and model have rejected."""
    return set()


class ChatEndpoint:
    """A blocking client. `check_cancellation` is polled during a request, and cancels it by raising."""

    def __init__(self, settings: ModelSettings, check_cancellation: Callable[[], None]) -> None:
        self._settings = settings
        self._check_cancellation = check_cancellation
        self._unsupported_fields = _get_unsupported_fields(settings.base_url, settings.name)
        url = settings.base_url or ""
        try:
            endpoint_policy.validate_base_url(url)
            self._api_key = load_api_key(settings)
        except CofferError as error:
            raise EndpointError("denied", error.message) from None
        with endpoint_errors.translate_client_errors():
            http_client = openai.DefaultAsyncHttpxClient(**endpoint_policy.get_client_options(url))
        self._client = openai.AsyncOpenAI(
            base_url=url, api_key=self._api_key or "none", max_retries=0, timeout=None, http_client=http_client
        )
        self._runner = asyncio.Runner()

    def close(self) -> None:
        with self._runner:
            self._runner.run(self._client.close())

    def get_remote_host(self) -> str | None:
        return ollama.get_remote_host(self._settings.base_url or "", self._settings.name or "", self._api_key)

    def list_models(self) -> list[str]:
        model_list = self._send_request(
            self._client.models.with_raw_response.list(), _LIST_MODELS_TIMEOUT_SECONDS, _ModelList
        )
        return [model.id for model in model_list.data or ()]

    def create_completion(self, request: dict[str, Any]) -> ChatCompletion:
        """Send `request`, and retry without each field that the endpoint rejects.

        Ollama supports only `max_tokens`, OpenAI's reasoning models reject it, and not all servers accept a schema.
        """
        while True:
            limit_field = "max_completion_tokens" if "max_tokens" in self._unsupported_fields else "max_tokens"
            fields = {key: value for key, value in request.items() if key not in self._unsupported_fields}
            fields |= {"model": self._settings.name, limit_field: self._settings.max_output_tokens}
            try:
                pending_request = self._client.chat.completions.with_raw_response.create(**fields)
                return self._send_request(pending_request, self._settings.timeout_seconds, ChatCompletion)
            except EndpointError as error:
                rejected_fields = {
                    field
                    for field, keywords in _REJECTION_KEYWORDS.items()
                    if field in fields and any(keyword in error.message for keyword in keywords)
                }
                if error.kind != "rejected" or not rejected_fields:
                    raise
                self._unsupported_fields |= rejected_fields

    def _send_request[T](self, request: Awaitable[Any], timeout_seconds: float, response_type: type[T]) -> T:
        try:
            response = self._runner.run(self._await_with_cancellation(request, timeout_seconds)).http_response
        except openai.APIStatusError as error:
            response = error.response
        except TimeoutError:
            message = f"The endpoint did not respond within {timeout_seconds:g} seconds."
            raise EndpointError("broke", f"{message} Check the server, or raise `model.timeout_seconds`.") from None
        except openai.OpenAIError as error:
            raise endpoint_errors.make_connection_error(self._settings.base_url or "", error, self._api_key) from None
        except ValueError, RecursionError:
            raise endpoint_errors.make_format_error() from None
        endpoint_errors.check_response(response.status_code, response.headers, response.content, self._api_key)
        try:
            return msgspec.json.decode(response.content, type=response_type)
        except ValueError, RecursionError:
            raise endpoint_errors.make_format_error() from None

    async def _await_with_cancellation(self, request: Awaitable[Any], timeout_seconds: float) -> Any:
        task = asyncio.ensure_future(request)
        try:
            async with asyncio.timeout(timeout_seconds):
                while not (await asyncio.wait([task], timeout=_POLL_INTERVAL_SECONDS))[0]:
                    self._check_cancellation()
            return task.result()
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)


class _ModelInfo(msgspec.Struct):
    id: str


class _ModelList(msgspec.Struct):
    data: list[_ModelInfo] | None
