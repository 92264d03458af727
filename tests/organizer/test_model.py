import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from coffer import timestamps
from coffer.app import App
from coffer.llm.llm_settings import ModelSettings, OrganizeSettings, get_model_settings
from coffer.llm.model_client import get_pause_reason
from coffer.llm.usage_database import UsageDatabase
from tests.organizer.stores import make_new_topic_response, read_inbox, run_daemon_until_idle, write_inbox_note
from tests.support.agents_files import make_user_row, write_claude_transcript
from tests.support.model import (
    SCRIPTED_MODEL_NAME,
    BlockedResponse,
    HttpReply,
    make_completion,
    make_error_reply,
    parse_task_input,
)
from tests.support.sandbox import is_process_alive, read_directory_tree, wait_until, write_file

API_KEY = "k3y-of-the-test"
NO_IDLE_DELAY = "idle_seconds = 0"


def get_token_usage(sandbox):
    return sandbox.run_cli_json("model", "usage")


def wait_for_pause_reason(sandbox):
    return wait_until(lambda: get_token_usage(sandbox).get("note"))


def read_daemon_log(sandbox):
    return (sandbox.home / "state/daemon.log").read_text()


@pytest.mark.acceptance("model-opt-in")
def test_model_is_not_called_when_only_environment_variables_are_set(sandbox, model):
    sandbox.env |= {"OPENAI_API_KEY": API_KEY, "OPENAI_BASE_URL": model.url}
    sandbox.write_config(f"[organize]\n{NO_IDLE_DELAY}")
    sandbox.create_repo()
    write_claude_transcript(sandbox, "t1", make_user_row("We chose Postgres."), start_timestamp=time.time() - 3600)
    sandbox.run_cli("memory", "add", "Builds use Bazel.")
    for command in (("memory", "organize"), ("memory", "reorg"), ("transcript", "distill", "claude_code")):
        assert sandbox.run_cli_json(*command)["status"] == "no_model"
    run_daemon_until_idle(sandbox)
    assert model.authorization_headers == []

    model.default_response = make_new_topic_response("Builds", insights=[])
    process = sandbox.run_cli_unchecked("model", "set", "--base-url", model.url, "--name", SCRIPTED_MODEL_NAME)
    assert f"will send to {model.url}" in process.stderr
    assert "inbox notes" in process.stderr
    assert "[y/N]" not in process.stderr
    wait_until(lambda: len(model.requests) == 2 and not read_inbox(sandbox.get_store_directory()))
    assert set(model.authorization_headers) == {"Bearer none"}

    sandbox.run_cli("model", "unset")
    assert sandbox.run_cli_json("memory", "organize")["status"] == "no_model"


@pytest.mark.acceptance("model-opt-in")
def test_remote_distill_requires_separate_consent(sandbox, model):
    def set_remote_model(prompt_input, *flags):
        # Ollama serves its hosted models from localhost too, so this is a remote model that needs no network.
        process = sandbox.run_cli_unchecked(
            "model", "set", "--base-url", model.url, "--name", "big:cloud", "--json", *flags, input=prompt_input
        )
        return json.loads(process.stdout[process.stdout.index("{") :])["distills"], "[y/N]" in process.stderr

    sandbox.create_repo()
    model.default_response = {"insights": []}
    write_claude_transcript(sandbox, "t1", make_user_row("We chose Postgres."), start_timestamp=time.time() - 3600)
    assert set_remote_model("") == set_remote_model("n\n") == (False, True)
    sandbox.write_config(model.build_config(distill="").replace(SCRIPTED_MODEL_NAME, "big:cloud"))
    run_daemon_until_idle(sandbox)
    assert model.requests == []
    assert set_remote_model("y\n") == (True, True)
    assert set_remote_model("", "--distill") == (True, False)
    wait_until(lambda: model.requests)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("http://localhost:11434/v1", True),
        ("http://[::1]:8080/v1", True),
        ("https://localhost.example.com/v1", False),
        ("http://192.0.2.7/v1", False),
    ],
)
def test_is_local_is_true_only_for_loopback_urls(url, expected):
    assert ModelSettings(url, "m").is_local == expected


