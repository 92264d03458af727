"""A scripted language model behind a real OpenAI-compatible HTTP server."""

import contextlib
import json
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SCRIPTED_MODEL_NAME = "scripted"


@dataclass
class HttpReply:
    """A raw HTTP response."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


def make_completion(content, finish_reason="stop", usage=(100, 20), **message):
    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "message": {"role": "assistant", "content": content, **message},
    }
    usage_field = {"usage": {"prompt_tokens": usage[0], "completion_tokens": usage[1]}} if usage else {}
    return HttpReply(
        {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "model": SCRIPTED_MODEL_NAME,
            "choices": [choice],
            **usage_field,
        }
    )


def make_tool_calls(*calls):
    """Return a completion with `calls`, each a tool name and its arguments."""
    tool_calls = [
        {"id": f"call_{index}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for index, (name, arguments) in enumerate(calls)
    ]
    return make_completion(None, "tool_calls", tool_calls=tool_calls)


def make_error_reply(status, message="It failed.", code=None, **headers):
    body = {"error": {"message": message, "type": code or "api_error", "param": None, "code": code}}
    return HttpReply(body, status, {name.replace("_", "-"): str(value) for name, value in headers.items()})


def parse_task_input(request):
    """Return the JSON input that a single-call task sent in `request`."""
    return json.loads(request["messages"][1]["content"])


def parse_tool_results(request):
    return [json.loads(message["content"]) for message in request["messages"] if message["role"] == "tool"]


class BlockedResponse:
    """A response that blocks until `release` is called."""

    def __init__(self, response):
        self.response, self.requested, self._released = response, threading.Event(), threading.Event()

    def __call__(self, request):
        self.requested.set()
        self._released.wait(120)
        return self.response

    def wait(self):
        assert self.requested.wait(60), "The model received no request within 60 s"

    def release(self):
        self._released.set()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        model = self.server.model
        model.authorization_headers.append(self.headers["Authorization"])
        self._send_reply(model.models_reply if self.path == "/v1/models" else make_error_reply(404))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.model.authorization_headers.append(self.headers["Authorization"])
        self._send_reply(
            self.server.model.build_response(request) if self.path == "/v1/chat/completions" else make_error_reply(404)
        )

    def _send_reply(self, reply):
        data = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        with contextlib.suppress(ConnectionError):  # A cancelled call disconnects.
            self.send_response(reply.status)
            for name, value in {
                "Content-Type": "application/json",
                "Content-Length": len(data),
                **reply.headers,
            }.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *args):
        pass


class ScriptedModel:
    """Returns the scripted responses in order, and then `default_response`.

    A response is a dict (sent as JSON), a string, an `HttpReply`, or a function from the request to one of those.
    """

    def __init__(self):
        self.requests, self.authorization_headers, self.default_response = [], [], "Nothing to add."
        self.models_reply = HttpReply({"object": "list", "data": [{"id": SCRIPTED_MODEL_NAME, "object": "model"}]})
        self._script = deque()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def build_config(self, model="", organize="auto = false", distill="auto = false"):
        """Return tables for config.toml. Background work is disabled unless `organize` or `distill` is given."""
        endpoint_settings = f'base_url = "{self.url}"\nname = "{SCRIPTED_MODEL_NAME}"'
        return f"[model]\n{endpoint_settings}\n{model}\n[organize]\n{organize}\n[distill]\n{distill}\n"

    def configure_sandbox(self, sandbox, **tables):
        path = sandbox.home / "config.toml"
        sandbox.write_config((path.read_text() if path.exists() else "") + "\n" + self.build_config(**tables))

    def set_responses(self, *responses):
        """Replace the remaining scripted responses with `responses`."""
        self._script = deque(responses)

    def build_response(self, request):
        self.requests.append(request)
        response = self._script.popleft() if self._script else self.default_response
        response = response(request) if callable(response) else response
        response = json.dumps(response) if isinstance(response, dict) else response
        return make_completion(response) if isinstance(response, str) else response
