"""The tools for facts and handoffs."""

from typing import Annotated

from msgspec import Meta, structs

from coffer.app import App
from coffer.memory import facts, handoffs, recall
from coffer.memory.recall import RecallReply, TopK
from coffer.operation import Caller, Reply
from coffer.store.layout import Scope


class ListedMemory(Reply, kw_only=True):
    id: str
    name: str
    text: str
    time: str


class ListMemoryReply(Reply, kw_only=True):
    scope: Scope
    total: int
    facts: list[ListedMemory]


def remember_fact(app: App, caller: Caller, *, text: str, scope: Scope = "project") -> facts.RememberReply:
    """Save one lasting fact, such as a decision, preference or pitfall, in words that stand alone. Use scope global
    for what holds in every project."""
    return facts.remember_fact(app, caller, text=text, scope=scope)


def recall_memories(
    app: App, caller: Caller, *, query: str, scope: Scope | None = None, top_k: TopK = 5
) -> RecallReply:
    """Search project and global memory with a question or keywords. A hit's `missing` lists files that it names and
    that are gone, so it may be stale."""
    return recall.recall_memories(app, caller, query=query, scope=scope, top_k=top_k)


def list_memories(
    app: App,
    caller: Caller,
    *,
    scope: Scope | None = None,
    limit: Annotated[int, Meta(ge=0, le=200)] = 20,
    offset: facts.NonNegativeInt = 0,
) -> ListMemoryReply:
    """List the project's facts, or global's, newest first."""
    page = facts.list_facts(app, caller, scope=scope, limit=limit, offset=offset)
    memories = [ListedMemory(id=fact.id, name=fact.title, text=fact.text, time=fact.updated_at) for fact in page.facts]
    return ListMemoryReply(scope=page.scope, total=page.total, facts=memories)


def set_handoff(app: App, caller: Caller, *, body: str) -> handoffs.SetHandoffReply:
    """Replace this branch's note for the next agent: what is done, what is next, what is open. Markdown."""
    return handoffs.set_handoff(app, caller, body=body)


def resume_handoff(app: App, caller: Caller, *, offset: facts.NonNegativeInt = 0) -> handoffs.ResumeReply:
    """Get this branch's handoff, with its age and the commits made since."""
    reply = handoffs.resume_handoff(app, caller)
    return structs.replace(reply, body=reply.body[offset:]) if reply.body else reply
