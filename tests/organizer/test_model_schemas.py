"""Pins the response schemas and tool declarations that are sent to a model."""

import json
from pathlib import Path

from coffer.organizer.distiller import DISTILL_TASK
from coffer.organizer.duplicate_stores import MERGE_SCAN_TASK
from coffer.organizer.inbox import ORGANIZE_TASK
from coffer.organizer.reorg_tools import build_tool_declarations
from coffer.organizer.rule_split import RULE_SPLIT_TASK

SNAPSHOT = json.loads(Path(__file__).with_name("model_schemas.json").read_text())


def test_response_schemas_match_snapshot():
    tasks = (DISTILL_TASK, MERGE_SCAN_TASK, ORGANIZE_TASK, RULE_SPLIT_TASK)
    assert {task.name: task.build_schema() for task in tasks} == SNAPSHOT["responses"]


def test_reorg_tool_declarations_match_snapshot():
    assert build_tool_declarations() == SNAPSHOT["tools"]
