"""`coffer setup`, `uninstall` and `agent`: preview, confirm and apply changes to agents' config files."""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from coffer import paths
from coffer.agents import hooks, nvim_plugin, registry, setup
from coffer.agents.config_files.plan import SetupPlan
from coffer.cli.commands.model import download_embedding_model
from coffer.cli.output import CliError, call_operation, print_line
from coffer.config import Config
from coffer.errors import CofferError, UnavailableError
from coffer.ipc import client
from coffer.search import embedders
from coffer.store import layout
from coffer.store.rule_files import MAGIC_WORDS_FILE

yes_option = click.option("--yes", "-y", is_flag=True, help="Skip the confirmation prompt.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")


def load_config() -> Config:
    return Config(Path(paths.get_home_directory()))


def preview_plans(agent_names: Iterable[str], build_plan: Callable[[str], SetupPlan]) -> dict[str, bool]:
    """Print each agent's plan or error. Return, for each agent with a valid plan, whether its files would change."""
    has_changes = {}
    for name in agent_names:
        try:
            lines = list(build_plan(name).describe_changes())
        except CofferError as error:
            print_line(f"{registry.get_adapter(name).DISPLAY_NAME}: {error.message}", err=True, fg="red")
            continue
        has_changes[name] = bool(lines)
        print_line(registry.get_adapter(name).DISPLAY_NAME + ("" if lines else ": nothing to change."), bold=True)
        for line in lines:
            print_line(f"  {line}", fg={"  +": "green", "  -": "red"}.get(line[:3]))
    return has_changes


def require_confirmation(skip_prompt: bool) -> None:
    if not skip_prompt:
        try:
            click.confirm("Continue?", default=True, abort=True)
        except click.Abort as error:
            raise CliError(
                "Nothing was changed." + ("" if sys.stdin.isatty() else " --yes skips the prompt.")
            ) from error


@click.command("setup")
@click.argument("targets", metavar="[AGENT]...", nargs=-1)
@dry_run_option
@yes_option
def set_up_agents(targets: tuple[str, ...], dry_run: bool, yes: bool) -> None:
    """Connect the installed agents, or those named, to Coffer. `nvim` installs the Neovim plug-in.

    Example: coffer setup claude_code codex nvim
    """
    config = load_config()
    home = Path(paths.get_home_directory())
    agent_names = [*dict.fromkeys(registry.validate_agent_name(name) for name in targets if name != "nvim")]
    if not targets:
        supported_names = registry.list_agent_names()
        agent_names = [name for name in supported_names if setup.is_agent_installed(config, name)]
        if not agent_names:
            print_line(f"No agent was found. To set one up anyway, pass its name: {', '.join(supported_names)}.")
    configured_agents = config.get_section("agents", dict[str, Any])
    embedding = config.get_section("embedding", embedders.EmbeddingSettings)

    def build_plan(name: str) -> SetupPlan:
        return setup.plan_connect(home, name, setup.resolve_setup_paths(config, name))

    has_changes = preview_plans(agent_names, build_plan)
    # Only the first setup creates the file, so that a later one doesn't undo the user's deletion of it.
    magic_words_path = layout.get_global_store(home).get_path(MAGIC_WORDS_FILE)
    needs_magic_words = not configured_agents and not magic_words_path.exists()
    other_steps = _describe_install_steps(embedding, includes_nvim="nvim" in targets)
    if needs_magic_words:
        other_steps.append(f"Write the starter magic words to {magic_words_path}")
    new_agents = [name for name in has_changes if name not in configured_agents]
    other_steps += _describe_import_steps(config, new_agents, skip_prompt=yes)
    for step in other_steps:
        print_line(step, bold=True)
    if not dry_run:
        require_confirmation(yes or not (other_steps or any(has_changes.values())))
        paths.ensure_state_directory(str(home))
        for name in has_changes:
            build_plan(name).apply_changes("setup")
            config.update_section(f"agents.{name}", setup.resolve_setup_paths(config, name))
        if "nvim" in targets:
            nvim_plugin.install_nvim_plugin()
        if needs_magic_words:
            call_operation("initialize_events")
        if not embedding.base_url:
            _try_download_model()
        for name, is_changed in has_changes.items():
            _finish_agent_setup(name, is_changed=is_changed, is_first_setup=name in new_agents, skip_prompt=yes)
    sys.exit(1 if len(has_changes) < len(agent_names) else 0)


