"""The operation that returns an agent's start context."""

from typing import TYPE_CHECKING

from coffer.agents import registry, start_context
from coffer.operation import Caller, Reply

if TYPE_CHECKING:
    from coffer.app import App


class StartContextReply(Reply, kw_only=True):
    context: str
    left_out: int
    """The number of rules that don't fit."""


def get_start_context(app: App, caller: Caller, *, agent: str, cwd: str | None = None) -> StartContextReply:
    """Return the start context that the start hook gives `agent` in the directory `cwd`."""
    context = start_context.build_directory_context(app.home, cwd or caller.cwd, registry.validate_agent_name(agent))
    return StartContextReply(context=context.text, left_out=len(context.omitted_fragments))
