"""Tokenization and word classes for checking a model's response against its source."""

import re
from functools import lru_cache
from typing import NamedTuple

from coffer.search.analyzer import UNSPACED_CHARACTERS, extract_terms

_LETTERS = rf"(?:[^\W{UNSPACED_CHARACTERS}]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])+"
_WORD = re.compile(rf"[{UNSPACED_CHARACTERS}]|{_LETTERS}(?:(?:[./'’@]|[-:,](?=\d)){_LETTERS})*(?:\+\+|#)?")
UNSPACED_CHARACTER = re.compile(f"[{UNSPACED_CHARACTERS}]")
NEGATION = re.compile(
    r"(?i)\b(?:not?|non|never|cannot|without|avoid\w*|none|nor|neither|nothing|nobody|instead|rather|donts?"
    r"|nicht|kein\w*|nie|niemals|ohne|pas|jamais|sans|nunca|sin|não|nao|не|нет|нельзя|никогда|без)\b"
    r"|n['’]ts?\b|[不别別勿禁没沒无無未非않못]|ない|ません|❌|🚫|⛔"
)
CONDITION = re.compile(
    r"(?i)\b(?:only|if|unless|when|whenever|except|until|while|but|provided|once)\b|\?|[？只仅如若除]"
)
REASON = re.compile(r"(?i),?\s+(?:because|so that)\b|,\s+(?:since|as)\b|[，,]?因为")
# A sentence that starts like this depends on the previous one.
CONTINUATION = re.compile(
    r"(?i)(?:it|its|this|that|these|those|they|there|then|but|however|except|only|unless|otherwise|instead|also"
    r"|so|and|or|not|actually|no|wait)\b|[但否这那它]"
)
# Unlike most words of CONTINUATION, these refer to the previous statement also at the start of a paragraph.
ANAPHOR = re.compile(
    r"(?i)(?:its?|this|that|these|those|they|their|he|she|then|but|however|except|otherwise)\b|[但这那它]"
)
SENTENCE_END = re.compile(r"""(?:[.!?。！？])["'’”)*_]*$""")
_SENTENCE_BOUNDARY = re.compile(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)(?<!etc\.)(?<!vs\.)\s+|(?<=[。！？])")

# Words that restrict where a statement holds. The first of each group is the canonical form.
_SCOPES = """production prod live | staging | development dev | local locally localhost | qa | sandbox | preview | demo
    | windows | macos mac osx | linux | ios | android | mobile | desktop | eu europe | usa | asia
    | legacy old | internal | external | public | private | primary | replica | enterprise | 生产 | 预发"""
SCOPE_WORDS = {word: group.split()[0] for group in _SCOPES.split("|") for word in group.split()}

_STATUSES = """always must should only except unless mandatory required optional allowed permitted forbidden prohibited
    banned disallowed deprecated obsolete outdated stale superseded retired removed rejected declined abandoned dropped
    discarded discouraged unsupported archived historical former previous past wrong incorrect false untrue myth myths
    misconceptions mistakes antipatterns anti bad ignore ignored safe unsafe dangerous approved recommended preferred
    proposed proposals planned future ideas draft drafts todo wishlist hypothetical unverified experimental temporary
    enabled disabled broken fixed resolved emergency emergencies delete remove drop skip disable wipe"""
STATUS_WORDS = frozenset(_STATUSES.split())

_FUNCTION_WORDS = """a an the of and is are was were be been in on at for by with as how what where about we our you
    your i my it its has have had do does will now also 的 了 是 在"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())

_ANTONYMS = """before after | enabled disabled | on off | allowed forbidden | safe unsafe | required optional
    | manual automatic | true false | always never | first last | public private | increase decrease | start stop
    | include exclude | add remove | sync async | open closed | fast slow | accept reject | keep delete | pass fail"""


class Word(NamedTuple):
    text: str
    lowercase: str
    stem: str

    @property
    def is_value(self) -> bool:
        return any(map(str.isdigit, self.text))


@lru_cache(1024)
def split_words(text: str) -> tuple[Word, ...]:
    """Return the words of `text` in order. In a script without spaces, each character is a word."""
    return tuple(Word(word, word.casefold(), _get_stem(word.casefold())) for word in _WORD.findall(text))


def _get_stem(word: str) -> str:
    if word in SCOPE_WORDS:
        return f"scope:{SCOPE_WORDS[word]}"  # A stemmer would equate "production" and "product".
    if not word.isalpha():
        return word
    stem = "".join(extract_terms(word)[-1:])
    return stem.removesuffix("e") if len(stem) > 4 else stem  # The stemmer gives "queue", but "queu" for "queued".


def get_content_words(text: str) -> list[Word]:
    return [word for word in split_words(text) if word.lowercase not in FUNCTION_WORDS]


def get_stems(text: str) -> set[str]:
    return {word.stem for word in split_words(text)}


def get_scopes(text: str) -> set[str]:
    """Return the environments and platforms that `text` names."""
    scopes = {SCOPE_WORDS[word.lowercase] for word in split_words(text) if word.lowercase in SCOPE_WORDS}
    return scopes | {scope for scope in SCOPE_WORDS if not scope.isascii() and scope in text}


def split_sentences(text: str) -> list[str]:
    return [sentence.strip() for sentence in _SENTENCE_BOUNDARY.split(text) if sentence.strip()]


def has_antonyms(stems: set[str], other_stems: set[str]) -> bool:
    """Return whether a word only in `stems` has its opposite only in `other_stems`."""
    pairs = map(get_stems, _ANTONYMS.split("|"))
    return any(pair & (stems - other_stems) and pair & (other_stems - stems) for pair in pairs)
