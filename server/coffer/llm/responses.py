"""Parses an endpoint's chat completion into a typed value."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from coffer.errors import CofferError

_REASONING_PATTERN = re.compile(
    r"\s*(?![\s{`]).*?(?:</think(?:ing)?>|\[/THINK\])|\s*(?:<think(?:ing)?>|\[THINK\]).*", re.DOTALL
)
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_MAX_JSON_OBJECTS = 200
_MAX_TOKEN_COUNT = 10**9


class InvalidResponseError(CofferError):
    """One item failed: its response was invalid, or it changed concurrently. The run continues."""

    code = "BAD_ANSWER"


class AbortRunError(CofferError):
    """The run must stop, since no further model call is possible now."""

    code = "MODEL_STOPPED"


class CompletionChoice(msgspec.Struct):
    message: dict[str, Any]
    finish_reason: str | None = None


class ChatCompletion(msgspec.Struct):
    choices: list[CompletionChoice]
    usage: dict[str, Any] | None = None

    def get_token_counts(self) -> tuple[int, int] | None:
        """Return the input and output token counts, or None if they are missing or implausible."""
        match self.usage:
            case {"prompt_tokens": int(input_count), "completion_tokens": int(output_count)}:
                if 0 < input_count < _MAX_TOKEN_COUNT and 0 <= output_count < _MAX_TOKEN_COUNT:
                    return input_count, output_count
        return None

    def get_message(self) -> dict[str, Any]:
        if not self.choices:
            raise InvalidResponseError("The model's response has no `choices`.")
        if self.choices[0].finish_reason == "length":
            raise InvalidResponseError("The response was truncated. Raise `model.max_output_tokens`.")
        if self.choices[0].finish_reason == "content_filter":
            raise InvalidResponseError("The response was truncated by the endpoint's content filter.")
        return self.choices[0].message


def parse_response[T](message: dict[str, Any], response_type: type[T]) -> T:
    """Return the last JSON object in `message` that matches `response_type`.

    Reasoning blocks, code fences and prose around the object are ignored.
    """
    content = message.get("content")
    if isinstance(content, list):
        content = "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    text = content if isinstance(content, str) else ""
    reasoning = _REASONING_PATTERN.match(text)
    if reasoning:
        text = text[reasoning.end() :]
    last_error = InvalidResponseError("The response contains no JSON object.")
    for json_object in reversed([*_iter_json_objects(text)]):
        try:
            return convert_response(json_object, response_type)
        except InvalidResponseError as error:
            last_error = error
    raise last_error


def convert_response[T](value: object, response_type: type[T]) -> T:
    """Convert the decoded JSON `value` to `response_type`. A null value counts as a missing key."""
    try:
        msgspec.json.encode(value)
        fields = {key: item for key, item in value.items() if item is not None} if isinstance(value, dict) else value
        return msgspec.convert(fields, response_type, strict=False)
    except (ValueError, RecursionError) as error:
        raise InvalidResponseError(f"The response does not match the schema: {str(error)[:200]}.") from error


def sanitize_model_text(text: str) -> str:
    """Return `text` without control characters, leading newlines and trailing whitespace."""
    return _CONTROL_CHARACTERS.sub("", text).strip("\n").rstrip()


def _iter_json_objects(text: str) -> Iterator[object]:
    decoder = json.JSONDecoder(strict=False)
    offset = 0
    for _ in range(_MAX_JSON_OBJECTS):
        if (start := text.find("{", offset)) < 0:
            return
        offset = start + 1
        with suppress(ValueError, RecursionError):
            json_object, offset = decoder.raw_decode(text, start)
            yield json_object
