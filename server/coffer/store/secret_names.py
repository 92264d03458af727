"""Finds the value of a credential name: `DB_PASSWORD=…`, `"apiKey": "…"`, `<token>…`, "the password is …"."""

import re
from collections.abc import Iterator
from enum import Enum, IntEnum
from functools import lru_cache

from coffer.store.secret_findings import SecretFinding
from coffer.store.secret_values import MAX_GRADED_CHARS, SecretGrade, grade_value, parse_word_set, split_words


class ValueContext(IntEnum):
    """How the name is linked to the value."""

    LITERAL = 0
    """The syntax says that the value is data: a quoted string, an environment variable, an option, an XML element."""
    SETTING = 1
    """A whole line of a configuration file, or a part of a connection string."""
    ASSIGNMENT = 2
    """An unquoted value after `=` or `:`, which may be a variable or a type."""
    PROSE = 3
    ADJACENT = 4


class NameClass(Enum):
    """The kind of a finding, and the minimum grade of the value in each `ValueContext`."""

    PASSWORD = (
        "password",
        (SecretGrade.IDENTIFIER, SecretGrade.WORD, SecretGrade.NAME, SecretGrade.NAME, SecretGrade.NAME),
    )
    SECRET = (
        "key or token",
        (SecretGrade.IDENTIFIER, SecretGrade.NAME, SecretGrade.PASSWORD, SecretGrade.PASSWORD, SecretGrade.RANDOM),
    )
    AMBIGUOUS = (
        "key or token",
        (SecretGrade.PASSWORD, SecretGrade.PASSWORD, SecretGrade.PASSWORD, SecretGrade.RANDOM, SecretGrade.RANDOM),
    )
    GENERIC = "key or token", (SecretGrade.RANDOM,) * 5

    def __init__(self, kind: str, min_grades: tuple[SecretGrade, ...]) -> None:
        self.kind, self.min_grades = kind, min_grades


_KEYWORDS = ("pass", "pw", "secret", "token", "key", "cred", "auth", "salt", "psk", "_pat", "sess")
_NON_ASCII_NAMES = {
    **dict.fromkeys(
        ("密码", "密碼", "口令", "パスワード", "비밀번호", "пароль", "Пароль", "ontraseña"), NameClass.PASSWORD
    ),
    **dict.fromkeys(("密钥", "秘钥", "令牌", "トークン", "токен"), NameClass.SECRET),
}
_PASSWORD_WORD = re.compile(r".*(?:pass(?:word|wd|phrase|code|wort|e)|pwd)|psk|pw|(?:db|root|admin)pw")
_PASS_WORD = re.compile(r"(?:db|store|key|ssh|require|root|admin|user|smtp|mail|ftp|bind|my)pass|masterauth")
_SECRET_WORD = re.compile(r"(?:api|access|secret|private|auth|app|master|license)(?:key|token|secret)|clientsecret")
_SECRET_QUALIFIERS = parse_word_set("""
    api access secret private auth account signing encryption license master client app jwt session webhook consumer
    refresh bearer bot cookie shared preshared admin hmac oauth deploy personal subscription nextauth
""")
_NOT_PASSWORD_QUALIFIERS = parse_word_set("""
    first second third last next single multi two one render shadow compiler forward backward low high band test
    tests all should must will to optimization depth proxy fastcgi uwsgi grpc
""")
_NOT_SECRET_QUALIFIERS = parse_word_set("""
    public pub publishable primary foreign partition sort cache idempotency row object s dedup lookup unique shard
    host kms gpg pgp design color colour spacing page cancellation continuation pad eos bos unk existing
""")
_ENVIRONMENT_SUFFIXES = parse_word_set("""
    prod production staging stage dev test local live old new base data value b v hex plain
""")
_METADATA_SUFFIXES = parse_word_set("""
    id ids arn url uri name file path dir hash hasher sha digest checksum fingerprint commit ref type version length
    algorithm alg encryption policy field label header prefix pattern regex ttl expiry timeout address
""")

