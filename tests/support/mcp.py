"""A small synchronous MCP client, over a real pipe."""

import contextlib
import itertools
import json
import subprocess


class ToolError(Exception):
    def __init__(self, message, code=None):
        super().__init__(message)
        self.code = code


class McpClient:
    """Starts and initializes `argv`. `client.recall(query=...)` calls `coffer__recall` and returns its reply."""

    def __init__(self, argv, env, cwd, name="test-agent", roots=None):
        """With `roots`, a list of paths, it declares that capability. It stops answering if they are set to None."""
        self.roots, self.roots_request_count = roots, 0
        self.process = subprocess.Popen(argv, env=env, cwd=cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._ids = itertools.count(1)
        initialize_params = {
            "protocolVersion": "2025-11-25",
            "capabilities": {} if roots is None else {"roots": {}},
            "clientInfo": {"name": name, "version": "1"},
        }
        self.initialize_result = self.request("initialize", initialize_params)
        self.send_message(method="notifications/initialized")

    def __getattr__(self, tool):
        return lambda **arguments: self.call_tool(f"coffer__{tool}", arguments)

    def call_tool(self, tool, arguments, meta=None):
        result = self.request("tools/call", {"name": tool, "arguments": arguments} | ({"_meta": meta} if meta else {}))
        if result.get("isError"):
            raise ToolError(result["content"][0]["text"], result["structuredContent"]["error"]["code"])
        return result["structuredContent"]

    def recall_texts(self, query, **arguments):
        """Return the text of each hit for `query`, best first."""
        return [hit["text"] for hit in self.recall(query=query, **arguments)["hits"]]

    def request(self, method, params):
        request_id = next(self._ids)
        self.send_message(id=request_id, method=method, params=params)
        for line in self.process.stdout:
            if (reply := json.loads(line)).get("method") == "roots/list":
                self.roots_request_count += 1
                if self.roots is not None:
                    self.send_message(id=reply["id"], result={"roots": [{"uri": root.as_uri()} for root in self.roots]})
            elif reply.get("id") == request_id:
                if "error" in reply:
                    raise ToolError(reply["error"]["message"], reply["error"]["code"])
                return reply["result"]
        raise EOFError("The server closed the connection.")

    def send_message(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def close(self):
        with contextlib.suppress(OSError):
            self.process.stdin.close()
        try:
            self.process.wait(60)
        finally:
            self.process.kill()
            self.process.stdout.close()