def _describe_install_steps(embedding: embedders.EmbeddingSettings, *, includes_nvim: bool) -> list[str]:
    steps = []
    if includes_nvim and not nvim_plugin.is_nvim_plugin_current():
        steps.append(f"Install the Neovim plug-in in {nvim_plugin.get_nvim_plugin_directory()}")
    if not embedders.has_model(embedding):
        steps.append(f"Fetch the embedding model (23 MB) into {embedders.get_model_directory(embedding)}")
    return steps


def _describe_import_steps(config: Config, agent_names: list[str], *, skip_prompt: bool) -> list[str]:
    action = "Import" if skip_prompt else "Offer to import"
    steps = []
    for name in agent_names:
        adapter = registry.get_adapter(name)
        if any(adapter.list_memory_directories(setup.resolve_setup_paths(config, name))):
            steps.append(f"{action} the notes of {adapter.DISPLAY_NAME}")
    return steps


def _try_download_model() -> None:
    try:
        download_embedding_model()
    except UnavailableError as error:
        print_line(
            f"{error.message}\nRecall uses keyword search until you run `coffer model pull`.", err=True, fg="yellow"
        )


def _finish_agent_setup(name: str, *, is_changed: bool, is_first_setup: bool, skip_prompt: bool) -> None:
    adapter = registry.get_adapter(name)
    if is_first_setup and (note_count := call_operation("import_notes", source=name, dry_run=True)["created"]):
        prompt = f"Import {note_count} notes from {adapter.DISPLAY_NAME}?"
        if skip_prompt or (sys.stdin.isatty() and click.confirm(prompt, default=True)):
            imported_count = call_operation("import_notes", source=name)["created"]
            print_line(f"Notes imported from {adapter.DISPLAY_NAME}: {imported_count}.")
        else:
            print_line(f"`coffer import {name}` imports the notes of {adapter.DISPLAY_NAME} ({note_count} notes).")
    if is_changed:
        print_line(f"{adapter.DISPLAY_NAME} is set up, from its next session on. {adapter.SETUP_ADVICE}".strip())


@click.command("uninstall")
@click.argument("targets", metavar="[AGENT]...", nargs=-1)
@dry_run_option
@yes_option
def uninstall_agents(targets: tuple[str, ...], dry_run: bool, yes: bool) -> None:
    """Undo the setup, and keep the memories. Without AGENT, this applies to every agent and Neovim.

    Example: coffer uninstall --yes
    """
    config = load_config()
    home = Path(paths.get_home_directory())
    requested_names = targets or registry.list_agent_names()
    agent_names = [*dict.fromkeys(registry.validate_agent_name(name) for name in requested_names if name != "nvim")]

    def build_plan(name: str) -> SetupPlan:
        return setup.plan_disconnect(home, name, registry.get_agent_paths(config, name))

    has_changes = preview_plans(agent_names, build_plan)
    removes_nvim = (not targets or "nvim" in targets) and nvim_plugin.get_nvim_plugin_directory().exists()
    if removes_nvim:
        print_line(f"Remove {nvim_plugin.get_nvim_plugin_directory()}", bold=True)
    if not dry_run:
        require_confirmation(yes or not (removes_nvim or any(has_changes.values())))
        for name in has_changes:
            build_plan(name).apply_changes("uninstall")
            setup.remove_agent_settings(config, name)
            Path(hooks.get_last_run_path(str(home), name)).unlink(missing_ok=True)
        if removes_nvim:
            nvim_plugin.uninstall_nvim_plugin()
        if not targets:
            client.stop_daemon()
        print_line(f"Your memories remain in {home / 'memory'}.")
    sys.exit(1 if len(has_changes) < len(agent_names) else 0)


@click.group("agent")
def agent_group() -> None:
    """Change the agents' own settings.

    Example: coffer agent native-memory claude_code off
    """


@agent_group.command("native-memory")
@click.argument("agent")
@click.argument("action", type=click.Choice(["off", "restore"]))
def set_native_memory(agent: str, action: str) -> None:
    """Disable an agent's built-in memory, or restore its previous settings. Its notes are not modified.

    Example: coffer agent native-memory codex off
    """

    def build_plan(name: str) -> SetupPlan:
        agent_paths = setup.resolve_setup_paths(load_config(), name)
        return setup.plan_native_memory_change(
            Path(paths.get_home_directory()), name, agent_paths, disable=action == "off"
        )

    name = registry.validate_agent_name(agent)
    if not preview_plans([name], build_plan):
        sys.exit(1)
    paths.ensure_state_directory(paths.get_home_directory())
    build_plan(name).apply_changes(f"native-memory-{action}")
