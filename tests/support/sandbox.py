"""A temporary HOME in which the real `coffer` program runs, for tests, benchmarks and the demo."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.lsp import LspClient
from tests.support.mcp import McpClient

ROOT = Path(__file__).resolve().parents[2]
COFFER_EXECUTABLE = str(Path(sys.executable).with_name("coffer"))
SAMPLE_REMOTE = "https://git.example.com/acme/shop.git"
SAMPLE_STORE_ID = "54S542KMW3QZ8ADFBZF61FRZVF"


def fetch_model():
    """Download the embedding model into .tools/ once, and return its directory. May raise `UnavailableError`."""
    from coffer.search import embedders

    directory = Path(os.environ.get("COFFER_MODEL_DIR") or ROOT / ".tools/model")
    embedders.download_model(directory)
    return directory


def wait_until(condition, timeout_seconds=60):
    """Poll `condition` and return its first truthy result."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Timed out after {timeout_seconds} s; last result: {result!r}"
        time.sleep(0.05)
    return result


def is_process_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and not state.strip().startswith("Z")


def read_directory_tree(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


class Sandbox:
    """`user_home` is HOME and `home` is COFFER_HOME. Commands run in `cwd`: the first repository, or else HOME."""

    def __init__(self, directory):
        self.user_home = self.cwd = Path(directory).resolve()
        self.user_home.mkdir(parents=True, exist_ok=True)
        self.home = self.user_home / ".coffer"
        self.global_store = self.home / "memory/global"
        self.env = {
            "HOME": str(self.user_home),
            "PATH": f"{Path(COFFER_EXECUTABLE).parent}{os.pathsep}{os.environ['PATH']}",
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        write_file(
            self.user_home / ".gitconfig",
            "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n",
        )
        self.clients = []

    def use_model(self, directory):
        self.env["COFFER_MODEL_DIR"] = str(directory)

    def write_config(self, toml):
        write_file(self.home / "config.toml", toml)

    def run_git(self, *args, cwd=None, check=True):
        result = subprocess.run(["git", *args], cwd=cwd or self.cwd, env=self.env, capture_output=True, text=True)
        assert not check or result.returncode == 0, result.stderr
        return result.stdout.strip()

    def create_repo(self, name="shop", remote=None, files=None):
        """Create a git repository and return its path. With `files`, it has one commit."""
        directory = self.user_home / name
        directory.mkdir(parents=True)
        self.run_git("init", "-q", cwd=directory)
        if remote:
            self.run_git("remote", "add", "origin", remote, cwd=directory)
        if files:
            self.commit_files(files, cwd=directory)
        self.cwd = directory if self.cwd == self.user_home else self.cwd
        return directory

    def commit_files(self, files, message="Change things", cwd=None):
        for name, content in files.items():
            write_file((cwd or self.cwd) / name, content)
        self.run_git("add", "-A", cwd=cwd)
        self.run_git("commit", "-qm", message, cwd=cwd)

    def install_sample_store(self):
        """Copy in the sample store, create its repository, and return the store's directory."""
        shutil.copytree(ROOT / "fixtures/sample-store", self.home, dirs_exist_ok=True)
        self.create_repo("shop", SAMPLE_REMOTE)
        return self.home / "memory/projects" / SAMPLE_STORE_ID

    def get_store_directory(self, cwd=None):
        """Return the store directory of the repository at `cwd`."""
        return Path(self.run_cli_json("memory", "metrics", cwd=cwd)["folder_path"])

    def run_cli_unchecked(self, *args, cwd=None, input=""):
        argv = [COFFER_EXECUTABLE, *map(str, args)]
        return subprocess.run(argv, cwd=cwd or self.cwd, env=self.env, input=input, capture_output=True, text=True)

    def run_cli(self, *args, **options):
        """Return the stdout of a command that must succeed."""
        result = self.run_cli_unchecked(*args, **options)
        assert result.returncode == 0, result.stderr + result.stdout
        return result.stdout

    def run_cli_json(self, *args, **options):
        return json.loads(self.run_cli(*args, "--json", **options))

    def run_cli_expect_error(self, *args, **options):
        """Return the stderr of a command that must fail without a traceback."""
        result = self.run_cli_unchecked(*args, **options)
        assert result.returncode != 0, result.stdout
        assert "Traceback" not in result.stderr and "Coffer failed with" not in result.stderr, result.stderr
        return result.stderr

    def list_doctor_findings(self, check=None, cwd=None):
        """Return the warnings and errors of `coffer doctor`, optionally only those of `check`."""
        findings = json.loads(self.run_cli_unchecked("doctor", "--json", cwd=cwd).stdout)["findings"]
        return [finding for finding in findings if finding["status"] != "ok" and check in (None, finding["check"])]

    def start_mcp_client(self, cwd=None, **options):
        self.clients.append(client := McpClient([COFFER_EXECUTABLE, "mcp"], self.env, cwd or self.cwd, **options))
        return client

    def start_lsp_client(self, cwd=None, **options):
        self.clients.append(client := LspClient([COFFER_EXECUTABLE, "lsp"], self.env, cwd or self.cwd, **options))
        return client

    def get_daemon_pid(self):
        return self.run_cli_json("daemon", "status", cwd=self.user_home)["pid"]

    def read_log_records(self, log):
        """Return the records of `state/<log>.jsonl`."""
        path = self.home / f"state/{log}.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def close(self):
        while self.clients:
            self.clients.pop().close()
        self.run_cli("daemon", "stop", cwd=self.user_home)


@contextmanager
def temporary_sandbox():
    """Yield a sandbox, for use outside pytest."""
    with tempfile.TemporaryDirectory(prefix="coffer-") as directory:
        sandbox = Sandbox(directory)
        try:
            yield sandbox
        finally:
            sandbox.close()
