"""The editor reports endpoint failures, also those of work that another client started."""

import pytest

from tests.support.model import ScriptedModel, make_error_reply
from tests.support.ollama import OLLAMA_MODEL_NAME, start_ollama


@pytest.mark.acceptance("endpoint-errors")
def test_model_failure_is_shown_with_cause_until_model_works(sandbox):
    sandbox.create_repo()
    sandbox.start_mcp_client().remember(text="Deploys go through the blue stack.")
    editor = sandbox.start_lsp_client()
    with ScriptedModel() as model:
        model.configure_sandbox(sandbox)
        model.default_response = make_error_reply(401, "Incorrect API key provided.")
        sandbox.run_cli_unchecked("memory", "organize")
        message = editor.wait_for_message("window/showMessage")["message"]
        assert "key" in message and "`coffer " in message
        assert [node["color"] for node in editor.get_tree_nodes() if "key" in node.get("tooltip", "")] == ["error"]

        model.default_response = {"action": "new", "title": "Deploys"}
        sandbox.run_cli("memory", "organize")
        assert not [node for node in editor.get_tree_nodes() if node.get("color") == "error"]


@pytest.mark.acceptance("endpoint-errors")
def test_embedding_failure_is_shown_with_cause_and_next_step(sandbox):
    sandbox.create_repo()
    with start_ollama() as ollama:
        ollama.embed = lambda texts: make_error_reply(400, "API key not valid.")
        sandbox.write_config(f'[embedding]\nbase_url = "{ollama.url}"\nname = "{OLLAMA_MODEL_NAME}"\n')
        sandbox.start_mcp_client().remember(text="Deploys go through the blue stack.")
        message = sandbox.start_lsp_client().wait_for_message("window/showMessage")["message"]
        assert "API key not valid" in message and "Check the API key" in message
