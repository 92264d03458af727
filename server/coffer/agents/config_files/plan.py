"""Stages edits to an agent's config files in memory, applies them, and records the replaced values in `state/`."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from coffer.agents.config_entries import MANAGED_FILE_MARKER, ConfigHook, ConfigListItem, ConfigValue, ManagedFile
from coffer.agents.config_files.document import ABSENT, ConfigDocument, KeyPath
from coffer.errors import ConflictError
from coffer.store import logs, secrets
from coffer.system import files, state_files


class _UndoRecord(msgspec.Struct, omit_defaults=True):
    depth: int
    """The number of the entry's keys that existed, or -1 if the file did not exist."""
    value: msgspec.Raw = msgspec.Raw()


class SetupPlan:
    def __init__(self, home: Path, agent: str) -> None:
        self.agent = agent
        self._home = home
        self._undo_path = home / f"state/setup-{agent}.json"
        self._undo_records: dict[str, _UndoRecord] = state_files.read_json_file(
            self._undo_path, dict[str, _UndoRecord], {}
        )
        self._documents: dict[str, ConfigDocument] = {}
        self._reverted_records: dict[str, _UndoRecord] = {}
        self._created_paths: set[str] = set()
        """The files that Coffer created, which are deleted if they become empty."""

    def add_entries(self, entries: Iterable[ConfigValue]) -> SetupPlan:
        for entry in entries:
            document = self._get_document(entry.path)
            depth = document.count_existing_keys(entry.keys) if document.original_bytes is not None else -1
            undo_record = _UndoRecord(depth)
            if isinstance(entry, ManagedFile):
                if document.text and MANAGED_FILE_MARKER not in document.text:
                    raise ConflictError(f"{entry.path} is not Coffer's file and was not modified. Rename it first.")
                document.text = entry.value
            elif isinstance(entry, ConfigListItem | ConfigHook):
                if not (item_paths := _find_list_items(document, entry)):
                    _append_list_item(document, entry)
                elif isinstance(entry, ConfigHook):
                    document.set_value((*item_paths[0], "command"), entry.value["command"])
                else:
                    undo_record.value = msgspec.Raw(b"true")
            else:
                old_value = document.get_value(entry.keys)
                is_table = isinstance(entry.value, dict)
                new_value = _merge_values(old_value, entry.value)
                # A table that already has the entry's values can only have been written by Coffer.
                if old_value is not ABSENT and not (is_table and old_value == new_value):
                    undo_record.value = msgspec.Raw(msgspec.json.encode(old_value))
                if old_value != new_value and not is_table:  # The user changed it after the previous run.
                    self._undo_records.pop(_get_record_key(entry), None)
                document.set_value(entry.keys, new_value)
            self._undo_records.setdefault(_get_record_key(entry), undo_record)
        return self

    def revert_entries(self, entries: Iterable[ConfigValue], *, include_unrecorded: bool) -> SetupPlan:
        """Restore the values that `entries` replaced.

        With `include_unrecorded`, also remove the entries that have no undo record.
        """
        for entry in reversed(list(entries)):
            record_key = _get_record_key(entry)
            if undo_record := self._undo_records.pop(record_key, None):
                self._reverted_records[record_key] = undo_record
            elif include_unrecorded:
                undo_record = _UndoRecord(len(entry.keys))
            else:
                continue
            document = self._get_document(entry.path)
            if isinstance(entry, ManagedFile):
                document.text = "" if MANAGED_FILE_MARKER in document.text else document.text
            else:
                _revert_entry(document, entry, undo_record)
            if undo_record.depth < 0 or isinstance(entry, ManagedFile):
                self._created_paths.add(entry.path)
        return self

    @property
    def changed_documents(self) -> list[ConfigDocument]:
        return [document for document in self._documents.values() if document.text != document.original_text]

    def describe_changes(self) -> Iterator[str]:
        """Yield a line for each changed file, followed by its edits with secrets masked."""
        for document in self.changed_documents:
            document.validate_edits()
            if self._should_remove(document):
                yield f"Remove {document.path}"
                continue
            verb = "Create" if document.original_bytes is None else "Change"
            yield f"{verb} {document.path}"
            for description in document.edit_descriptions:
                yield f"  {secrets.mask_secrets(description)[0]}"

    def apply_changes(self, action: str) -> None:
        """Save the changed files, and audit each as `action`.

        To survive a crash, an undo record is saved before its entry is written, and outlives the entry's removal.
        """
        for document in self.changed_documents:
            document.validate_edits()
        self._save_undo_records(self._undo_records | self._reverted_records)
        for document in self.changed_documents:
            backup = document.save_file(remove=self._should_remove(document))
            fields = {"agent": self.agent, "file": str(document.path), "backup": str(backup) if backup else None}
            logs.append_audit_record(self._home, action, actor="user", store=None, client="cli", **fields)
        self._save_undo_records(self._undo_records)

    def _should_remove(self, document: ConfigDocument) -> bool:
        return (
            str(document.path) in self._created_paths
            and document.text.strip() in ("", "{}")
            and not document.path.is_symlink()
        )

    def _get_document(self, path: str) -> ConfigDocument:
        if path not in self._documents:
            self._documents[path] = ConfigDocument(Path(path))
        return self._documents[path]

    def _save_undo_records(self, records: dict[str, _UndoRecord]) -> None:
        if (data := msgspec.json.encode(records)) != (files.read_bytes(self._undo_path) or b"{}"):
            files.replace_file(self._undo_path, data)


