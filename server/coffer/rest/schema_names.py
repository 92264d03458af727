"""The name of each reply type in the OpenAPI document. Generated clients use these names, so they never change."""

from coffer.agents.operations import StartContextReply
from coffer.deletion import permanent
from coffer.events import resolutions
from coffer.events.operations import EventGroupInfo, EventLinkInfo, EventReply, ListEventsReply, MagicWordInfo
from coffer.memory import facts, handoffs, lanes, recall, stores
from coffer.organizer import (
    distiller,
    duplicate_stores,
    inbox,
    insights,
    merge_operations,
    reorg_executor,
    reorg_loop,
    store_pass,
)
from coffer.rest import responses, routes
from coffer.transcripts.operations import EndThreadReply, ListThreadsReply, ThreadReply

SCHEMA_NAMES: dict[type, tuple[str, str]] = {
    responses.RestErrorReply: ("Failure", "Failure"),
    responses.RestErrorInfo: ("Error", "Error"),
    stores.ListStoresReply: ("Stores", "Stores"),
    stores.StoreReply: ("StoreInfo", "StoreInfo"),
    merge_operations.MergeScanReply: ("Scan", "Scan"),
    duplicate_stores.MergeProposal: ("Proposal", "Proposal"),
    merge_operations.MergeStoresReply: ("Merged", "Merged"),
    stores.StoreMetricsReply: ("Metrics", "Metrics"),
    lanes.RulesReply: ("Rules", "Rules"),
    lanes.RulesFileInfo: ("File", "File"),
    facts.FactReply: ("Fact", "Fact"),
    lanes.JournalReply: ("Journal", "Journal"),
    handoffs.ListHandoffsReply: ("Handoffs", "Handoffs"),
    handoffs.HandoffInfo: ("Handoff", "Handoff"),
    lanes.ChangeLogReply: ("Log", "Log"),
    lanes.ChangeLogEntry: ("coffer.ops.lanes.Change", "Change"),
    recall.RecallReply: ("Recalled", "Recalled"),
    recall.RecallHit: ("Hit", "Hit"),
    store_pass.OrganizeReply: ("Organized", "Organized"),
    inbox.NoteResult: ("Filed", "Filed"),
    reorg_loop.ReorgReply: ("Reorganized", "Reorganized"),
    reorg_executor.ReorgChange: ("coffer.curate.desk.Change", "Change"),
    facts.ListFactsReply: ("Listing", "Listing"),
    routes.AddFactReply: ("AddedFact", "AddedFact"),
    permanent.DeleteReply: ("Deleted", "Deleted"),
    StartContextReply: ("Context", "Context"),
    ListThreadsReply: ("Threads", "Threads"),
    ThreadReply: ("Thread", "Thread"),
    distiller.DistillReply: ("Distilled", "Distilled"),
    insights.Insight: ("Insight", "Insight"),
    EndThreadReply: ("Ended", "Ended"),
    ListEventsReply: ("Timeline", "Timeline"),
    EventReply: ("Event", "Event"),
    EventLinkInfo: ("Link", "Link"),
    EventGroupInfo: ("Group", "Group"),
    MagicWordInfo: ("Word", "Word"),
    resolutions.ResolveEventReply: ("Resolved", "Resolved"),
    resolutions.RemoveLinkReply: ("Unlinked", "Unlinked"),
}
"""For each type, its key in `components.schemas` and its `title`."""
