"""`coffer model`: configures the language model, shows its usage, and downloads the embedding model."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from coffer import paths
from coffer.cli.output import (
    call_operation,
    escape_control_characters,
    json_option,
    print_line,
    print_reply,
    print_table,
    read_text_argument,
)
from coffer.ipc import client

_DATA_DISCLOSURE = """Coffer will send to {url}, with likely secrets masked:
  to organize: inbox notes, topics, rules and journal entries
  to compare stores: their names and remotes, and the titles of some notes
  to distill: what you and your agents said, without tool input, tool output or code blocks"""


@click.group("model")
def model_group() -> None:
    """Configure the embedding model and the language model.

    Example: coffer model pull
    """


@model_group.command("set")
@click.option("--base-url", required=True, help="Any OpenAI-compatible endpoint.")
@click.option("--name", required=True, help="The model's name at that endpoint.")
@click.option("--key-file", help="A file that contains the key, and that only you can read.")
@click.option("--key-command", help="A shell command that prints the key.")
@click.option("--ask-key", is_flag=True, help="Read the key from a prompt or standard input, and save it to a file.")
@click.option("--daily-tokens", type=int, help="The budget at which background work stops. [default: 250,000]")
@click.option("--distill/--no-distill", default=None, help="Whether conversations are distilled in the background.")
@json_option
def set_language_model(
    base_url: str, name: str, ask_key: bool, distill: bool | None, as_json: bool, **options: object
) -> None:
    """Set the language model that organizes and distills. Until then, nothing is sent anywhere.

    Example: coffer model set --base-url http://localhost:11434/v1 --name qwen3
    """
    from coffer import endpoint_policy

    base_url = base_url.strip()
    endpoint_policy.validate_base_url(base_url)
    location = call_operation("locate_model", base_url=base_url, name=name)
    destination = f"{location['remote_host']} through {base_url}" if "remote_host" in location else base_url
    print_line(_DATA_DISCLOSURE.format(url=destination), err=True)
    if ask_key:
        options["key"] = (
            click.prompt("Key", hide_input=True, err=True) if sys.stdin.isatty() else read_text_argument("-")
        )
    if distill is None and location["local"] is False:
        distill = _prompt_for_consent(
            f"This model is not on this machine. Send your conversations to {destination} in the background?"
        )

    def print_model(reply: Any) -> None:
        tasks = [
            task
            for task, is_enabled in (("organizes", reply["organizes"]), ("distills", reply["distills"]))
            if is_enabled
        ]
        budget = f"In the background it {' and '.join(tasks)}, for up to {reply['daily_tokens']:,} tokens a day."
        print_line(f"The model is {reply['name']}. {budget if tasks else 'It runs only on request.'}")
        print_line("Check it with `coffer doctor`, and undo this with `coffer model unset`.")

    print_reply(
        call_operation("set_language_model", base_url=base_url, name=name, distill=distill, **options),
        as_json,
        print_model,
    )


def _prompt_for_consent(prompt: str) -> bool:
    """Show the yes-or-no `prompt`. Return False if standard input is not a terminal and has no answer."""
    try:
        return click.confirm(escape_control_characters(prompt), err=True)
    except click.Abort:
        if sys.stdin.isatty():
            raise
        print_line(err=True)
        return False


@model_group.command("unset")
@json_option
def unset_language_model(as_json: bool) -> None:
    """Stop using a language model.

    Example: coffer model unset
    """
    print_reply(
        call_operation("unset_language_model"),
        as_json,
        lambda _: print_line("No language model is set, and nothing is sent to one."),
    )


@model_group.command("usage")
@click.option("--days", type=int, default=30, show_default=True)
@json_option
def show_token_usage(days: int, as_json: bool) -> None:
    """Show the language model's calls and tokens, by day in UTC. A ~ marks counts that are partly estimated.

    Example: coffer model usage --days 7
    """

    def print_usage(reply: Any) -> None:
        rows = [
            [row[key] for key in ("day", "task", "model", "calls", "failed")]
            + [f"{'~' if row['estimated'] else ''}{row[key]:,}" for key in ("input_tokens", "output_tokens")]
            for row in reply["usage"]
        ]
        print_table([["day", "task", "model", "calls", "failed", "input", "output"], *rows] if rows else [])
        print_line(f"Today: {reply['today']:,} tokens. Background work stops at {reply['daily_tokens']:,}.")

    print_reply(call_operation("get_token_usage", days=days), as_json, print_usage)


def download_embedding_model(*, force: bool = False) -> Path:
    """Download the model if it is missing or `force` is set, and return its directory.

    The download runs in the CLI's process, so it uses the user's proxy variables.
    """
    from coffer.config import Config
    from coffer.search import embedders

    paths.ensure_state_directory(paths.get_home_directory())
    config = Config(Path(paths.get_home_directory()))
    override = os.environ.get("COFFER_MODEL_DIR")
    settings = config.get_section("embedding", embedders.EmbeddingSettings)
    directory = (Path(override).expanduser() if override else embedders.get_model_directory(settings)).absolute()
    if force:
        (directory / embedders.WEIGHTS_FILE).unlink(missing_ok=True)
    embedders.download_model(directory)
    # Record the directory, since an agent may start the daemon without this environment.
    config.update_section("embedding", {"dir": str(directory)})
    client.call_operation("reindex_all", auto_start=False)
    return directory


@model_group.command("pull")
@click.option("--force", is_flag=True, help="Download it again, to replace corrupt files.")
@json_option
def pull_embedding_model(force: bool, as_json: bool) -> None:
    """Download the embedding model (23 MB), which enables semantic search.

    Example: coffer model pull
    """
    print_reply(
        {"folder_path": str(download_embedding_model(force=force))},
        as_json,
        lambda reply: print_line(f"The model is in {reply['folder_path']}."),
    )
