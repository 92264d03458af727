"""The tree that `parentUuid` forms in a Claude Code transcript. A rewind starts a new branch of it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from coffer.agents.claude_code.rows import ClaudeRow, parse_user_input
from coffer.agents.transcript_reader import Brake


@dataclass(frozen=True, slots=True)
class _Node:
    turn_id: str | None = None
    """The uuid of the nearest prompt on the path to the root."""
    brake: Brake | None = None
    """The pending brake, which no user message has followed yet."""


@dataclass
class MessageTree:
    """Only whole turns are rewound: parallel tool calls and retries also branch, but within one turn."""

    nodes: dict[str, _Node] = field(default_factory=dict)
    parent_turns: dict[str, str | None] = field(default_factory=dict)
    brakes_at_rewinds: dict[str, Brake | None] = field(default_factory=dict)
    """For each prompt that follows a rewind, the pending brake of the row to which the user rewound."""
    current_turn_id: str | None = None

    def get_rewound_ids(self) -> set[str]:
        live_turns: set[str | None] = {None}
        turn_id = self.current_turn_id
        while turn_id:
            live_turns.add(turn_id)
            turn_id = self.parent_turns[turn_id]
        return {uuid for uuid, node in self.nodes.items() if node.turn_id not in live_turns}


def build_message_tree(rows: Iterable[ClaudeRow]) -> MessageTree:
    tree = MessageTree()
    previous = _Node()
    block_hashes: set[int] = set()
    has_links = False
    for row in rows:
        if row.explicit and row.leaf_uuid in tree.nodes:
            tree.current_turn_id = tree.nodes[row.leaf_uuid].turn_id
        if not row.uuid or row.is_sidechain or row.uuid in tree.nodes:
            continue
        user_input = parse_user_input(row, block_hashes)
        parent = previous
        has_text = any(user_input.texts)
        # A row without a known parent, such as a compaction boundary, continues the previous row.
        if isinstance(row.parent_uuid, str) and row.parent_uuid in tree.nodes and not user_input.is_duplicate:
            parent = tree.nodes[row.parent_uuid]
            has_links = True
        elif row.parent_uuid is None and has_links and has_text and user_input.starts_turn:
            parent = _Node()
        if user_input.starts_turn:
            if parent.turn_id != previous.turn_id:
                tree.brakes_at_rewinds[row.uuid] = parent.brake
            tree.parent_turns[row.uuid] = parent.turn_id
            tree.current_turn_id = row.uuid
        turn_id = row.uuid if user_input.starts_turn else parent.turn_id
        previous = tree.nodes[row.uuid] = _Node(turn_id, None if has_text else parent.brake or user_input.brake)
    return tree
