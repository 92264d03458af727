"""The result type of the secret detectors."""

from typing import NamedTuple


class SecretFinding(NamedTuple):
    start: int
    end: int
    kind: str
    """A noun for messages, such as "password"."""
