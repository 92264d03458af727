"""Converts text to keyword terms, identically for passages and queries."""

import re
import unicodedata
from array import array
from collections.abc import Callable, Iterable, Iterator

from tantivy import Filter, TextAnalyzerBuilder, Tokenizer

# Scripts without spaces between words: Thai, Lao, Myanmar, Khmer, kana and Han. Hangul attaches particles to words.
UNSPACED_CHARACTERS = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
)
# `\w` does not match the vowel signs of Indic scripts.
_LETTER = rf"(?:[^\W_{UNSPACED_CHARACTERS}]|[\u0900-\u0963\u0966-\u0dff])"
_WORD = re.compile(
    rf"([{UNSPACED_CHARACTERS}]+)|({_LETTER}+(?:[-_]+{_LETTER}+)*)(\+\+|#(?!\w))?(?:['’](?:s|t|d|m|re|ve|ll)\b)?"
)
_WORD_PART_BOUNDARY = re.compile(r"[-_]+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
# Accents, and the optional vowel marks of Hebrew and Arabic.
_ACCENT = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u0652]")
_LATIN_WORD = re.compile("[a-zA-Z\u00c0-\u024f\u1e00-\u1eff]+")
_NON_LATIN_WORD = re.compile(rf"[{UNSPACED_CHARACTERS}]{{1,2}}|[^\W\d_a-zA-Z\u00c0-\u024f\u1e00-\u1eff]+")
_ROOT_CHARS = 5
_MAX_TERM_CHARS = 64
_MAX_CACHE_ENTRIES = 50_000

_english_analyzer = (
    TextAnalyzerBuilder(Tokenizer.raw()).filter(Filter.ascii_fold()).filter(Filter.stemmer("english")).build()
)
_russian_analyzer = TextAnalyzerBuilder(Tokenizer.raw()).filter(Filter.stemmer("russian")).build()


def _stem_word(word: str) -> str:
    word = word.casefold()[:_MAX_TERM_CHARS]
    return (_russian_analyzer if "а" <= word[0] <= "я" else _english_analyzer).analyze(word)[0]


def _analyze_token(token: str) -> Iterator[str]:
    if not token.isascii():
        token = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", token)))
    matches = _WORD.findall(token)
    if not matches:
        yield token[:_MAX_TERM_CHARS]
    for unspaced_run, word, suffix in matches:
        if unspaced_run:
            yield from unspaced_run
            yield from map(str.__add__, unspaced_run, unspaced_run[1:], strict=False)
            continue
        parts = _WORD_PART_BOUNDARY.split(word)
        yield from map(_stem_word, parts)
        if len(parts) > 1:
            yield _stem_word("".join(parts))
        if suffix:
            yield parts[-1].casefold()[:_MAX_TERM_CHARS] + suffix


class _TokenCache[T](dict[str, T]):
    """Caches `compute_value` by whitespace-delimited token. Tokens repeat, so most text needs only dict lookups."""

    def __init__(self, compute_value: Callable[[str], T]) -> None:
        self._compute_value = compute_value

    def __missing__(self, token: str) -> T:
        value = self._compute_value(token)
        if len(token) <= _MAX_TERM_CHARS:
            if len(self) >= _MAX_CACHE_ENTRIES:
                self.clear()
            self[token] = value
        return value


_terms_by_token = _TokenCache(lambda token: " ".join(_analyze_token(token)))
_hashes_by_token = _TokenCache(lambda token: hash_terms(_terms_by_token[token].split()))


def hash_terms(terms: Iterable[str]) -> bytes:
    """Return two 64-bit hashes for each term: of the term, and of the root that its inflected forms share."""
    return array(
        "q", [hash(key) for term in terms for key in (term, term[:_ROOT_CHARS] if term.isalpha() else term)]
    ).tobytes()


def extract_term_hashes(text: str) -> bytes:
    return b"".join(map(_hashes_by_token.__getitem__, text.split()))


def extract_term_string(text: str) -> str:
    """Return the terms of `text`, in order and separated by spaces."""
    return " ".join(map(_terms_by_token.__getitem__, text.split()))


def extract_terms(text: str) -> list[str]:
    return extract_term_string(text).split()


_STOP_WORDS = """
a about after again all also am an and any are aren as at be because been before being between both but by can could
couldn did didn do does doesn doing don during each for from had happen has have having he her here hers him his how i
if in into is isn it its just me might more most my no nor not of on or other our ours s shall she should so some such
than that the their them then there these they this those through to too until us very was wasn we were what when
where whether which while who whom whose why will with would you your
а в во вы для до же за и из или к как когда ли мы на не но о он она они от по почему при с у что это я
auf das dem der ein eine für ist mit nicht und von wie zu  avec dans est et la le les pas pour que qui sur une
como del el en los para por una  的 了 是 吗 呢 の は が を に
"""
_STOP_TERMS = frozenset(extract_terms(_STOP_WORDS))


def remove_stop_words(terms: list[str]) -> list[str]:
    """Return `terms` without stop words and punctuation-only tokens."""
    return [term for term in terms if term not in _STOP_TERMS and (term[0].isalnum() or _WORD.match(term))]


def is_mostly_latin(text: str) -> bool:
    """Return whether at least half of the words in `text` are in the Latin script."""
    return text.isascii() or len(_LATIN_WORD.findall(text)) >= len(_NON_LATIN_WORD.findall(text))