_QUOTE = r"""\\?["'`]"""
_BARE_CHARACTER = r"""(?:[!\#-%(-+\--:=-\[\]-_a-~]|[,;&](?![\s"'&]|$|[\w. -]{1,30}[=:])|<(?!/)|\\(?![nr"'\s]))"""
_VALUE = rf"""(?:[bruNL@]?(?P<quote>{_QUOTE}|[“‘「])
    (?P<quoted>(?:(?!(?P=quote))(?:\\.|[^\n\\”’」])){{1,{MAX_GRADED_CHARS}}}+)
    (?:(?P=quote)|[”’」])|(?:{_QUOTE})?(?P<bare>{_BARE_CHARACTER}{{1,{MAX_GRADED_CHARS}}}+))"""
_SPACE = r"[ \t\xa0\u3000]{0,24}+"
# The separator between a name and its value, followed by the value:
#   pair      name: NAME / value: …, <key>NAME</key><string>…, NAME --body …
#   element   <name>…
#   operator  name = …, name: …, name: Type = …
#   argument  f("NAME", "…"), setName("…"), name || "…"
#   cell      | name | … |
#   prose     name for staging is …
# With none of these, a space must be followed by a quote or by a value that is not a plain word.
_LINK = rf"""(?P<closer>(?:{_QUOTE}|\*\*|\[\d{{0,3}}\]|\]){{0,3}})(?:
    (?P<pair>(?:,|[ ]\{{|[ ]?/?>|</\w{{1,12}}>)?\s{{0,40}}+
        (?:{_QUOTE})?(?i:(?:parameter|\w{{1,10}}:)?value|default)(?:{_QUOTE})?[ ]?[:=]
        |</[\w-]{{0,20}}(?:name|key)>\s{{0,40}}+<[\w-]{{0,20}}(?:value|string)>
        |[ ](?:--body|--value|(?<=[A-Z][ ])-b|--secret-string)[ =])
    |(?P<element>(?:[ ][\w:]{{1,20}}="[^"\n]{{0,200}}+"){{0,3}}>(?:<!\[CDATA\[)?
        (?=[^<\n]{{1,{MAX_GRADED_CHARS}}}+(?:</|[^<\n])))
    |(?P<operator>(?::[ ]?[&\w.\[\]|?' ]{{1,24}}?[ ]|[ ](?i:string)[ ]|{_SPACE})(?::=|=>|[?]?=(?![=~]))
        |:-|:[ ][>|]-?\r?\n|:\r?\n(?=[ ]{{1,24}}")|{_SPACE}(?::(?!:)|：|是|为|為|は)(?:\*\*)?:?)
    |(?P<argument>(?:,|\(|[ ]={{2,3}}|\)?[ ]?(?:\|\||\?\?|\?:|or[ ]))(?=[ ]?[bu]?{_QUOTE}))
    |(?P<cell>[ ]{{0,24}}+\|)
    |(?P<prose>(?:[ ](?:for|of|to|on|in|at)(?:[ ][\w.@'-]{{1,40}}+){{1,5}}?|[ ]\([^()\n]{{1,30}}\))?
        (?:[ ](?:is|was|are|ist|es|est|(?:has[ ]been[ ])?(?:changed|reset|set|rotated)[ ]to|to|[-–—→]|->)
            (?:[ ](?:now|still|just|(?:set|changed|reset)[ ]to))?:?(?=\s)|:(?=[ ]))(?:[ ]\*\*)?)
    |(?=[ \t]{{1,24}}+(?:{_QUOTE}|[!-~]{{0,40}}?(?:\d|[!-~][A-Z!@\#$])))|(?=[ ])(?<=[Dd])
    ){_SPACE}(?:(?:\[|\[\]byte\(|(?:Buffer\.from|SecretStr|String::from|Some|crypt|md5|MD5)\()(?={_QUOTE}))?{_VALUE}"""
_NAMED_VALUE = re.compile(r"(?P<name>[\w-]{1,60}+(?:\.\w{1,20}+){0,2}+)" + _LINK, re.VERBOSE | re.ASCII)
_LINKED_VALUE = re.compile(_LINK, re.VERBOSE | re.ASCII)
_BARE_VALUE = re.compile(f"{_BARE_CHARACTER}*+")
# Matched against the reversed text before a keyword: the rest of the name, and the word before it.
_NAME_START = re.compile(r"([\w.-]*)(?: (\w+))?", re.ASCII)
_LINE_END = re.compile(r"[ \t]*(?:[\r\n#;]|$|\w+=)")
_MAX_PREFIX_CHARS = 60


