"""Search before, during and after embedding, with a local model or an endpoint."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from coffer.errors import UnavailableError
from coffer.search.embedders import EmbeddingSettings, load_embedder
from coffer.search.embedding_types import TOKENIZER_FILE, WEIGHTS_FILE
from coffer.search.index import Passage
from tests.search.harness import NOTES, PrefixEmbedder

BACKLOG = [f"Shelf {index} is dusty." for index in range(50)]


def test_semantic_search_finds_fact_immediately_after_write(make_index, model):
    harness = make_index(model).add_texts(*NOTES[:8]).add_texts(NOTES[8], embed=False)
    assert harness.search_texts("currency representation") == [NOTES[8]]


def test_pending_passage_is_ranked_with_imputed_features(make_index, model):
    relevant_text, less_relevant_text = (
        "The session cache is flushed on Sundays.",
        "A session with the designers is booked.",
    )
    harness = make_index(model).add_texts(*NOTES).add_texts(relevant_text, less_relevant_text, *BACKLOG, embed=False)
    assert harness.search_texts("when is the session cache flushed")[:3] == [
        relevant_text,
        NOTES[10],
        less_relevant_text,
    ]
    assert harness.index.count_pending(model) == len(BACKLOG) + 2


def test_parallel_and_sequential_embedding_give_same_results(make_index, model):
    harness = make_index(model).add_texts(*NOTES, *BACKLOG, embed=False)
    with ThreadPoolExecutor(4) as pool:
        assert harness.index.embed_pending(model, 500, pool) == len(NOTES + BACKLOG)
    sequential_harness = make_index(model, "sequential").add_texts(*NOTES, *BACKLOG)
    for query in ("currency representation", "a dirty rack"):
        assert harness.search(query) == sequential_harness.search(query) != []


def test_search_does_not_block_on_writer(make_index):
    harness = make_index(PrefixEmbedder()).add_texts(*NOTES, embed=False)
    matched_texts = []
    with harness.index.begin_write():
        reader = threading.Thread(target=lambda: matched_texts.extend(harness.search_texts("redis")))
        reader.start()
        reader.join(30)
        assert matched_texts == [NOTES[10]]


def test_unchanged_text_is_not_reembedded(make_index):
    harness = make_index(PrefixEmbedder()).replace_source("file", [Passage("a", "one"), Passage("b", "two")])
    harness.replace_source("file", [Passage("c", "three"), Passage("b", "two", time=5)], "moved")
    assert sorted(harness.embedder.embedded_texts) == ["one", "three", "two"]
    assert harness.search_texts("twofold", spaces=["moved"]) == ["two"]


def test_vector_search_finds_nearest_across_blocks_until_deleted(make_index):
    harness = make_index(PrefixEmbedder()).add_texts(
        *(f"{index:03x} {index * 7 % 4096:03x}" for index in range(1500)), "walrus tusks"
    )
    assert harness.search_texts("walnut tussle")[0] == "walrus tusks"
    with harness.index.begin_write() as writer:
        writer.remove_source("walrus tusks")
    assert "walrus tusks" not in harness.search_texts("walnut tussle")


@pytest.mark.parametrize("dimension", [192, 256])
def test_model_change_never_mixes_vectors(make_index, dimension):
    harness = make_index(PrefixEmbedder("old")).add_texts(*NOTES, *BACKLOG)
    harness.embedder = new_embedder = PrefixEmbedder("new", dimension)
    assert harness.search("redis cache") == make_index(None, "plain").add_texts(*NOTES, *BACKLOG).search("redis cache")
    harness.index.embed_pending(new_embedder, 3)
    assert harness.index.count_pending(new_embedder) == len(NOTES + BACKLOG) - 3
    assert harness.embed_all().search("redis cache") == make_index(new_embedder, "fresh").add_texts(
        *NOTES, *BACKLOG
    ).search("redis cache")


def test_load_embedder_returns_none_without_files_and_raises_on_corrupt_files(tmp_path):
    settings = EmbeddingSettings(dir=str(tmp_path))
    assert load_embedder(settings) is None
    for name in (WEIGHTS_FILE, TOKENIZER_FILE):
        (tmp_path / name).write_text("truncated")
    with pytest.raises(UnavailableError, match="coffer model pull"):
        load_embedder(settings)


class _EmbeddingsHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        texts = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
        self.server.authorization_headers.append(self.headers["authorization"])
        status, body = self.server.build_response(texts)
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("location", self.path)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def make_responder(model, common_component=0.0):
    """Return an endpoint responder that embeds with `model`.

    `common_component` is appended to every vector, which raises the baseline cosine as in many real models.
    """

    def build_response(texts):
        vectors = [[*embedding.vector.tolist(), common_component] for embedding in model.embed_passages(texts)]
        return 200, json.dumps(
            {"data": [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]}
        )

    return build_response


@pytest.fixture
def endpoint(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), _EmbeddingsHandler) as server:
        (tmp_path / "key").write_text("\ufeffdummy\r\n")
        (tmp_path / "key").chmod(0o600)
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.authorization_headers = []
        server.build_response = make_responder(PrefixEmbedder())
        server.model = load_embedder(
            EmbeddingSettings(base_url=server.url, name="test", key_file=str(tmp_path / "key"))
        )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("common_component", [0, 2])
def test_endpoint_matches_paraphrase_and_rejects_unrelated_query(make_index, endpoint, model, common_component):
    endpoint.build_response = make_responder(model, common_component)
    harness = make_index(endpoint.model).add_texts(*NOTES)
    assert harness.search_texts("currency representation")[0] == NOTES[8]
    assert harness.search_texts("recipe for chocolate cake") == []
    assert set(endpoint.authorization_headers) == {"Bearer dummy"}


@pytest.mark.parametrize(
    "reply",
    [(500, "{}"), (200, "<html>"), (200, '{"data": []}'), (200, '{"data": [{"index": 0, "embedding": [0, 0]}]}')],
)
def test_search_uses_keywords_while_endpoint_fails(make_index, endpoint, reply):
    harness = make_index(endpoint.model).add_texts(*NOTES)
    endpoint.build_response = lambda _: reply
    assert harness.search_texts("redis") == [NOTES[10]]
    request_count = len(endpoint.authorization_headers)
    assert harness.search_texts("loki") == [NOTES[6]]
    assert len(endpoint.authorization_headers) == request_count
    with pytest.raises(UnavailableError, match="test at http"):
        harness.add_texts("A new note.")
    endpoint.build_response = make_responder(PrefixEmbedder())
    assert harness.embed_all().search_texts("redo holy sesame")[0] == NOTES[10]


def test_secrets_are_masked_before_sending_to_endpoint(make_index, endpoint):
    sent_texts = []
    default_responder = endpoint.build_response

    def record_and_respond(texts):
        sent_texts.extend(texts)
        return default_responder(texts)

    endpoint.build_response = record_and_respond
    make_index(endpoint.model).add_texts("The staging password is hunter2!").search_texts("password: hunter2!")
    assert sent_texts[:2] == ["The staging password is [REDACTED]", "password: [REDACTED]"]


def test_local_endpoint_ignores_proxy_and_redirect(endpoint, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        assert load_embedder(EmbeddingSettings(base_url=endpoint.url, name="test")).embed_query("Direct.") is not None
    endpoint.build_response = lambda _: (307, "{}")
    with pytest.raises(UnavailableError, match="307"):
        endpoint.model.embed_passages(["Once."])
    assert len(endpoint.authorization_headers) == 2


def test_endpoint_error_redacts_api_key(endpoint):
    endpoint.build_response = lambda _: (401, '{"error": "dummy has expired"}')
    with pytest.raises(UnavailableError, match=r"\[REDACTED] has expired"):
        endpoint.model.embed_passages(["Once."])


@pytest.mark.parametrize("url", ["localhost:11434", "http://me:hunter2@localhost/v1", "http://[::1/v1", "http://é..x"])
def test_invalid_base_url_is_reported_without_password(url):
    with pytest.raises(UnavailableError, match="base URL") as raised:
        load_embedder(EmbeddingSettings(base_url=url, name="test"))
    assert "hunter2" not in str(raised.value)


def test_search_uses_keywords_while_endpoint_hangs(make_index, endpoint):
    harness = make_index(endpoint.model).add_texts(*NOTES)
    release_event = threading.Event()

    def respond_after_release(_texts):
        release_event.wait()
        return 500, "{}"

    endpoint.build_response = respond_after_release
    assert harness.search_texts("redis") == [NOTES[10]]
    release_event.set()


def test_index_is_rebuilt_when_endpoint_changes_dimension(make_index, endpoint):
    harness = make_index(endpoint.model).add_texts(*NOTES)
    endpoint.build_response = make_responder(PrefixEmbedder(dimension=256))
    assert (
        harness.index.run_with_recovery(lambda: harness.add_texts(*NOTES).search_texts("redo holy sesame"))[0]
        == NOTES[10]
    )
