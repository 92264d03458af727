"""Grades a string by how much it looks like a credential, whatever its context."""

import re
from collections.abc import Iterator
from enum import IntEnum
from operator import add

MAX_GRADED_CHARS = 200


class SecretGrade(IntEnum):
    REFERENCE = 0
    """A placeholder, variable expansion, path, expression or keyword. Never a credential."""
    IDENTIFIER = 1
    """`db_password`, `confirmPassword2`, `RSA-4096`: made of programming terms."""
    WORD = 2
    """`swordfish`"""
    NAME = 3
    """`shop-tls-v2`, `correct-horse-battery-staple`: a resource name or a passphrase."""
    PASSWORD = 4
    """`hunter22`, `Tr0ub4dor&3`"""
    RANDOM = 5
    """The output of a random generator."""


def parse_word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_KEYWORDS = parse_word_set("""
    none null nil nan undefined true false yes no on off str string text bytes bool boolean int number any unknown
    object varchar char required optional empty unset blank enabled disabled auto default include omit same-origin
    await new self this not hidden masked redacted todo tbd n/a password passwd pwd pass pw passphrase token key
    apikey credentials value current-password new-password prompt ask env stdin bearer basic write read inherit
    always never
""")
_TERMS = parse_word_set("""
    hash hashed hasher hashing digest salted encoded encrypted decrypted signed managed based only field input form
    confirm confirmation raw plain plaintext str string bytes array buffer type optional reset policy rules
    validator validation schema config settings params args options env vault manager store storage file path
    provider handler service helper utils rotation length chars characters char digits bit bits byte day days hour
    hours minutes required missing invalid incorrect wrong expired unchanged stored generated provided entered given
    current column param arg var variable value ref flow v bcrypt scrypt argon hmac aes rsa ecdsa sha scram jwt tls
    ssl oauth oidc saml sso ldap kms totp mfa utf ascii unicode
""")
_CREDENTIAL_WORDS = parse_word_set("password passwd pwd pass pw passphrase secret token key credentials creds")
_STANDARD = re.compile(
    r"(?i)(?<![a-z0-9])(?:(?:sha|md|aes|des|rsa|dsa|utf|ucs|base|argon|pbkdf|oauth|[hreps]s|ed|[px](?=.?\d{3})|curve|secp|nistp"
    r"|x?chacha|blake|pkcs|erc|bip|rfc|iso|cve|fido|tls|ipv|http"
    r"|u?int|float|(?:[uik]|s|ec)(?=\d+s?\b)|log|auth|wpa|krb|fips)[-_#]?"
    r"(?:\d|1[0-28]|16|20|3[29]|64|128|192|224|256|384|448|512|521|509|721|1155|1024|2048|3072|4096|8601|25519)(?!\d)"
    r"(?![a-z]\d[a-z])|1password|[23]fa\b)"
)
_PLACEHOLDER = re.compile(
    r"\$[{(]|\$(?:[A-Z_][A-Z0-9_]*|[A-Za-z_]+\d?)(?:$|[-.:\[/])|\$\d$|[#%@]?\{|%\(|%\w+%$|%[sdvq]$|<[^>]*>|<[%?<]|<[\w-]+$"
    r"|&?[\[(\\]|[:@&*?!]{1,2}[A-Za-z_.]+$|--?[a-z][a-z0-9-]*(?:=|$)|#[0-9A-Fa-f]{3,8}$"
    r"|.*(?:\$\{|\{\{|\.\.\.|…|\*\*\*|\[REDACTED|(?i:xxxx))|\W*$"
    r"|(?i:(?:your|insert|enter|replace|paste)[-_ ]|your[a-z]*$|.*[-_ ]here$|.*placeholder|(?:required|nullable)\|)"
)
_LOCATION = re.compile(
    r"[a-z][a-z0-9+]*://|arn:|[a-z]+:[0-9a-f]{8}-|(?:env|file|vault|ssm|secret|kms|classpath):|[A-Za-z]:\\|[\w.+-]+@[a-z-]+\.[a-z.]{2,}$"
    r"|(?:~|\.{1,2})/|/[a-z_.][\w.-]*(?:/[\w.@-]*)*$|(?:[a-z_.][a-z0-9_.-]*/)+[\w.-]*$"
    r"|[\w./-]+\.(?:json|ya?ml|toml|ini|env|txt|pem|key|crt|pub|p12|pfx|jks|gpg|enc|xml|conf|md|py|[jt]sx?|go|rs|rb|sh|csv"
    r"|html|php|java)(?::\d+)?$|v?\d+(?:\.\d+)+$|\d{4}-\d\d-\d\d|\d+/\d+$|[A-Z]{2,10}-\d+$|0x[0-9a-fA-F]{40}$"
    r"|\d+-?(?:[a-z]{1,2}|rem|min|days?|bits?|bytes?|chars?|characters?|digits?)$"
)
_EXPRESSION = re.compile(
    r"[&*!]?[A-Za-z_$]+\d{0,3}(?:[A-Z_.:?>-][A-Za-z_$.:?>-]*\d{0,3})*+!?[(\[<{][\w.,:=()\[\]<>{}|?*&/ -]*$"
    r"|(?:self|this|process|os|env|var|local|data|module|settings|config|cfg|conf|req|request|params|args|opts|options"
    r"|props|secrets|form|user|ctx)(?:\??\.|->|::)[A-Za-z_][\w.]*!?$"
)
_CONSTANT = re.compile(r"[A-Z]+\d?(?:_(?:[A-Z]+\d{0,2}|\d))+")
_IDENTIFIER = re.compile(r"[A-Za-z_][\w-]*(?:(?:\??\.|::|->)[A-Za-z_][\w-]*)+")
# The first word of a sentence has no symbol inside it, unlike that of `Xy!9 long#pass`.
_SENTENCE = re.compile(
    r"(?!\S*\w[!#$%^&*]\w)(?:[A-Z]\S* |(?i:.*\b(?:password|token|key|must|please|invalid|required)\b))"
)
_HEX_OR_UUID = re.compile(
    r"(?:^|[^A-Za-z0-9])(?=[a-fA-F]*\d)(?:[0-9a-fA-F]{16,}|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-)"
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_RUN = re.compile(r"[A-Za-z0-9]+")
_DIGIT = re.compile(r"\d")
_SYMBOL = re.compile(r"[!@#$%^&*+=?~|]")
# A digit in place of a letter, as in `s3cret`.
_LEET = re.compile(r"[A-Za-z]\d{1,2}[a-z]")
_LEET_IN_WORD = re.compile(r"[a-z]{2}[013][a-z]{2}|[a-z]{3}[03][a-z]")
_NAME = re.compile(
    r"[a-z0-9]+(?:[-_.:/][a-z0-9]+)+|[a-z]+(?:[A-Z][a-z]+)+\d{1,4}[a-z]{0,2}|[A-Z][a-z]+\d+(?:[A-Z][a-z]{2,})+"
    r"|[a-z]+\d0?[05]0|[A-Z][A-Za-z]*(?:-[A-Z]+)*[-/][\d.]{1,4}"
)
# As in "NTLMv2-protected".
_ADJECTIVE = re.compile(r"[\w.-]+-(?:[a-z]{3,}ed|style|like|only|specific|compatible|compliant|safe|aware)")

# For each letter, the letters that commonly follow it in English words and identifiers.
_FOLLOWERS = """
    abcdfgiklmnprstuvwxy baeilorsuy cacehiklortuy dadegilorsuy eabcdefgilmnpqrstvwxy faefilortuy gaeghilnorsu
    haeiortu iabcdefglmnoprstvxz jaeosu kaeins ladefilostuy mabeilmopsu nacdefgiknostuvy oabcdfgiklmnoprstuvwx
    paehiloprstu qlu racdegikmnorstuvy sacehikloprstuwy tacehilmoprstuy uabcdegilmnprst vaeio waehinors xaeipt
    ylmnpst zaeo
"""
_COMMON_PAIRS = frozenset(
    pair
    for first, *followers in map(list, _FOLLOWERS.split())
    for second in followers
    for pair in (first + second, first.upper() + second, (first + second).upper())
) | {f"{number:02}" for number in range(100)}


def is_random(value: str, min_length: int = 12) -> bool:
    """Return whether `value` is hexadecimal, a UUID, or has too few common character pairs to consist of words."""
    if len(value) < min_length:
        return False
    value = value[:MAX_GRADED_CHARS]
    if _HEX_OR_UUID.search(value) and not value.isdigit():
        return True
    runs = _RUN.findall(value)
    longest_run = max(runs, key=len, default="")
    return _has_rare_pairs(runs) or (len(runs) > 1 and len(longest_run) >= 16 and _has_rare_pairs([longest_run]))


def _has_rare_pairs(runs: list[str]) -> bool:
    pair_count = sum(map(len, runs)) - len(runs)
    characters = " ".join(runs)
    common_count = sum(map(_COMMON_PAIRS.__contains__, map(add, characters, characters[1:], strict=False)))
    return pair_count >= 9 and common_count < pair_count * 0.53


def split_words(identifier: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(identifier)]


def grade_value(value: str) -> SecretGrade:
    value = value[:MAX_GRADED_CHARS]
    if len(value) < 3 or value.lower().rstrip("!?") in _KEYWORDS or _PLACEHOLDER.match(value):
        return SecretGrade.REFERENCE
    if " " in value:
        if is_random(value, 32) and _SYMBOL.search(value):
            return SecretGrade.RANDOM
        return SecretGrade.REFERENCE if _SENTENCE.match(value) else SecretGrade.IDENTIFIER
    if _LOCATION.match(value) or _EXPRESSION.match(value) or _CONSTANT.fullmatch(value):
        # Base64 can start like a path.
        is_base64 = len(value) >= 32 and value[0] != "." and not re.search("[-_.:(]", value) and "/" in value
        return SecretGrade.RANDOM if is_base64 and is_random(value) and not value.islower() else SecretGrade.REFERENCE
    if _ADJECTIVE.fullmatch(value) or (_STANDARD.match(value) and len(value) < 24 and not _SYMBOL.search(value)):
        return SecretGrade.IDENTIFIER
    return SecretGrade.RANDOM if is_random(value) and not _has_only_terms(value) else _grade_words(value)


def _has_only_terms(value: str) -> bool:
    """Return whether `value` consists of acronyms such as `PBKDF2-HMAC-SHA256`, whose character pairs look random."""
    runs = _RUN.findall(value)
    return max(map(len, runs)) <= 10 and any(_STANDARD.fullmatch(run) or run.lower() in _TERMS - {"v"} for run in runs)


def _grade_words(value: str) -> SecretGrade:
    words = split_words(value)
    has_digit = _DIGIT.search(value) is not None
    if not words:
        return SecretGrade.NAME if len(value) >= 6 and value.isdigit() else SecretGrade.WORD
    if _SYMBOL.search(value.rstrip("!?")) or (has_digit and value[-1] == "!"):
        return SecretGrade.PASSWORD
    if _STANDARD.search(value) or _IDENTIFIER.fullmatch(value):
        return SecretGrade.IDENTIFIER
    if (_LEET.search(value) and not _NAME.fullmatch(value)) or _LEET_IN_WORD.search(value):
        return SecretGrade.PASSWORD
    if not _TERMS.isdisjoint(words) and not re.search(r"[a-z]\d{3}", value):
        return SecretGrade.IDENTIFIER
    if value[0].islower() and words[-1] in _CREDENTIAL_WORDS and not re.search(r"\d\d|\d\D", value):
        return SecretGrade.IDENTIFIER if len(words) > 1 or has_digit else SecretGrade.WORD
    return _grade_plain_words(value, len(words), has_digit)


def _grade_plain_words(value: str, word_count: int, has_digit: bool) -> SecretGrade:
    if has_digit:
        return SecretGrade.NAME if _NAME.fullmatch(value) else SecretGrade.PASSWORD
    is_passphrase = value.count("-") >= 3 or (word_count >= 3 and value[0].isupper() and value.isalpha())
    return SecretGrade.NAME if is_passphrase else SecretGrade.WORD


def find_offsets(text: str, keyword: str) -> Iterator[int]:
    offset = text.find(keyword)
    while offset >= 0:
        yield offset
        offset = text.find(keyword, offset + len(keyword))
