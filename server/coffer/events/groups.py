"""Clusters events that repeat one request or correction. Clusters are computed for display and never stored."""

from collections import Counter, defaultdict, deque
from itertools import chain

from coffer.search.analyzer import extract_terms, remove_stop_words
from coffer.store.event_files import Event, Trigger

# Terms that are common in the phrasing of requests and corrections, and don't identify their subject.
_BOILERPLATE_TERMS = frozenset(
    extract_terms(
        "please stop wait never always instead still already told said need needed want use tool way cannot unable"
        " lack missing access ok okay yes sorry go ahead keep going continue carry try 不要 不是 不对 需要 继续 一下"
    )
)
_MAX_CLUSTERS_PER_TERM = 32
_MAX_CANDIDATES = 5


def is_magic_word_type(trigger: Trigger, event_type: str) -> bool:
    return trigger == "human_brake" and event_type not in ("interrupt", "rejection")


def is_magic_word_event(event: Event) -> bool:
    return is_magic_word_type(event.trigger, event.type)


def get_word_cluster_key(word: str) -> str:
    """Return the cluster key of all events of the magic word `word`."""
    return f"word {word.casefold()}"


class EventClusterer:
    """Assigns one key to events with similar summaries, regardless of their agent."""

    def __init__(self) -> None:
        self._cluster_keys: dict[tuple[str, frozenset[str]], str] = {}
        self._clusters_by_term: defaultdict[tuple[str, str], deque[frozenset[str]]] = defaultdict(
            lambda: deque(maxlen=_MAX_CLUSTERS_PER_TERM)
        )

    def assign_cluster(self, event: Event) -> str:
        if is_magic_word_event(event):
            return get_word_cluster_key(event.type)
        content_terms = remove_stop_words(extract_terms(event.summary))
        terms = frozenset(term for term in content_terms if len(term) > 1 or term.isdigit()) - _BOILERPLATE_TERMS
        if not terms:
            return event.id
        if (event.trigger, terms) not in self._cluster_keys:
            cluster_key = self._find_similar_cluster(event.trigger, terms) or self._create_cluster(event, terms)
            self._cluster_keys[event.trigger, terms] = cluster_key
        return self._cluster_keys[event.trigger, terms]

    def _find_similar_cluster(self, trigger: str, terms: frozenset[str]) -> str | None:
        """Return the key of a cluster that matches `terms`. Added terms are tolerated; a replaced subject is not."""
        # A match contains at least half of `terms`, so it contains one of the rarer half.
        posting_lists = sorted((self._clusters_by_term[trigger, term] for term in sorted(terms)), key=len)
        hit_counts = Counter(chain.from_iterable(posting_lists[: len(terms) // 2 + 1]))
        for candidate_terms in sorted(hit_counts, key=hit_counts.__getitem__, reverse=True)[:_MAX_CANDIDATES]:
            min_size, max_size = sorted((len(terms), len(candidate_terms)))
            shared_count = len(terms & candidate_terms)
            if shared_count > max(1, 0.75 * min_size) and shared_count * 2 >= max_size:
                return self._cluster_keys[trigger, candidate_terms]
        return None

    def _create_cluster(self, event: Event, terms: frozenset[str]) -> str:
        for term in terms:
            self._clusters_by_term[event.trigger, term].append(terms)
        return event.id