def _get_record_key(entry: ConfigValue) -> str:
    return f"{entry.path}#{'.'.join(entry.keys)}"


def _merge_values(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merge_values(old.get(key), value) for key, value in new.items()}
    return new


def _find_list_items(document: ConfigDocument, entry: ConfigValue) -> list[KeyPath]:
    """Return the key path of each list item or hook handler in `document` that matches `entry`."""
    if document.get_value((*entry.keys, 0)) is ABSENT:
        return []
    if isinstance(entry, ConfigListItem):
        return [
            (*entry.keys, index) for index, item in enumerate(document.get_value(entry.keys)) if item == entry.value
        ]
    return [
        (*entry.keys, index, "hooks", handler_index)
        for index, group in enumerate(document.get_value(entry.keys))
        if isinstance(group, dict) and isinstance(group.get("hooks"), list)
        for handler_index, handler in enumerate(group["hooks"])
        if isinstance(handler, dict) and _is_coffer_hook_command(str(handler.get("command")))
    ]


def _is_coffer_hook_command(command: str) -> bool:
    """Return whether `command` runs only Coffer's hook. One that also runs another program is the user's."""
    unquoted = re.sub(r"""'[^']*'|"[^"]*\"""", "", command)
    match = re.search(r"""(?:^|[\s/])coffer['"]? hook session-\w+(?: --agent \w+)?$""", command)
    return bool(match) and not re.search(r"[;&|\n]", unquoted)


def _append_list_item(document: ConfigDocument, entry: ConfigValue) -> None:
    """Append `entry` to its list. It must be last, because Codex identifies trusted hooks by index."""
    items = document.get_value(entry.keys)
    item_count = 0 if items is ABSENT else len(items)
    document.set_value(
        (*entry.keys, item_count), {"hooks": [entry.value]} if isinstance(entry, ConfigHook) else entry.value
    )


def _revert_entry(document: ConfigDocument, entry: ConfigValue, undo_record: _UndoRecord) -> None:
    if isinstance(entry, ConfigListItem | ConfigHook):
        for item_path in reversed(_find_list_items(document, entry)) if not undo_record.value else ():
            is_only_handler = isinstance(entry, ConfigHook) and len(document.get_value(item_path[:-1])) == 1
            document.set_value(item_path[:-2] if is_only_handler else item_path, ABSENT)
    else:
        current_value = document.get_value(entry.keys)
        is_existing_table = isinstance(entry.value, dict) and current_value is not ABSENT
        # A scalar that the user changed after setup is not reverted.
        if current_value == entry.value or is_existing_table:
            document.set_value(entry.keys, msgspec.json.decode(undo_record.value) if undo_record.value else ABSENT)
    for depth in range(len(entry.keys), max(undo_record.depth, 0), -1):
        if document.get_value(entry.keys[:depth]) in ({}, []):
            document.set_value(entry.keys[:depth], ABSENT)
