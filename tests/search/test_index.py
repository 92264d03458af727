"""The index recovers from corruption, and its results do not depend on the order of writes."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from coffer.search import keyword_index
from coffer.search.index import Passage
from tests.search.harness import DAY_SECONDS, NOTES, PrefixEmbedder

parametrize_conversational = pytest.mark.parametrize("conversational", [False, True])
WORDS = ["cache", "caching", "queue", "deploy", "deployment", "the", "of", "getUser", "数据库", "retry", "x1", "x2"]


@pytest.fixture(autouse=True)
def lower_commit_threshold(monkeypatch):
    """Lower the commit threshold, so that the few test passages are committed to tantivy."""
    monkeypatch.setattr(keyword_index, "MAX_UNCOMMITTED_CHANGES", 8)


def generate_sentence(rng):
    return " ".join(rng.choices(WORDS, k=rng.randint(1, 5)))


@parametrize_conversational
@pytest.mark.parametrize("seed", range(4))
def test_edited_index_returns_same_results_as_rebuilt_index(make_index, monkeypatch, conversational, seed):
    monkeypatch.setattr(keyword_index, "MAX_UNCOMMITTED_CHANGES", 200)
    rng = random.Random(seed)
    expected_sources = {}
    model = PrefixEmbedder() if seed % 2 else None
    harness = make_index(model, conversational=conversational)
    for step in range(30):
        with harness.index.begin_write() as writer:
            for source in rng.choices([f"s{index}" for index in range(60)], k=8):
                space, old_passages = expected_sources.pop(source, (rng.choice("ab"), []))
                new_passages = [
                    Passage(f"k{rng.randrange(9)}", generate_sentence(rng), time=rng.randrange(9) * DAY_SECONDS)
                    for _ in range(4)
                ]
                match rng.randrange(5):
                    case 0:
                        writer.remove_source(source)
                    case 1 | 2:
                        writer.append_passages(source, space, new_passages)
                        expected_sources[source] = space, old_passages + new_passages
                    case _:
                        expected_sources[source] = (
                            rng.choice("ab"),
                            rng.sample(old_passages + new_passages, len(old_passages) + 2),
                        )
                        writer.replace_passages(source, *expected_sources[source])
        if model:
            harness.index.embed_pending(model, 15)
        harness.search(generate_sentence(rng))
        if step == 20:
            harness.index.close()
            harness = make_index(model, conversational=conversational)
    harness.embed_all()
    rebuilt = make_index(model, "rebuilt", conversational=conversational)
    with rebuilt.index.begin_write() as writer:
        for source in sorted(expected_sources):
            writer.replace_passages(source, *expected_sources[source])
    rebuilt.embed_all()
    for _ in range(40):
        search_arguments = generate_sentence(rng), rng.choice([None, ["a"], ["a", "b"]]), 10, rng.random() < 0.3
        assert harness.search(*search_arguments) == rebuilt.search(*search_arguments)
    assert harness.search("cache queue")


@parametrize_conversational
def test_failed_transaction_is_rolled_back(make_index, conversational):
    harness = make_index(conversational=conversational).add_texts(*NOTES)
    with pytest.raises(KeyError), harness.index.begin_write() as writer:
        writer.remove_source(NOTES[10])
        writer.append_passages("new", "main", [Passage("k", "walrus")])
        raise KeyError
    harness.add_texts("Another note.")
    assert (harness.search_texts("redis"), harness.search_texts("walrus")) == ([NOTES[10]], [])


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


CORRUPTIONS = {
    "deleted": shutil.rmtree,
    "emptied": lambda directory: [path.write_bytes(b"") for path in list_files(directory)],
    "halved": lambda directory: [
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]) for path in list_files(directory)
    ],
    "scrambled": lambda directory: [
        path.write_bytes(random.Random(0).randbytes(path.stat().st_size)) for path in list_files(directory)
    ],
    "keywords deleted": lambda directory: shutil.rmtree(directory / "keywords", ignore_errors=True),
}


@parametrize_conversational
@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_index_is_rebuilt(make_index, conversational, is_open, corruption):
    harness = make_index(PrefixEmbedder(), conversational=conversational).add_texts(*NOTES)
    expected = harness.search("session cache")
    if not is_open:
        harness.index.close()
    CORRUPTIONS[corruption](harness.directory)
    if not is_open:
        harness = make_index(PrefixEmbedder(), conversational=conversational)
    assert harness.index.run_with_recovery(lambda: harness.add_texts(*NOTES).search("session cache")) == expected
    assert harness.index.run_with_recovery(lambda: harness.add_texts(*NOTES, "walrus").search_texts("walrus")) == [
        "walrus"
    ]


def test_keyword_index_is_rebuilt_when_older_than_database(make_index, tmp_path):
    harness = make_index(conversational=True).add_texts(*NOTES[:10])
    shutil.copytree(harness.directory / "keywords", tmp_path / "old")
    harness.add_texts(*NOTES[10:], *"abcdefgh").index.close()
    shutil.rmtree(harness.directory / "keywords")
    (tmp_path / "old").rename(harness.directory / "keywords")
    assert make_index(conversational=True).search_texts("redis") == [NOTES[10]]


@pytest.mark.parametrize("extension", ["idx", "term", "fast"])
def test_flipped_segment_bit_rebuilds_keywords_without_reembedding(make_index, extension):
    harness = make_index(PrefixEmbedder(), conversational=True).add_texts(*NOTES)
    expected = [harness.search(note) for note in NOTES]
    harness.index.close()
    segments = set(harness.directory.glob(f"keywords/*.{extension}"))
    make_index(conversational=True).index.close()
    assert segments and set(harness.directory.glob(f"keywords/*.{extension}")) == segments
    for path in segments:
        data = bytearray(path.read_bytes())
        data[len(data) // 4] ^= 1
        path.write_bytes(data)
    harness = make_index(PrefixEmbedder(), conversational=True)
    assert [harness.search(note) for note in NOTES] == expected
    assert not any(path.exists() for path in segments) and harness.embedder.embedded_texts == []


def test_schema_change_recreates_index(make_index):
    make_index(schema="CREATE TABLE one(a);").add_texts(*NOTES).index.close()
    harness = make_index(schema="CREATE TABLE two(a);")
    assert (harness.search_texts("redis"), harness.index.execute_query("SELECT * FROM two")) == ([], [])


def test_index_falls_back_to_memory_when_directory_is_unwritable(make_index, tmp_path):
    (tmp_path / "index").write_text("A regular file blocks the index directory.")
    assert make_index(PrefixEmbedder()).add_texts(*NOTES).search_texts("redis")[0] == NOTES[10]


@parametrize_conversational
def test_concurrent_searches_see_only_complete_commits(make_index, conversational):
    harness = make_index(PrefixEmbedder(), conversational=conversational).replace_source(
        "file", [Passage("k", "walrus 0")]
    )
    with ThreadPoolExecutor(3) as pool:
        write_future = pool.submit(
            lambda: [harness.replace_source("file", [Passage("k", f"walrus {index}")]) for index in range(25)]
        )

        def collect_match_counts(_):
            counts = {len(harness.search_texts("walrus"))}
            while not write_future.done():
                counts.add(len(harness.search_texts("walrus")))
            return counts

        assert list(pool.map(collect_match_counts, range(2))) == [{1}, {1}]
        write_future.result()
