"""Endpoints that truncate, forward to another host, refuse inputs or report errors in nonstandard formats."""

import json
import time

import openai
import pytest

from coffer.endpoint_errors import EndpointError, check_response, translate_client_errors
from coffer.llm.responses import ChatCompletion
from coffer.llm.truncation import describe_truncation
from tests.organizer.stores import make_new_topic_response, read_inbox, run_daemon_until_idle, write_inbox_note
from tests.support.agents_files import make_user_row, write_claude_transcript
from tests.support.model import HttpReply, make_completion, make_error_reply
from tests.support.ollama import OLLAMA_MODEL_NAME, make_embeddings, start_ollama
from tests.support.sandbox import wait_until, write_file

REMOTE_HOST = "https://ollama.example:443"
FACT = "The walrus queue is drained nightly."
INVALID_KEY = HttpReply([{"error": {"code": 400, "message": "API key not valid. Please pass a valid API key."}}], 400)
RATE_LIMIT = HttpReply({"error": {"code": 429, "message": "Rate limit exceeded"}}, 200)


@pytest.fixture
def ollama():
    with start_ollama() as server:
        yield server


def configure_embedding(sandbox, ollama, extra_settings=""):
    sandbox.write_config(f'[embedding]\nbase_url = "{ollama.url}"\nname = "{OLLAMA_MODEL_NAME}"\n{extra_settings}\n')


def configure_model(sandbox, ollama):
    sandbox.write_config(
        f'[model]\nbase_url = "{ollama.url}"\nname = "{OLLAMA_MODEL_NAME}"\n[organize]\nauto = false\n'
    )


def recall_texts(sandbox, query):
    return [hit["text"] for hit in sandbox.run_cli_json("memory", "recall", query)["hits"]]


def format_findings(sandbox):
    return json.dumps(sandbox.list_doctor_findings())


@pytest.mark.acceptance("model-truncation-detected")
def test_organize_rejects_response_to_truncated_prompt(sandbox, ollama):
    configure_model(sandbox, ollama)
    write_inbox_note(sandbox.global_store, "数据库每晚备份一次。" * 800)
    ollama.chat = lambda request: make_completion(json.dumps(make_new_topic_response("备份")), usage=(4096, 20))

    result = sandbox.run_cli_unchecked("memory", "organize")

    assert "OLLAMA_CONTEXT_LENGTH" in result.stdout + result.stderr
    assert len(read_inbox(sandbox.global_store)) == 1
    assert "OLLAMA_CONTEXT_LENGTH" in format_findings(sandbox)
    ollama.chat = lambda request: make_completion(json.dumps(make_new_topic_response("备份")), usage=(6500, 20))
    assert sandbox.run_cli_json("memory", "organize")["organized"] == 1
    assert "OLLAMA_CONTEXT_LENGTH" not in format_findings(sandbox)


@pytest.mark.parametrize(
    ("word_count", "prompt_tokens", "is_truncated"),
    [(4200, 4096, True), (5000, 2050, True), (9000, 3500, True), (3000, 3100, False), (9000, 100, False)],
)
def test_truncation_is_detected_from_the_token_count(word_count, prompt_tokens, is_truncated):
    request = {"messages": [{"role": "user", "content": "word " * word_count}]}
    assert bool(describe_truncation(request, ChatCompletion([], {"prompt_tokens": prompt_tokens}))) == is_truncated


@pytest.mark.acceptance("model-remote-detected")
def test_distillation_requires_consent_when_ollama_model_is_remote(sandbox, ollama):
    def set_model(answer, *options):
        result = sandbox.run_cli_unchecked(
            "model", "set", "--base-url", ollama.url, "--name", OLLAMA_MODEL_NAME, "--json", *options, input=answer
        )
        reply = json.loads(result.stdout[result.stdout.index("{") :])
        return reply["local"], reply["distills"], REMOTE_HOST in result.stderr and "[y/N]" in result.stderr

    sandbox.write_config("[organize]\nauto = false\n")
    sandbox.create_repo()
    assert set_model("", "--distill") == (True, True, False)
    sandbox.run_cli("daemon", "stop")
    ollama.remote_host = REMOTE_HOST  # As after `ollama cp big:cloud assistant`.
    write_claude_transcript(sandbox, "t1", make_user_row("We chose Postgres."), start_timestamp=time.time() - 3600)
    run_daemon_until_idle(sandbox)
    assert ollama.chat_requests == []
    assert REMOTE_HOST in sandbox.run_cli_unchecked("doctor").stdout

    assert set_model("n\n") == (False, False, True)
    assert set_model("y\n") == (False, True, True)
    wait_until(lambda: ollama.chat_requests)


