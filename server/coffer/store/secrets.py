"""Finds and masks keys, tokens and passwords in prose and code.

A finding needs a context and a value. `secret_names` finds the values of credential names, `secret_syntax` the values
in the password position of a command, URL or call, and `secret_tokens` the strings that need no context. The weaker the
context, the higher the grade that `secret_values` must give the value.

The input can be a whole transcript. Each pattern runs only where a substring search has found its keyword, and reads a
bounded number of characters from there, so the time is linear in the text.
"""

from collections.abc import Callable, Iterable
from functools import cache

from coffer.store.secret_findings import SecretFinding

__all__ = [
    "MASK",
    "SecretFinding",
    "detect_secrets",
    "find_secret_spans",
    "load_detectors",
    "mask_secrets",
    "replace_findings",
]

MASK = "[REDACTED]"


@cache
def load_detectors() -> tuple[Callable[[str, str], Iterable[SecretFinding]], ...]:
    """Compile the patterns on first use: the start hook imports this module and never masks."""
    from coffer.store import secret_names, secret_syntax, secret_tokens

    return secret_names.find_named_values, secret_syntax.find_positional_values, secret_tokens.find_tokens


def detect_secrets(text: str) -> list[SecretFinding]:
    """Return the likely secrets in `text`, in order. Overlapping findings are merged."""
    # `str.lower` can change the length of non-ASCII text, and offsets in `lowered` must be offsets in `text`.
    lowered = text.lower() if text.isascii() else text.encode("ascii", "replace").lower().decode()
    candidates = [finding for detector in load_detectors() for finding in detector(text, lowered)]
    findings: list[SecretFinding] = []
    for candidate in sorted(candidates):
        if findings and candidate.start <= findings[-1].end:
            findings[-1] = findings[-1]._replace(end=max(candidate.end, findings[-1].end))
        else:
            findings.append(candidate)
    return findings


def find_secret_spans(text: str) -> list[tuple[int, int]]:
    """Return the spans of `detect_secrets(text)`."""
    return [(finding.start, finding.end) for finding in detect_secrets(text)]


def mask_secrets(text: str) -> tuple[str, int]:
    """Return `text` with its likely secrets replaced by `MASK`, and the number of replacements."""
    findings = detect_secrets(text)
    return (replace_findings(text, findings), len(findings)) if findings else (text, 0)


def replace_findings(text: str, findings: list[SecretFinding]) -> str:
    boundaries = [0, *(offset for finding in findings for offset in (finding.start, finding.end)), len(text)]
    return MASK.join(text[start:end] for start, end in zip(boundaries[::2], boundaries[1::2], strict=True))
