"""Locates COFFER_HOME. The relays import this module, so it imports only `os`."""

import os


def get_home_directory() -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get("COFFER_HOME") or "~/.coffer"))


def ensure_state_directory(home: str) -> str:
    """Create `home` and its `state/` with no access for other users, and return the latter."""
    state_directory = os.path.join(home, "state")
    for directory in (home, state_directory):
        os.makedirs(directory, mode=0o700, exist_ok=True)
        if (mode := os.stat(directory).st_mode) & 0o077:
            os.chmod(directory, mode & 0o700)
    return state_directory
