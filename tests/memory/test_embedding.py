"""Recall with no model, with an endpoint, and across a change of model."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.sandbox import wait_until

FELINE, CANINE = "The tabby sleeps on the router.", "The beagle guards the rack."


@contextmanager
def start_embeddings_endpoint(embed_text):
    """Run an embeddings endpoint. `embed_text(model, text)` returns a vector, or None for a server error."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request_body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(request_body)
            rows = [
                {"index": index, "embedding": embed_text(request_body["model"], text)}
                for index, text in enumerate(request_body["input"])
            ]
            self.send_response(200 if all(row["embedding"] for row in rows) else 500)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"data": rows}).encode())

        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def configure_embeddings_endpoint(sandbox, url, model="one"):
    sandbox.write_config(f'[embedding]\nbase_url = "{url}/v1"\nname = "{model}"\n')


@pytest.fixture
def agent(sandbox):
    sandbox.create_repo()
    return sandbox.start_mcp_client()


@pytest.mark.acceptance("recall-without-model")
def test_recall_uses_keywords_when_model_is_missing_failing_or_corrupt(sandbox):
    with start_embeddings_endpoint(lambda model, text: None) as (url, requests):
        sandbox.env["HF_ENDPOINT"] = url
        sandbox.create_repo()
        agent = sandbox.start_mcp_client()
        agent.remember(text=FELINE)
        sandbox.run_cli("reindex", "--wait")
        assert agent.recall_texts("tabby") == [FELINE]
        assert requests == []
        assert [finding["fix"] for finding in sandbox.list_doctor_findings("model")] == ["coffer model pull"]
        assert "Cannot download" in sandbox.run_cli_expect_error("model", "pull")

        configure_embeddings_endpoint(sandbox, url)
        agent.remember(text=CANINE)
        assert agent.recall_texts("beagle") == [CANINE]
    configure_embeddings_endpoint(sandbox, url, "unreachable")
    assert agent.recall_texts("beagle") == [CANINE]

    sandbox.write_config(f'[embedding]\ndir = "{sandbox.user_home}"\n')
    for name in ("model_quantized.onnx", "tokenizer.json"):
        (sandbox.user_home / name).write_text("half a download")
    assert agent.recall_texts("beagle") == [CANINE]
    assert [finding["fix"] for finding in sandbox.list_doctor_findings("model")] == ["coffer model pull --force"]


@pytest.mark.acceptance("recall-model-changed")
def test_model_change_never_mixes_vectors(sandbox, agent):
    available_models = {"one"}

    def embed_text(model, text):
        """Swap the axes between the two models, so that mixed vectors would match `CANINE` for "kitten"."""
        if "The" in text and model not in available_models:
            return None
        is_feline = "tabby" in text or "kitten" in text
        return [1, 0, 0] if is_feline == (model == "one") else [0, 1, 0]

    with start_embeddings_endpoint(embed_text) as (url, _):
        configure_embeddings_endpoint(sandbox, url, "one")
        for text in (FELINE, CANINE):
            agent.remember(text=text)
        sandbox.run_cli("reindex", "--wait")
        assert agent.recall_texts("kitten") == [FELINE]
        configure_embeddings_endpoint(sandbox, url, "two")
        assert agent.recall_texts("kitten") == []
        available_models.add("two")
        sandbox.run_cli("reindex", "--wait")
        assert agent.recall_texts("kitten") == [FELINE]


@pytest.mark.acceptance("daemon-never-stalls")
def test_recall_returns_while_embedding_hangs(sandbox, agent):
    request_started = threading.Event()
    release_event = threading.Event()

    def embed_text(model, text):
        if "The" in text:
            request_started.set()
            release_event.wait(120)
        return [1, 0]

    with start_embeddings_endpoint(embed_text) as (url, _):
        configure_embeddings_endpoint(sandbox, url)
        try:
            agent.remember(text=FELINE)
            assert request_started.wait(60)
            other_agent = sandbox.start_mcp_client()
            other_agent.remember(text=CANINE)
            assert other_agent.recall_texts("beagle") == [CANINE]
            assert other_agent.recall_texts("tabby") == [FELINE]
        finally:
            release_event.set()


def test_interrupted_embedding_resumes_after_restart(sandbox, agent):
    endpoint_available = threading.Event()
    with start_embeddings_endpoint(lambda model, text: [1, 0] if endpoint_available.is_set() else None) as (
        url,
        requests,
    ):
        configure_embeddings_endpoint(sandbox, url)
        agent.remember(text=FELINE)
        wait_until(lambda: requests)
        sandbox.run_cli("daemon", "stop")
        endpoint_available.set()
        wait_until(lambda: agent.recall_texts("kitten") == [FELINE])


def test_local_model_writes_no_telemetry(sandbox, model_directory):
    """By default, onnxruntime writes a device id and a telemetry queue under ~/.cache."""
    sandbox.use_model(model_directory)
    sandbox.run_cli("memory", "add", "--scope", "global", "Customers are billed in euros.")
    assert "euros" in sandbox.run_cli("memory", "recall", "which currency do invoices use?")
    sandbox.run_cli("daemon", "stop")
    assert sorted(path.name for path in sandbox.user_home.iterdir()) == [".coffer", ".gitconfig"]
