"""Masking, and storing text unmasked, through the tools, the command line and REST."""

import contextlib

import pytest

from tests.support import secret_corpus
from tests.support.mcp import ToolError
from tests.support.rest import RestClient
from tests.support.sandbox import write_file

VALUE, OTHER_VALUE = "hunter" + "22", "Tr0ub" + "4dor"
TEXT = f"The test fixture logs in with password={VALUE} locally."


def remember_texts(sandbox, texts):
    """Remember each of `texts`, and return the stored texts in the same order."""
    sandbox.create_repo()
    agent = sandbox.start_mcp_client()
    fact_ids = [agent.remember(text=text)["id"] for text in texts]
    stored = {fact["id"]: fact["text"] for fact in sandbox.run_cli_json("memory", "list", "--limit", "200")["facts"]}
    return [stored[fact_id] for fact_id in fact_ids]


def list_secret_findings(sandbox):
    return [
        finding["message"] for finding in sandbox.list_doctor_findings("files") if "likely-secret" in finding["message"]
    ]


@pytest.mark.acceptance("secrets-found")
def test_remember_fully_masks_at_least_90_percent_of_credentials(sandbox):
    cases = secret_corpus.load_cases("third-credentials", seed=100)
    stored_texts = remember_texts(sandbox, [text for text, _ in cases])
    leaks = [
        stored
        for stored, (_, values) in zip(stored_texts, cases, strict=True)
        if any(value[:6] in stored or value[-4:] in stored for value in values)
    ]
    assert len(leaks) <= len(cases) / 10, leaks
    assert list_secret_findings(sandbox) == []


@pytest.mark.acceptance("secrets-spare-ordinary-text")
def test_remember_changes_at_most_10_percent_of_ordinary_sentences(sandbox):
    texts = [text for text, _ in secret_corpus.load_cases("third-ordinary")]
    changed_texts = set(remember_texts(sandbox, texts)) - set(texts)
    assert len(changed_texts) <= len(texts) / 10, changed_texts
    assert list_secret_findings(sandbox) == []


@pytest.mark.acceptance("secrets-spare-ordinary-text")
def test_masking_note_reports_kind_and_position_without_value(sandbox):
    sandbox.create_repo()
    note = sandbox.start_mcp_client().remember(text=f"Staging:\nDB_PASSWORD={VALUE} at redis://:{OTHER_VALUE}@cache")[
        "note"
    ]
    assert "a password after 'DB_PASSWORD=' (line 2, column 13)" in note
    assert "a password in a URL after 'at redis://:'" in note
    assert VALUE not in note and OTHER_VALUE not in note


@pytest.mark.acceptance("secrets-spare-ordinary-text")
def test_no_mask_option_stores_text_unmodified(sandbox):
    sandbox.create_repo()
    fact_id = sandbox.run_cli_json("memory", "add", "--no-mask", TEXT)["id"]
    assert sandbox.run_cli_json("memory", "get", fact_id)["text"] == TEXT
    for lane in ("rules", "journal"):
        sandbox.run_cli("memory", lane, "add", "--no-mask", TEXT)
        assert TEXT in sandbox.run_cli("memory", lane)
    assert list_secret_findings(sandbox) == []

    extended_text = f"{TEXT} Then token={OTHER_VALUE}"
    assert sandbox.run_cli_json("memory", "edit", fact_id, extended_text)["text"] == f"{TEXT} Then token=[REDACTED]"
    assert sandbox.run_cli_json("memory", "edit", fact_id, "--no-mask", extended_text)["text"] == extended_text
    with contextlib.closing(RestClient(sandbox)) as rest:
        assert rest.post("memory_stores/global/facts", text=TEXT, mask=False)["text"] == TEXT
        assert VALUE not in rest.post("memory_stores/global/facts", text=TEXT)["text"]
    assert list_secret_findings(sandbox) == []


@pytest.mark.acceptance("secrets-spare-ordinary-text")
def test_no_secret_mark_applies_only_to_marked_values_and_not_to_agents(sandbox):
    sandbox.create_repo()
    path = write_file(sandbox.global_store / "knowledge/fixtures.md", f"\ufeff{TEXT}\r\n")
    assert len(list_secret_findings(sandbox)) == 1
    assert sandbox.run_cli_json("memory", "no-secret", path)["marked"] == 1
    assert list_secret_findings(sandbox) == []
    assert "no unmarked" in sandbox.run_cli_expect_error("memory", "no-secret", path)

    agent = sandbox.start_mcp_client()
    assert "Masked 1" in agent.remember(text=path.read_text("utf-8-sig"), scope="global")["note"]
    with pytest.raises(ToolError):
        agent.remember(text=TEXT, mask=False)
    write_file(path, path.read_bytes() + f"password={OTHER_VALUE}\r\n".encode())
    assert len(list_secret_findings(sandbox)) == 1
