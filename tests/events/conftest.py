import pytest

from coffer.events import magic_words


@pytest.fixture
def repo_sandbox(sandbox):
    """Return a sandbox whose working directory is a repository, with the default magic words."""
    sandbox.create_repo(files={"cart.py": "total = 0\n"})
    magic_words.write_default_words(sandbox.home)
    return sandbox
