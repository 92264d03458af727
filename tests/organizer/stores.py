"""Helpers that write and read a store's files, and build model responses, for the organizer tests."""

from itertools import count

from coffer import timestamps
from coffer.store import frontmatter
from tests.support.model import make_tool_calls, parse_tool_results
from tests.support.sandbox import wait_until, write_file

_timestamps = count(1_780_000_000)


def write_inbox_note(store, text, actor="agent"):
    """Write a note whose `created_at` is later than that of every previous note, and return its path."""
    timestamp = next(_timestamps)
    metadata = {
        "id": f"N{timestamp}",
        "metadata": {"actor": actor},
        "created_at": timestamps.format_timestamp(timestamp),
    }
    return write_file(store / f"knowledge/inbox/n{timestamp}.md", frontmatter.render_document(metadata, text))


def write_topic(store, name, body, **metadata):
    return write_file(
        store / f"knowledge/{name}.md", frontmatter.render_document({"title": name.title(), **metadata}, body)
    )


def write_journal(store, *entries):
    """Append `entries`, each a day of June 2026 and a text, with the ids J1, J2 and so on."""
    for number, (day, text) in enumerate(entries, 1):
        path = store / f"journal/2026-06-{day:02}.md"
        existing_text = path.read_text() if path.exists() else f"# {path.stem}\n"
        write_file(
            path,
            f"{existing_text}\n<!-- coffer:journal {path.stem}T10:00:{number % 60:02}+00:00 id=J{number} -->\n{text}\n",
        )


def read_body(path):
    return frontmatter.parse_document(path.read_text("utf-8-sig")).body


def read_inbox(store):
    return sorted(read_body(path) for path in store.glob("knowledge/inbox/*.md"))


def read_archived_bodies(store):
    return sorted(read_body(path) for path in store.glob("superseded/*.md"))


def read_consolidation_log(store):
    return (store / "consolidation-log.md").read_text()


def run_daemon_until_idle(sandbox):
    """Restart the daemon, and wait until it has no pending work and exits."""
    sandbox.run_cli("daemon", "stop")
    config_path = sandbox.home / "config.toml"
    original_config = config_path.read_text() if config_path.exists() else ""
    sandbox.write_config(f"idle_exit_seconds = 0.1\n{original_config}")
    sandbox.run_cli("memory", "stores")
    wait_until(lambda: not (sandbox.home / "state/daemon.sock").exists())
    sandbox.write_config(original_config)


def make_read_call(name):
    return "read_topic", {"name": name}


def make_write_call(name, body, **arguments):
    return "write_topic", {"name": name, "title": name.title(), "body": body, **arguments}


def make_supersede_call(name, **arguments):
    return "supersede_topic", {"name": name, **arguments}


def run_reorg(sandbox, model, *calls):
    """Run a reorg with one of `calls` per step. Return the reply, and each call's refusal message or None."""
    model.set_responses(*map(make_tool_calls, calls), "Done.")
    reply = sandbox.run_cli_json("memory", "reorg", "--force")
    return reply, [tool_result.get("refused") for tool_result in parse_tool_results(model.requests[-1])]


def make_new_topic_response(title, **fields):
    return {"action": "new", "title": title, **fields}


def make_merge_response(name, **fields):
    return {"action": "merge", "topic": name, **fields}


RULE_RESPONSE = {"action": "rule"}


def read_store_lines(store, lanes="*"):
    """Return the body lines of all files in the directories that match the glob `lanes`."""
    paths = (path for path in store.glob(f"{lanes}/**/*.md") if path.name != "INDEX.md")
    return {line.strip() for path in paths for line in read_body(path).split("\n") if line.strip()}
