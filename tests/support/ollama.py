"""A scripted Ollama server on 127.0.0.1, with its model list and its OpenAI-compatible routes."""

import json
import random
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.model import HttpReply, make_completion, make_error_reply

OLLAMA_MODEL_NAME = "assistant"


def make_embeddings(texts):
    """Texts that contain "walrus" or "pinniped" get one vector, and any other text a pseudo-random one."""
    rows = []
    for index, text in enumerate(texts):
        generator = random.Random("walrus" if "walrus" in text or "pinniped" in text else text)
        rows.append({"index": index, "embedding": [generator.gauss() for _ in range(128)]})
    return HttpReply({"data": rows})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        remote = {"remote_host": self.server.remote_host, "remote_model": "big"} if self.server.remote_host else {}
        replies = {
            "/api/tags": HttpReply(
                {"models": [{"name": f"{OLLAMA_MODEL_NAME}:latest", "model": f"{OLLAMA_MODEL_NAME}:latest", **remote}]}
            ),
            "/v1/models": HttpReply({"data": [{"id": f"{OLLAMA_MODEL_NAME}:latest"}]}),
        }
        self.send_reply(replies.get(self.path, make_error_reply(404)))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/v1/embeddings":
            self.server.embedded_texts += request["input"]
            self.send_reply(self.server.embed(request["input"]))
        elif self.path == "/v1/chat/completions":
            self.server.chat_requests.append(request)
            self.send_reply(self.server.chat(request))
        else:
            self.send_reply(make_error_reply(404))

    def send_reply(self, reply):
        body = json.dumps(reply.body).encode()
        with suppress(ConnectionError):
            self.send_response(reply.status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *arguments):
        """Suppress the access log."""


@contextmanager
def start_ollama():
    """Set `remote_host`, `embed(texts)` or `chat(request)` on the server to change its answers."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.remote_host, server.embedded_texts, server.chat_requests = None, [], []
        server.embed, server.chat = make_embeddings, lambda request: make_completion('{"insights": []}')
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
