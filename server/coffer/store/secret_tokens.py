"""Finds credentials that are recognizable without a name: private keys, and long random strings."""

import re
from collections.abc import Iterator

from coffer.store.secret_findings import SecretFinding
from coffer.store.secret_values import is_random

_MIN_TOKEN_CHARS = 20
_MIN_CAPITALS_AND_DIGITS = 4
_LOWER_CASE_AND_PUNCTUATION = b"abcdefghijklmnopqrstuvwxyz_-.+~"
_TOKEN_CHARACTERS = _LOWER_CASE_AND_PUNCTUATION + b"ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
_TOKEN_CLASSES = b"a" * _MIN_TOKEN_CHARS
_CHARACTER_CLASSES = bytes(ord("a") if byte in _TOKEN_CHARACTERS else ord(" ") for byte in range(256))

_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----"
    r"(?:(?:(?!-----)[\s\S]){0,16384}+-----END [A-Z ]{0,50}-----|(?:(?:\s|\\n)+[\w+/=]{16,})+)"
)
_ISSUED_TOKEN = re.compile(
    r"""(?<![A-Za-z0-9])(?:
    (?P<exact>A[KS]IA[A-Z0-9]{16}\b|eyJ[\w-]{8,4096}+\.[\w-]{8,}+\.[\w-]{8,}|AIza[\w-]{24,}|AGE-SECRET-KEY-\w{40,}
        |(?:gh[posur]|github_pat|dckr_pat|[sr]k_(?:live|test)|whsec)_[\w-]{16,}|xox[a-z]-\d[\w-]{12,})
    |(?:(?:sk|gl[a-z]{2,4}|xox[a-z]|xapp|xai|pypi|GOCSPX|pplx|nvapi|tvly|tskey|xkeysib|NRAK|PMAK|sq0[a-z]{3}|pul|key)-
        |(?:npm|hf|gsk|do[por]_v1|shp[a-z]{2}|sbp|glsa|glc|r8|ntn|nfp|rnd|figd|sntry[su]|rubygems|pscale_[a-z]+|ops|fo1
            |[a-z]{0,12}_?(?:sk|pat|api|key|secret|token|live))_
        |(?:ya29|SG|hv[sbr]|dp\.[a-z]{2,5}|sl|sk|pat[A-Za-z0-9]{14}|[A-Za-z0-9]{14}\.atlasv1)\.
        |(?:dapi|ATATT|ATBB|AKCp|LTAI|EAA|[\w.~]{3}\dQ~)
    )(?P<body>[\w.~-]{16,}+=*))""",
    re.VERBOSE | re.ASCII,
)
_URL_TOKEN = re.compile(
    r"(?:hooks\.slack\.com/(?:services|workflows|triggers)|discord(?:app)?\.com/api/webhooks|\.office\.com/webhookb2)/"
    r"([\w/@-]{20,})|(?<!\d)(\d{8,10}:AA[\w-]{30,})"
)
# These are matched against the text before a random string.
_CREDENTIAL_WORD = re.compile(
    r"(?i)(?:key|token|secret|password|credential|creds|auth|login)s?\b|\bA[KS]IA[A-Z0-9]{16}\b"
)
_VARIABLE_OR_HEADER = re.compile(r"""(?:\b[A-Z][A-Z0-9]*_[A-Z0-9_]+=|\b[Xx]-[\w-]+: )['"]?$""")
_NOT_CREDENTIAL = re.compile(
    r"(?i:public|publishable|fingerprint|hash|sha|md5|checksum|digest|integrity|commit|rev(?:ision)?\b|version|etag|trace"
    r"|ssh-|cache|cursor|page|nonce|address|wallet|idempotency|base64(?!:)|(?<![a-z])(?:[cu]?u?id|tag|ref)s?(?![a-z]))|Id\b|[/\\#@]$"
)
_RESOURCE_ID = re.compile(
    r"(?:pk|cs|msg|call|toolu|srvtoolu|req|resp|run|thread|chatcmpl|sha\d+|h1)[_-]|[a-z]{2,8}_[A-Za-z0-9]{1,29}$"
)
_ENCODED_BLOCK = re.compile(r"""(?:[?&][\w-]+=|%|(?:[A-Za-z0-9+/]{30}|-----)['"]?\r?\n\s*['"]?)\Z""")
_HEX = re.compile(r"[0-9a-f]{32,}|[0-9A-F]{32,}|[A-Z2-7]{20,}")
_BASE64 = re.compile(r"[\w+/.~-]++=*", re.ASCII)
_MAX_DISTANCE_CHARS = 60
# Issued tokens are at least this long. Most resource ids are shorter.
_MIN_UNNAMED_TOKEN_CHARS = 30