@pytest.mark.acceptance("model-remote-detected")
def test_remote_embedding_model_receives_no_text_until_allowed(sandbox, ollama):
    ollama.remote_host = REMOTE_HOST
    configure_embedding(sandbox, ollama)
    sandbox.run_cli("memory", "add", "--scope", "global", FACT)
    assert recall_texts(sandbox, "queue") == [FACT]
    assert "allow_remote" in format_findings(sandbox)
    assert ollama.embedded_texts == []

    configure_embedding(sandbox, ollama, "allow_remote = true")
    sandbox.run_cli("reindex", "--wait")
    assert recall_texts(sandbox, "pinniped") == [FACT]


@pytest.mark.acceptance("endpoint-errors")
def test_embedding_handles_refused_input_batch_limit_and_missing_index(sandbox, ollama):
    def embed_with_limits(texts):
        if len(texts) > 3:
            return HttpReply({"message": f"batch size {len(texts)} > maximum allowed batch size 3"}, 413)
        if any("REFUSED" in text or len(text) > 500 for text in texts):
            return make_error_reply(500, "input is too large to process")
        return HttpReply({"data": [{"embedding": row["embedding"]} for row in make_embeddings(texts).body["data"]]})

    ollama.embed = embed_with_limits
    configure_embedding(sandbox, ollama)
    long_text = f"The walrus report is long. {'It has many rows. ' * 40}".strip()
    for index, text in enumerate([*(f"Note {index}." for index in range(12)), "REFUSED note.", FACT, long_text]):
        write_file(sandbox.global_store / f"knowledge/inbox/n{index}.md", text)

    sandbox.run_cli("reindex", "--wait")

    assert set(recall_texts(sandbox, "pinniped")) == {FACT, long_text}
    assert recall_texts(sandbox, "REFUSED") == ["REFUSED note."]
    assert "n12.md" in format_findings(sandbox)
    ollama.embed = make_embeddings
    sandbox.run_cli("reindex", "--wait")
    assert "n12.md" not in format_findings(sandbox)


@pytest.mark.acceptance("endpoint-errors")
@pytest.mark.parametrize(
    ("reply", "cause", "next_step"),
    [(INVALID_KEY, "API key not valid", "Check the API key"), (RATE_LIMIT, "Rate limit exceeded", "Try again later")],
)
def test_doctor_reports_cause_and_next_step_for_both_endpoints(sandbox, ollama, reply, cause, next_step):
    ollama.embed = ollama.chat = lambda request: reply
    endpoint = f'base_url = "{ollama.url}"\nname = "{OLLAMA_MODEL_NAME}"\n'
    sandbox.write_config(f"[embedding]\n{endpoint}[model]\n{endpoint}[organize]\nauto = false\n")
    write_inbox_note(sandbox.global_store, FACT)

    assert cause in sandbox.run_cli_expect_error("memory", "organize")

    assert read_inbox(sandbox.global_store) == [FACT]
    checks = {
        finding["check"]
        for finding in sandbox.list_doctor_findings()
        if cause in finding["message"] and next_step in finding["message"]
    }
    assert checks == {"model", "organize"}


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (400, {"code": "Client specified an invalid argument", "error": "Incorrect API key provided"}, "denied"),
        (400, {"error": {"message": "max_tokens is invalid"}}, "rejected"),
        (400, {"error": {"message": "The model `m` does not exist"}}, "denied"),
        (200, {"error": "Unexpected endpoint or method."}, "broke"),
        (200, {"error": {"message": "Unauthorized"}}, "denied"),
        (200, {"choices": [{"error": {"code": 502, "message": "Provider failed"}}]}, "busy"),
        (200, {"error": {"code": 402, "message": "Add credits"}}, "denied"),
    ],
)
def test_error_kind_depends_on_body_and_status(status, body, kind):
    with pytest.raises(EndpointError) as raised:
        check_response(status, {}, json.dumps(body).encode(), None)
    assert raised.value.kind == kind


def test_invalid_proxy_variable_is_reported_without_value(monkeypatch):
    monkeypatch.setenv("https_proxy", "gopher://alice:private@127.0.0.1:1")
    with pytest.raises(EndpointError) as raised, translate_client_errors():
        openai.DefaultHttpxClient(trust_env=True)
    assert "HTTPS_PROXY" in raised.value.message and "private" not in raised.value.message