def find_named_values(text: str, lowered: str) -> Iterator[SecretFinding]:
    for keyword in [keyword for keyword in _KEYWORDS if keyword in lowered]:
        offset = lowered.find(keyword)
        while offset >= 0:
            match = _NAMED_VALUE.match(text, offset)
            if match and (finding := _check_named_value(text, match)):
                yield finding
                offset = finding.end - 1
            elif match and match["operator"] == "=" and len(match["bare"] or "") > 60 and "?" not in match["bare"]:
                offset = match.end() - 20  # Otherwise `key=key=key=…` would be graded again at each keyword.
            offset = lowered.find(keyword, offset + 1)
    if text.isascii():
        return
    for name, name_class in _NON_ASCII_NAMES.items():
        offset = text.find(name)
        while offset >= 0:
            offset += len(name)
            match = _LINKED_VALUE.match(text, offset)
            if match and (finding := _check_value(match, name_class, _get_context(match, name, ""))):
                yield finding
                offset = finding.end
            offset = text.find(name, offset)


def _check_named_value(text: str, match: re.Match[str]) -> SecretFinding | None:
    reversed_prefix = text[max(match.start() - _MAX_PREFIX_CHARS, 0) : match.start()][::-1]
    start_match = _NAME_START.match(reversed_prefix)
    assert start_match
    name = start_match[1][::-1] + match["name"]
    name_class = classify_name(name, (start_match[2] or "")[::-1])
    # The name may be the user in a URL, as in `//x-access-token:`, or the end of an AWS ARN.
    is_url_user = match["operator"] == ":" and reversed_prefix.startswith("//:", start_match.end(1))
    if name_class is None or is_url_user or re.match(r":\d{12}:", reversed_prefix):
        return None
    context = _get_context(match, name, reversed_prefix[start_match.end(1) :][::-1])
    return _check_value(match, name_class, context)


@lru_cache(maxsize=1024)
def classify_name(name: str, previous_word: str = "") -> NameClass | None:
    """Return the class of the identifier `name`. `previous_word` qualifies a one-word name, as in "API key"."""
    words = split_words(name)
    while len(words) > 1 and words[-1] in _ENVIRONMENT_SUFFIXES:
        words.pop()
    if not words or name in ("PWD", "OLDPWD") or words[-1] in _METADATA_SUFFIXES:
        return NameClass.GENERIC if words[-2:] in (["session", "id"], ["secret", "id"]) and name.isupper() else None
    if words == ["pass"]:
        if not _classify_word("pass", previous_word.lower()):
            return None
        return NameClass.PASSWORD if not previous_word and name.isupper() else NameClass.AMBIGUOUS
    last_qualifier = words[-2] if len(words) > 1 else previous_word.lower()
    if name_class := _classify_word(words[-1], last_qualifier):
        return name_class
    for qualifier, word in zip(["", *words], words[:-1], strict=False):
        if name_class := _classify_word(word, qualifier):
            return NameClass.AMBIGUOUS if name_class in (NameClass.PASSWORD, NameClass.SECRET) else NameClass.GENERIC
    return None


def _classify_word(word: str, qualifier: str) -> NameClass | None:
    if _PASSWORD_WORD.fullmatch(word) or _PASS_WORD.fullmatch(word):
        return NameClass.PASSWORD
    if word == "pass":
        return None if qualifier in _NOT_PASSWORD_QUALIFIERS else NameClass.PASSWORD
    if qualifier in _NOT_SECRET_QUALIFIERS:
        return None
    if _SECRET_WORD.fullmatch(word) or (word in ("key", "token", "secret") and qualifier in _SECRET_QUALIFIERS):
        return NameClass.SECRET
    if word in ("creds", "auth") and qualifier in ("basic", "src", "dest", "http", "proxy"):
        return NameClass.PASSWORD
    if word.endswith(("secret", "token")) or word in ("credential", "credentials", "creds", "auth"):
        return NameClass.AMBIGUOUS
    if word in ("key", "keys", "tokens", "secrets", "salt", "pat", "authorization", "sessionid", "phpsessid"):
        return NameClass.GENERIC
    return None


