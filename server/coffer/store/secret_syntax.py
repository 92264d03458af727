"""Finds credentials by their position: in a command line, URL, header, SQL statement, call or table column."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from coffer.store.secret_findings import SecretFinding
from coffer.store.secret_names import NameClass, classify_name, strip_punctuation
from coffer.store.secret_values import SecretGrade, find_offsets, grade_value


class CredentialForm(NamedTuple):
    """`pattern` is matched where a keyword starts. Its last matching group is the value."""

    keywords: tuple[str, ...]
    pattern: re.Pattern[str]
    min_grade: SecretGrade
    kind: str = "password"


_STRING = r"""(?:'([^'\n]{1,200}+)'|"([^"\n]{1,200}+)")"""
_ARGUMENT = rf"""(?:{_STRING}|([^\s'"`]{{1,200}}+))"""
_ANY_STRING = r"""(?:'[^'\n]{0,200}+'|"[^"\n]{0,200}+")"""
_USER = r"[\w.@\\-]{1,60}+"


def _make_form(keywords: str, pattern: str, min_grade: SecretGrade, kind: str = "password") -> CredentialForm:
    return CredentialForm(tuple(keywords.split(",")), re.compile(pattern, re.ASCII), min_grade, kind)


_FORMS = (
    _make_form("://", r"""://[^\s/:'"]{0,100}+:(?!\d{1,5}[/?#])([^\s'"`]{3,200}?)@(?=[\w\[$<{/][^\s@/]{0,200}+(?!@))""",
               SecretGrade.IDENTIFIER, "password in a URL"),
    _make_form("://", r"://([\w.~-]{16,200}+)(?::[\w-]{0,20})?@", SecretGrade.RANDOM, "token in a URL"),
    _make_form("bearer", r"(?i)bearer +([\w.~+/=|:-]{8,}+)", SecretGrade.PASSWORD, "token in a header"),
    _make_form("auth", r"(?i)authorization\W{1,6}(?:basic|token|[\w-]{0,20}key)"
               r" +([\w.~+/=:-]{8,}+)", SecretGrade.PASSWORD, "token in a header"),
    _make_form("identified", rf"(?i)identified (?:with \w{{1,40}} )?by (?:password )?{_STRING}",
               SecretGrade.IDENTIFIER),
    _make_form("identified", r"IDENTIFIED BY ([^\s'\";]{1,200}+)", SecretGrade.WORD),
    _make_form("securestring", rf"(?i)securestring (?:-string |-asplaintext |-force )*{_STRING}",
               SecretGrade.IDENTIFIER),
    _make_form("log,cred,account", r"(?i)(?:login|cred(?:ential)?s|account)\b(?: [\w-]{1,20}+){0,4}?"
               rf"(?: is| are|:| =| with| as)?\** `?{_USER}`?(?: ?/ ?|:)`?([^\s`]{{6,200}}+)", SecretGrade.PASSWORD),
    _make_form("log", rf"(?i)log(?:ged)? in(?: [\w-]{{1,20}}+){{0,3}}? (?:with|as|using) "
               rf"`?{_USER}`?(?: ?/ ?|:)`?([^\s`]{{6,200}}+)",
               SecretGrade.PASSWORD),
    _make_form("log,auth,cred,connect",
               r"(?i)(?:login|auth\w{0,20}|cred\w{0,10}|connect(?:ion)?)\s?[=:]?\s?[(\[]\s{0,20}"
               rf"(?:(?:{_ANY_STRING}|[\w.]{{1,40}}),\s{{0,20}}){{1,2}}{_STRING}\s{{0,20}}[),\]]", SecretGrade.NAME),
    _make_form("auth", r"AUTH[=:] ?\w{1,40}/([^\s'\"]{1,200}+)", SecretGrade.WORD),
    _make_form("-pass", r"""-pass(?:in|out)? ['"]?pass:([^\s'"]{1,200}+)""", SecretGrade.WORD),
    _make_form("admin,root", rf"""(?<![/\w])(?:admin|root)(?:['"], ?(?:{_ANY_STRING}, ?)?['"]|[/:]| / )"""
               r"""([^\s'"`]{8,200}+)""", SecretGrade.PASSWORD),
    _make_form("user", rf"""(?i)user(?:name)?(?:[:=] ?|\()['"]?{_USER}(?:['"], ?(?:{_ANY_STRING}, ?)?['"]| / | (?!-))"""
               r"""([^\s'"`=]{8,200}+)(?!=)""", SecretGrade.PASSWORD),
    _make_form("auth", r"(?i)authorization\W{1,6}[\w-]{2,20} +([\w.~+/=:-]{16,}+)",
               SecretGrade.RANDOM, "token in a header"),
    _make_form("auth", r"(?m)^AUTH (?:\w{1,40} )?(\S{6,200}+)$", SecretGrade.PASSWORD),
    _make_form(" /p", rf" /p[: ]{_ARGUMENT}", SecretGrade.PASSWORD),
    _make_form("jwt.", rf"jwt\.(?:sign|verify|encode|decode)\((?:[\w.]{{1,40}}|\{{[^{{}}]{{0,200}}+\}}), ?{_STRING}",
               SecretGrade.WORD, "key or token"),
    _make_form("echo", rf"echo (?:-n )?{_ARGUMENT} ?\| ?(?:sudo -S|[^|\n]{{0,100}}?(?:-stdin|--with-token))",
               SecretGrade.WORD),
    _make_form("echo", r"""echo ['"]?[\w-]{1,32}:([^\s'"]{1,200}+)['"]? ?\| ?(?:sudo )?chpasswd""",
               SecretGrade.IDENTIFIER),
    _make_form(":5432:", r":5432:[\w*-]{1,63}:[\w*-]{1,63}:(\S{1,200}+)", SecretGrade.WORD),
    _make_form("sqlplus ,:thin:", r"(?:sqlplus (?:-\w )?|:thin:)\w{1,60}/([^\s@]{1,200}+)", SecretGrade.WORD),
    _make_form("htpasswd -", rf"htpasswd -[a-zA-Z]*b[a-zA-Z]* (?:\S{{1,200}}+ ){{1,2}}{_ARGUMENT}", SecretGrade.NAME),
    _make_form("mqctl ", rf"mqctl (?:add_user|change_password) {_USER} {_ARGUMENT}", SecretGrade.WORD),
)  # fmt: skip
_FORMS_BY_KEYWORD = {
    keyword: [form for form in _FORMS if keyword in form.keywords] for form in _FORMS for keyword in form.keywords
}
# Searching for one character is about 30 times faster than for a substring. Each of these characters occurs in every
# match of its keywords' forms, and in few texts.
_KEYWORDS_BY_REQUIRED_CHARACTER = {
    "/": ("://", ":thin:", "sqlplus ", " /p"),
    "|": ("echo",),
    "5": (":5432:",),
    "q": ("mqctl ",),
    "(": ("connect", "jwt."),
    "-": ("-pass", "htpasswd -", "securestring"),
    "": ("bearer", "auth", "identified", "log", "cred", "account", "admin", "root", "user"),
}

