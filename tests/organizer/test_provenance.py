"""An organized note keeps its own date, actor, origin and title."""

import json
import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coffer.store import frontmatter, provenance
from tests.organizer.stores import (
    make_merge_response,
    make_new_topic_response,
    make_read_call,
    make_supersede_call,
    make_write_call,
    run_reorg,
    write_topic,
)
from tests.support.remotes import MANUAL_SYNC_CONFIG
from tests.support.sandbox import write_file

pytestmark = pytest.mark.acceptance("organize-keeps-metadata")

TIMEOUT_FACT, RETRIES_FACT = "The default timeout is 5 seconds.", "Workers retry three times."
EXPECTED_METADATA = {TIMEOUT_FACT: ("2026-03-01", "agent", "t1#m1"), RETRIES_FACT: ("2026-05-02", "user", "t2#m2")}


def write_note(store, text, path_template):
    date, actor, origin = EXPECTED_METADATA[text]
    metadata = {"id": f"NOTE{date}", "metadata": {"actor": actor}, "created_at": date, "origin_session_id": origin}
    write_file(store / path_template.format(metadata["id"]), frontmatter.render_document(metadata, text))
    return metadata["id"]


def recall_metadata(sandbox, texts=EXPECTED_METADATA):
    hits = [sandbox.run_cli_json("memory", "recall", text)["hits"][0] for text in texts]
    return {hit["text"]: (hit["time"][:10], hit.get("actor"), hit.get("origin")) for hit in hits}


def get_start_context(sandbox):
    return sandbox.run_cli("hook", "session-start", input=json.dumps({"cwd": str(sandbox.cwd)}))


def test_metadata_survives_organize_reorg_and_store_merge(sandbox, model, store):
    for text in EXPECTED_METADATA:
        write_note(store, text, "knowledge/inbox/{}.md")
    model.set_responses(make_new_topic_response("Settings"), make_merge_response("settings"))
    sandbox.run_cli("memory", "organize")
    shutil.rmtree(store / "superseded")
    assert recall_metadata(sandbox) == EXPECTED_METADATA

    move_call = make_write_call("notes", f"- {RETRIES_FACT}\n- {TIMEOUT_FACT}")
    assert (
        run_reorg(sandbox, model, make_read_call("settings"), move_call, make_supersede_call("settings"))[1]
        == [None] * 3
    )
    other_checkout = sandbox.create_repo("other")
    sandbox.run_cli("memory", "add", "Another project.", cwd=other_checkout)
    sandbox.run_cli(
        "memory",
        "merge",
        f"project-{store.name}",
        f"project-{sandbox.get_store_directory(other_checkout).name}",
        "--no-organize",
    )

    assert recall_metadata(sandbox) == {f"- {text}": metadata for text, metadata in EXPECTED_METADATA.items()}
    assert all(text.rstrip(".") in get_start_context(sandbox) for text in EXPECTED_METADATA)


def test_metadata_survives_concurrent_organize_and_sync(make_sandbox, model):
    first_machine, second_machine = make_sandbox(), make_sandbox()
    remote = first_machine.user_home / "remote.git"
    first_machine.run_git("init", "--bare", remote)
    write_topic(first_machine.global_store, "settings", "Written by hand.")
    for sandbox in (first_machine, second_machine):
        sandbox.write_config(MANUAL_SYNC_CONFIG)
        model.configure_sandbox(sandbox)
        sandbox.run_cli("sync", "init", remote, "--yes")
    for sandbox, text in zip((first_machine, second_machine), EXPECTED_METADATA, strict=True):
        write_note(sandbox.global_store, text, "knowledge/inbox/{}.md")
        model.set_responses(make_merge_response("settings"))
        assert sandbox.run_cli_json("memory", "organize", "global")["merged"] == 1
    for sandbox in (first_machine, second_machine, first_machine):
        sandbox.run_cli("sync")
    shutil.rmtree(first_machine.global_store / "superseded")

    assert recall_metadata(first_machine) == recall_metadata(second_machine) == EXPECTED_METADATA


def test_topic_without_records_uses_archived_notes(sandbox, store):
    write_topic(
        store,
        "settings",
        f"{TIMEOUT_FACT}\n\n{RETRIES_FACT}",
        updated_at="2026-09-09",
        sources=["NOTE2026-03-01", "retries"],
    )
    assert recall_metadata(sandbox) == {f"{TIMEOUT_FACT}\n\n{RETRIES_FACT}": ("2026-09-09", None, None)}

    write_note(store, TIMEOUT_FACT, "superseded/{}-20260909T000000.md")
    archived_path = write_file(
        store / "superseded/retries-20260909T000000.md", f"---\ndate: 2026-05-02\n---\n{RETRIES_FACT}"
    )
    assert recall_metadata(sandbox) == EXPECTED_METADATA | {RETRIES_FACT: ("2026-05-02", None, None)}
    assert TIMEOUT_FACT.rstrip(".") in get_start_context(sandbox)

    archived_path.unlink()
    assert recall_metadata(sandbox) == EXPECTED_METADATA | {RETRIES_FACT: ("2026-09-09", None, None)}


def test_plain_note_keeps_file_time_and_title_until_edited(sandbox, model, store):
    path = write_file(store / "knowledge/inbox/Proxy quirk.md", f"\ufeff{TIMEOUT_FACT}\r\n")
    os.utime(path, (1_780_000_000, 1_780_000_000))
    model.set_responses(make_new_topic_response("Timeouts"))
    sandbox.run_cli("memory", "organize")
    assert recall_metadata(sandbox, [TIMEOUT_FACT]) == {f"Proxy quirk\n\n{TIMEOUT_FACT}": ("2026-05-28", None, None)}
    assert "Proxy quirk" in get_start_context(sandbox)

    path = store / "knowledge/timeouts.md"
    path.write_text(path.read_text().replace("5 seconds", "9 seconds"))
    [(date, _, _)] = recall_metadata(sandbox, [TIMEOUT_FACT]).values()
    assert date > "2026-05-28"


@given(st.text(min_size=1), st.integers(0, 2**32), st.none() | st.text(min_size=1), st.text().filter(str.strip))
def test_record_round_trips_through_frontmatter(note_id, timestamp, origin, text):
    record = provenance.NoteRecord(
        note_id, timestamp, "user", origin, (*filter(None, provenance.compute_checksums(text)),)
    )
    content = frontmatter.render_document({provenance.PROVENANCE_KEY: [provenance.format_record(record)]}, "Body")
    assert provenance.parse_records(frontmatter.parse_document(content).get_strings(provenance.PROVENANCE_KEY)) == [
        record
    ]
