"""Generates identifiers: ULIDs for new entries, and hashes for derived ids."""

import hashlib
import os
import re
import time
import unicodedata

GLOBAL_ID = "0" * 26
ID_PATTERN = re.compile(r"[0-9A-HJKMNP-TV-Z]{26}")
_CROCKFORD_ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"


def _encode_base32(id_bytes: bytes) -> str:
    value = int.from_bytes(id_bytes)
    return "".join(_CROCKFORD_ALPHABET[value >> shift & 31] for shift in range(125, -1, -5))


def generate_id() -> str:
    return _encode_base32((time.time_ns() // 1_000_000).to_bytes(6) + os.urandom(10))


def derive_id(text: str) -> str:
    """Return a 26-digit id that depends only on `text`, so it is the same on every machine."""
    return _encode_base32(hashlib.sha256(text.encode(errors="surrogateescape")).digest()[:16])


def make_slug(text: str, default: str) -> str:
    """Return a file name stem for `text`, or `default`. It is lowercase ASCII, which no file system normalizes."""
    ascii_text = unicodedata.normalize("NFKD", text[:200]).encode("ascii", "ignore").decode().lower()
    return "-".join(re.findall(r"[a-z0-9]+", ascii_text))[:48].rstrip("-") or default