def find_tokens(text: str, lowered: str) -> Iterator[SecretFinding]:
    if "V" in text and "PRIVATE KEY" in text:
        yield from (SecretFinding(*match.span(), "private key") for match in _PRIVATE_KEY.finditer(text))
    ascii_bytes = text.encode("ascii", "replace")
    classes = ascii_bytes.translate(_CHARACTER_CLASSES) + b" "
    start = classes.find(_TOKEN_CLASSES)
    has_candidate = False
    while start >= 0:
        end = classes.find(b" ", start)
        # This excludes nearly all identifiers, host names and file names.
        if len(ascii_bytes[start:end].translate(None, _LOWER_CASE_AND_PUNCTUATION)) >= _MIN_CAPITALS_AND_DIGITS:
            has_candidate = True
            for finding in _check_word(text, start, end):
                end = max(end, finding.end)
                yield finding
        start = classes.find(_TOKEN_CLASSES, end)
    if has_candidate and ("hook" in lowered or ":AA" in text):
        yield from (
            SecretFinding(*match.span(match.lastindex or 0), "token in a URL") for match in _URL_TOKEN.finditer(text)
        )


def _check_word(text: str, start: int, end: int) -> Iterator[SecretFinding]:
    for match in _ISSUED_TOKEN.finditer(text, start, end + 2 if text[end : end + 1] == "=" else end):
        if match["exact"] or (is_random(match["body"], 16) and re.search(r"[A-Za-z0-9]{12}", match["body"])):
            yield SecretFinding(match.start(), match.start() + len(match[0].rstrip(".")), "key or token")
    word = text[start:end].rstrip(".")
    is_hex = _HEX.fullmatch(word) is not None
    if not is_hex and (word.islower() or word.isupper() or _RESOURCE_ID.match(word)):
        return
    prefix = text[max(start - _MAX_DISTANCE_CHARS, 0) : start].rpartition("\n\n")[2]
    longest_run = max(re.findall(r"[A-Za-z0-9]+", word), key=len, default="")
    if len(longest_run) < 16 or not is_random(longest_run) or _NOT_CREDENTIAL.search(prefix):
        return
    value = _BASE64.match(text, start)
    assert value
    if is_hex:
        # A commit hash is rarely quoted.
        is_near_name = prefix.endswith(("'", '"')) and _CREDENTIAL_WORD.search(prefix)
        is_credential = bool(is_near_name or _VARIABLE_OR_HEADER.search(prefix))
    else:
        is_unnamed_token = _MIN_UNNAMED_TOKEN_CHARS <= len(word) <= 200 and not re.search("[+/]|CDEFGH", value[0])
        is_credential = bool(
            (is_unnamed_token and not _is_in_encoded_block(text, start))
            or _CREDENTIAL_WORD.search(prefix)
            or _VARIABLE_OR_HEADER.search(prefix)
        )
    if is_credential:
        yield SecretFinding(start, start + len(value[0].rstrip(".")), "key or token")


def _is_in_encoded_block(text: str, start: int) -> bool:
    """Return whether the string at `start` is a query parameter or a line of base64, as in a certificate."""
    return _ENCODED_BLOCK.search(text[max(start - 60, 0) : start]) is not None