@pytest.mark.acceptance("model-opt-in")
def test_api_key_is_loaded_from_private_file_or_command_and_never_logged(sandbox, model, store):
    def build_set_command(*flags, url=model.url):
        return "model", "set", "--base-url", url, "--name", SCRIPTED_MODEL_NAME, "--no-distill", *flags

    key_path = write_file(sandbox.cwd / "key", f"\ufeff{API_KEY}\r\n")
    key_path.chmod(0o644)
    assert "chmod 600" in sandbox.run_cli_expect_error(*build_set_command("--key-file", "key"))
    assert "status 3" in sandbox.run_cli_expect_error(*build_set_command("--key-command", "exit 3"))
    assert "credentials" in sandbox.run_cli_expect_error(*build_set_command(url=model.url.replace("//", "//me:pw@")))
    assert "http or https" in sandbox.run_cli_expect_error(*build_set_command(url="localhost:11434"))
    key_path.chmod(0o600)
    for flags in (("--key-command", f"cat {key_path}"), ("--ask-key",), ("--key-file", "key")):
        sandbox.run_cli(*build_set_command(*flags), input=API_KEY)
        assert sandbox.list_doctor_findings("organize") == []
        assert model.authorization_headers.pop() == f"Bearer {API_KEY}"

    write_inbox_note(store, "Builds use Bazel.")
    model.default_response = make_error_reply(401, f"Incorrect API key provided: {API_KEY}.", "invalid_api_key")
    config_path = sandbox.home / "config.toml"
    sandbox.write_config(config_path.read_text().replace("auto = false", NO_IDLE_DELAY, 1))
    sandbox.run_cli(*build_set_command())
    wait_until(lambda: "Incorrect API key" in read_daemon_log(sandbox))
    assert API_KEY not in wait_for_pause_reason(sandbox) + sandbox.run_cli_expect_error("memory", "organize")
    assert not [name for name, data in read_directory_tree(sandbox.home).items() if API_KEY.encode() in data]

    sandbox.run_cli(*build_set_command(url=f"{model.url}/other"))
    assert "key_file" not in config_path.read_text()


def test_doctor_checks_endpoint_without_completion_request(sandbox, model, store):
    model.models_reply = HttpReply({"data": [{"id": "another"}]})
    assert "It lists: another" in sandbox.list_doctor_findings("organize")[0]["message"]
    for response in (
        make_error_reply(401, "No such key."),
        HttpReply("<html>"),
        HttpReply("", 307, {"Location": model.url}),
    ):
        model.models_reply = response
        [finding] = sandbox.list_doctor_findings("organize")
        assert finding["status"] == "error"
        assert finding["fix"].startswith("coffer model set")
    assert model.requests == []


@pytest.mark.acceptance("model-budget")
def test_background_work_pauses_when_daily_budget_is_used(sandbox, model):
    sandbox.create_repo()
    store = sandbox.get_store_directory()
    for index in range(5):
        write_inbox_note(store, f"Fact number {index}.")
    sandbox.run_cli("daemon", "stop")
    model.default_response = make_completion(json.dumps(make_new_topic_response("Facts")), usage=(4000, 1000))
    model.configure_sandbox(sandbox, model="daily_tokens = 10000", organize=NO_IDLE_DELAY)
    assert "daily budget of 10,000 tokens" in wait_for_pause_reason(sandbox)
    run_daemon_until_idle(sandbox)
    assert len(model.requests) == 2
    assert len(read_inbox(store)) == 3
    [row] = get_token_usage(sandbox)["usage"]
    assert (row["task"], row["calls"], row["input_tokens"], row["output_tokens"]) == ("organize", 2, 8000, 2000)
    next_day_app = App(sandbox.home, clock=lambda: time.time() + 86_400)
    assert get_pause_reason(next_day_app, get_model_settings(next_day_app)) is None

    model.default_response = make_completion(json.dumps(make_new_topic_response("Facts")), usage=None)
    assert sandbox.run_cli_json("memory", "organize")["organized"] == 3
    assert get_token_usage(sandbox)["today"] > 11_000
    assert "~" in sandbox.run_cli("model", "usage")


