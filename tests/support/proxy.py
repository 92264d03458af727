"""A TLS-intercepting proxy on loopback, as companies run. It answers each request itself and forwards nothing."""

import base64
import json
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.model import SCRIPTED_MODEL_NAME, make_completion

HOST = "service.invalid"
PASSWORD = "proxy-pa55word"
_AUTHORIZATION = "Basic " + base64.b64encode(f"alice:{PASSWORD}".encode()).decode()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_CONNECT(self):
        if self.headers["Proxy-Authorization"] != _AUTHORIZATION:
            self.send_reply(b"", status=407, **{"Proxy-Authenticate": 'Basic realm="proxy"'})
            return
        self.send_response(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection, server_side=True) as connection:
            _Handler(connection, self.client_address, self.server)
        self.close_connection = True

    def do_GET(self):
        self.server.paths.append(self.path)
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if self.path.startswith("/memory.git"):
            self.serve_git(body)
            return
        if self.path.endswith("/embeddings"):
            texts = json.loads(body)["input"]
            rows = [{"index": index, "embedding": [1.0, len(text) % 7, 2.0]} for index, text in enumerate(texts)]
            reply = {"data": rows}
        elif self.path.endswith("/models"):
            reply = {"data": [{"id": SCRIPTED_MODEL_NAME}]}
        else:
            reply = make_completion(json.dumps({"action": "new", "title": "Walrus service"})).body
        self.send_reply(json.dumps(reply).encode(), **{"Content-Type": "application/json"})

    do_POST = do_GET

    def serve_git(self, body):
        path, _, query = self.path.partition("?")
        environment = self.server.git_environment | {
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
        }
        output = subprocess.run(["git", "http-backend"], input=body, env=environment, capture_output=True).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        self.send_reply(content, **dict(line.split(": ", 1) for line in head.decode().splitlines()))

    def send_reply(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def run_proxy(sandbox):
    """Yield the server. `variables` are the user's settings for it, and `paths` lists the requests so far."""
    certificate, key = sandbox.user_home / "proxy.crt", sandbox.user_home / "proxy.key"
    options = f"-x509 -newkey rsa:2048 -nodes -subj /CN={HOST} -addext subjectAltName=DNS:{HOST}".split()
    subprocess.run(["openssl", "req", *options, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    sandbox.run_git("init", "-q", "--bare", "memory.git", cwd=sandbox.user_home)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server.tls.load_cert_chain(certificate, key)
        server.paths = []
        server.git_environment = sandbox.env | {
            "GIT_PROJECT_ROOT": str(sandbox.user_home),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "alice",
        }
        server.variables = {
            "HTTPS_PROXY": f"http://alice:{PASSWORD}@127.0.0.1:{server.server_port}",
            "SSL_CERT_FILE": str(certificate),
            "GIT_SSL_CAINFO": str(certificate),
        }
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
