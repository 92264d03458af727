"""Search results, with and without the embedding model."""

import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coffer.search.analyzer import extract_terms
from coffer.search.index import Passage
from tests.search.harness import DAY_SECONDS, NOTES


def test_search_matches_inflected_forms(make_index, embedder):
    harness = make_index(embedder).add_texts(*NOTES, "Die Datenbanken werden nachts gesichert.")
    assert harness.search_texts("retrying a payment")[0] == NOTES[5]
    assert harness.search_texts("Datenbank")[0] == "Die Datenbanken werden nachts gesichert."


@pytest.mark.parametrize(
    ("query", "note_index"),
    [("how long is a login valid", 3), ("which AWS region", 4), ("currency representation", 8), ("throttling", 9)],
)
def test_semantic_search_matches_paraphrase(make_index, model, query, note_index):
    assert make_index(model).add_texts(*NOTES).search_texts(query)[0] == NOTES[note_index]


def test_matches_are_sorted_by_score_and_return_stored_fields(make_index, embedder):
    passage = Passage("key", "The cache is warmed at noon.", "Schedules", 1_700_000_000, b"\x00data")
    matches = (
        make_index(embedder).add_texts(*NOTES).replace_source("file", [passage], "other").search("cache schedules")
    )
    assert (matches[0].source, matches[0].space, matches[0].passage) == ("file", "other", passage)
    assert 1 >= matches[0].score > matches[1].score > 0


def test_search_and_idf_use_only_requested_spaces(make_index, embedder):
    harness = make_index(embedder).add_texts(*NOTES)
    initial_matches = harness.search("session cache", spaces=["main"])
    harness.add_texts(*(f"The session cache of tenant {index}" for index in range(200)), space="other")
    assert harness.search("session cache", spaces=["main"]) == initial_matches
    assert {match.space for match in harness.search("tenant cache", spaces=["other"])} == {"other"}
    assert harness.search("session cache", spaces=[]) == harness.search("session cache", spaces=["none"]) == []


SENTENCES_BY_WORD = {
    "数据库": "我们的订单服务使用数据库保存所有记录。",
    "猫": "办公室里有一只猫叫咪咪。",
    "デプロイ": "本番環境へのデプロイは金曜日に行いません。",
    "배포": "금요일에는 운영 서버에 배포를 하지 않습니다.",
    "миграция": "Перед релизом нужно запустить миграции вручную.",
    "resume": "Le résumé du déploiement est envoyé à l'équipe.",
    "ŁÓDŹ": "Serwer w mieście Łódź działa wolno.",
    "ฐานข้อมูล": "เราใช้ฐานข้อมูลสำหรับคำสั่งซื้อ",
    "डेटाबेस": "हम ऑर्डर के लिए डेटाबेस का उपयोग करते हैं",
    "δοκιμες": "Τρέχουμε τις δοκιμές κάθε βράδυ.",
}


def test_search_matches_mid_sentence_word_in_any_language(make_index, embedder):
    harness = make_index(embedder).add_texts(*NOTES, *SENTENCES_BY_WORD.values())
    assert {word: harness.search_texts(word)[0] for word in SENTENCES_BY_WORD} == SENTENCES_BY_WORD


def test_model_does_not_affect_results_for_non_latin_query(make_index, model):
    keyword_harness, semantic_harness = (
        make_index(embedder, name).add_texts(*NOTES, *SENTENCES_BY_WORD.values())
        for embedder, name in ((None, "a"), (model, "b"))
    )
    for query in ("订单保存在哪里", "когда запускать миграции", "今天天气怎么样"):
        assert semantic_harness.search(query) == keyword_harness.search(query)


@pytest.mark.parametrize("query", ["getUserById", "get_user_by_id", "get user by id", "GET-USER-BY-ID"])
def test_search_matches_identifier_in_any_naming_convention(make_index, embedder, query):
    texts = ["Call getUserById first.", "get_user_by_id is cached.", "To get user by id, ask the gateway."]
    assert set(
        make_index(embedder).add_texts(*NOTES, "The user gets an email.", *texts).search_texts(query)[:3]
    ) == set(texts)


TEXT_PAIRS_BY_QUERY = {
    "C++": ("The renderer is written in C++.", "The driver is written in C."),
    "C#": ("The installer is in C#.", "The parser is in C++."),
    "--no-verify": ("Never commit with --no-verify.", "Verify each commit."),
    "src/api/v2.py": ("Routes live in src/api/v2.py.", "Old routes live in src/api/v1.py."),
    "E4413": ("E4413 means a stale lease.", "E4412 means a stale lease."),
    "list to string": ("Turn a list to string with join.", "Turn a string to list with split."),
}


def test_search_ranks_exact_code_token_first(make_index, embedder):
    harness = make_index(embedder).add_texts(*NOTES, *(text for pair in TEXT_PAIRS_BY_QUERY.values() for text in pair))
    for query, (expected, distractor) in TEXT_PAIRS_BY_QUERY.items():
        assert next(text for text in harness.search_texts(query) if text in (expected, distractor)) == expected


@pytest.mark.parametrize(
    "query",
    ['"redis', "space:redis", "redis AND", "NOT redis", "-redis", "(redis]", "redis*", "redis\0", "\ud800 redis"],
)
def test_search_treats_query_operators_as_text(make_index, embedder, query):
    assert make_index(embedder).add_texts(*NOTES).search_texts(query)[0] == NOTES[10]


