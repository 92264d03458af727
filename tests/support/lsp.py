"""A small synchronous language client, over a real pipe."""

import contextlib
import itertools
import json
import queue
import re
import subprocess
import threading
import time
from pathlib import Path

TIMEOUT_SECONDS = 60

# The capabilities of an editor without a plug-in, and of one with Coffer's.
STANDARD_CAPABILITIES = {
    "window": {"showDocument": {"support": True}, "workDoneProgress": True},
    "textDocument": {
        "hover": {"contentFormat": ["markdown", "plaintext"]},
        "documentSymbol": {"hierarchicalDocumentSymbolSupport": True},
        "publishDiagnostics": {"relatedInformation": True},
        "codeAction": {
            "codeActionLiteralSupport": {"codeActionKind": {"valueSet": ["quickfix", "refactor"]}},
            "isPreferredSupport": True,
        },
    },
}
PLUGIN_CAPABILITIES = STANDARD_CAPABILITIES | {
    "workspace": {"textDocumentContent": {}, "codeLens": {"refreshSupport": True}},
    "experimental": {"coffer": {"prompts": True}},
}


class LspError(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code = error["code"]
        self.data = error.get("data")


def to_uri(target):
    return target.as_uri() if isinstance(target, Path) else target


def make_range(line, character, end_line=None, end_character=None):
    start = {"line": line, "character": character}
    return {"start": start, "end": start if end_line is None else {"line": end_line, "character": end_character}}


def find_position(text, word):
    """Return the line and UTF-16 column of the first `word` in `text`."""
    preceding_lines = text[: text.index(word)].split("\n")
    return len(preceding_lines) - 1, len(preceding_lines[-1].encode("utf-16-le")) // 2


def apply_code_action(text, action):
    """Return `text`, which must be ASCII, after the edit of `action`."""
    [[edit]] = action["edit"]["changes"].values()
    lines = text.splitlines(keepends=True)
    start, end = (
        len("".join(lines[: position["line"]])) + position["character"] for position in edit["range"].values()
    )
    return text[:start] + edit["newText"] + text[end:]


class LspClient:
    """Starts and initializes `argv`. The workspace folder is `cwd` unless `workspace_folders` is given.

    With `capabilities=None` it sends no `initialize`.

    The server's notifications and requests are appended to `received`. Its prompts are answered from `answers`, in
    order: a string is entered, or selects the first choice whose label contains it; None cancels.
    """

    def __init__(self, argv, env, cwd, *, workspace_folders=None, capabilities=PLUGIN_CAPABILITIES):
        self.process = subprocess.Popen(argv, env=env, cwd=cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.received = []
        self.answers = []
        self._ids = itertools.count(1)
        self._replies = queue.SimpleQueue()
        self._write_lock = threading.Lock()
        self._reader = threading.Thread(target=self._read_messages, daemon=True)
        self._reader.start()
        if capabilities is None:
            return
        roots = [
            {"uri": Path(directory).as_uri(), "name": Path(directory).name}
            for directory in ([cwd] if workspace_folders is None else workspace_folders)
        ]
        params = {"processId": None, "rootUri": None, "capabilities": capabilities, "workspaceFolders": roots}
        self.capabilities = self.request("initialize", params)["capabilities"]
        self.notify("initialized", {})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        with contextlib.suppress(OSError):
            self.process.stdin.close()
        try:
            self.process.wait(TIMEOUT_SECONDS)
        finally:
            self.process.kill()
            self._reader.join(TIMEOUT_SECONDS)
            self.process.stdout.close()

    def write_frame(self, body: bytes):
        with self._write_lock:
            self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
            self.process.stdin.flush()

    def notify(self, method, params=None):
        self._send_message(method=method, params=params)

    def start_request(self, method, params=None):
        """Send a request without waiting, and return its id for `wait_for_response`."""
        request_id = next(self._ids)
        self._send_message(id=request_id, method=method, params=params)
        return request_id

    def wait_for_response(self, request_id):
        while (reply := self._replies.get(timeout=TIMEOUT_SECONDS)) is not None:
            if reply["id"] == request_id:
                if "error" in reply:
                    raise LspError(reply["error"])
                return reply["result"]
        raise EOFError("The server closed the connection.")

    def request(self, method, params=None):
        return self.wait_for_response(self.start_request(method, params))

    def wait_for_message(self, method, matches=lambda params: True):
        """Wait for a `method` message whose params satisfy `matches`, remove it from `received`, and return them."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            for message in list(self.received):
                if message["method"] == method and matches(message.get("params")):
                    self.received.remove(message)
                    return message.get("params")
            time.sleep(0.01)
        raise TimeoutError(f"No matching {method} among {self.received}")

    def open_document(self, target, text=None):
        """Open the file or virtual document `target`, and return its text."""
        if text is None:
            text = target.read_bytes().decode("utf-8-sig") if isinstance(target, Path) else self.get_content(target)
        document = {"uri": to_uri(target), "languageId": "", "version": 1, "text": text}
        self.notify("textDocument/didOpen", {"textDocument": document})
        return text

    def send_document_request(self, method, target, **params):
        return self.request(f"textDocument/{method}", {"textDocument": {"uri": to_uri(target)}, **params})

    def get_hover(self, target, line, character):
        hover = self.send_document_request("hover", target, position={"line": line, "character": character})
        return hover and hover["contents"]["value"]

    def hover_on_word(self, target, text, word):
        """Return the hover for the first `word` in `target`, whose content is `text`."""
        return self.get_hover(target, *find_position(text, word))

    def wait_for_diagnostics(self, path, *codes):
        """Wait until `path` has exactly the diagnostics with `codes`, and return them."""

        def has_expected_codes(params):
            return params["uri"] == to_uri(path) and sorted(
                diagnostic["code"] for diagnostic in params["diagnostics"]
            ) == sorted(codes)

        return self.wait_for_message("textDocument/publishDiagnostics", has_expected_codes)["diagnostics"]

    def change_document(self, target, text):
        params = {
            "textDocument": {"uri": to_uri(target), "version": next(self._ids)},
            "contentChanges": [{"text": text}],
        }
        self.notify("textDocument/didChange", params)

    def wait_for_show_document(self):
        """Return the URI and cursor line of the next `window/showDocument` request."""
        params = self.wait_for_message("window/showDocument")
        return params["uri"], params.get("selection", make_range(0, 0))["start"]["line"]

    def wait_for_status(self, expected_text):
        return self.wait_for_message("coffer/status", lambda params: expected_text in params["message"])["message"]

    def get_links(self, uri):
        """Return the target of each link in the ASCII document `uri`, by the link's text."""
        lines = self.open_document(uri).split("\n")
        links = [
            (link["range"]["start"], link["range"]["end"], link["target"])
            for link in self.send_document_request("documentLink", uri)
        ]
        texts = [
            (lines[start["line"]][start["character"] : end["character"]], target_uri)
            for start, end, target_uri in links
        ]
        return {re.sub(r"^\[(.*)\]\[\d+\]$", r"\1", text): target_uri for text, target_uri in texts}

    def get_code_actions(self, target, range):
        actions = self.send_document_request(
            "codeAction", target, range=range, context={"diagnostics": [], "triggerKind": 1}
        )
        return {action["title"]: action for action in actions}

    def search_symbols(self, query):
        return self.request("workspace/symbol", {"query": query})

    def get_content(self, uri):
        return self.request("workspace/textDocumentContent", {"uri": uri})["text"]

    def get_tree_nodes(self, *labels):
        """Return the children of the sidebar row at the path `labels`."""
        nodes = self.request("coffer/tree", {})
        for label in labels:
            [parent] = [node for node in nodes if node["label"] == label]
            nodes = self.request("coffer/tree", {"parent": parent["id"]})
        return nodes

    def execute_named_command(self, name, **argument):
        return self.execute_command({"command": f"coffer.{name}", "arguments": [argument]})

    def execute_command(self, command):
        params = {"command": command["command"], "arguments": command["arguments"]}
        return self.request("workspace/executeCommand", params)

    def _send_message(self, **message):
        self.write_frame(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def _read_messages(self):
        length = 0
        while line := self.process.stdout.readline():
            if line.lower().startswith(b"content-length:"):
                length = int(line.split(b":")[1])
            elif not line.strip():
                self._handle_message(json.loads(self.process.stdout.read(length)))
        self._replies.put(None)

    def _handle_message(self, message):
        if "method" not in message:
            self._replies.put(message)
            return
        self.received.append(message)
        if "id" in message:
            with contextlib.suppress(OSError, ValueError):  # The test has closed the pipe.
                self._send_message(
                    id=message["id"], result=self._build_response(message["method"], message.get("params"))
                )

    def _build_response(self, method, params):
        if method == "window/showDocument":
            return {"success": True}
        if method == "workspace/applyEdit":
            return {"applied": True}
        if method not in ("coffer/input", "coffer/pick", "window/showMessageRequest") or not self.answers:
            return None
        answer = self.answers.pop(0)
        if answer is None or method == "coffer/input":
            return answer
        if method == "coffer/pick":
            return next((index for index, choice in enumerate(params["choices"]) if answer in choice["label"]), None)
        return next((action for action in params["actions"] if answer in action["title"]), None)