@pytest.mark.acceptance("model-budget")
@pytest.mark.parametrize(
    ("response", "pause_seconds"),
    [
        (make_error_reply(429, Retry_After=900), 900),
        (make_error_reply(503), 30),
        (make_error_reply(500), 30),
        (make_error_reply(401), None),
        (make_error_reply(429, "You exceeded your current quota.", "insufficient_quota"), None),
    ],
)
def test_background_work_pauses_after_endpoint_error(sandbox, model, response, pause_seconds):
    for index in range(3):
        write_inbox_note(sandbox.global_store, f"Fact number {index}.")
    model.default_response = response
    start_time = time.time()
    model.configure_sandbox(sandbox, organize=NO_IDLE_DELAY)
    reason = wait_for_pause_reason(sandbox)
    pause = UsageDatabase(sandbox.home).get_pause()
    assert f" {response.status}: " in reason
    if pause_seconds:
        assert timestamps.format_timestamp(pause.until) in reason
        assert start_time + pause_seconds <= pause.until <= time.time() + pause_seconds
    else:
        assert "coffer model set" in reason
        assert pause.until is None
    run_daemon_until_idle(sandbox)
    assert len(model.requests) == 1

    model.default_response = make_new_topic_response("Facts")
    assert sandbox.run_cli_json("memory", "organize")["status"] in ("done", "empty")
    assert "note" not in get_token_usage(sandbox)


def test_command_retries_transient_errors_and_stops_after_three_failures(sandbox, model, store):
    write_inbox_note(store, "Builds use Bazel.")
    model.set_responses(
        make_error_reply(429, Retry_After=0.1), make_error_reply(502), make_new_topic_response("Builds")
    )
    assert sandbox.run_cli_json("memory", "organize")["created"] == 1
    for index in range(9):
        write_inbox_note(store, f"Fact number {index}.")
    for response in (make_error_reply(503), make_error_reply(500), HttpReply("<html>")):
        model.default_response = response
        model.requests.clear()
        assert "Stopped early" in sandbox.run_cli_expect_error("memory", "organize")
        assert len(model.requests) == 3
    assert UsageDatabase(sandbox.home).get_pause().until > time.time() + 3000


@pytest.mark.acceptance("model-budget")
def test_background_work_skips_note_after_three_failures_until_it_changes(sandbox, model):
    path = write_inbox_note(sandbox.global_store, "A hard one.")
    model.configure_sandbox(sandbox, organize=NO_IDLE_DELAY)
    for _ in range(4):
        run_daemon_until_idle(sandbox)
    assert len(model.requests) == 3
    assert sandbox.list_doctor_findings("organize")[0]["fix"] == "coffer memory organize global"
    model.default_response = make_new_topic_response("Easy")
    write_file(path, path.read_text().replace("hard", "simple"))
    wait_until(lambda: not path.exists())


