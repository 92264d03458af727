import pytest

from tests.support.remotes import MANUAL_SYNC_CONFIG, FaultyGitServer, create_bare_remote, simulate_machine
from tests.support.sandbox import SAMPLE_REMOTE


@pytest.fixture
def remote(make_sandbox):
    return create_bare_remote(make_sandbox())


@pytest.fixture
def git_server(make_sandbox, remote):
    server = FaultyGitServer(make_sandbox(), remote)
    yield server
    server.close()


@pytest.fixture
def join_machine(make_sandbox, remote):
    """Return a factory of machines that sync manually. Each has the same project; the first has the sample store."""
    machines = []

    def create_machine(url=remote, settings=MANUAL_SYNC_CONFIG, **simulation):
        sandbox = make_sandbox()
        simulate_machine(sandbox, **simulation)
        sandbox.write_config(settings)
        if machines:
            sandbox.create_repo("shop", SAMPLE_REMOTE)
        else:
            sandbox.install_sample_store()
        sandbox.run_cli("sync", "init", url)
        sandbox.project_store = sandbox.get_store_directory()
        machines.append(sandbox)
        return sandbox

    return create_machine
