"""Setup that the tests of both editors share."""

import itertools
import threading
from contextlib import contextmanager

from tests.support.sandbox import write_file


@contextmanager
def write_in_background(sandbox):
    """Have an agent remember a fact every 300 ms, so that the sidebar keeps refreshing."""
    agent, stop = sandbox.start_mcp_client(), threading.Event()

    def write_facts():
        for index in itertools.count():
            agent.remember(text=f"Background job {threading.get_native_id()} finished batch {index}.")
            if stop.wait(0.3):
                return

    thread = threading.Thread(target=write_facts)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def create_clash(local, remote):
    """Sync two versions of one global fact. Returns its path in `local`, and each text's machine name."""
    local.run_git("init", "-q", "--bare", repository := local.user_home / "remote.git")
    machine_names = {}
    for sandbox, text in ((remote, "Deploy on Monday."), (local, "Deploy on Friday.")):
        write_file(sandbox.global_store / "knowledge/inbox/deploy-day.md", text)
        sandbox.run_cli("sync", "init", repository, "--yes")
        machine_names[text] = (sandbox.home / "state/sync/machine").read_text().strip()
    return local.global_store / "knowledge/inbox/deploy-day.md", machine_names


def read_trash(sandbox):
    return "\n".join(path.read_text() for path in sandbox.home.rglob("*.md") if "trash" in path.parts)