# For each short option, the programs in which it takes a password. Other programs use it for a port or a path.
_PROGRAMS_BY_OPTION = {
    "p": re.compile(r"\b(?:login|sshpass|mongo\w*|cqlsh|cypher-shell|7z|unrar|xfreerdp|rabbitmqadmin|wpa_\w+)\b"),
    "P": re.compile(r"\b(?:sqlcmd|bcp|[io]sql|tsql|(?:un)?zip|mosquitto_\w+|ipmitool)\b"),
    "a": re.compile(r"\b(?:redis|valkey|keydb)-(?:cli|benchmark)\b"),
    "w": re.compile(r"\b(?:ldap\w+|security)\b"),
    "k": re.compile(r"\bopenssl\b"),
    "N": re.compile(r"\bssh-keygen\b"),
}
_PROGRAMS_WITH_ATTACHED_PASSWORD = re.compile(r"\b(?:mysql\w*|mariadb[\w-]*|7z|(?:un)?rar|sshpass)\b")
_PROGRAMS_WITH_USER_OPTION = re.compile(r"\b(?:curl|https?|xh|smbclient|rpcclient|lftp|etcdctl|ab|wget)\b")
_USER_OPTION = re.compile(
    r"""-(?:[uUaA]|-user|-auth|-proxy-user)[ =]?['"]?([^\s:%,'"]{1,100}+)[:%,]([^\s'"`]{0,200}+)"""
)
_SHORT_OPTION = re.compile(rf"-([pPawkN])([ =]?){_ARGUMENT}")
_OPTION_START = re.compile(r"-(?<= -)(?:[pPaAwkNuU]|-user|-auth|-proxy-user)")
_HAS_USER = re.compile(r" -(?:[uU]|-user\w*)[ =]?\w")
_QUERY_PARAMETER = re.compile(
    r"(?i)[?&](?:sig|[\w-]{0,20}signature|code|app_?id|sid|jwt|hmac|k|t)=([\w%.~+/=-]{20,}+)", re.ASCII
)
_DSN = re.compile(r"""[\w-]:([^\s'"`:]{1,100})@(?:tcp|unix)\($""")
_COOKIE_HEADER = re.compile(r"""(?i)cookie['"]?(?:: ?| )['"]?([^\n'"]{1,4096}+)""")
_COOKIE = re.compile(r"([\w.-]{1,60})=([^\s;]{12,}+)")
_PASSWORD_BEFORE_NAME = re.compile(r"""[\s`'"]([^\s`'"]{6,100})[`'"]? (?:as|is|for) (?:the|my|your|its) (?:\w+ )?$""")
_PASSWORD_AFTER_NAME = re.compile(
    r"""(?![\w-])(?:[^\s.]|[ \t]|\.(?=\w)){0,50}?[\s'"`(](?=[^\s'"`]{0,40}\d)"""
    r"([A-Za-z0-9][\w!@#$%^&*+?-]{7,100}+)(?![=:/(]|\.\w)",
    re.ASCII,
)
_IDENTIFIER_OR_DIGEST = re.compile(r"[0-9a-f-]{7,}$|[0-9A-Z_-]+$|[a-z]{2,8}_[A-Za-z0-9]{14}")
_INSERT = re.compile(r"(?i)insert into [^\s(]{1,80}+ ?\(([^()]{1,400}+)\)\s{0,20}values\s{0,20}\(")
_SQL_VALUE = re.compile(r"\s{0,20}(?:'([^']{0,200}+)'|[^,'()]{1,40}+(?:\(\))?)\s{0,20}[,)]")
_TABLE_DELIMITER = re.compile(r"\| ?:?-")
_TABLE = re.compile(r"^[ \t]*(\|.*)\n[ \t]*\|[-:| \t\r]+\n((?:[ \t]*\|.*\n?)+)", re.MULTILINE)
_MAX_COMMAND_CHARS = 240


