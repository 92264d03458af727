"""Applies the deletion of a rule that another machine concurrently moved to a different rule file.

A per-file merge sees such a move as an unrelated addition, which would undo the deletion.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

from coffer.store import layout, rule_files, writes
from coffer.sync import working_tree
from coffer.sync.sync_repository import BlobIdsByPath, SyncRepository

type RuleTextsByFile = Mapping[str, set[str]]


def find_deleted_rules(
    repository: SyncRepository,
    store: layout.Store,
    base_tree: BlobIdsByPath,
    ours: BlobIdsByPath,
    theirs: BlobIdsByPath,
) -> tuple[RuleTextsByFile, RuleTextsByFile]:
    """Return the moved rules to remove from our rule files of `store`, and those to remove from theirs."""
    prefix = working_tree.get_sync_path(store, "rules/")

    def load_rules(tree: BlobIdsByPath, read_content: Callable[[str, str], bytes | None]) -> RuleTextsByFile:
        names = {working_tree.resolve_path(store.home, path)[1]: tree[path] for path in tree if path.startswith(prefix)}
        contents = {name: read_content(name, blob) for name, blob in names.items()}
        # A crash can truncate a file to 0 bytes, so treat such a file as missing.
        return {name: _parse_rule_texts(name, data) for name, data in contents.items() if data}

    base_rules = load_rules(base_tree, lambda _name, blob: repository.read_blob(blob))
    their_rules = load_rules(theirs, lambda _name, blob: repository.read_blob(blob))
    our_rules = load_rules(ours, lambda name, _blob: working_tree.read_file(store, name))
    return _find_moved(base_rules, their_rules, our_rules), _find_moved(base_rules, our_rules, their_rules)


def remove_rules(path: Path, data: bytes, rule_texts: set[str]) -> bytes:
    """Return `data`, the content of the rule file `path`, without the rules whose text is in `rule_texts`."""

    def remove_bullets(text: str) -> str:
        lines = text.split("\n")
        for rule in reversed(rule_files.parse_rules(path.name, text, 0).entries):
            if rule.text in rule_texts:
                del lines[rule.line - 1 : rule.end_line]
        return "\n".join(lines)

    return writes.apply_text_edit(path, data, remove_bullets)


def _parse_rule_texts(name: str, data: bytes) -> set[str]:
    return {rule.text for rule in rule_files.parse_rules(name, data.decode("utf-8-sig"), 0).entries}


def _find_moved(base: RuleTextsByFile, deleting_side: RuleTextsByFile, moving_side: RuleTextsByFile) -> RuleTextsByFile:
    """Return, by destination file, the rules that `deleting_side` deleted and `moving_side` moved."""
    retained = set[str]().union(*deleting_side.values())
    moved: defaultdict[str, set[str]] = defaultdict(set)
    # A missing file may be unreadable, or its deletion may be unconfirmed, so it deletes no rule.
    for source in base.keys() & deleting_side.keys():
        candidates = base[source].difference(retained, moving_side.get(source, ()))
        for destination, rule_texts in moving_side.items():
            if matches := candidates.intersection(rule_texts).difference(base.get(destination, ())):
                moved[destination] |= matches
    return moved
