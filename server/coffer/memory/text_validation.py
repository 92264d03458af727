"""Validates the length of input text, and masks its likely secrets."""

from collections.abc import Collection

from coffer.errors import InvalidArgumentError
from coffer.store import secrets
from coffer.text import format_count

MAX_QUERY_CHARS = 4096
_MAX_DESCRIBED_FINDINGS = 5
_MAX_LABEL_CHARS = 24


def validate_length(text: str, field_name: str, max_chars: int, advice: str = "Shorten it.") -> str:
    if len(text) > max_chars:
        raise InvalidArgumentError(
            f"The {field_name} has {len(text):,} characters, and the limit is {max_chars:,}. {advice}", code="TOO_LONG"
        )
    if not text.strip():
        raise InvalidArgumentError(f"The {field_name} is empty. Provide at least one word.", code="EMPTY")
    return text


def validate_query(text: str) -> str:
    return validate_length(text, "query", MAX_QUERY_CHARS)


def sanitize_text(
    text: str, field_name: str, max_chars: int, *, mask: bool = True, allowed_values: Collection[str] = ()
) -> tuple[str, str | None]:
    """Return `text` as it may be stored, and a note that says what was masked.

    `mask=False` and `allowed_values`, which are not masked, must come from a person and never from an agent.
    """
    validate_length(text, field_name, max_chars, "Shorten or split it.")
    findings = [
        finding for finding in secrets.detect_secrets(text) if text[finding.start : finding.end] not in allowed_values
    ]
    if not mask or not findings:
        return text, None
    return secrets.replace_findings(text, findings), _describe_findings(text, findings)


def _describe_findings(text: str, findings: list[secrets.SecretFinding]) -> str:
    """Describe the kind, position and preceding text of each of `findings`, but never its value."""
    descriptions = []
    previous_end = 0
    for start, end, kind in findings[:_MAX_DESCRIBED_FINDINGS]:
        line_start = text.rfind("\n", 0, start) + 1
        position = f"line {text.count('\n', 0, start) + 1}, column {start - line_start + 1}"
        label = text[max(line_start, previous_end) : start].strip()
        label = label if len(label) <= _MAX_LABEL_CHARS else f"…{label[-_MAX_LABEL_CHARS:]}"
        descriptions.append(f"a {kind} after {label!r} ({position})" if label else f"a {kind} ({position})")
        previous_end = end
    if len(findings) > _MAX_DESCRIBED_FINDINGS:
        descriptions.append(f"and {len(findings) - _MAX_DESCRIBED_FINDINGS} more")
    return f"Masked {format_count(len(findings), 'likely secret')} as {secrets.MASK}: {'; '.join(descriptions)}."
