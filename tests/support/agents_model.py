"""A scripted language model that speaks the three agents' protocols.

Run as `unshare -rn python agents_model.py SCRIPT LOG COMMAND...`: it serves on the namespace's own loopback for as
long as the command runs, answers each request that offers tools with the script's next step, and logs those requests.
"""

import contextlib
import fcntl
import json
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT = 8099
URL = f"http://127.0.0.1:{PORT}"


def generate_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:20]}"


def stream_anthropic_events(text, calls):
    usage = {"input_tokens": 100, "output_tokens": 10}
    message = {
        "id": generate_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [],
        "usage": usage,
    }
    yield {"type": "message_start", "message": message}
    blocks = [({"type": "text", "text": ""}, {"type": "text_delta", "text": text})] if text else []
    for name, arguments in calls:
        name = f"mcp__coffer__{name}" if name.startswith("coffer__") else name
        start = {"type": "tool_use", "id": generate_id("toolu"), "name": name, "input": {}}
        blocks.append((start, {"type": "input_json_delta", "partial_json": json.dumps(arguments)}))
    for index, (start, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use" if calls else "end_turn"}, "usage": usage}
    yield {"type": "message_stop"}


def stream_responses_events(text, calls):
    response = {"id": generate_id("resp")}
    yield {"type": "response.created", "response": response}
    content = [{"type": "output_text", "text": text}]
    items = [{"type": "message", "id": generate_id("msg"), "role": "assistant", "content": content}] if text else []
    for name, arguments in calls:
        item = {"call_id": generate_id("call")}
        if "." in name:
            item["namespace"], item["name"] = name.split(".")
            item |= {"type": "function_call", "id": generate_id("fc"), "arguments": json.dumps(arguments)}
        else:  # Codex's default model calls tools from JavaScript.
            name = f"mcp__coffer__{name}" if name.startswith("coffer__") else name
            code = f"text(await tools.{name}({json.dumps(arguments)}));"
            item |= {"type": "custom_tool_call", "id": generate_id("ctc"), "name": "exec", "input": code}
        items.append(item)
    for item in items:
        yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": response}


def stream_chat_events(text, calls):
    delta = {"role": "assistant", "content": text}
    for index, (name, arguments) in enumerate(calls):
        name = f"coffer_{name}" if name.startswith("coffer__") else name
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"index": index, "id": generate_id("call"), "type": "function", "function": function}
        delta.setdefault("tool_calls", []).append(call)
    yield {"choices": [{"index": 0, "delta": delta}]}
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"}]}


PROTOCOLS = {
    "/v1/messages": stream_anthropic_events,
    "/v1/responses": stream_responses_events,
    "/v1/chat/completions": stream_chat_events,
}


def has_tools(request):
    """Return False for an agent's auxiliary requests, such as for a title: they have no tools, or ask for JSON."""
    if "format" in (request.get("text") or {}):
        return False
    return bool(request.get("tools")) or any("tools" in item for item in request.get("input", []))


class ModelRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        protocol = PROTOCOLS.get(self.path.partition("?")[0])
        if protocol is None:
            return self.send_error(404)
        step = {"text": "A scripted title"}
        if has_tools(request):
            with self.server.lock, self.server.log.open("a") as log:
                print(json.dumps(request), file=log)
                step = next(self.server.steps, {"text": "Done."})
        if step.get("interrupt"):
            self.server.agent.send_signal(signal.SIGINT)
            return time.sleep(60)
        time.sleep(step.get("delay", 0))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in protocol(step.get("text", ""), step.get("calls", [])):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
        return None

    def handle(self):
        with contextlib.suppress(ConnectionError):  # An interrupted agent disconnects.
            super().handle()

    def log_message(self, *args):
        pass


def main(script, log, *command):
    with socket.socket() as control:  # SIOCSIFFLAGS with IFF_UP: what `ip link set lo up` does.
        fcntl.ioctl(control, 0x8914, struct.pack("16sH14x", b"lo", 1))
    server = ThreadingHTTPServer(("127.0.0.1", PORT), ModelRequestHandler)
    server.steps, server.log, server.lock = iter(json.loads(Path(script).read_text())), Path(log), threading.Lock()
    server.agent = subprocess.Popen(command)
    signal.signal(signal.SIGTERM, lambda *_: server.agent.kill())
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.agent.wait()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
