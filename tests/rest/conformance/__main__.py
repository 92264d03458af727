"""`make conformance`: the MCP conformance suite against `/mcp`, in the scenarios for what Coffer declares.

The others need resources, prompts, logging, completions, or tools with the suite's own names.
"""

import http.client
import http.server
import subprocess
import sys
import threading
from pathlib import Path

from tests.support.rest import RestClient
from tests.support.sandbox import temporary_sandbox

SCENARIOS = ["server-initialize", "ping", "tools-list", "server-sse-multiple-streams", "dns-rebinding-protection"]


class TokenProxyHandler(http.server.BaseHTTPRequestHandler):
    """A proxy that adds the token, since the suite can't set headers. It preserves the rest, even a foreign Host."""

    def forward_request(self):
        rest = self.server.rest
        port = self.server.server_port
        headers = {name: value.replace(f":{port}", f":{rest.port}") for name, value in self.headers.items()}
        connection = http.client.HTTPConnection("127.0.0.1", rest.port)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        connection.request(self.command, self.path, body, headers | {"X-Coffer-Token": rest.token})
        with connection.getresponse() as response:
            self.send_response_only(response.status)
            for header in response.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(response.read())
        connection.close()

    do_GET = do_POST = do_DELETE = forward_request


with temporary_sandbox() as sandbox, http.server.ThreadingHTTPServer(("127.0.0.1", 0), TokenProxyHandler) as proxy:
    proxy.rest = RestClient(sandbox)
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    command = [Path(__file__).with_name("node_modules") / ".bin/conformance", "server"]
    command += ["--url", f"http://127.0.0.1:{proxy.server_port}/mcp"]
    argument_lists = [sys.argv[1:]] if sys.argv[1:] else [["--scenario", scenario] for scenario in SCENARIOS]
    sys.exit(
        max(
            [
                subprocess.run([*command, *arguments], cwd=sandbox.user_home, env=sandbox.env).returncode
                for arguments in argument_lists
            ]
        )
    )
