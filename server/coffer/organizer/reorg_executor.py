"""Executes a reorg's tool calls. A line is removed from a topic only if another has it verbatim, or it is outdated."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from coffer import timestamps
from coffer.llm import responses
from coffer.llm.responses import InvalidResponseError
from coffer.memory import topic_index
from coffer.operation import Reply
from coffer.organizer import labels, promotion, reorg_tools, rewrites, rule_proposals, topics, word_overlap
from coffer.organizer.outline import TopicStatement
from coffer.organizer.rewrites import TopicVersion
from coffer.organizer.topics import MAX_TOPIC_CHARS, mask_text
from coffer.store import rule_files, writes
from coffer.store.entries import Entry, normalize_newlines
from coffer.store.ids import make_slug
from coffer.store.layout import Store
from coffer.store.provenance import NoteRecord
from coffer.text import truncate_line

if TYPE_CHECKING:
    from coffer.app import App


_TOPICS_PER_PAGE = 40
_ENTRIES_PER_PAGE = 20
_MAX_ENTRY_CHARS = 600
_MAX_READ_CHARS = 32_000
_MAX_OUTDATED_CHARS = 1000


class ReorgChange(Reply, kw_only=True):
    kind: Literal["written", "superseded", "rule"]
    path: str
    archived: str | None = None
    promoted: bool = False


def _parse_topic(topic: Entry, records: Sequence[NoteRecord]) -> TopicVersion:
    return rewrites.parse_version(
        labels.remove_file_number(topic.title, topic.id), normalize_newlines(topic.text), records
    )


class ReorgToolExecutor:
    def __init__(self, app: App, store: Store) -> None:
        self.app = app
        self.store = store
        self.changes: list[ReorgChange] = []
        self._loaded_topics: dict[str, Entry] = {}
        """Each topic as the model last read or wrote it."""
        self._remaining_outdated_chars = _MAX_OUTDATED_CHARS

    def execute_tool(self, tool: object) -> object:
        match tool:
            case reorg_tools.ListTopics():
                return self._list_topics(tool)
            case reorg_tools.ReadTopic():
                return self._read_topic(tool.name)
            case reorg_tools.ReadJournal():
                return self._read_journal(tool.offset)
        with writes.lock_for_writing(self.store) as locked_store:
            if locked_store != self.store:
                raise InvalidResponseError("The store was merged into another meanwhile.")
            match tool:
                case reorg_tools.WriteTopic():
                    self._write_topic(tool)
                case reorg_tools.SupersedeTopic():
                    self._supersede_topic(tool)
                case reorg_tools.AppendRule():
                    self._append_rule(tool)
        return {"done": True}

    def _get_topics_by_id(self) -> dict[str, Entry]:
        return {item.entry.id: item.entry for item in self.app.catalog.list_topics(self.store)}

    def _list_topics(self, tool: reorg_tools.ListTopics) -> object:
        topics_by_id = self._get_topics_by_id()
        if query := tool.query[:1000].strip():
            hits = self.app.catalog.search_passages(
                [self.store], query, limit=50, embedder=self.app.embedders.get_embedder(), lane="topics"
            )
            topics_by_id = {hit.id: topics_by_id[hit.id] for hit in hits if hit.id in topics_by_id}
        page = [
            {
                "name": name,
                "title": mask_text(topic.title),
                "about": mask_text(topic.description),
                "chars": len(topic.text),
            }
            for name, topic in [*topics_by_id.items()][tool.offset :][:_TOPICS_PER_PAGE]
        ]
        return {"total": len(topics_by_id), "topics": page}

    def _read_topic(self, name: str) -> object:
        if not (indexed_topic := self._get_topics_by_id().get(name)):
            raise InvalidResponseError("There is no topic of that name.")
        topic = topics.load_editable_entry(self.store, indexed_topic.file)
        if len(topic.text) > _MAX_READ_CHARS:
            raise InvalidResponseError("That topic is too long to read here. Leave it as it is.")
        self._loaded_topics[name] = topic
        return {
            "title": mask_text(topic.title),
            "updated": timestamps.format_timestamp(topic.updated)[:10],
            "text": mask_text(topic.text),
        }

    def _read_journal(self, offset: int) -> object:
        page = []
        for item in self.app.catalog.list_entries([self.store], "journal", _ENTRIES_PER_PAGE, offset):
            fields: dict[str, object] = {
                "id": item.entry.id,
                "day": timestamps.format_timestamp(item.entry.created)[:10],
                "text": truncate_line(mask_text(item.entry.text), _MAX_ENTRY_CHARS),
            }
            if promotion.is_promoted(self.app, self.store, item.entry):
                fields["promoted"] = True
            page.append(fields)
        return {"total": self.app.catalog.count_entries(self.store, "journal"), "entries": page}

    def _write_topic(self, tool: reorg_tools.WriteTopic) -> None:
        store = self.store
        now = self.app.clock()
        old_topic = self._load_unchanged_topic(tool.name) if tool.name in self._get_topics_by_id() else None
        if not old_topic and tool.name != make_slug(tool.name, "topic"):
            raise InvalidResponseError("A new topic's name is up to 48 lower-case ASCII letters, digits and hyphens.")
        other_topics = self._load_other_topics(old_topic)
        records = self._load_records([old_topic, *other_topics] if old_topic else other_topics)
        other_versions = [_parse_topic(topic, records) for topic in other_topics]
        title = labels.sanitize_label(tool.title, 80)
        body = mask_text(responses.sanitize_model_text(tool.body))
        if old_topic and title.casefold() == old_topic.title.casefold():
            title = old_topic.title
        new_version = rewrites.parse_version(
            title, body, records, has_new_title=not old_topic or title != old_topic.title
        )
        if not title or not new_version.outline.statements:
            raise InvalidResponseError("A topic needs a `title` of up to 80 characters, and a `body` with a statement.")
        source_versions = [*other_versions]
        outdated: list[str] = []
        if old_topic:
            reduced_version, outdated = self._remove_outdated_lines(
                old_topic, tool.outdated, [new_version, *other_versions], records
            )
            source_versions += [_parse_topic(old_topic, records), reduced_version]
        body, cited_entries = self._promote_statements(
            new_version, rewrites.find_new_statements(new_version, source_versions), tool.evidence
        )
        if len(body) > max(MAX_TOPIC_CHARS, len(old_topic.text) if old_topic else 0):
            raise InvalidResponseError(f"`body` has {len(body):,} characters; the limit is {MAX_TOPIC_CHARS:,}.")
        if old_topic and cited_entries:
            # The stored sentences are the journal's, so they must justify `outdated` too.
            promoted = rewrites.parse_version(title, body, records, new_version.has_new_title)
            self._remove_outdated_lines(old_topic, tool.outdated, [promoted, *other_versions], records)
        if not old_topic and labels.has_conflict(re.sub(r"[-\d]", " ", tool.name), f"{title}.\n{body}"):
            raise InvalidResponseError(
                f"`name` {tool.name!r} could change the topic's meaning. Derive it from `title`."
            )
        description = labels.select_label(tool.description, body, 200) or (old_topic.description if old_topic else "")
        sources = [
            *(entry.id for entry in cited_entries),
            *(self._reassign_sources(old_topic, body) if old_topic else ()),
        ]
        fields = {"title": title, "description": description} | topics.build_source_fields(body, records, sources)
        archived = topics.rewrite_topic(store, old_topic, body, now, fields) if old_topic else None
        file = old_topic.file if old_topic else topics.create_topic(store, tool.name, body, now, fields)
        topic = topics.load_editable_entry(store, file)
        self._log_outdated_lines(topic, outdated)
        self._loaded_topics[topic.id] = topic
        log_message = f"{'rewrote' if old_topic else 'created'} {topic.id}"
        if cited_entries:
            log_message += f" from {len(cited_entries)} journal entries"
        self._record_change("written", file, archived, log_message, promoted=bool(cited_entries))

    def _promote_statements(
        self, new_version: TopicVersion, statements: list[TopicStatement], entry_ids: list[str]
    ) -> tuple[str, list[Entry]]:
        """Return the text of `new_version` with journal sentences replacing `statements`, and their entries."""
        lines = new_version.text.split("\n")
        cited_entries: list[Entry] = []
        for statement in reversed(statements):
            text, entries = promotion.select_pattern(self.app, self.store, entry_ids, statement.text)
            rewrites.validate_labels(statement, text, new_version)
            lines[statement.start : statement.end] = [f"- {text}" if statement.text.startswith("- ") else text]
            cited_entries += [entry for entry in entries if entry not in cited_entries]
        return "\n".join(lines), cited_entries

    def _supersede_topic(self, tool: reorg_tools.SupersedeTopic) -> None:
        old_topic = self._load_unchanged_topic(tool.name)
        if not (other_topics := self._load_other_topics(old_topic)):
            raise InvalidResponseError("No other topic that you have read or written can take its place.")
        records = self._load_records([old_topic, *other_topics])
        _, outdated = self._remove_outdated_lines(
            old_topic, tool.outdated, [_parse_topic(topic, records) for topic in other_topics], records
        )
        self._reassign_sources(old_topic, None)
        archived = topics.archive_entry(self.store, old_topic)
        self._log_outdated_lines(old_topic, outdated)
        self._record_change("superseded", old_topic.file, archived, f"retired {old_topic.id}")

    def _append_rule(self, tool: reorg_tools.AppendRule) -> None:
        if self.store.scope == "global":
            raise InvalidResponseError("Only the user adds global rules.")
        text, cited_entries = promotion.select_pattern(self.app, self.store, tool.evidence, tool.text)
        if len(text) > rule_proposals.MAX_RULE_CHARS:
            raise InvalidResponseError(f"A rule has at most {rule_proposals.MAX_RULE_CHARS:,} characters.")
        attributes = {"by": "model", "from": ",".join(entry.id for entry in cited_entries)}
        if not rule_proposals.add_rule_if_new(self.app, self.store, text, attributes):
            raise InvalidResponseError("The store has this rule already.")
        self._record_change(
            "rule",
            rule_files.MAIN_RULES_FILE,
            None,
            f"made a rule of {len(cited_entries)} journal entries: {text}",
            promoted=True,
        )

    def _load_unchanged_topic(self, name: str) -> Entry:
        if name not in self._loaded_topics:
            raise InvalidResponseError("Read the topic first.")
        topics.require_unchanged(self.store, self._loaded_topics[name])
        return topics.load_editable_entry(self.store, self._loaded_topics[name].file)

    def _load_other_topics(self, excluded_topic: Entry | None) -> list[Entry]:
        """Reload from disk each topic that the model has read or written, except `excluded_topic`."""
        other_topics = []
        for topic in self._loaded_topics.values():
            if not excluded_topic or topic.file != excluded_topic.file:
                with suppress(InvalidResponseError):
                    other_topics.append(topics.load_editable_entry(self.store, topic.file))
        return other_topics

    def _load_records(self, loaded_topics: Sequence[Entry]) -> list[NoteRecord]:
        records = (record for topic in loaded_topics for record in topics.load_records(self.app, self.store, topic))
        return [*dict.fromkeys(records)]

    def _remove_outdated_lines(
        self, old_topic: Entry, outdated: list[str], remaining: list[TopicVersion], records: list[NoteRecord]
    ) -> tuple[TopicVersion, list[str]]:
        """Return `old_topic` without its `outdated` lines, and those lines.

        Raises `InvalidResponseError` if any other statement is missing from `remaining`.
        """
        version = _parse_topic(old_topic, records)
        reduced_version, removed = rewrites.remove_outdated_statements(version, outdated, remaining, records)
        rewrites.require_preserved(reduced_version, remaining, version.outline.list_empty_headings())
        if (removed_chars := sum(map(len, removed))) > self._remaining_outdated_chars:
            raise InvalidResponseError(
                f"`outdated` removes {removed_chars} characters; "
                f"this reorg may remove {self._remaining_outdated_chars} more."
            )
        return reduced_version, removed

    def _log_outdated_lines(self, topic: Entry, lines: list[str]) -> None:
        self._remaining_outdated_chars -= sum(map(len, lines))
        topics.log_outdated_lines(self.store, topic.id, lines, self.app.clock())

    def _reassign_sources(self, old_topic: Entry, body: str | None) -> list[str]:
        """Move the source ids, records and paths of `old_topic` to the topics that now contain their text.

        Return the source ids that remain with `body`, the new text of `old_topic`.
        """
        other_topics = self._load_other_topics(old_topic)
        records = self._load_records([old_topic])
        texts = {old_topic.file: body} if body else {}
        texts |= {topic.file: topic.text for topic in other_topics}
        files_by_source = {}
        for source in sorted({*old_topic.sources} - {record.id for record in records}):
            source_text = topics.get_source_text(self.app, self.store, source) or old_topic.text
            overlaps = {file: word_overlap.compute_overlap(source_text, text) for file, text in texts.items()}
            files_by_source[source] = max(overlaps, key=lambda file: overlaps[file])
        for topic in other_topics:
            sources = [source for source, file in files_by_source.items() if file == topic.file]
            paths = [path for path in old_topic.paths if path.rpartition("/")[2] in topic.text]
            fields = topics.build_source_fields(
                topic.text, self._load_records([topic, old_topic]), [*topic.sources, *sources]
            )
            if paths or not {*fields["sources"]} <= {*topic.sources}:
                topics.rewrite_topic(
                    self.store, topic, topic.text, self.app.clock(), fields | {"paths": [*topic.paths, *paths]}
                )
        return [source for source, file in files_by_source.items() if file == old_topic.file]

    def _record_change(
        self,
        kind: Literal["written", "superseded", "rule"],
        file: str,
        archived: str | None,
        log_message: str,
        promoted: bool = False,
    ) -> None:
        archived_path = str(self.store.get_path(archived)) if archived else None
        self.changes.append(
            ReorgChange(kind=kind, path=str(self.store.get_path(file)), archived=archived_path, promoted=promoted)
        )
        if archived:
            log_message += f"; the old text is in {archived}"
        writes.append_change_log(self.store, log_message, self.app.clock())
        if kind != "rule":
            topic_index.rebuild_topic_index(self.app, self.store)