def find_positional_values(text: str, lowered: str) -> list[SecretFinding]:
    findings: list[SecretFinding] = []
    for character, keywords in _KEYWORDS_BY_REQUIRED_CHARACTER.items():
        if character not in lowered:
            continue
        for keyword in keywords:
            if keyword in lowered:
                findings += _find_forms(text, lowered, keyword)
    if "-" in text:
        findings += filter(None, (_check_option(text, option.start()) for option in _OPTION_START.finditer(text)))
    if "=" in text and "?" in text:
        matches = _QUERY_PARAMETER.finditer(text)
        findings += filter(None, (_check_group(match, 1, SecretGrade.RANDOM, "token in a URL") for match in matches))
    if "cookie" in lowered:
        findings += _find_cookies(text)
    if "@" in text and ("@tcp(" in text or "@unix(" in text):
        findings += _find_dsn_passwords(text)
    if "password" in lowered:
        findings += _find_passwords_near_name(text, lowered)
        findings += _find_inserted_values(text)
    if "|" in text and _TABLE_DELIMITER.search(text):
        findings += _find_table_cells(text)
    return findings


def _check_group(
    match: re.Match[str], group: int, min_grade: SecretGrade, kind: str = "password"
) -> SecretFinding | None:
    start, end = match.span(group)
    is_delimited = match.string[end : end + 1] in ("'", '"', "@")
    value = match[group] if is_delimited else strip_punctuation(match[group])
    return SecretFinding(start, start + len(value), kind) if grade_value(value) >= min_grade else None


def _find_forms(text: str, lowered: str, keyword: str) -> Iterator[SecretFinding]:
    for offset in find_offsets(lowered, keyword):
        for form in _FORMS_BY_KEYWORD[keyword]:
            match = form.pattern.match(text, offset)
            if match and (finding := _check_group(match, match.lastindex or 0, form.min_grade, form.kind)):
                yield finding


def _get_command(text: str, offset: int) -> str:
    """Return the part of the shell command that precedes `offset`."""
    prefix = text[max(offset - _MAX_COMMAND_CHARS, 0) : offset].replace("\\\r\n", " ").replace("\\\n", " ")
    return re.split(r"\n|&&|\| |; |\. |`| ssh ", prefix)[-1]


