"""Git remotes for sync tests: a bare repository, or a real `git daemon` behind a proxy that injects faults."""

import json
import select
import socket
import subprocess
import threading
from contextlib import suppress

from coffer import __version__
from tests.support.sandbox import ROOT, read_directory_tree

MANUAL_SYNC_CONFIG = "[sync]\nautomatic = false\n"


def create_bare_remote(sandbox, name="memory.git"):
    sandbox.run_git("init", "-q", "--bare", name, cwd=sandbox.user_home)
    return sandbox.user_home / name


def simulate_machine(sandbox, *, clock_offset=0, ignores_case=False):
    """Give `sandbox` a wrong clock or a case-insensitive `memory/`. Call it before the daemon starts."""
    if clock_offset or ignores_case:
        sandbox.env["PYTHONPATH"] = str(ROOT / "tests/support/simulated_machine")
        sandbox.env["SIMULATED_CLOCK_OFFSET"] = str(clock_offset or "")
        sandbox.env["SIMULATED_INSENSITIVE_ROOT"] = str(sandbox.home / "memory") if ignores_case else ""


def list_trash(sandbox):
    """Return the content of each file in the trash, by its name in its store."""
    files = read_directory_tree(sandbox.home / "state/trash")
    return {name.partition("/files/")[2]: data for name, data in files.items() if "/files/" in name}


def call_operation(sandbox, operation, **arguments):
    """Call `operation` in the running daemon as the CLI does, without the cost of starting Python."""
    handshake = {"protocol": "call", "version": __version__, "cwd": str(sandbox.cwd), "operation": operation}
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(sandbox.home / "state/daemon.sock"))
        connection.sendall(json.dumps(handshake | {"arguments": arguments}).encode() + b"\n")
        for reply in map(json.loads, filter(bytes.strip, connection.makefile("rb"))):
            if "error" in reply:
                raise RuntimeError(reply["error"]["message"])
            if "result" in reply:
                return reply["result"]
    raise EOFError("The daemon stopped before it answered.")


def sync_until_converged(*sandboxes):
    """Sync `sandboxes` in order until none has anything to send or receive."""
    for _ in range(6):
        replies = [call_operation(sandbox, "run_sync") for sandbox in sandboxes]
        if not any(reply["sent"] or reply["received"] for reply in replies):
            return
    raise AssertionError(f"Sync did not converge in 6 rounds; last replies: {replies}")


def read_synced_files(sandbox):
    files = read_directory_tree(sandbox.home / "memory")
    return {name: data for name, data in files.items() if not name.endswith(("INDEX.md", "consolidation-log.md"))}


class FaultyGitServer:
    """Serves a bare repository at `url` on loopback, with one `git daemon --inetd` for each connection.

    `mode` is "up"; "down"; "mute", which accepts and never responds; "cut", which drops the connection in the middle
    of a pack; or "deaf", which applies a push and drops its response.
    """

    def __init__(self, sandbox, repository):
        self.mode, self.connection_count, self.drop_count = "up", 0, 0
        self._command = ["git", "daemon", "--inetd", "--export-all", "--enable=receive-pack", "--log-destination=none"]
        self._command.append(f"--base-path={repository.parent}")
        self._env = sandbox.env
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"git://127.0.0.1:{self._listener.getsockname()[1]}/{repository.name}"
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def close(self):
        self.mode = "down"
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve_connection, args=self._listener.accept()[:1], daemon=True).start()

    def _serve_connection(self, client):
        self.connection_count += 1
        proxy_socket, daemon_socket = socket.socketpair()
        with daemon_socket:
            daemon = subprocess.Popen(
                self._command, env=self._env, stdin=daemon_socket, stdout=daemon_socket, stderr=subprocess.DEVNULL
            )
        with daemon, client, proxy_socket, suppress(OSError):
            while self.mode != "down":
                for source in select.select([] if self.mode == "mute" else [client, proxy_socket], [], [], 0.05)[0]:
                    if not (data := source.recv(2**16)) or self._forward_or_drop_data(
                        data, proxy_socket if source is client else client
                    ):
                        return

    def _forward_or_drop_data(self, data, target):
        if self.mode == "cut" and b"PACK" in data:
            target.sendall(data[: data.index(b"PACK") + 10])
        elif not (self.mode == "deaf" and b"unpack ok" in data):
            target.sendall(data)
            return False
        self.drop_count += 1
        return True
