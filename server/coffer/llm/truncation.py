"""Detects from an endpoint's token count that it truncated the prompt, which Ollama does without an error."""

import re
from collections.abc import Iterator
from typing import Any

from coffer.llm.responses import ChatCompletion

# No model has a smaller context window, so a smaller count is a placeholder or omits a cached prefix.
_MIN_WINDOW_TOKENS = 500
# Tokenizers split a text at least this finely before they apply their vocabulary.
_PRETOKEN = re.compile(r"[^\sA-Za-z0-9]?[A-Za-z]+|\d{1,3}|[\u2e80-\ud7ff]{1,2}|[^\W\d_]{1,8}|[^\w\s]+")
_CACHE_KEYS = ("cache_read_input_tokens", "cache_creation_input_tokens")


def describe_truncation(request: dict[str, Any], completion: ChatCompletion) -> str | None:
    """Return an error message if `completion` reports fewer input tokens than the messages of `request` can have."""
    usage = completion.usage or {}
    read_count = usage.get("prompt_tokens")
    if not isinstance(read_count, int) or read_count < _MIN_WINDOW_TOKENS:
        return None
    cached_count = sum(usage[key] for key in _CACHE_KEYS if isinstance(usage.get(key), int))
    text = "\n".join(_iter_input_texts(request["messages"]))
    pretoken_count = len(_PRETOKEN.findall(text))
    byte_count = len(text.encode(errors="replace"))
    typical_count = max(pretoken_count, min(byte_count // 4, pretoken_count * 2))
    # A truncated prompt fills the window, or half of it, to within a few tokens, so that needs less evidence.
    fills_window = (read_count + 4) % 1024 <= 8
    min_count = typical_count if fills_window else min(pretoken_count, len(text) / 4) * 0.9
    if read_count + cached_count >= min_count:
        return None
    suggested_count = max(16_384, 1 << (typical_count * 2).bit_length())
    return (
        f"The endpoint truncated the prompt: it read {read_count:,} of about {typical_count:,} tokens, so the "
        f"response is rejected. Raise its context length: start Ollama with OLLAMA_CONTEXT_LENGTH={suggested_count}, "
        "or set num_ctx in a Modelfile."
    )


def _iter_input_texts(messages: list[dict[str, Any]]) -> Iterator[str]:
    """Yield the texts of `messages` that count as input tokens.

    Chat templates drop the reasoning in earlier assistant messages, so only their tool calls are included.
    """
    for message in messages:
        if message.get("role") != "assistant":
            yield str(message.get("content") or "")
        for call in message.get("tool_calls") or ():
            match call:
                case {"function": {"arguments": str(arguments)}}:
                    yield arguments