def test_search_matches_punctuation_only_query(make_index, embedder):
    harness = make_index(embedder).add_texts(*NOTES, "Never select * from a view.")
    assert harness.search_texts("*")[0] == "Never select * from a view."
    assert harness.search_texts(" \n") == harness.search_texts("\u0301") == []


UNRELATED_QUERIES = [
    "recipe for chocolate cake",
    "who won the 1998 world cup",
    "what is the capital of France",
    "how many days does it take to hatch a chicken egg in a warm nest",
    "xyzzy plugh",
    "what is the weather today",
    "constellations",
    "今天的天气怎么样",
    "как приготовить борщ на ужин",
]


def test_unrelated_query_returns_no_matches(make_index, embedder):
    harness = make_index(embedder).add_texts(*NOTES, *SENTENCES_BY_WORD.values())
    harness.replace_source("new", [Passage("k", "Keep constants in one file.", time=time.time())])
    assert {query: harness.search_texts(query) for query in UNRELATED_QUERIES} == {
        query: [] for query in UNRELATED_QUERIES
    }


def test_model_rejects_match_on_coincidental_shared_word(make_index, model):
    assert make_index(model).add_texts(*NOTES).search_texts("how do I use a sourdough starter") == []


def test_out_of_vocabulary_term_matches_despite_low_similarity(make_index, embedder):
    long_text = f"{' '.join(NOTES)} Ask qorvex."
    assert make_index(embedder).add_texts(long_text).search_texts("qorvex birthday present") == [long_text]


def test_empty_index_returns_no_matches(make_index, embedder):
    assert make_index(embedder).search_texts("anything from last week", prefix=True) == []


@pytest.mark.parametrize(
    ("partial_query", "note_index"), [("postg", 0), ("exponential back", 5), ("runni", 2), ("timest", 11)]
)
def test_prefix_search_matches_incomplete_last_word(make_index, embedder, partial_query, note_index):
    assert make_index(embedder).add_texts(*NOTES).search_texts(partial_query, prefix=True)[0] == NOTES[note_index]


def test_last_word_is_not_prefix_when_disabled_or_followed_by_space(make_index):
    harness = make_index().add_texts(*NOTES)
    assert harness.search_texts("postg") == harness.search_texts("postg ", prefix=True) == []


def test_date_in_query_ranks_similar_passages_by_time(make_index, embedder):
    march_timestamp, now = time.mktime((2024, 3, 10, 12, 0, 0, 0, 0, -1)), time.time()
    periodic_passages = [
        Passage(
            str(index), f"Restarted the importer, run {index + 100}.", time=march_timestamp + index * 9 * DAY_SECONDS
        )
        for index in range(60)
    ]
    harness = make_index(embedder).replace_source(
        "journal", [*periodic_passages, Passage("new", "Rotated the keys.", time=now - DAY_SECONDS)]
    )
    assert harness.search("importer restart on 28 March 2024")[0].passage.key == "2"
    assert harness.search("what happened yesterday")[0].passage.key == "new"


def test_conversational_search_uses_neighboring_messages(make_index, embedder):
    harness = make_index(embedder, conversational=True)
    for index in range(8):
        harness.replace_source(f"other{index}", [Passage("m", f"The timeout is {index} seconds.")])
    messages = ["Is the mailer slow today?", "Yes, the timeout is 90 seconds.", "Thanks."]
    harness.replace_source("thread", [Passage(str(index), text) for index, text in enumerate(messages)])
    assert set(harness.search_texts("mailer timeout")[:2]) == set(messages[:2])
    assert harness.search_texts("mailer")[0] == messages[0]


def test_conversational_search_returns_one_match_per_message(make_index, embedder):
    passages = [Passage("long", "The mailer is slow."), Passage("long", "The mailer has a timeout.")]
    assert make_index(embedder, conversational=True).replace_source("thread", passages).search_texts(
        "mailer timeout"
    ) == [passages[1].text]


def test_search_honors_limit_above_candidate_count(make_index, embedder):
    harness = make_index(embedder).add_texts(*(f"Worker {index} drains the queue." for index in range(120)))
    assert len(harness.search_texts("queue", limit=100)) == 100


def test_long_query_matches_on_rare_terms(make_index, embedder):
    unknown_terms = " ".join(f"frame{index}" for index in range(60))
    assert make_index(embedder).add_texts(*NOTES).search_texts(f"{NOTES[5]} {unknown_terms}")[0] == NOTES[5]


def test_arbitrary_text_is_valid_query_and_matches_itself(make_index, embedder):
    harness = make_index(embedder).add_texts(*NOTES, *(f"Filler {index}" for index in range(130)))
    edge_case_fragments = st.sampled_from(
        ["in ", "2026-02-30", " 999 years ago", "may 0", "_", "İ", "ß", "##", "[UNK]", "\u200d"]
    )

    @settings(max_examples=120)
    @given(st.lists(st.text(max_size=6) | edge_case_fragments, max_size=5).map("".join), st.booleans())
    def check_round_trip(text, prefix):
        assert all(0 < match.score <= 1 for match in harness.search(text, prefix=prefix))
        harness.replace_source("one", [Passage("k", text)], "own")
        assert harness.search_texts(text, spaces=["own"]) == [text] or not extract_terms(text)

    check_round_trip()