def _get_context(match: re.Match[str], name: str, prefix: str) -> ValueContext:
    """Return the context of the value in `match`. `prefix` is the text before `name`."""
    operator = match["operator"]
    is_quoted = match["quoted"] is not None and match["quote"] != "`"
    if match["pair"] or match["element"]:
        return ValueContext.LITERAL
    if match["argument"]:
        # `define("DB_PASSWORD", "…")` and `setPassword("…")`, but not `["user", "password", "email"]`.
        is_setter = match["argument"] == "(" and name.rpartition(".")[2].lower().startswith(("set", "with", "password"))
        is_setter = is_setter and match.string.startswith(")", match.end())
        is_definition = prefix.rstrip("\"'").endswith("(") and name.isupper() and match["argument"] == ","
        is_default = match["argument"] not in ("(", ",", " ==", " ===")
        return ValueContext.SETTING if is_setter or is_definition or is_default else ValueContext.ADJACENT
    if operator:
        is_variable = operator in ("=", ":-") and (name.isupper() or name.startswith("-")) and not match["closer"]
        if is_quoted or (is_variable and match.start("bare") == match.end("operator")):
            return ValueContext.LITERAL
        return _get_unquoted_context(match, name, prefix)
    if match["cell"] or match["prose"]:
        return ValueContext.SETTING if is_quoted else ValueContext.PROSE
    if is_quoted and (not name.islower() or prefix.lower().endswith("with ")):
        return ValueContext.LITERAL
    is_option = name.startswith("--") and not prefix.lower().endswith(("the ", "`")) and "stdin" not in name
    if not is_option or prefix.endswith("--no-"):
        return ValueContext.ADJACENT
    return ValueContext.LITERAL if is_quoted and " " in match["quoted"] else ValueContext.SETTING


def _get_unquoted_context(match: re.Match[str], name: str, prefix: str) -> ValueContext:
    line_prefix = prefix.rpartition("\n")[2]
    is_line_start = not line_prefix.strip(" \t-*#>")
    is_in_list = match["operator"] == "=" and (line_prefix.endswith((";", "&", "?", "=")) or "=" in line_prefix[-24:])
    # `password = value` and `self.password = value` on their own line are more often code than configuration.
    is_code = match["operator"].strip() != ":" and match["operator"] != "=" and not name.isupper()
    if match["bare"] and not is_code and (is_line_start or is_in_list) and "(" not in line_prefix:
        is_complete = _LINE_END.match(match.string, match.end("bare")) or match.string[match.end("bare")] == "&"
        if is_complete and not match["bare"].endswith("."):
            return ValueContext.SETTING
    return ValueContext.ASSIGNMENT


def _check_value(match: re.Match[str], name_class: NameClass, context: ValueContext) -> SecretFinding | None:
    start, end = match.span("quoted" if match["quoted"] else "bare")
    value = match.string[start:end]
    is_truncated = match["bare"] is not None and len(value) == MAX_GRADED_CHARS
    if match["bare"] and not is_truncated:
        value = strip_punctuation(value.removesuffix("]]>"))
    if context >= ValueContext.PROSE and len(value) < 6:
        return None
    grade = grade_value(value)
    if grade < name_class.min_grades[context]:
        return None
    if name_class is not NameClass.PASSWORD and len(value) < _get_min_length(name_class, context):
        return None
    if context is ValueContext.ADJACENT and grade is SecretGrade.NAME and not any(map(str.isdigit, value)):
        return None
    end = start + len(value)
    if is_truncated and (remainder := _BARE_VALUE.match(match.string, end)):
        end = remainder.end()
    return SecretFinding(start, end, name_class.kind)


def _get_min_length(name_class: NameClass, context: ValueContext) -> int:
    return 16 if name_class is NameClass.GENERIC or context is ValueContext.ADJACENT else 8


def strip_punctuation(value: str) -> str:
    """Remove the sentence punctuation and the unmatched closing brackets from the end of an unquoted `value`."""
    while value:
        opener = {")": "(", "]": "[", "}": "{"}.get(value[-1])
        if value.endswith("**") and value.strip("*"):
            value = value[:-2]
        elif value[-1] in ":,;" or (value[-1] == "." and not value.endswith("...")) or (opener and opener not in value):
            value = value[:-1]
        else:
            break
    return value