def _check_option(text: str, offset: int) -> SecretFinding | None:
    if (match := _USER_OPTION.match(text, offset)) and _PROGRAMS_WITH_USER_OPTION.search(_get_command(text, offset)):
        if not match[2]:
            return _check_group(match, 1, SecretGrade.RANDOM, "key or token")
        return None if (match[1] + match[2]).isdigit() else _check_group(match, 2, SecretGrade.IDENTIFIER)
    if not (match := _SHORT_OPTION.match(text, offset)):
        return None
    option = match[1]
    is_attached = not match[2]
    command = _get_command(text, offset)
    if is_attached:
        is_password = option == "p" and _PROGRAMS_WITH_ATTACHED_PASSWORD.search(command) is not None
    else:
        is_password = _PROGRAMS_BY_OPTION[option].search(command) is not None
    group = match.lastindex or 0
    if match[group].isdigit() and len(match[group]) <= 5 and not is_attached:
        return None
    if is_password and " " in match[group]:
        # The value is quoted. In lower case, a capitalized passphrase is not graded as a sentence.
        is_passphrase = grade_value(match[group].lower()) >= SecretGrade.IDENTIFIER
        if is_passphrase:
            return SecretFinding(*match.span(group), "password")
    if is_password:
        # In prose, an option is followed by the next word of the sentence.
        is_prose = group == 5 and not is_attached and match[group].isalpha() and len(match[group]) < 7
        return None if is_prose else _check_group(match, group, SecretGrade.IDENTIFIER)
    if option in "pP" and not is_attached and _HAS_USER.search(command):
        return _check_group(match, group, SecretGrade.PASSWORD)
    return None


def _find_cookies(text: str) -> Iterator[SecretFinding]:
    for header in _COOKIE_HEADER.finditer(text):
        for cookie in _COOKIE.finditer(text, *header.span(1)):
            if finding := _check_group(cookie, 2, SecretGrade.RANDOM, "cookie"):
                yield finding


def _find_dsn_passwords(text: str) -> Iterator[SecretFinding]:
    for address in re.finditer(r"@(?:tcp|unix)\(", text):
        match = _DSN.search(text, max(address.start() - 102, 0), address.end())
        if match and (finding := _check_group(match, 1, SecretGrade.IDENTIFIER)):
            yield finding


def _find_passwords_near_name(text: str, lowered: str) -> Iterator[SecretFinding]:
    """Accept a password-like word shortly after "password", or before it as in "use hunter22 as the password"."""
    for offset in find_offsets(lowered, "password"):
        if text[offset - 1 : offset] == " " and not text[offset + 8 : offset + 10].strip(" ").isalpha():
            match = _PASSWORD_BEFORE_NAME.search(text, max(offset - 64, 0), offset)
            if match and (finding := _check_group(match, 1, SecretGrade.PASSWORD)):
                yield finding
        match = _PASSWORD_AFTER_NAME.match(text, offset + len("password"))
        if (
            match
            and not _IDENTIFIER_OR_DIGEST.match(match[1])
            and (finding := _check_group(match, 1, SecretGrade.PASSWORD))
        ):
            yield finding


def _find_inserted_values(text: str) -> Iterator[SecretFinding]:
    for statement in _INSERT.finditer(text):
        offset = statement.end()
        for column in statement[1].split(","):
            if not (value := _SQL_VALUE.match(text, offset)):
                break
            offset = value.end()
            is_password = value[1] and classify_name(column.strip()) is NameClass.PASSWORD
            if is_password and (finding := _check_group(value, 1, SecretGrade.IDENTIFIER)):
                yield finding


def _find_table_cells(text: str) -> Iterator[SecretFinding]:
    for table in _TABLE.finditer(text):
        name_classes = [classify_name(heading.strip()[:60]) for heading in table[1].split("|")]
        if not any(name_classes):
            continue
        offset = table.start(2)
        for row in table[2].split("\n"):
            cell_offset = offset
            for name_class, cell in zip(name_classes, row.split("|"), strict=False):
                value = cell.strip(" \t`")
                min_grade = SecretGrade.NAME if name_class is NameClass.PASSWORD else SecretGrade.RANDOM
                if name_class and grade_value(value) >= min_grade:
                    start = cell_offset + cell.index(value)
                    yield SecretFinding(start, start + len(value), name_class.kind)
                cell_offset += len(cell) + 1
            offset += len(row) + 1
