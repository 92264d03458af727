"""A small HTTP client for a sandbox's daemon, on one persistent connection."""

import json
from http.client import HTTPConnection
from pathlib import Path


class RestClient:
    """`rest.get("memory_stores")` returns the reply of a request that must succeed. `send_request` adds the status."""

    def __init__(self, sandbox=None, status=None):
        status = status or sandbox.run_cli_json("daemon", "start")
        self.url, self.token = status["url"], Path(status["token_file"]).read_text()
        self.port = int(self.url.rpartition(":")[2])
        self.connection = HTTPConnection("127.0.0.1", self.port, timeout=120)

    def __getattr__(self, method):
        def send_json(path, /, **body):
            status, reply = self.send_request(method.upper(), path, json.dumps(body) if body else None)
            assert status == 200, reply
            return reply

        return send_json

    def send_request(self, method, path, body=None, headers=None):
        path = path if path.startswith("/") else f"/api/v1/{path}"
        headers = {"X-Coffer-Token": self.token} if headers is None else headers
        try:
            self.connection.request(method, path, body, headers)
            response = self.connection.getresponse()
        except ConnectionError:  # The server closes a connection that has been idle.
            self.connection.close()
            self.connection.request(method, path, body, headers)
            response = self.connection.getresponse()
        return response.status, json.loads(response.read())

    def request_expect_error(self, method, path, body=None, headers=None):
        status, reply = self.send_request(method, path, body, headers)
        assert [*reply] == ["error"] and [*reply["error"]] == ["code", "message", "details"], reply
        return status, reply["error"]["code"]

    def close(self):
        self.connection.close()
