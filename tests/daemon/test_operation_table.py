"""The operation names that clients send, which mypy can't check because they are strings."""

import ast
from pathlib import Path

import coffer
from coffer.daemon.operation_table import OPERATIONS
from coffer.daemon.sync_operation_table import SYNC_OPERATIONS

# `Daemon` answers these itself.
DAEMON_OPERATIONS = {"daemon.start", "daemon.status"}


def iter_sent_operation_names():
    """Yield the first argument of each `call_operation` call in the package, if it is a literal."""
    for path in Path(coffer.__file__).parent.rglob("*.py"):
        source = path.read_text()
        if "call_operation" not in source:
            continue
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Call(
                    func=ast.Name(id="call_operation") | ast.Attribute(attr="call_operation"),
                    args=[ast.Constant(value=name), *_],
                ):
                    yield name


def test_operation_tables_contain_every_name_that_clients_send():
    sent_names = set(iter_sent_operation_names())
    assert {"recall_memories", "run_sync", "end_thread"} <= sent_names
    assert sent_names - OPERATIONS.keys() - SYNC_OPERATIONS.keys() == DAEMON_OPERATIONS
