"""Finds stores that belong to the same project. It modifies no store."""

import heapq
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec

from coffer.errors import CofferError
from coffer.llm.model_client import ModelClient, encode_json
from coffer.operation import Reply
from coffer.organizer import topics
from coffer.organizer.tasks import StructuredTask
from coffer.projects import access, checkouts, repositories
from coffer.search.analyzer import extract_terms, remove_stop_words
from coffer.store import layout
from coffer.store.ids import derive_id
from coffer.store.layout import Store
from coffer.text import truncate_line

if TYPE_CHECKING:
    from coffer.app import App


MAX_JUDGED_PAIRS = 50
_MAX_SAMPLED_TITLES = 12


class StoreProfile(msgspec.Struct, frozen=True):
    store: Store
    name: str
    remotes: frozenset[str]
    has_local_checkout: bool
    fact_count: int
    titles: list[str]
    terms: frozenset[str]


type StorePair = tuple[StoreProfile, StoreProfile]


class DuplicateStoreResponse(msgspec.Struct):
    same: bool
    confidence: Literal["high", "medium", "low"]
    reason: str


MERGE_SCAN_TASK = StructuredTask("merge-scan", DuplicateStoreResponse, {DuplicateStoreResponse: "Verdict"})


class MergeProposal(Reply, kw_only=True):
    source: str
    target: str
    source_name: str
    target_name: str
    confidence: Literal["certain", "high", "medium", "low"]
    judged_by: Literal["remote", "engine"]
    reason: str


def find_merge_candidates(app: App) -> tuple[list[MergeProposal], list[StorePair], bool]:
    """Return the certain proposals, the most similar other pairs, and whether that list is truncated."""
    profiles = [_build_profile(app, store) for store in layout.list_active_stores(app.home) if store.scope == "project"]
    profiles.sort(key=lambda profile: (not profile.has_local_checkout, -profile.fact_count, profile.store.name))
    certain_proposals = []
    other_pairs = []
    for target, source in combinations(profiles, 2):
        if shared_remotes := target.remotes & source.remotes:
            certain_proposals.append(
                _create_proposal((target, source), "certain", f"Both have the remote {min(shared_remotes)}.")
            )
        else:
            other_pairs.append((target, source))
    similar_pairs = heapq.nlargest(MAX_JUDGED_PAIRS, other_pairs, key=_compute_similarity)
    return certain_proposals, similar_pairs, len(other_pairs) > MAX_JUDGED_PAIRS


def judge_store_pair(model: ModelClient, pair: StorePair) -> MergeProposal | None:
    """Return a proposal if `model` classifies `pair` as one project. The response is cached until the input changes."""
    model_input = {"stores": [_to_model_input(profile) for profile in pair]}
    cache_key = " ".join(profile.store.id for profile in pair)
    digest = derive_id(encode_json([model.settings.name, model_input]))
    cached = model.usage_database.get_memo("verdict", cache_key, tuple[str, DuplicateStoreResponse])
    cached_digest, response = cached or ("", None)
    if cached_digest != digest or not response:
        response = MERGE_SCAN_TASK.request_response(model, model_input)
        response.reason = truncate_line(topics.mask_text(response.reason), 300)
        model.usage_database.set_memos("verdict", [cache_key], (digest, response))
    return _create_proposal(pair, response.confidence, response.reason) if response.same else None


def _build_profile(app: App, store: Store) -> StoreProfile:
    remotes = {access.get_metadata_or_default(store).remote}
    recorded_checkouts = checkouts.list_for_store(app.home, store.id)
    existing_checkouts = [checkout for checkout in recorded_checkouts if Path(checkout.path, ".git").exists()]
    for checkout in existing_checkouts:
        with suppress(CofferError):
            # The path may now contain an unrelated repository.
            repository = repositories.find_repository(checkout.path, app.home)
            if repository and (not checkout.commit or repository.has_commit(checkout.commit)):
                remotes.add(repository.remote)
    name = access.get_display_name(store)
    remote_names = frozenset(filter(None, remotes))
    titles = [
        truncate_line(item.entry.title, 100)
        for item in app.catalog.list_entries([store], "knowledge", _MAX_SAMPLED_TITLES)
    ]
    terms = frozenset(remove_stop_words(extract_terms(" ".join([name, *remote_names, *titles]))))
    return StoreProfile(
        store,
        name,
        remote_names,
        bool(existing_checkouts),
        app.catalog.count_entries(store, "knowledge"),
        titles,
        terms,
    )


def _compute_similarity(pair: StorePair) -> tuple[bool, float]:
    first, second = pair
    return first.name == second.name, len(first.terms & second.terms) / (len(first.terms | second.terms) or 1)


def _to_model_input(profile: StoreProfile) -> dict[str, object]:
    titles = [topics.mask_text(title) for title in profile.titles]
    return {"name": profile.name, "remotes": sorted(profile.remotes), "titles": titles}


def _create_proposal(
    pair: StorePair, confidence: Literal["certain", "high", "medium", "low"], reason: str
) -> MergeProposal:
    target, source = pair
    return MergeProposal(
        source=source.store.name,
        target=target.store.name,
        source_name=source.name,
        target_name=target.name,
        confidence=confidence,
        judged_by="remote" if confidence == "certain" else "engine",
        reason=reason,
    )
