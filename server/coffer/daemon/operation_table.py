"""The operations that the CLI can call, by the name that it sends."""

from coffer.deletion import permanent
from coffer.deletion.operations import clear_facts, delete_fact, list_trash, restore_entry
from coffer.events import resolutions, trends
from coffer.events.operations import (
    backfill_events,
    dismiss_event,
    get_event,
    initialize_events,
    list_magic_words,
    list_timeline_events,
)
from coffer.importer.operations import import_notes
from coffer.llm.operations import get_token_usage, locate_model, set_language_model, unset_language_model
from coffer.maintenance import doctor, reindex
from coffer.memory import audit, browsing, facts, handoffs, lanes, move, recall, secret_review, stores
from coffer.operation import Operation
from coffer.organizer import merge_operations, proposal_operations
from coffer.organizer.operations import distill_threads, organize_inbox, reorganize_topics
from coffer.teleport.operations import get_entry_origin, teleport_to_event, teleport_to_message
from coffer.transcripts.operations import end_thread, list_threads, read_thread, search_transcripts

OPERATIONS: dict[str, Operation] = {
    "list_audit_records": audit.list_audit_records,
    "list_mentioning_facts": browsing.list_mentioning_facts,
    "distill_threads": distill_threads,
    "run_doctor": doctor.run_doctor,
    "forget_thread": permanent.forget_thread,
    "backfill_events": backfill_events,
    "dismiss_event": dismiss_event,
    "get_event": get_event,
    "teleport_to_event": teleport_to_event,
    "list_timeline_events": list_timeline_events,
    "list_magic_words": list_magic_words,
    "edit_fact": facts.edit_fact,
    "get_fact": facts.get_fact,
    "list_facts": facts.list_facts,
    "remember_fact": facts.remember_fact,
    "list_handoffs": handoffs.list_handoffs,
    "resume_handoff": handoffs.resume_handoff,
    "set_handoff": handoffs.set_handoff,
    "import_notes": import_notes,
    "initialize_events": initialize_events,
    "reindex_all": reindex.reindex_all,
    "add_journal_entry": lanes.add_journal_entry,
    "add_rule": lanes.add_rule,
    "read_journal": lanes.read_journal,
    "read_change_log": lanes.read_change_log,
    "read_rules": lanes.read_rules,
    "merge_stores": merge_operations.merge_stores,
    "scan_duplicate_stores": merge_operations.scan_duplicate_stores,
    "set_language_model": set_language_model,
    "locate_model": locate_model,
    "unset_language_model": unset_language_model,
    "get_token_usage": get_token_usage,
    "organize_inbox": organize_inbox,
    "reorganize_topics": reorganize_topics,
    "accept_proposal": proposal_operations.accept_proposal,
    "list_proposals": proposal_operations.list_proposals,
    "reject_proposal": proposal_operations.reject_proposal,
    "recall_memories": recall.recall_memories,
    "move_fact": move.move_fact,
    "convert_fact_to_rule": move.convert_fact_to_rule,
    "create_rule_from_event": resolutions.create_rule_from_event,
    "open_resolution": resolutions.open_resolution,
    "list_rule_origins": resolutions.list_rule_origins,
    "remove_link": resolutions.remove_link,
    "resolve_event": resolutions.resolve_event,
    "mark_no_secret": secret_review.mark_no_secret,
    "end_thread": end_thread,
    "get_store": stores.get_store,
    "list_stores": stores.list_stores,
    "get_store_metrics": stores.get_store_metrics,
    "set_store_label": stores.set_store_label,
    "get_entry_origin": get_entry_origin,
    "teleport_to_message": teleport_to_message,
    "list_threads": list_threads,
    "read_thread": read_thread,
    "search_transcripts": search_transcripts,
    "clear_facts": clear_facts,
    "list_trash": list_trash,
    "delete_fact": delete_fact,
    "restore_entry": restore_entry,
    "get_event_trend": trends.get_event_trend,
    "get_event_usage": trends.get_event_usage,
}