def test_request_omits_fields_that_endpoint_rejects(sandbox, model, store):
    write_inbox_note(store, "Builds use Bazel.")
    write_inbox_note(store, "Tests use Bazel.")

    def reject_unsupported_fields(request):
        if "max_tokens" in request:
            return make_error_reply(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        if "response_format" in request:
            return make_error_reply(400, "This response_format type is unavailable now")
        return make_new_topic_response("Builds")

    model.default_response = reject_unsupported_fields
    assert sandbox.run_cli_json("memory", "organize")["organized"] == 2
    assert len(model.requests) == 4
    assert model.requests[-1]["max_completion_tokens"] == 4096


def test_model_is_not_called_when_usage_database_is_corrupt(sandbox, model, store):
    write_inbox_note(store, "Builds use Bazel.")
    write_file(sandbox.home / "state/model.sqlite", "not a database" * 100)
    assert "model.sqlite" in sandbox.run_cli_expect_error("memory", "organize")
    assert model.requests == []


def test_request_times_out_when_endpoint_does_not_respond(sandbox, model):
    model.configure_sandbox(sandbox, model="timeout_seconds = 0.3")
    write_inbox_note(sandbox.global_store, "Builds use Bazel.")
    blocked_response = BlockedResponse(make_new_topic_response("Builds"))
    model.set_responses(blocked_response)
    assert "did not respond within 0.3 seconds" in sandbox.run_cli_json("memory", "organize")["notes"][0]["reason"]
    blocked_response.release()


def test_sdk_is_not_imported_before_first_call(sandbox, model, store):
    sandbox.run_cli("daemon", "stop")
    sandbox.env["PYTHONPROFILEIMPORTTIME"] = "1"
    assert sandbox.run_cli_json("memory", "organize")["status"] == "empty"
    assert "coffer.organizer.store_pass" in read_daemon_log(sandbox)
    assert "openai" not in read_daemon_log(sandbox)


@pytest.mark.acceptance("organize-when-idle")
def test_organize_job_runs_after_store_is_idle(sandbox, model):
    assert OrganizeSettings() == OrganizeSettings(auto=True, idle_seconds=300)
    sandbox.create_repo()
    model.configure_sandbox(sandbox, organize="idle_seconds = 1.5")
    agent = sandbox.start_mcp_client()
    request_times = []

    def record_request_time(_request):
        request_times.append(time.monotonic())
        return make_new_topic_response("Facts")

    model.default_response = record_request_time
    blocked_response = BlockedResponse(make_new_topic_response("Facts"))
    model.set_responses(blocked_response)
    agent.remember(text="The first fact.")
    blocked_response.wait()
    assert agent.recall_texts("first fact") == ["The first fact."]
    write_time = time.monotonic()
    agent.remember(text="A fact written during the pass.")
    blocked_response.release()
    wait_until(lambda: not read_inbox(sandbox.get_store_directory()))
    assert [parse_task_input(request)["note"] for request in model.requests] == [
        "The first fact.",
        "A fact written during the pass.",
    ]
    assert request_times[0] - write_time >= 1.5


@pytest.mark.acceptance("organize-when-idle")
def test_organize_job_does_not_block_shutdown_and_logs_failures(sandbox, model):
    write_inbox_note(sandbox.global_store, "Builds use Bazel.")
    model.configure_sandbox(sandbox, organize=f"auto = false\n{NO_IDLE_DELAY}")
    run_daemon_until_idle(sandbox)
    assert model.requests == []

    sandbox.write_config(model.build_config(organize=NO_IDLE_DELAY))
    blocked_response = BlockedResponse(make_new_topic_response("Builds"))
    model.set_responses(blocked_response)
    sandbox.run_cli("memory", "stores")  # Starts the daemon.
    pid = sandbox.get_daemon_pid()
    blocked_response.wait()
    sandbox.run_cli("daemon", "stop")
    assert wait_until(lambda: not is_process_alive(pid))
    assert read_inbox(sandbox.global_store) == ["Builds use Bazel."]
    blocked_response.release()

    agent = sandbox.start_mcp_client()
    wait_until(lambda: "Skipped 1" in read_daemon_log(sandbox))
    assert agent.recall_texts("Bazel") == ["Builds use Bazel."]


def test_concurrent_passes_send_note_once(sandbox, model, store):
    write_inbox_note(store, "Builds use Bazel.")
    blocked_response = BlockedResponse(make_new_topic_response("Builds"))
    model.set_responses(blocked_response)
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(sandbox.run_cli_json, "memory", "organize") for _ in range(2)]
        blocked_response.wait()
        wait_until(lambda: sandbox.run_cli_json("daemon", "status")["clients"] == 2)
        blocked_response.release()
    assert sorted(future.result()["status"] for future in futures) == ["done", "empty"]
    assert len(model.requests) == 1
